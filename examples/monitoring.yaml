# A monitoring fleet in another Region, admitted one address at a time.
name: monitoring
securityGroups: [sg-0a1b2c3d, sg-0e4f5a6b]
ingress:
  - protocol: tcp
    ports: [9100]
    from:
      - autoScalingGroup: prometheus
        region: eu-west-1
    description: metrics scrapes
onDelete: remove
