# To swap, change shop-blue to shop-green and apply again.
name: shop
members:
  - autoScalingGroup: shop-blue
targetGroups:
  - use: shop
    openPorts: true
minHealthyPercent: 90
