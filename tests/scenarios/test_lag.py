"""AWS's reads lag behind its writes. What one run is wrongly shown must leak nothing."""

from contextlib import contextmanager
from copy import deepcopy

import pytest
from harness import events
from harness.world import binding, ips, tcp


@contextmanager
def lagging(w, action, thing, **earlier):
    """Answers to the action show the thing's fields as they were earlier."""
    present = {}

    def swap(values):
        for name, value in values.items():
            setattr(thing, name, value)

    def go_back(call):
        if call.action == action:
            present.update({name: getattr(thing, name) for name in earlier})
            swap(earlier)

    come_back = lambda call: call.action == action and swap(present)
    w.gateway.before.append(go_back), w.gateway.after.append(come_back)
    yield
    assert present, f"no {action} was made"
    w.gateway.before.remove(go_back), w.gateway.after.remove(come_back)


def test_an_adopted_target_stays_owned_through_a_listing_that_omits_it(w):
    group, [instance] = w.group(), w.fleet(1)
    group.add(instance.ip, zone=w.a.zone)
    w.apply(binding())
    w.aws.terminate(instance)
    with lagging(w, "DescribeTargetHealth", group, targets={}):
        w.sweep()
    w.sweep()
    assert group.ids == set()


def test_a_purge_that_is_shown_a_rules_old_id_still_revokes_its_replacement(w):
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(80)]})
    earlier = list(w.sg.rules)
    w.sg.rules.pop()
    w.sweep()
    with lagging(w, "DescribeSecurityGroupRules", w.sg, rules=earlier):
        w.delete("web", "--purge")
    assert w.sg.ingress
    w.sweep()
    assert w.sg.ingress == set()


def test_a_rule_that_does_not_show_yet_is_not_left_behind_by_a_purge(w):
    earlier = list(w.sg.rules)
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(80)]})
    with lagging(w, "DescribeSecurityGroupRules", w.sg, rules=earlier):
        w.delete("web", "--purge")
    assert w.sg.ingress
    w.sweep()
    assert w.sg.ingress == set()


def test_an_instance_that_only_the_first_look_shows_pending_is_registered_by_its_event(w):
    group = w.group()
    w.apply(binding())
    new = w.instance()
    new.state = "pending"
    w.gateway.after.append(lambda call: call.action == "DescribeInstances" and setattr(new, "state", "running"))
    w.emit(events.state_change(new, "running"))
    assert group.ids == {new.ip}


@pytest.mark.parametrize("shown", ["healthy", "unhealthy"])
def test_draining_targets_count_for_the_brake_after_a_listing_that_shows_them_serving(w, shown):
    group, fleet = w.group(), w.fleet(8)
    w.apply(binding())
    earlier = deepcopy(group.targets)
    for instance in fleet[:4]:
        instance.tags.clear()
        earlier[instance.ip, 80].state = shown
    w.sweep()
    fleet[4].tags.clear()
    with lagging(w, "DescribeTargetHealth", group, targets=earlier):
        w.sweep()
    w.sweep()
    assert (group.ids, w.phase()) == (ips(fleet[4:]), "Held")


def test_a_target_registered_anew_stays_owned_through_listings_of_its_earlier_life(w):
    group, [instance] = w.group(), w.fleet(1)
    w.apply(binding())
    instance.state = "stopped"
    w.sweep()
    draining, instance.state = deepcopy(group.targets), "running"
    w.sweep()
    w.aws.terminate(instance)
    for earlier in (draining, {}):
        with lagging(w, "DescribeTargetHealth", group, targets=earlier):
            w.sweep()
    w.sweep()
    assert group.ids == set()
