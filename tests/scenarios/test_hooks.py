"""Lifecycle hooks, and the follow-ups that do their waiting."""

import pytest
from harness import elasticloadbalancing, events
from harness.world import accepted, binding

HOOKED = {"members": [{"autoScalingGroup": "web"}], "lifecycleHooks": {"launch": "ready", "terminate": "drain"}}


@pytest.fixture
def scaling(w):
    return w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING")


def launch(w, scaling, subnet=None):
    scaling.pause_at("ready", instance := scaling.add(w.instance(subnet)), "Pending:Wait")
    w.emit(events.lifecycle_action(scaling, "ready", instance))
    return instance


def terminate(w, scaling, instance):
    scaling.pause_at("drain", instance, "Terminating:Wait")
    w.emit(events.lifecycle_action(scaling, "drain", instance))


def delays(w):
    return [delay for *_, delay in w.stack.delayed]


def test_a_launch_waits_for_every_group_of_every_binding_without_heartbeats(w, scaling):
    _, slow = w.group(), w.group("slow")
    slow.first_state = "initial"
    w.apply(binding(**HOOKED), binding("slow", **HOOKED))
    new = launch(w, scaling)
    for _ in range(5):
        assert scaling.completed == [] and min(delays(w)) <= 15
        w.follow_up()
    slow.pass_health_checks()
    w.follow_up()
    assert scaling.completed == [("ready", new.id, "CONTINUE")]
    assert "RecordLifecycleActionHeartbeat" not in accepted(w.gateway.calls)


def test_a_launch_does_not_wait_for_a_group_that_cannot_check_it(w, scaling):
    w.group()
    w.group("idle").balancer = None
    w.apply(binding(**HOOKED, targetGroups=[{"use": "web"}, {"use": "idle"}]))
    new = launch(w, scaling)
    w.follow_up()
    assert scaling.completed == [("ready", new.id, "CONTINUE")]


def test_a_launch_that_could_not_be_registered_is_not_released(w, scaling):
    w.group()
    w.apply(binding(**HOOKED))
    with w.failing("RegisterTargets", "InvalidTarget"):
        launch(w, scaling)
        w.follow_up()
    assert scaling.completed == []


def test_a_launch_is_not_released_while_its_group_is_missing(w, scaling):
    w.apply(binding(**HOOKED))
    launch(w, scaling)
    w.follow_up()
    assert scaling.completed == []


def test_the_sweep_finds_hooks_whose_events_were_lost_the_warm_pools_too(w, scaling):
    group, leaving = w.group(), scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    new, warming = scaling.add(w.instance()), scaling.add(w.instance())
    scaling.pause_at("drain", leaving, "Terminating:Wait")
    scaling.pause_at("ready", new, "Pending:Wait")
    scaling.pause_at("ready", warming, "Warmed:Pending:Wait")
    w.sweep()
    group.finish_draining()
    w.follow_up()
    assert {instance for _, instance, _ in scaling.completed} == {leaving.id, new.id, warming.id}
    assert group.ids == {new.ip}


def test_an_instance_leaving_the_warm_pool_for_service_waits_to_be_healthy(w, scaling):
    group, warm = w.group(), scaling.add(w.instance(), "Warmed:Running")
    group.first_state = "initial"
    w.apply(binding(**HOOKED))
    scaling.pause_at("ready", warm, "Pending:Wait")
    late = events.lifecycle_action(scaling, "ready", warm, Destination="WarmPool")
    w.emit(late, events.lifecycle_action(scaling, "ready", warm, Origin="WarmPool"))
    assert (group.ids, scaling.completed) == ({warm.ip}, [])
    group.pass_health_checks()
    w.follow_up()
    assert scaling.completed == [("ready", warm.id, "CONTINUE")]


