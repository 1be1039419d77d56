"""A failed call or look-up meets hooks, derived rules, created groups and other bindings."""

import time

import pytest
from harness import ec2, events
from harness.world import binding, ips, tcp

HOOKS = {"launch": "ready", "terminate": "drain"}
ASG = [{"autoScalingGroup": "web"}]
HOOKED = {"members": ASG, "lifecycleHooks": HOOKS}


@pytest.fixture
def scaling(w):
    return w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING")


def launch(w, scaling):
    scaling.pause_at("ready", instance := scaling.add(w.instance()), "Pending:Wait")
    w.emit(events.lifecycle_action(scaling, "ready", instance))
    return instance


def terminate(w, scaling, instance):
    scaling.pause_at("drain", instance, "Terminating:Wait")
    w.emit(events.lifecycle_action(scaling, "drain", instance))


def created(w, name="web"):
    return next(g for g in w.aws.target_groups.values() if g.name == name)


def create(w, **more):
    return {"name": "web", "protocol": "TCP", "port": 80, "vpc": w.vpc.id} | more


def test_a_terminate_hook_is_kept_while_a_created_groups_tags_cannot_be_read(w, scaling):
    leaving = scaling.add(w.instance())
    w.apply(binding(**HOOKED, targetGroups=[{"create": create(w)}]))
    group = created(w)
    group.balancer = w.nlb
    w.sweep()
    w.stack.cold_start()
    with w.failing("DescribeTags", "AccessDenied"):
        terminate(w, scaling, leaving)
    assert not (scaling.completed and group.targets), (scaling.completed, group.targets)


def test_a_terminate_hook_is_kept_while_another_binding_cannot_read_its_interfaces(w, scaling):
    fast, slow, leaving = w.group(), w.group("slow"), scaling.add(w.instance())
    w.apply(binding(**HOOKED), binding("slow", members=[{"interfaces": {"securityGroup": w.sg.id}}]))
    with w.failing("DescribeNetworkInterfaces"):
        terminate(w, scaling, leaving)
        fast.finish_draining()
        w.follow_up()
    assert not (scaling.completed and slow.targets), (scaling.completed, slow.targets)


def test_a_launch_is_not_released_when_the_planner_refuses_its_target(w, scaling):
    group = w.group()
    w.apply(binding(members=[{"autoScalingGroup": "web", "deviceIndex": 1}], lifecycleHooks=HOOKS))
    launch(w, scaling)
    assert "TargetRefused" in w.problems() and not group.ids
    assert scaling.completed == []


def test_a_launch_is_kept_while_another_hooked_binding_cannot_read_its_members(w, scaling):
    _, other = w.group(), w.group("other")
    w.apply(binding(**HOOKED), binding("other", members=[{"interfaces": {"securityGroup": w.sg.id}}], lifecycleHooks=HOOKS))
    with w.failing("DescribeNetworkInterfaces"):
        launch(w, scaling)
        w.follow_up()
    assert not other.ids
    assert scaling.completed == []


def test_a_launch_is_released_while_a_hooked_binding_that_cannot_have_it_fails(w, scaling):
    w.group(), w.group("other")
    elsewhere = [{"interfaces": {"securityGroup": w.peer_sg.id}}]
    w.apply(binding(**HOOKED), binding("other", members=elsewhere, lifecycleHooks=HOOKS))
    new = launch(w, scaling)
    with w.failing("DescribeNetworkInterfaces"):
        w.sweep()
    assert scaling.completed == [("ready", new.id, "CONTINUE")]


@pytest.mark.parametrize("failing", ["another group", "a peer"])
def test_a_healthy_launch_is_released_while_an_unrelated_selector_fails(w, scaling, dns, failing):
    group = w.group()
    more = {"members": ASG + [{"autoScalingGroup": "deleted-blue"}]}
    if failing == "a peer":
        more = {"egress": [{"protocol": "tcp", "ports": 5432, "to": [{"dns": "db.test", "nameserver": dns.address}]}]}
    w.apply(binding(**HOOKED | more))
    new = launch(w, scaling)
    w.follow_up(), w.follow_up(), w.sweep()
    assert group.targets[new.ip, 80].state == "healthy"
    assert scaling.completed == [("ready", new.id, "CONTINUE")]


