"""Outages are reported, and a zone's trouble stays in that zone."""

import pytest
from harness import events
from harness.world import accepted, binding, ips

SCALED = [{"autoScalingGroup": "web"}]


def test_a_group_with_no_healthy_target_is_not_just_progressing(w):
    group, fleet = w.group(), w.fleet(2)
    w.apply(binding())
    group.set_health("unhealthy", fleet[0])
    w.sweep()
    assert w.problems() == {}
    group.set_health("unhealthy", *fleet)
    w.assert_quiet()
    assert (w.phase(), list(w.problems())) == ("Degraded", ["Unhealthy"])
    assert "Unhealthy" in w.cli("doctor", status=1).stdout
    group.set_health("healthy", *fleet)
    w.sweep()
    assert w.phase() == "Ready"


def test_min_healthy_counts_those_that_serve_or_are_on_their_way(w):
    group, fleet = w.group(), w.fleet(3)
    group.first_state = "initial"
    w.apply(binding(use={"minHealthy": 3}))
    assert (w.phase(), w.problems()) == ("Progressing", {})
    w.converge(group)
    w.aws.terminate(fleet[0])
    w.emit(events.state_change(fleet[0]))
    assert "Unhealthy" in w.problems()
    w.emit(events.state_change(w.instance()))
    assert (w.phase(), w.problems()) == ("Progressing", {})


def test_a_group_with_no_load_balancer_is_never_unhealthy(w):
    w.group().balancer, _ = None, w.instance()
    w.apply(binding(use={"minHealthy": 2}))
    assert "Unhealthy" not in w.problems()


POOL = [f"10.0.1.{n}" for n in range(10, 22)]
ANSWERS = {
    "eight of twelve": ([(POOL * 2)[start : start + 8] for start in (0, 4, 8)] * 3, True),
    "a reader endpoint": ([POOL[:1], POOL[1:2]] * 4, True),
    "one failover": ([POOL[:1]] * 2 + [POOL[1:2]] * 6, False),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_an_answer_that_keeps_rotating_gets_a_warning_that_names_keep_for(w, dns, case):
    (answers, rotates), group = ANSWERS[case], w.group()
    dns.answers["pool.test"] = answers[0]
    w.apply(binding(members=[{"dns": "pool.test", "nameserver": dns.address}]))
    for answer in answers[1:]:
        dns.answers["pool.test"] = answer
        group.finish_draining()
        w.sweep()
    assert ("keepFor" in w.remarks()) == rotates
    assert ("keepFor" in w.cli("doctor").stdout) == rotates


@pytest.mark.parametrize("target_type", ["ip", "instance"])
def test_a_full_zone_keeps_nobody_out_of_the_others(w, target_type):
    group, _, roomy = w.group(balancer=w.nlb, TargetType=target_type), w.fleet(30, w.a), w.fleet(3, w.b)
    group.zone_quota = 4
    w.apply(binding())
    assert all({instance.id, instance.ip} & group.ids for instance in roomy)
    assert len(group.ids) == 7 and "TargetQuota" in w.problems()


def test_targets_in_a_zone_that_traffic_has_left_release_no_brake(w):
    group, blue, green = w.group(), w.fleet(2, w.a, role="blue"), w.fleet(2, w.b, role="green")
    w.apply(binding(role="blue"))
    w.alb.shifted.add(w.b.zone)
    w.apply(binding(role="green"))
    w.follow_up()
    assert group.ids == ips(blue + green)
    w.alb.shifted.clear()
    w.sweep()
    assert group.ids == ips(green)


def test_a_scaling_groups_replacements_join_while_a_zone_is_down(w):
    group, scaling = w.group(), w.aws.scaling_group("web")
    old = [scaling.add(w.instance(subnet)) for subnet in (w.a, w.b, w.b)]
    w.apply(binding(members=SCALED))
    w.aws.down_zones.add(w.b.zone)
    new = [scaling.add(w.instance(w.a)) for _ in range(3)]
    with w.calls() as made:
        w.sweep()
    assert (group.ids, accepted(made)) == (ips(old + new), ["RegisterTargets"])
    assert "InternalError" in w.problems()["LookupFailed"]
    answered = [call for call in made if call.action == "DescribeInstances" and not call.error]
    assert all(len(call.request["InstanceIds"]) == 4 for call in answered), "one call covers a zone"
    w.aws.down_zones.clear()
    w.assert_quiet()
    assert w.problems() == {}


def test_an_id_that_ec2_does_not_know_yet_keeps_no_replacement_out(w):
    group, scaling = w.group(), w.aws.scaling_group("web")
    w.apply(binding(members=SCALED))
    w.aws.down_zones.add(w.b.zone)
    known, unknown = (scaling.add(w.instance(w.a)) for _ in range(2))
    del w.aws.instances[unknown.id]
    w.sweep()
    assert group.ids == {known.ip}


def test_the_instance_of_an_event_joins_while_another_zone_is_down(w):
    group, old = w.group(), [w.instance(w.a), w.instance(w.b)]
    w.apply(binding())
    w.aws.down_zones.add(w.b.zone)
    w.emit(events.state_change(new := w.instance(w.a)))
    assert group.ids == ips([*old, new]) and "LookupFailed" in w.problems()
