# UDP game servers behind an internet-facing Network Load Balancer. The stack needs PublicPorts=7777.
name: game
members:
  - instances: {tags: {role: game, env: [prod, canary]}}
targetGroups:
  - create:
      name: game
      protocol: UDP
      port: 7777
      vpc: vpc-0a1b2c3d
      healthCheck: {protocol: HTTP, port: 8080, path: /ready, interval: 10s, timeout: 5s}
      attributes: {deregistration_delay.timeout_seconds: 900}
      tags: {team: game}
    openPorts: true
    clients: [0.0.0.0/0]
