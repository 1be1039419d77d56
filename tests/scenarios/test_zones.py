"""Which zone a target is sent with, and what is done when AWS disagrees."""

import pytest
from harness import events
from harness.elasticloadbalancing import CROSS_ZONE
from harness.wire import AwsError
from harness.world import binding, ips, writes

ZONE_REQUIRED = [
    "The Availability Zone is required for IP address '{ip}' because it is not in the VPC",
    "You must specify a valid Availability Zone or select 'all' for all enabled Availability zones, "
    "since the IP address '{ip}' is outside the VPC",
]
MUST_BE_ALL = (
    "The Availability Zone for IP address '{ip}' must be 'all' for Application Load Balancer target groups, "
    "when not within the VPC"
)


def refuse(w, message, when):
    def check(call):
        for target in call.request["Targets"] if call.action == "RegisterTargets" else []:
            if when(target):
                raise AwsError("ValidationError", message.format(ip=target["Id"]))

    w.gateway.before.append(check)


def test_zone_member_sends_outside_members_with_their_own_zone(w):
    group, inside, outside = w.group(balancer=w.nlb), w.instance(), w.instance(w.peer_b)
    with w.calls() as made:
        w.apply(binding(use={"zone": "member"}))
    sent = {t["Id"]: t.get("AvailabilityZone") for call in writes(made) for t in call.request["Targets"]}
    assert sent == {inside.ip: None, outside.ip: "us-east-1b"}
    w.aws.terminate(outside)
    w.sweep()
    assert group.ids == {inside.ip}


def test_a_tcp_group_with_cross_zone_off_still_gets_all(w):
    group, outside = w.group(balancer=w.nlb), w.instance(w.peer_b)
    group.attributes[CROSS_ZONE] = "false"
    w.apply(binding())
    assert group.zones == {outside.ip: "all"}


def test_a_target_registered_with_another_zone_is_reported_and_not_churned(w):
    group, outside = w.group(balancer=w.nlb), w.instance(w.peer_b)
    group.add(outside.ip, zone="us-east-1a")
    with w.no_writes():
        w.apply(binding(use={"zone": "member"}))
        w.sweep()
    assert outside.ip in w.problems()["ZoneMismatch"]
    w.aws.terminate(outside)
    w.sweep()
    assert (group.ids, w.problems()) == (set(), {})


@pytest.mark.parametrize("message", ZONE_REQUIRED, ids=["required", "valid or all"])
def test_an_address_that_aws_finds_outside_the_vpc_is_sent_again_with_all(w, message):
    group, inside, stray = w.group(), w.instance(w.a), "10.0.17.5"
    w.once_before("RegisterTargets", lambda: w.vpc.subnets.remove(w.b))
    refuse(w, message, lambda target: target["Id"] == stray and "AvailabilityZone" not in target)
    w.apply(binding(members=[{"addresses": [inside.ip, stray]}]))
    assert (group.zones, w.problems()) == ({inside.ip: "us-east-1a", stray: "all"}, {})


def test_an_address_that_aws_finds_inside_the_vpc_is_sent_again_with_no_zone(w):
    group, new = w.group(), ["10.0.200.8", "10.0.200.9"]
    w.once_before("RegisterTargets", lambda: w.aws.subnet(w.vpc, "b", "10.0.200.0/24"))
    w.apply(binding(members=[{"addresses": [*new, "10.9.0.5"]}]))
    assert (group.zones, w.problems()) == (dict.fromkeys(new, "us-east-1b") | {"10.9.0.5": "all"}, {})


def test_an_address_whose_zone_must_be_all_is_sent_again_with_all(w):
    group, fleet = w.group(), w.fleet(3, w.peer_b)
    refuse(w, MUST_BE_ALL, lambda target: target["AvailabilityZone"] != "all")
    w.apply(binding(use={"zone": "member"}))
    assert group.zones == dict.fromkeys(ips(fleet), "all")
    w.assert_quiet()


def test_in_the_fallback_an_address_of_unknown_zone_fails_alone(w):
    group, outside = w.group(), w.instance(w.peer_b)
    w.once_before("RegisterTargets", lambda: group.attributes.update({CROSS_ZONE: "false"}))
    w.apply(binding(members=[{"instances": {"ids": [outside.id]}}, {"addresses": ["10.9.0.5"]}]))
    assert group.zones == {outside.ip: "us-east-1b"}
    assert "10.9.0.5" in w.problems()["ZoneUnknown"]


def test_the_fallback_is_remembered_even_where_the_attribute_does_not_show_it(w):
    group, _ = w.group(), w.instance(w.peer_b)
    message = (
        "When cross-zone load balancing is disabled on this target group, you must specify an "
        "Availability Zone for IP target '{ip}' since it is outside of the VPC"
    )
    refuse(w, message, lambda target: target["AvailabilityZone"] == "all")
    w.apply(binding())
    w.stack.cold_start()
    w.sweep()
    later = w.instance(w.peer_a)
    with w.calls() as made:
        w.emit(events.state_change(later))
    assert (group.zones[later.ip], [call.error for call in writes(made)], w.problems()) == ("us-east-1a", [None], {})


def test_a_refused_target_is_named_and_keeps_no_removal_from_happening(w):
    group, [gone, staying] = w.group(), w.fleet(2)
    w.apply(binding())
    w.aws.terminate(gone)
    w.apply(binding(members=[*binding()["members"], {"addresses": ["192.0.2.7", "10.9.0.5"]}]))
    assert group.ids == {staying.ip, "10.9.0.5"}
    assert "192.0.2.7" in w.problems()["TargetRefused"]


def test_a_zone_is_active_once_the_balancer_is_enabled_in_it(w):
    w.group(), w.instance(w.c)
    w.apply(binding())
    w.alb.subnets.append(w.c)
    w.emit(events.api_call("elasticloadbalancing", "SetSubnets", {"loadBalancerArn": w.alb.arn}))
    status = w.json("status", "web")
    assert (status["zones"], status["phase"]) == ({"web": {"us-east-1c": "Active"}}, "Ready")


def test_a_zone_given_for_an_address_counts_whichever_selector_comes_first(w):
    group = w.group()
    members = [{"addresses": "10.9.0.5"}, {"addresses": {"ip": "10.9.0.5", "zone": "us-east-1a"}}]
    w.apply(binding(members=members, use={"zone": "member"}))
    assert (group.zones, w.problems()) == ({"10.9.0.5": "us-east-1a"}, {})


def test_a_draining_target_that_cannot_be_put_back_for_lack_of_a_zone_is_a_problem(w):
    group = w.group()
    group.add("10.9.0.5", zone="us-east-1a")
    group.targets["10.9.0.5", 80].state = "draining"
    w.apply(binding(members=[{"addresses": "10.9.0.5"}], use={"zone": "member"}))
    assert list(w.problems()) == ["ZoneUnknown"]
