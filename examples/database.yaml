# The writer of an RDS or Aurora database behind a Network Load Balancer.
name: orders-db
members:
  - dns: orders.cluster-c0example.us-east-1.rds.amazonaws.com
    every: 10s
    within: [10.0.0.0/16]
targetGroups:
  - create:
      name: orders-db
      protocol: TCP
      port: 5432
      vpc: vpc-0a1b2c3d
      healthCheck: {protocol: TCP, interval: 10s, timeout: 5s, healthyThreshold: 2, unhealthyThreshold: 2}
      attributes:
        deregistration_delay.timeout_seconds: 10
        deregistration_delay.connection_termination.enabled: true
        load_balancing.cross_zone.enabled: true
    openPorts: true
securityGroups: [sg-0a1b2c3d] # the database's
