"""A hook is completed whatever state it waits in, and whatever selects its instance."""

import pytest
from harness import events
from harness.world import binding

HOOKS = {"launch": "ready", "terminate": "drain"}

each_selector = pytest.mark.parametrize("kind", ["autoScalingGroup", "tags", "ids", "interfaces"])
heard_or_not = pytest.mark.parametrize("heard", [True, False], ids=["event", "sweep"])


@pytest.fixture
def scaling(w):
    return w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING")


def hooked_pair(w, scaling, kind):
    fleet = [scaling.add(instance) for instance in w.fleet(2)]
    selector = {
        "autoScalingGroup": {"autoScalingGroup": "web"},
        "tags": {"instances": {"tags": {"role": "web"}}},
        "ids": {"instances": {"ids": [instance.id for instance in fleet]}},
        "interfaces": {"interfaces": {"securityGroup": w.sg.id}},
    }[kind]
    w.apply(binding(members=[selector], lifecycleHooks=HOOKS))
    return fleet


def reach_hook(w, scaling, hook, instance, state, heard):
    scaling.pause_at(hook, instance, state)
    w.emit(events.lifecycle_action(scaling, hook, instance)) if heard else w.sweep()


@each_selector
@heard_or_not
def test_the_hook_of_a_root_volume_refresh_is_completed_after_draining(w, scaling, kind, heard):
    group = w.group()
    old, other = hooked_pair(w, scaling, kind)
    reach_hook(w, scaling, "drain", old, "ReplacingRootVolume:Wait", heard)
    assert (group.ids, scaling.completed) == ({other.ip}, [])
    w.converge(group, rounds=2)
    assert scaling.completed == [("drain", old.id, "CONTINUE")]


def test_a_hook_is_completed_in_a_state_that_aws_adds_later(w, scaling):
    group = w.group()
    old, _ = hooked_pair(w, scaling, "autoScalingGroup")
    reach_hook(w, scaling, "drain", old, "Rebuilding:Wait", heard=False)
    w.converge(group, rounds=2)
    assert scaling.completed == [("drain", old.id, "CONTINUE")]


@each_selector
@heard_or_not
def test_the_hook_of_a_member_that_was_terminated_by_hand_is_completed(w, scaling, kind, heard):
    group = w.group()
    dead, _ = hooked_pair(w, scaling, kind)
    w.aws.terminate(dead)
    scaling.states[dead] = "InService"  # Auto Scaling notices only at its next health check.
    w.emit(events.state_change(dead))
    w.converge(group, rounds=2)
    reach_hook(w, scaling, "drain", dead, "Terminating:Wait", heard)
    w.converge(group, rounds=2)
    assert scaling.completed == [("drain", dead.id, "CONTINUE")]


@pytest.mark.parametrize(("key", "state"), [("launch", "Pending:Wait"), ("terminate", "Terminating:Wait")])
def test_a_mistyped_hook_is_a_problem(w, scaling, key, state):
    group, instance = w.group(), scaling.add(w.instance())
    w.apply(binding(members=[{"autoScalingGroup": "web"}], lifecycleHooks={key: "mistyped"}))
    reach_hook(w, scaling, HOOKS[key], instance, state, heard=True)
    w.converge(group, rounds=2), w.sweep()
    assert "mistyped" in w.problems()["HookNotFound"] and not scaling.completed