def test_the_old_health_check_rule_stays_while_the_group_still_checks_there(w):
    w.instance()
    doc = lambda port: binding(targetGroups=[{"create": create(w, healthCheck={"port": port}), "openPorts": True}])
    w.apply(doc(8081))
    group = created(w)
    group.balancer = w.nlb
    w.sweep()
    assert f"tcp 8081 {w.a.cidr}" in w.sg.ingress
    with w.failing("ModifyTargetGroup", "InvalidConfigurationRequest"):
        w.apply(doc(8082))
    assert str(group.settings["HealthCheckPort"]) == "8081"
    assert f"tcp 8081 {w.a.cidr}" in w.sg.ingress


def test_the_clients_rule_stays_while_the_group_still_preserves_addresses(w):
    w.instance()
    doc = lambda on: binding(
        targetGroups=[{"create": create(w, attributes={"preserve_client_ip.enabled": on}), "openPorts": True}]
    )
    w.apply(doc(True))
    group = created(w)
    group.balancer = w.nlb
    w.sweep()
    assert "tcp 80 10.0.0.0/16" in w.sg.ingress
    with w.failing("ModifyTargetGroupAttributes", "InvalidConfigurationRequest"):
        w.apply(doc(False))
    assert group.attributes["preserve_client_ip.enabled"] == "true"
    assert "tcp 80 10.0.0.0/16" in w.sg.ingress


def failing_peer(dns):
    return [{"protocol": "tcp", "ports": 5432, "to": [{"dns": "db.test", "nameserver": dns.address}]}]


def test_a_failing_peer_of_one_binding_keeps_no_rule_of_another(w, dns):
    w.group(), w.instance()
    ssh = lambda port: {"name": "ssh", "securityGroups": [w.sg.id], "ingress": [tcp(port)]}
    w.apply(binding(use={"openPorts": True}, egress=failing_peer(dns)), ssh(22))
    w.apply(ssh(2222))
    w.follow_up(), w.sweep()
    assert "tcp 22 10.0.0.0/8" not in w.sg.ingress


def test_a_failing_peer_of_one_binding_keeps_no_target_of_another(w, dns):
    group, _, old = w.group(), w.instance(), w.instance(role="old")
    w.apply(binding(egress=failing_peer(dns)), binding("old", role="old", targetGroups=[{"use": "web"}]))
    w.delete("old", "--purge")
    w.follow_up(), w.sweep()
    assert old.ip not in group.ids


def test_a_terminate_hook_ends_although_a_partners_nameserver_is_silent(w, scaling, dns):
    groups, leaving = [w.group(name) for name in ("web", "two", "db")], scaling.add(w.instance())
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply(binding(**HOOKED), binding("two", **HOOKED), binding("db", members=ASG, egress=failing_peer(dns)))
    terminate(w, scaling, leaving)
    for group in groups:
        group.finish_draining()
    dns.silent.add("db.test")
    for _ in range(4):
        w.follow_up()
    assert scaling.completed == [("drain", leaving.id, "CONTINUE")]


def test_a_terminate_hook_is_completed_for_an_instance_that_a_swap_left_draining(w, scaling):
    group, blue = w.group(), scaling.add(w.instance())
    w.aws.scaling_group("green", ready="LAUNCHING", drain="TERMINATING").add(w.instance())
    w.apply(binding(**HOOKED))
    w.apply(binding(members=[{"autoScalingGroup": "green"}], lifecycleHooks=HOOKS))
    w.follow_up()
    assert blue.ip not in group.ids
    terminate(w, scaling, blue)
    group.finish_draining()
    w.follow_up(), w.sweep()
    assert scaling.completed == [("drain", blue.id, "CONTINUE")]


def test_a_terminate_hook_outlasts_an_interfaces_drain_while_instances_cannot_be_read(w, scaling):
    fast, slow, leaving = w.group(), w.group("slow"), scaling.add(w.instance())
    w.apply(binding(**HOOKED), binding("slow", members=[{"interfaces": {"securityGroup": w.sg.id}}]))
    terminate(w, scaling, leaving)
    fast.finish_draining()
    with w.failing("DescribeInstances"):
        w.follow_up()
    assert slow.targets[leaving.ip, 80].state == "draining"
    assert scaling.completed == []


def test_a_gone_target_leaves_a_created_group_whose_tags_cannot_be_read(w):
    _, dead = w.fleet(2)
    w.apply(binding(targetGroups=[{"create": create(w)}]))
    w.aws.terminate(dead)
    with w.failing("DescribeTags", "AccessDenied"):
        w.sweep()
    assert dead.ip not in created(w).ids


