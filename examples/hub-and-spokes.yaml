# One load balancer in the hub account, over Auto Scaling groups in two spoke accounts.
name: hub-api
members:
  - autoScalingGroup: api
    role: arn:aws:iam::111122223333:role/lbsync-spoke
  - autoScalingGroup: api
    role: arn:aws:iam::444455556666:role/lbsync-spoke
targetGroups:
  - use: hub-api
    ports: [8080]
    openPorts: true
lifecycleHooks: {launch: lbsync-ready, terminate: lbsync-drain}