def test_an_instance_terminated_from_the_warm_pool_is_released_at_once(w, scaling):
    _, warm = w.group(), scaling.add(w.instance(), "Warmed:Stopped")
    warm.state = "stopped"
    w.apply(binding(**HOOKED))
    scaling.pause_at("drain", warm, "Warmed:Terminating:Wait")
    w.emit(events.lifecycle_action(scaling, "drain", warm, Origin="WarmPool"))
    assert scaling.completed == [("drain", warm.id, "CONTINUE")]


def test_an_instance_returning_to_the_warm_pool_drains_first(w, scaling):
    group, instance = w.group(), scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    scaling.pause_at("drain", instance, "Warmed:Pending:Wait")
    w.emit(events.lifecycle_action(scaling, "drain", instance, Destination="WarmPool"))
    assert (group.ids, scaling.completed) == (set(), [])
    group.finish_draining()
    w.follow_up()
    assert scaling.completed == [("drain", instance.id, "CONTINUE")]


def test_a_draining_instance_gets_a_heartbeat_whenever_its_hook_would_not_last_until_the_next_follow_up(w, scaling):
    scaling.hook_timeout = 5  # AWS allows no less than 30, but follow-ups take no real time here.
    _, leaving = w.group(), scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    terminate(w, scaling, leaving)
    for _ in range(5):
        assert min(delays(w)) <= 15
        with w.calls() as made:
            w.follow_up()
        assert accepted(made) == ["RecordLifecycleActionHeartbeat"]


def test_a_terminate_hook_is_kept_while_deregistration_fails(w, scaling):
    _, leaving = w.group(), scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    with w.failing("DeregisterTargets", "ValidationError"):
        terminate(w, scaling, leaving)
        w.follow_up()
    with w.failing("DescribeTargetHealth", "AccessDenied"):
        w.follow_up()
    assert scaling.completed == []


def test_a_hook_that_someone_else_completed_is_no_problem(w, scaling):
    w.group()
    w.apply(binding(**HOOKED))
    w.once_before("CompleteLifecycleAction", scaling.waiting.clear)
    with w.calls() as made:
        launch(w, scaling)
        w.follow_up()
    assert "CompleteLifecycleAction" in [call.action for call in made if call.error]
    assert not w.problems()


def test_an_invalid_binding_releases_a_terminate_hook_once_no_other_is_draining(w, scaling):
    _, other, leaving = w.group(), w.group("other"), scaling.add(w.instance())
    w.apply(binding(**HOOKED), binding("other", members=HOOKED["members"]))
    w.put("web", "members: [")
    launch(w, scaling)
    terminate(w, scaling, leaving)
    assert (other.ids, scaling.completed) == (set(), [])
    other.finish_draining()
    w.follow_up()
    assert scaling.completed == [("drain", leaving.id, "CONTINUE")]


def test_an_observed_binding_completes_no_hook(w, scaling):
    _, leaving = w.group(), scaling.add(w.instance())
    with w.no_writes():
        w.apply(binding(**HOOKED, mode="observe"))
        launch(w, scaling)
        terminate(w, scaling, leaving)


def test_other_waits_back_off_towards_the_sweep(w):
    w.group().first_state = "initial"
    w.fleet(1)
    w.apply(binding())
    seen = []
    for _ in range(10):
        assert len(delays(w)) <= 1
        seen += delays(w)
        w.follow_up()
    assert seen == sorted(seen) and seen[0] < seen[-1] <= 300


def test_a_sooner_follow_up_supersedes_the_one_on_its_way(w, scaling):
    group, leaving = w.group(), scaling.add(w.instance())
    group.first_state = "initial"
    w.apply(binding(**HOOKED))
    for _ in range(4):
        w.follow_up()
    terminate(w, scaling, leaving)
    [superseded, sooner] = w.stack.delayed
    assert sooner[-1] <= 15
    w.stack.delayed = []
    for message in (sooner, superseded):
        w.stack.ready.append(message)
        w.settle()
    assert len(delays(w)) == 1


