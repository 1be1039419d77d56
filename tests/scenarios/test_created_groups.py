"""Whose a created group is, and what keeps it as declared."""

import pytest
from harness import events
from harness.world import accepted, binding, ips

DELAY = "deregistration_delay.timeout_seconds"


def creating(w, owner="web", **fields):
    return binding(owner, targetGroups=[{"create": {"name": "web", "protocol": "TCP", "port": 80, "vpc": w.vpc.id} | fields}])


def only_group(w):
    [group] = w.aws.target_groups.values()
    return group


@pytest.mark.stack(Access="account")
def test_a_group_that_someone_creates_a_moment_earlier_is_not_taken_over(w):
    """AWS answers a repeated creation with the group that exists, so success proves nothing."""
    w.fleet(1)
    w.once_before("CreateTargetGroup", lambda: w.group(balancer=w.nlb, tags={}))
    w.apply(creating(w, attributes={DELAY: 30}))
    w.sweep()
    assert (only_group(w).ids, only_group(w).attributes[DELAY], list(w.problems())) == (set(), "300", ["NotOwned"])


def test_of_two_bindings_that_create_one_name_only_one_owns_it(w):
    w.apply(creating(w, "one", attributes={DELAY: 1}), creating(w, "two", attributes={DELAY: 2}))
    w.assert_quiet()
    assert sorted(list(w.problems(name)) for name in ("one", "two")) == [[], ["NotOwned"]]


def test_targets_are_still_kept_after_a_fixed_field_changes(w):
    [gone] = w.fleet(1)
    w.apply(creating(w))
    w.aws.terminate(gone)
    new = w.instance()
    w.apply(creating(w, port=81))
    assert only_group(w).registered == {(new.ip, 80)} and "port" in w.problems()["ImmutableField"]


def test_a_changed_attribute_is_put_back_by_its_event(w):
    w.apply(creating(w, attributes={DELAY: 30}))
    group = only_group(w)
    group.attributes |= {DELAY: "0", "stickiness.enabled": "true"}
    w.emit(events.api_call("elasticloadbalancing", "ModifyTargetGroupAttributes", {"targetGroupArn": group.arn}))
    assert (group.attributes[DELAY], group.attributes["stickiness.enabled"]) == ("30", "true")


def test_an_attribute_that_aws_refuses_is_reported_and_keeps_no_target_out(w):
    fleet = w.fleet(1)
    w.apply(creating(w, attributes={"no.such.attribute": 1}))
    assert only_group(w).ids == ips(fleet) and "no.such.attribute" in " ".join(w.problems().values())


def test_a_purge_spares_a_created_group_that_another_binding_uses(w):
    _, api = w.fleet(1), w.fleet(1, role="api")
    w.apply(creating(w), binding("api", role="api", use={"use": "web"}))
    w.delete("web", "--purge")
    only_group(w).finish_draining()
    w.sweep()
    assert only_group(w).ids == ips(api)


def test_a_binding_that_is_only_observed_removes_nothing_when_it_is_deleted(w):
    w.fleet(1)
    w.apply(creating(w) | {"onDelete": "remove"})
    with w.calls() as made:
        w.apply(creating(w) | {"onDelete": "remove", "mode": "observe"})
        w.remove("web")
        w.sweep()
    assert accepted(made) == []


def test_the_binding_that_loses_a_name_registers_nothing_in_the_winners_group(w):
    [ours], _ = w.fleet(1), w.fleet(1, role="other")
    w.apply(creating(w, "one"), creating(w, "two") | {"members": [{"instances": {"tags": {"role": "other"}}}]})
    assert (only_group(w).ids, list(w.problems("two"))) == ({ours.ip}, ["NotOwned"])