def test_a_further_ipv6_address_does_not_empty_the_group(w, monkeypatch):
    w.vpc.blocks.append("2001:db8::/56")
    subnet = w.aws.subnet(w.vpc, "a", "10.0.100.0/24", "2001:db8:0:1::/64")
    group, instance = w.group(balancer=w.aws.balancer("network", [subnet]), IpAddressType="ipv6"), w.instance(subnet)
    addresses = [instance.interfaces[0].ip6]
    plain = ec2.describe_instances

    def without_a_primary(account, request):
        reply = plain(account, request)
        for found in (i for r in reply["Reservations"] for i in r["Instances"]):
            found["NetworkInterfaces"][0]["Ipv6Addresses"] = [{"Ipv6Address": a, "IsPrimaryIpv6": False} for a in addresses]
        return reply

    monkeypatch.setattr(ec2, "describe_instances", without_a_primary)
    w.apply(binding())
    group.first_state = "initial"
    addresses.append("2001:db8:0:1::1234")
    w.sweep()
    assert addresses[0] in group.ids


def test_a_swap_whose_first_run_failed_a_look_up_still_ends(w):
    group, _, green = w.group(), w.fleet(4), w.fleet(4, role="green")
    w.apply(binding(use={"openPorts": True}, minHealthyPercent=75))
    with w.failing("DescribeSecurityGroupRules"):
        w.apply(binding(role="green", use={"openPorts": True}, minHealthyPercent=75))
    w.follow_up(), w.sweep()
    assert group.ids == ips(green), w.json("status", "web")["held"][0]


def test_a_purged_group_goes_although_another_binding_was_still_draining_from_it(w):
    w.instance(), w.instance(role="guest"), w.group("guest")
    w.apply(binding(targetGroups=[{"create": create(w)}]))
    w.apply(binding("guest", role="guest", targetGroups=[{"use": "web"}]))
    w.apply(binding("guest", role="guest"))
    group = created(w)
    w.delete("web", "--purge")
    group.finish_draining()
    w.follow_up(), w.sweep()
    assert group.arn not in w.aws.target_groups, group.tags


def test_a_purged_group_goes_although_another_binding_was_refused_it(w):
    w.instance()
    w.apply(binding(targetGroups=[{"create": create(w)}]))
    w.apply(binding("other", targetGroups=[{"create": create(w)}]))
    group = created(w)
    assert "NotOwned" in w.problems("other")
    w.delete("web", "--purge")
    group.finish_draining()
    w.follow_up(), w.sweep()
    assert group.arn not in w.aws.target_groups, (group.tags, w.problems("other"))


def test_a_terminate_hook_is_kept_while_another_run_has_a_binding_of_the_instance(w, scaling):
    fast, slow, leaving = w.group(), w.group("slow"), scaling.add(w.instance())
    w.apply(binding(**HOOKED), binding("slow", members=ASG))
    terminate(w, scaling, leaving)
    fast.finish_draining()
    overlap = lambda: w.stack.invoke({"reconcile": ["web"]}, w.stack.start_function())
    w.once_before("DescribeTargetHealth", overlap)
    w.stack.invoke({"reconcile": ["slow"]})
    assert slow.targets[leaving.ip, 80].state == "draining"
    assert scaling.completed == []
    slow.finish_draining()
    w.follow_up()
    assert scaling.completed == [("drain", leaving.id, "CONTINUE")]


def test_a_terminate_hook_waits_for_a_target_whose_run_was_killed_as_it_registered(w, scaling):
    _, other = w.group(), w.group("other")
    w.apply(binding(**HOOKED), binding("other", onDelete="remove"))
    instance = scaling.add(w.instance())
    w.gateway.after.append(lambda call: call.action == "RegisterTargets" and w.stack.cold_start())
    w.stack.seconds = 4
    assert w.stack.invoke({"reconcile": ["other"]}).error and other.ids == {instance.ip}
    w.gateway.after.clear()
    time.sleep(w.stack.seconds)  # Its leases lapse.
    w.stack.seconds = 120
    w.remove("other")
    scaling.pause_at("drain", instance, "Terminating:Wait")
    w.stack.invoke({"reconcile": ["web"]})
    assert (scaling.completed, other.ids) == ([], set())