def test_hooks_serve_instances_that_were_selected_by_tag(w, scaling):
    group = w.group()
    w.apply(binding(lifecycleHooks=HOOKED["lifecycleHooks"]))
    instance = launch(w, scaling)
    w.follow_up()
    terminate(w, scaling, instance)
    assert (group.ids, len(scaling.completed)) == (set(), 1)
    group.finish_draining()
    w.follow_up()
    assert [hook for hook, *_ in scaling.completed] == ["ready", "drain"]


def test_a_terminate_hook_waits_for_a_binding_that_selects_the_instance_another_way(w, scaling):
    fast, slow, leaving = w.group(), w.group("slow"), scaling.add(w.instance())
    w.apply(binding(**HOOKED), binding("slow", members=[{"interfaces": {"securityGroup": w.sg.id}}]))
    terminate(w, scaling, leaving)
    fast.finish_draining()
    w.follow_up()
    assert (slow.ids, scaling.completed) == (set(), [])
    slow.finish_draining()
    w.follow_up()
    assert scaling.completed == [("drain", leaving.id, "CONTINUE")]


def test_a_launch_hook_is_kept_while_the_instances_rules_are_refused(w, scaling):
    w.apply(binding(**HOOKED, targetGroups=None, ingress=[{"protocol": "tcp", "ports": 80, "from": "10.0.0.0/8"}]))
    with w.failing("AuthorizeSecurityGroupIngress"):
        new = launch(w, scaling)
    assert scaling.completed == []
    w.follow_up(), w.follow_up()
    assert scaling.completed == [("ready", new.id, "CONTINUE")]


def test_an_instance_that_cycles_through_the_warm_pool_is_released_each_time(w, scaling):
    group, instance = w.group(), scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    for hook, state in [("drain", "Warmed:Pending:Wait"), ("ready", "Pending:Wait")] * 2:
        scaling.pause_at(hook, instance, state)
        w.emit(events.lifecycle_action(scaling, hook, instance))
        group.finish_draining()
        w.follow_up()
    assert [hook for hook, *_ in scaling.completed] == ["drain", "ready"] * 2


@pytest.mark.parametrize(("action", "failures"), [("CompleteLifecycleAction", 4), ("DescribeAutoScalingGroups", 1)])
def test_a_failure_late_in_a_hooks_wait_is_followed_up_soon(w, scaling, action, failures):
    group = w.group()
    group.first_state = "initial"
    w.apply(binding(**HOOKED))
    launch(w, scaling)
    for _ in range(6):
        w.follow_up()
    group.pass_health_checks()
    with w.failing(action, "ResourceContention"):
        for _ in range(failures):
            w.follow_up()
            assert scaling.completed == [] and min(delays(w)) <= 15
    w.follow_up()
    assert len(scaling.completed) == 1


@pytest.mark.parametrize(("reason", "completions"), [("Elb.InternalError", 0), ("Target.HealthCheckDisabled", 1)])
def test_a_launch_waits_out_an_error_of_the_load_balancers_own(w, scaling, monkeypatch, reason, completions):
    monkeypatch.setitem(elasticloadbalancing._REASONS, "unavailable", reason)
    w.group().first_state = "unavailable"
    w.apply(binding(**HOOKED))
    launch(w, scaling)
    w.follow_up()
    assert len(scaling.completed) == completions


@pytest.mark.parametrize(("mode", "expected"), [("enforce", [10, 10, 10]), ("observe", [10, 20, 40])])
def test_only_a_binding_that_can_complete_a_hook_keeps_looking_every_ten_seconds(w, scaling, mode, expected):
    group, instance = w.group(), scaling.add(w.instance())
    scaling.pause_at("ready", instance, "Pending:Wait")
    group.add(instance.ip, zone=w.a.zone)
    group.targets[instance.ip, 80].state = "initial"
    w.apply(binding(mode=mode, **HOOKED))
    assert [w.follow_up() or min(delays(w)) for _ in expected] == expected
