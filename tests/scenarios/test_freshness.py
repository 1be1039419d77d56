"""What is done follows from the present state, even where no event announced a change."""

from harness import events
from harness.wire import AwsError
from harness.world import binding, ips, tcp

HOOKED = {"members": [{"autoScalingGroup": "web"}], "lifecycleHooks": {"launch": "ready"}}


def test_the_brake_holds_in_a_group_that_gained_its_balancer_unannounced(w):
    group, [instance] = w.group(), w.fleet(1)
    group.balancer = None
    w.apply(binding())
    group.balancer = w.alb
    instance.tags.clear()
    w.emit(events.tag_change(instance, "role"))
    assert (group.ids, w.phase()) == ({instance.ip}, "Held")


def test_a_launch_waits_for_health_in_a_zone_that_was_enabled_unannounced(w):
    group, scaling = w.group(), w.aws.scaling_group("web", ready="LAUNCHING")
    group.first_state = "initial"
    w.apply(binding(**HOOKED))
    w.alb.subnets.append(w.c)
    scaling.pause_at("ready", new := scaling.add(w.instance(w.c)), "Pending:Wait")
    w.emit(events.state_change(new), events.lifecycle_action(scaling, "ready", new))
    assert (group.ids, scaling.completed) == ({new.ip}, [])


def test_an_instance_in_a_new_subnet_is_registered_by_its_event(w):
    group, _ = w.group(), w.instance(w.peer_a)
    w.apply(binding())
    new = w.instance(w.aws.subnet(w.vpc, "b", "10.0.200.0/24"))
    w.emit(events.state_change(new))
    assert (group.zones[new.ip], w.problems()) == ("us-east-1b", {})


def test_a_group_that_was_replaced_under_its_name_is_filled_by_the_next_event(w):
    old, fleet = w.group(), w.fleet(1)
    w.apply(binding())
    del w.aws.target_groups[old.arn]
    new, fleet = w.group(), fleet + w.fleet(1)
    w.emit(events.state_change(fleet[1]))
    assert (new.ids, w.problems()) == (ips(fleet), {})


def test_a_sweep_and_a_manual_run_trust_nothing_cached(w):
    group, _ = w.group(balancer=w.nlb), w.instance()
    w.apply(binding(use={"openPorts": True}))
    w.nlb.subnets.append(w.c)
    w.sweep()
    assert f"tcp 80 {w.c.cidr}" in w.sg.ingress
    group.attributes["preserve_client_ip.enabled"] = "true"
    w.stack.invoke({"reconcile": ["web"]})
    assert "tcp 80 10.0.0.0/16" in w.sg.ingress


def test_an_event_that_overtakes_the_stream_obeys_the_new_document(w):
    w.group(), w.fleet(1)
    w.apply(binding())
    w.put("web", binding(mode="observe"))
    with w.no_writes():
        assert w.stack.invoke(events.state_change(w.instance())).error is None


def test_an_address_that_passes_to_another_instance_follows_its_new_holder(w):
    group, [first, second] = w.group(), w.fleet(2)
    w.apply(binding())
    wanted, stranger = w.instance(), w.instance(role="db")
    for old, new in ((first, wanted), (second, stranger)):
        w.aws.terminate(old)
        new.ip = new.interfaces[0].ip = old.ip
    w.emit(events.state_change(first), events.state_change(second))
    assert group.ids == {wanted.ip}
    wanted.tags.clear()
    w.emit(events.tag_change(wanted, "role"))
    assert (group.ids, w.phase()) == ({wanted.ip}, "Held")


def test_writes_whose_replies_are_lost_are_still_owned(w):
    seen, [instance] = set(), w.fleet(1)

    def lose_each_reply_once(call):
        if call.is_write and call.action not in seen:
            seen.add(call.action)
            raise AwsError("InternalFailure", "the reply was lost", 500)

    w.gateway.after.append(lose_each_reply_once)
    create = {"name": "web", "protocol": "TCP", "port": 80, "vpc": w.vpc.id}
    w.apply(binding(targetGroups=[{"create": create}], ingress=[tcp(80)]))
    [group] = w.aws.target_groups.values()
    assert (group.ids, len(w.sg.ingress), w.problems()) == ({instance.ip}, 1, {})
    w.delete("web", "--purge")
    group.finish_draining()
    w.sweep()
    assert (w.aws.target_groups, w.sg.ingress) == ({}, set())


def test_a_dry_run_records_and_queues_nothing(w):
    w.group()
    w.apply(binding())
    w.fleet(1)
    before = w.state_items()
    assert w.stack.invoke({"reconcile": "all", "dryRun": True}).result["bindings"][0]["changes"]
    w.stack.collect()
    assert (w.state_items(), w.stack.ready, w.stack.delayed) == (before, [], [])


def test_an_arn_never_stands_for_another_group_of_the_same_name(w):
    old, _ = w.group(), w.fleet(1)
    w.apply(binding(use={"use": old.arn}))
    del w.aws.target_groups[old.arn]
    w.group()
    w.assert_quiet()
    assert "TargetGroupNotFound" in w.problems()


def test_a_changed_tag_moves_an_interface_in(w):
    group, interface = w.group(), w.aws.interface(w.a, [w.sg])
    w.apply(binding(members=[{"interfaces": {"tags": {"role": "web"}}}]))
    interface.tags["role"] = "web"
    event = events.tag_change(interface, "role")
    event["detail"]["resource-type"], event["resources"] = (
        "network-interface",
        [w.aws.arn("ec2", f"network-interface/{interface.id}")],
    )
    w.emit(event)
    assert group.ids == {interface.ip}


def test_a_target_that_aws_refuses_to_deregister_keeps_no_other_in(w):
    group, [stuck, *others] = w.group(TargetType="instance"), w.fleet(4)
    w.apply(binding())
    for instance in (stuck, *others):
        w.aws.terminate(instance)
    with w.failing("DeregisterTargets", "InvalidTarget", lambda call: stuck.id in str(call.request)):
        w.sweep()
    assert group.ids == {stuck.id}


def test_a_late_event_that_says_pending_registers_an_instance_that_runs(w):
    group = w.group()
    w.apply(binding())
    w.emit(events.state_change(new := w.instance(), "pending"))
    assert group.ids == {new.ip}
