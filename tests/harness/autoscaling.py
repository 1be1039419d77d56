"""A model of Auto Scaling groups and lifecycle hooks. Each public function is the action of that name."""

from .cloud import tag_list
from .wire import AwsError

_AFTER_HOOK = {
    "Pending:Wait": "InService",
    "Terminating:Wait": "Terminating:Proceed",
    "ReplacingRootVolume:Wait": "ReplacingRootVolume:Proceed",
    "Warmed:Pending:Wait": "Warmed:Running",
    "Warmed:Terminating:Wait": "Warmed:Terminating:Proceed",
}


def lifecycle_token(hook, instance):
    return f"{hook[:16]}{instance.id}".rjust(36, "0")


def _members(group, warm):
    return [{
        "InstanceId": i.id, "AvailabilityZone": i.subnet.zone, "LifecycleState": state,
        "HealthStatus": "Unhealthy" if i in group.marked else "Healthy", "ProtectedFromScaleIn": False,
    } for i, state in group.states.items() if state.startswith("Warmed:") in warm]  # fmt: skip


def _group(account, request):
    if request["AutoScalingGroupName"] not in account.scaling_groups:
        raise AwsError("ValidationError", f"Group {request['AutoScalingGroupName']} not found")
    return account.scaling_groups[request["AutoScalingGroupName"]]


def describe_auto_scaling_groups(account, request):
    names, size = request.get("AutoScalingGroupNames"), request.get("MaxRecords", 50)
    if len(names or []) > size or size > 100:
        raise AwsError("ValidationError", "The number of group names may not exceed MaxRecords")
    groups = [g for g in account.scaling_groups.values() if not names or g.name in names]
    found, token = account.page(groups, request.get("NextToken"), size)
    return {"NextToken": token, "AutoScalingGroups": [{
        "AutoScalingGroupName": g.name, "Instances": _members(g, [False]), "Tags": tag_list(g.tags),
        "MinSize": 0, "MaxSize": 1000, "DesiredCapacity": len(g.states), "DefaultCooldown": 300,
        "AvailabilityZones": list(account.zone_ids), "HealthCheckType": "EC2", "HealthCheckGracePeriod": 300 * bool(g.in_grace),
        "CreatedTime": "2026-01-01T00:00:00Z", "TargetGroupARNs": [t.arn for t in g.attached],
        "TrafficSources": [{"Identifier": t.arn, "Type": "elbv2"} for t in g.attached],
    } for g in found]}  # fmt: skip


def describe_auto_scaling_instances(account, request):
    ids = request.get("InstanceIds")
    if len(ids or []) > 50:
        raise AwsError("ValidationError", "The number of instance ids that may be passed in is limited to 50")
    members = [
        member | {"AutoScalingGroupName": group.name}
        for group in account.scaling_groups.values()
        for member in _members(group, [False, True])
        if not ids or member["InstanceId"] in ids
    ]
    found, token = account.page(members, request.get("NextToken"), request.get("MaxRecords", 50))
    return {"AutoScalingInstances": found, "NextToken": token}


def group_of(account, instance_id):
    return next((g for g in account.scaling_groups.values() if any(i.id == instance_id for i in g.states)), None)


def set_instance_health(account, request):
    if not (group := group_of(account, request["InstanceId"])):
        raise AwsError("ValidationError", "Instance Id not found")
    instance = account.instances[request["InstanceId"]]
    if instance in group.in_grace and request.get("ShouldRespectGracePeriod", True):
        raise AwsError("ValidationError", "The age of the instance is less than the configured grace period of 300 seconds")
    group.marked += [instance] * (request["HealthStatus"] == "Unhealthy")


def describe_warm_pool(account, request):
    return {"Instances": _members(_group(account, request), [True])}


def describe_lifecycle_hooks(account, request):
    group = _group(account, request)
    return {"LifecycleHooks": [{
        "LifecycleHookName": name, "AutoScalingGroupName": group.name, "HeartbeatTimeout": group.hook_timeout,
        "LifecycleTransition": f"autoscaling:EC2_INSTANCE_{transition}", "DefaultResult": "ABANDON",
    } for name, transition in group.hooks.items() if name in request.get("LifecycleHookNames", [name])]}  # fmt: skip


def _waiting_instance(group, request):
    hook, token = request["LifecycleHookName"], request.get("LifecycleActionToken")
    for name, instance in group.waiting:
        if name == hook and (lifecycle_token(name, instance) == token if token else instance.id == request["InstanceId"]):
            return instance
    by = f"token {token}" if token else f"instance ID {request['InstanceId']}"
    raise AwsError("ValidationError", f"No active Lifecycle Action found with {by}")


def record_lifecycle_action_heartbeat(account, request):
    _waiting_instance(_group(account, request), request)


def complete_lifecycle_action(account, request):
    group, hook = _group(account, request), request["LifecycleHookName"]
    instance = _waiting_instance(group, request)
    group.waiting.remove((hook, instance))
    group.completed.append((hook, instance.id, request["LifecycleActionResult"]))
    if all(other is not instance for _, other in group.waiting):
        group.states[instance] = _AFTER_HOOK.get(state := group.states[instance], state.replace(":Wait", ":Proceed"))
