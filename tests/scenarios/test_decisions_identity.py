"""An address is not an identity: two VPCs may share it, and it may change hands."""

import time

import pytest
from harness import events
from harness.world import SPOKE_ROLE, accepted, binding, ips, tcp

HOOKED = {"members": [{"autoScalingGroup": "web"}], "lifecycleHooks": {"launch": "ready"}}
BASTIONS = {"instances": {"tags": {"role": "bastion"}}}


def overlapping(account, cidr, role="web"):
    """The first instance of a VPC that has the hub's block."""
    vpc = account.vpc("10.0.0.0/16")
    return account.instance(account.subnet(vpc, "a", cidr), [account.security_group(vpc)], {"role": role})


@pytest.mark.stack(AllowedRoles=SPOKE_ROLE)
@pytest.mark.parametrize("selector", ["interfaces", "autoScalingGroup", "another account"])
def test_a_member_of_an_overlapping_vpc_is_refused_alone_however_it_is_selected(w, selector):
    group, stranger, near = w.group(), w.instance(role="db"), w.instance()
    twin = overlapping(w.spoke if selector == "another account" else w.aws, w.a.cidr, role="twin")
    assert twin.ip == stranger.ip
    if selector == "autoScalingGroup":
        w.aws.scaling_group("twins").add(twin)
    selectors = {
        "interfaces": {"interfaces": {"securityGroup": twin.interfaces[0].groups[0].id}},
        "autoScalingGroup": {"autoScalingGroup": "twins"},
        "another account": {"instances": {"tags": {"role": "twin"}}, "role": SPOKE_ROLE},
    }
    w.apply(binding(members=[*binding()["members"], selectors[selector]]))
    assert group.ids == {near.ip} and twin.ip in w.problems()["TargetRefused"]


def test_a_member_of_an_overlapping_vpc_is_registered_where_the_hub_has_no_subnet(w):
    group, twin = w.group(), overlapping(w.aws, "10.0.200.0/24")
    w.apply(binding())
    assert (group.zones, w.problems()) == ({twin.ip: "all"}, {})


def test_a_twin_in_an_overlapping_vpc_does_not_keep_an_ended_members_target(w):
    group, twin, member = w.group(), overlapping(w.aws, w.a.cidr), w.instance()
    w.apply(binding())
    assert group.ids == {member.ip} == {twin.ip}
    w.successor(member, role="db")
    w.sweep()
    assert group.ids == set()


def launch_at_a_healthy_address(w, **health_check):
    group, scaling = w.group(**health_check), w.aws.scaling_group("web", ready="LAUNCHING")
    old = scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    scaling.pause_at("ready", new := scaling.add(w.successor(old)), "Pending:Wait")
    w.emit(events.lifecycle_action(scaling, "ready", new))
    return group, scaling, new


@pytest.mark.parametrize("between", ["unhealthy", "initial"])
def test_a_new_holder_is_released_once_its_target_was_seen_not_healthy_and_then_healthy(w, between):
    group, scaling, new = launch_at_a_healthy_address(w)
    w.stack.cold_start()
    for state in ("healthy", between):
        group.set_health(state, new)
        w.follow_up()
        assert scaling.completed == []
    group.set_health("healthy", new)
    w.follow_up()
    assert scaling.completed == [("ready", new.id, "CONTINUE")]
    assert "DeregisterTargets" not in accepted(w.gateway.calls)


def test_a_new_holder_is_released_once_a_failure_would_have_shown(w):
    check = {"HealthCheckIntervalSeconds": 1, "UnhealthyThresholdCount": 2, "HealthCheckTimeoutSeconds": 1}
    _, scaling, new = launch_at_a_healthy_address(w, **check)
    assert scaling.completed == []
    time.sleep(3.1)
    w.follow_up()
    assert scaling.completed == [("ready", new.id, "CONTINUE")]


def test_the_health_of_an_addresss_last_holder_releases_no_brake(w):
    group, [old, serving] = w.group(), w.fleet(2)
    w.apply(binding())
    new = w.successor(old, role="green")
    w.apply(binding(role="green"))
    for state in ("healthy", "unhealthy"):
        group.set_health(state, new)
        w.sweep()
        assert group.ids == ips([new, serving])
    group.set_health("healthy", new)
    w.sweep()
    assert group.ids == {new.ip}


def test_an_interface_does_not_inherit_the_health_of_the_one_that_had_its_address(w):
    group, [old, serving] = w.group(), [w.aws.interface(w.a, [w.sg], description="blue") for _ in range(2)]
    described = lambda text: binding(members=[{"interfaces": {"description": text}}])
    w.apply(described("blue"))
    del w.aws.interfaces[old.id]
    w.aws.interface(w.a, [w.sg], description="green").ip = old.ip
    w.apply(described("green"))
    w.sweep()
    assert group.ids == ips([old, serving])


def admit_bastions(w, count, selector=BASTIONS):
    bastions = w.fleet(count, role="bastion", groups=[w.lb_sg])
    for number, bastion in enumerate(bastions, 1):
        bastion.interfaces[0].public_ip = f"203.0.113.{number}"
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(22, selector | {"address": "public"})]})
    assert len(w.sg.ingress) == count
    return bastions


@pytest.mark.stack(PublicPorts="22")
@pytest.mark.parametrize("selector", ["instances", "interfaces"])
def test_each_peer_that_gives_back_its_public_address_loses_its_rule_with_no_hold(w, selector):
    first, last = admit_bastions(w, 2, BASTIONS if selector == "instances" else {"interfaces": {"securityGroup": w.lb_sg.id}})
    first.interfaces[0].public_ip = None
    w.sweep()
    assert w.sg.ingress == {"tcp 22 203.0.113.2/32"}
    last.interfaces[0].public_ip = None
    w.sweep()
    assert (w.sg.ingress, w.held()) == (set(), "")


@pytest.mark.stack(PublicPorts="22")
def test_a_public_address_that_moves_to_a_stranger_loses_its_rule(w):
    [bastion], stranger = admit_bastions(w, 1), w.instance(role="db")
    stranger.interfaces[0].public_ip, bastion.interfaces[0].public_ip = "203.0.113.1", None
    w.sweep()
    assert w.sg.ingress == set()


@pytest.mark.stack(PublicPorts="22")
@pytest.mark.parametrize("address", [None, "203.0.113.99"], ids=["given back", "changed"])
def test_a_held_rule_closes_when_its_peer_loses_the_address(w, address):
    changing, staying = admit_bastions(w, 2)
    w.deselect(changing, staying)
    assert (len(w.sg.ingress), w.phase()) == (2, "Held")
    changing.interfaces[0].public_ip = address
    w.sweep()
    assert (w.sg.ingress, w.phase()) == ({"tcp 22 203.0.113.2/32"}, "Held")
