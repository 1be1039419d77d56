# Running instances tagged role=web go into the target group `web`, and its load balancer is let in.
name: web
members:
  - instances: {tags: {role: web}}
targetGroups:
  - use: web
    openPorts: true
