"""A model of ELBv2 target groups and their targets. Each public function is the action of that name."""

import re
from collections import Counter
from ipaddress import ip_address, ip_network

from . import attributes
from .cloud import Target, tag_list, tag_map
from .wire import AwsError

CROSS_ZONE = "load_balancing.cross_zone.enabled"
_PRIVATE = [ip_network(c) for c in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")]
_GENEVE_MATCHER = {"HttpCode": "200-399"}
_REASONS = {
    "initial": "Elb.RegistrationInProgress",
    "unhealthy": "Target.FailedHealthChecks",
    "unhealthy.draining": "Target.FailedHealthChecks",
    "draining": "Target.DeregistrationInProgress",
}


def _invalid(message):
    return AwsError("ValidationError", message)


def _group(account, arn):
    if arn not in account.target_groups:
        raise AwsError("TargetGroupNotFound", "One or more target groups not found")
    return account.target_groups[arn]


def _at_most_20(values):
    if len(values) > 20:
        raise _invalid("You cannot describe more than '20' target groups at a time")
    return values


def _key(group, target):
    by_address = ":" in target["Id"]
    return str(ip_address(target["Id"])) if by_address else target["Id"], target.get("Port", group.settings["Port"])


def _check_instance(account, group, target):
    if not target["Id"].startswith("i-"):
        raise _invalid(f"Instance ID '{target['Id']}' is not valid")
    if "AvailabilityZone" in target:
        raise _invalid("An Availability Zone cannot be specified for targets of type instance")
    instance = account.instances.get(target["Id"])
    if instance is None:
        raise AwsError("InvalidTarget", f"The following instances do not exist: '{target['Id']}'")
    if instance.state != "running":
        message = f"The following targets are not in a running state and cannot be registered: '{instance.id}'"
        raise AwsError("InvalidTarget", message)
    if instance.subnet.vpc is not group.vpc:
        message = f"The following targets are not in the target group VPC '{group.vpc.id}': '{instance.id}'"
        raise AwsError("InvalidTarget", message)


def _zone_of_address(account, group, target):
    """The zone that an address is registered in, or the ValidationError with which AWS refuses it."""
    ip, zone, family = target["Id"], target.get("AvailabilityZone"), group.settings["IpAddressType"]
    if ip.startswith("i-") or f"ipv{ip_address(ip).version}" != family:
        raise _invalid(f"The IP address '{ip}' is not a valid IPv{family[-1]} address")
    if subnet := group.vpc.subnet_of(ip):
        if zone not in (None, subnet.zone):
            raise _invalid(
                f"The IP address '{ip}' is within the VPC, and cannot have its Availability Zone "
                f"overridden to '{zone}' from '{subnet.zone}'"
            )
        return subnet.zone
    if family == "ipv4" and not any(ip_address(ip) in block for block in _PRIVATE):
        raise _invalid(f"The IP address '{ip}' is not a valid private address")
    web = group.settings["Protocol"] in ("HTTP", "HTTPS")
    if web and group.attributes[CROSS_ZONE] == "false" and zone in (None, "all"):
        raise _invalid(
            "When cross-zone load balancing is disabled on this target group, you must specify an "
            f"Availability Zone for IP target '{ip}' since it is outside of the VPC"
        )
    if zone is None:
        raise _invalid(f"The Availability Zone is required for IP address '{ip}' because it is not in the VPC")
    if zone != "all" and zone not in account.zone_ids:
        raise _invalid(f"The Availability Zone '{zone}' is not valid")
    return zone


def _zone_of(account, target_id, registered_in):
    instance = account.instances.get(target_id)
    return instance.subnet.zone if instance else registered_in


def register_targets(account, request):
    group = _group(account, request["TargetGroupArn"])
    if not 1 <= len(request["Targets"]) <= 200:
        raise _invalid("Between 1 and 200 targets must be specified")
    if "QUIC" in group.settings["Protocol"] and not all("QuicServerId" in target for target in request["Targets"]):
        raise _invalid("A QUIC server ID is required")
    check = _check_instance if group.settings["TargetType"] == "instance" else _zone_of_address
    zones = {_key(group, target): check(account, group, target) for target in request["Targets"]}
    if len(zones.keys() | group.targets.keys()) > group.quota:
        raise AwsError("TooManyTargets", f"The maximum number of targets '{group.quota}' has been reached")
    after = {key: t.zone for key, t in group.targets.items()} | zones
    per_zone = Counter(_zone_of(account, target_id, zone) for (target_id, _), zone in after.items())
    if max(per_zone.values()) > group.zone_quota:
        message = f"You cannot have more than {group.zone_quota} targets per network load balancer per Availability Zone"
        raise AwsError("TooManyTargets", message)
    for key in zones.keys() - group.registered:
        group.targets[key] = Target(zones[key], group.first_state)


def deregister_targets(account, request):
    group = _group(account, request["TargetGroupArn"])
    if not 1 <= len(request["Targets"]) <= 200:
        raise _invalid("Between 1 and 200 targets must be specified")
    for target in request["Targets"]:
        known = group.targets.get(_key(group, target))
        outside = known and known.zone and not group.vpc.subnet_of(target["Id"])
        # A wrong port, or the wrong zone for an outside address, succeeds and does nothing.
        if known and not (outside and target.get("AvailabilityZone") != known.zone):
            known.state = "draining"


def _health(account, group, target_id, target):
    if target is None:
        return {"State": "unused", "Reason": "Target.NotRegistered"}
    instance = account.instances.get(target_id)
    zone = instance.subnet.zone if instance else target.zone
    if target.state != "draining":
        unused = {"State": "unused", "Reason": "Target.NotInUse"}
        if instance and instance.state != "running":
            return {"State": "unused", "Reason": "Target.InvalidState"}
        if group.balancer is None:
            return unused | {"Description": "Target group is not configured to receive traffic from the load balancer"}
        if zone not in ["all", None, *(s.zone for s in group.balancer.subnets)]:
            return unused | {"Description": "Target is in an Availability Zone that is not enabled for the load balancer"}
    return {"State": target.state, "Reason": _REASONS.get(target.state)}


def _override(account, group, target_id, target):
    zone = _zone_of(account, target_id, target and target.zone)
    if group.balancer and zone in group.balancer.shifted:
        return {"State": "zonal_shift_active", "Reason": "AdministrativeOverride.ZonalShiftActive"}
    return {"State": "no_override", "Reason": "AdministrativeOverride.NoOverride"}


def describe_target_health(account, request):
    group = _group(account, request["TargetGroupArn"])
    keys = [_key(group, target) for target in request.get("Targets", [])] or list(group.targets)
    check_port = group.settings["HealthCheckPort"]
    return {"TargetHealthDescriptions": [{
        "Target": {"Id": target_id, "Port": port, "AvailabilityZone": target and target.zone},
        "HealthCheckPort": port if check_port == "traffic-port" else check_port,
        "TargetHealth": _health(account, group, target_id, target),
        "AdministrativeOverride": _override(account, group, target_id, target),
    } for target_id, port in keys for target in [group.targets.get((target_id, port))]]}  # fmt: skip


def _described(group):
    balancers = [group.balancer.arn] if group.balancer else []
    names = {"TargetGroupArn": group.arn, "TargetGroupName": group.name, "VpcId": group.vpc.id}
    return names | {"LoadBalancerArns": balancers} | group.settings


def describe_target_groups(account, request):
    groups = list(account.target_groups.values())
    if "Names" in request and "TargetGroupArns" in request:
        raise _invalid("Target group names and target group ARNs cannot be specified at the same time")
    if arns := request.get("TargetGroupArns"):
        groups = [_group(account, arn) for arn in _at_most_20(arns)]
    elif names := request.get("Names"):
        by_name = {g.name: g.arn for g in groups}
        groups = [_group(account, by_name.get(name)) for name in _at_most_20(names)]
    elif arn := request.get("LoadBalancerArn"):
        groups = [g for g in groups if g.balancer and g.balancer.arn == arn]
    found, token = account.page(groups, request.get("Marker"), request.get("PageSize", 400))
    return {"TargetGroups": [_described(g) for g in found], "NextMarker": token}


def describe_load_balancers(account, request):
    arns = _at_most_20(request.get("LoadBalancerArns", [])) or list(account.balancers)
    if set(arns) - set(account.balancers):
        raise AwsError("LoadBalancerNotFound", "One or more load balancers not found")
    found, token = account.page([account.balancers[a] for a in arns], request.get("Marker"), request.get("PageSize"))
    return {"NextMarker": token, "LoadBalancers": [{
        "LoadBalancerArn": b.arn, "LoadBalancerName": b.arn.split("/")[2], "Type": b.kind, "Scheme": b.scheme,
        "VpcId": b.subnets[0].vpc.id, "State": {"Code": "active"},
        "IpAddressType": "dualstack" if b.dual_stack else "ipv4",
        "AvailabilityZones": [{"ZoneName": s.zone, "SubnetId": s.id} for s in b.subnets],
        "SecurityGroups": [g.id for g in b.groups] or None,
        "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic": b.private_link if b.kind == "network" and b.groups else None,
    } for b in found]}  # fmt: skip


def describe_load_balancer_attributes(account, request):
    on = account.balancers[request["LoadBalancerArn"]].kind == "application"
    return {"Attributes": tag_list({CROSS_ZONE: str(on).lower()})}


def describe_target_group_attributes(account, request):
    return {"Attributes": tag_list(_group(account, request["TargetGroupArn"]).attributes)}


def modify_target_group_attributes(account, request):
    group, changes = _group(account, request["TargetGroupArn"]), tag_map(request["Attributes"])
    for key in changes.keys() - group.attributes.keys():
        raise _invalid(f"Target group attribute key '{key}' is not recognized")
    if refusal := attributes.refusal(group.settings, group.attributes | changes):
        raise _invalid(refusal)
    zones = {target.zone for target in group.targets.values()}
    if changes.get(CROSS_ZONE) == "false" and "all" in zones and group.settings["Protocol"] in attributes.WEB:
        message = "Cross-zone load balancing cannot be disabled while targets are registered in all zones"
        raise AwsError("InvalidConfigurationRequest", message)
    group.attributes |= changes
    return {"Attributes": tag_list(group.attributes)}


def _check_health_settings(settings):
    timeout, interval = settings["HealthCheckTimeoutSeconds"], settings["HealthCheckIntervalSeconds"]
    if timeout > interval or (timeout == interval and settings["Protocol"] in ("HTTP", "HTTPS")):
        raise _invalid(f"Health check timeout '{timeout}' must be smaller than the interval '{interval}'")
    if not re.fullmatch(r"[ -~]{1,1024}", settings.get("HealthCheckPath", "/")):
        raise _invalid("The health check path must be 1 to 1024 printable ASCII characters")
    if settings["Protocol"] == "GENEVE" and settings.get("Matcher", _GENEVE_MATCHER) != _GENEVE_MATCHER:
        raise _invalid("The matcher of a GENEVE target group must be '200-399'")


def create_target_group(account, request):
    name, vpc = request["Name"], account.vpcs.get(request.get("VpcId"))
    settings = {k: v for k, v in request.items() if k not in ("Name", "VpcId", "Tags")}
    settings.setdefault("TargetType", "instance")
    if vpc is None or not re.fullmatch(r"(?!-)[A-Za-z0-9-]{1,32}(?<!-)", name):
        raise _invalid("The VPC ID or the target group name is not valid")
    for group in account.target_groups.values():
        if group.name == name:
            if group.vpc is vpc and settings.items() <= group.settings.items():
                return {"TargetGroups": [_described(group)]}
            message = f"A target group with the same name '{name}' exists, but with different settings"
            raise AwsError("DuplicateTargetGroupName", message)
    group = account.target_group(name, vpc, tags=tag_map(request.get("Tags")), **settings)
    try:
        _check_health_settings(group.settings)
    except AwsError:
        del account.target_groups[group.arn]
        raise
    return {"TargetGroups": [_described(group)]}


def modify_target_group(account, request):
    group = _group(account, request["TargetGroupArn"])
    settings = group.settings | {k: v for k, v in request.items() if k != "TargetGroupArn"}
    _check_health_settings(settings)
    group.settings = settings
    return {"TargetGroups": [_described(group)]}


def delete_target_group(account, request):
    arn = request["TargetGroupArn"]
    if arn in account.target_groups and account.target_groups[arn].balancer:
        raise AwsError("ResourceInUse", f"Target group '{arn}' is currently in use by a listener or a rule")
    account.target_groups.pop(arn, None)


def describe_tags(account, request):
    groups = [_group(account, arn) for arn in _at_most_20(request["ResourceArns"])]
    return {"TagDescriptions": [{"ResourceArn": g.arn, "Tags": tag_list(g.tags)} for g in groups]}


def add_tags(account, request):
    for arn in request["ResourceArns"]:
        _group(account, arn).tags |= tag_map(request["Tags"])


def remove_tags(account, request):
    for arn in request["ResourceArns"]:
        for key in request["TagKeys"]:
            _group(account, arn).tags.pop(key, None)
