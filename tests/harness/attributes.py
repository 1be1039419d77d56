"""A target group's attributes as the ELBv2 API reference gives them: keys, defaults and values."""

WEB = ("HTTP", "HTTPS")
_UDP = ("UDP", "TCP_UDP")
_OFF, _ON = ["false", "true"], ["true", "false"]
_DNS, _ROUTING = (f"target_group_health.{kind}.minimum_healthy_targets" for kind in ("dns_failover", "unhealthy_state_routing"))
_UNHEALTHY_TERMINATION = "target_health_state.unhealthy.connection_termination.enabled"
_ANY_TEXT = object()

# Each key has the values that it takes, with its default first.
_EVERY = {"deregistration_delay.timeout_seconds": ["300", range(3601)], "stickiness.enabled": _OFF}
_ZONAL = {
    "load_balancing.cross_zone.enabled": ["use_load_balancer_configuration", *_ON],
    f"{_DNS}.count": ["1", "off", range(1, 1001)],
    f"{_DNS}.percentage": ["off", range(1, 101)],
    f"{_ROUTING}.count": ["1", range(1, 1001)],
    f"{_ROUTING}.percentage": ["off", range(1, 101)],
}
_APPLICATION = {
    "stickiness.type": ["lb_cookie", "app_cookie"],
    "stickiness.app_cookie.cookie_name": ["", _ANY_TEXT],
    "stickiness.app_cookie.duration_seconds": ["86400", range(1, 604801)],
    "stickiness.lb_cookie.duration_seconds": ["86400", range(1, 604801)],
    "load_balancing.algorithm.type": ["round_robin", "least_outstanding_requests", "weighted_random"],
    "load_balancing.algorithm.anomaly_mitigation": ["off", "on"],
    "slow_start.duration_seconds": ["0", range(30, 901)],
}
_GATEWAY = {
    "stickiness.type": ["source_ip_dest_ip_proto", "source_ip_dest_ip"],
    "target_failover.on_deregistration": ["no_rebalance", "rebalance"],
    "target_failover.on_unhealthy": ["no_rebalance", "rebalance"],
}


def _network(settings):
    udp = settings["Protocol"] in _UDP
    proxied = settings["TargetType"] == "ip" and settings["Protocol"] in ("TCP", "TLS")
    return {
        "stickiness.type": ["source_ip"],
        "deregistration_delay.connection_termination.enabled": _ON if udp else _OFF,
        "preserve_client_ip.enabled": ["true"] if udp else _OFF if proxied else _ON,
        "proxy_protocol_v2.enabled": _OFF,
        _UNHEALTHY_TERMINATION: ["false"] if udp else _ON,
        "target_health_state.unhealthy.draining_interval_seconds": ["0", range(360001)],
    }


def _known(settings):
    if settings["Protocol"] == "GENEVE":
        return _EVERY | _GATEWAY
    return _EVERY | _ZONAL | (_APPLICATION if settings["Protocol"] in WEB else _network(settings))


def _takes(allowed, value):
    if isinstance(allowed, range):
        return value.isdecimal() and int(value) in allowed
    return allowed in (_ANY_TEXT, value)


def defaults(settings):
    return {key: values[0] for key, values in _known(settings).items()}


def refusal(settings, attributes):
    """Why AWS would not give a group of those settings these attributes, if it would not."""
    known = _known(settings)
    for key, value in attributes.items():
        if key not in known:
            return f"Target group attribute key '{key}' is not recognized"
        if not any(_takes(allowed, value) for allowed in known[key]):
            return f"The value '{value}' is not valid for target group attribute '{key}'"
    return None
