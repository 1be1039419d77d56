"""Gone against deselected, what the brake counts, and what a failed look-up may still do."""

from harness import events
from harness.world import accepted, binding, ips, tcp


def test_deselected_targets_go_all_together_or_not_at_all(w):
    group, fleet = w.group(), w.fleet(4)
    w.apply(binding())
    w.deselect(*fleet[:3])
    assert (group.ids, w.phase()) == (ips(fleet), "Held")
    fleet[0].tags["role"] = "web"
    w.sweep()
    assert group.ids == ips([fleet[0], fleet[3]])


def test_targets_still_draining_count_as_what_served_before(w):
    group, fleet = w.group(), w.fleet(4)
    w.apply(binding())
    for instance in fleet[:3]:
        w.deselect(instance)
    assert (group.ids, w.phase()) == (ips(fleet[2:]), "Held")


def test_the_brake_can_be_turned_off(w):
    group, fleet = w.group(), w.fleet(2)
    w.apply(binding(minHealthyPercent=0))
    w.deselect(*fleet)
    assert group.ids == set()


def test_a_group_with_no_balancer_has_no_brake_while_its_neighbour_does(w):
    served, idle, fleet = w.group(), w.group("idle"), w.fleet(2)
    idle.balancer = None
    w.apply(binding(targetGroups=[{"use": "web"}, {"use": "idle"}]))
    w.deselect(*fleet)
    assert (served.ids, idle.ids) == (ips(fleet), set())


def test_members_that_are_none_on_purpose_are_still_held(w):
    group, fleet = w.group(), w.fleet(2)
    w.apply(binding())
    w.apply(binding(members=[]))
    assert (group.ids, w.phase()) == (ips(fleet), "Held")


def test_an_unhealthy_deselected_target_is_gone_while_a_wanted_one_is_healthy(w):
    group, fleet = w.group(), w.fleet(5)
    w.apply(binding())
    group.targets[fleet[0].ip, 80].state = "unhealthy"
    w.deselect(*fleet[:4])
    assert (group.ids, w.phase()) == (ips(fleet[1:]), "Held")


def test_unhealthy_targets_stay_while_no_wanted_one_is_healthy(w):
    group, fleet = w.group(), w.fleet(3)
    group.first_state = "unhealthy"
    w.apply(binding())
    w.deselect(*fleet[:2])
    assert group.ids == ips(fleet)


def test_the_healthy_targets_of_another_binding_release_the_brake(w):
    group, blue, green = w.group(), w.fleet(2), w.fleet(2, role="green")
    w.apply(binding(), binding("green", role="green", use={"use": "web"}))
    w.deselect(*blue)
    assert group.ids == ips(green)


def test_exclusive_removes_strangers_only_as_the_brake_allows(w):
    group, [instance], strangers = w.group(), w.fleet(1), {f"10.0.9.{n}" for n in range(1, 5)}
    for address in strangers:
        group.add(address)
    w.apply(binding(use={"exclusive": True}))
    w.follow_up()
    assert (group.ids, w.phase()) == (strangers | {instance.ip}, "Held")
    w.cli("approve", "web")
    w.settle()
    assert group.ids == {instance.ip}


def test_an_approval_does_not_cover_what_is_deselected_after_it(w):
    group, fleet = w.group(), w.fleet(4)
    w.apply(binding())
    w.deselect(*fleet[:3])
    w.cli("approve", "web")
    w.deselect(fleet[3])
    assert (group.ids, w.phase()) == ({fleet[3].ip}, "Held")


def test_a_changed_port_waits_for_the_new_targets(w):
    group, [instance] = w.group(), w.fleet(1)
    w.apply(binding())
    group.first_state = "initial"
    w.apply(binding(use={"ports": 8080}))
    assert (group.registered, w.phase()) == ({(instance.ip, 80), (instance.ip, 8080)}, "Progressing")


def test_a_group_edited_out_of_the_binding_is_held_until_approved(w):
    old, _, fleet = w.group(), w.group("new"), w.fleet(2)
    w.apply(binding())
    w.apply(binding(use={"use": "new"}))
    assert (old.ids, w.phase()) == (ips(fleet), "Held")
    w.cli("approve", "web")
    w.settle()
    assert old.ids == set()


def test_a_target_that_another_binding_wants_is_never_removed(w):
    group, fleet = w.group(), w.fleet(2)
    w.apply(binding(minHealthyPercent=0), binding("twin", use={"use": "web"}))
    with w.no_writes():
        w.apply(binding(members=[], minHealthyPercent=0))
        w.delete("web", "--purge")
    w.aws.terminate(fleet[0])
    w.sweep()
    assert group.ids == {fleet[1].ip}


def test_an_instance_selected_by_tag_is_gone_once_its_auto_scaling_group_stands_it_by(w):
    group, scaling = w.group(), w.aws.scaling_group("any")
    instance = scaling.add(w.instance())
    scaling.add(w.instance(), "Pending:Wait")
    w.apply(binding())
    assert group.ids == {instance.ip}
    scaling.states[instance] = "Standby"
    w.emit(events.api_call("autoscaling", "EnterStandby", {"autoScalingGroupName": "any", "instanceIds": [instance.id]}))
    assert group.ids == set()


def test_a_failed_look_up_still_adds_what_was_found_and_removes_what_is_gone(w):
    group, scaling = w.group(), w.aws.scaling_group("web")
    orphan, [gone, deselected, staying] = scaling.add(w.instance(role="scaled")), w.fleet(3)
    members = [{"autoScalingGroup": "web"}, *binding()["members"]]
    w.apply(binding(members=members, ingress=[tcp(80)]))
    del w.aws.scaling_groups["web"], orphan.tags["aws:autoscaling:groupName"], deselected.tags["role"]
    w.aws.terminate(gone)
    new = w.instance()
    w.apply(binding(members=members, ingress=[tcp(81)]))
    assert group.ids == ips([orphan, deselected, staying, new])
    assert w.sg.ingress == {"tcp 81 10.0.0.0/8"}
    assert "web" in w.problems()["LookupFailed"]


def test_a_failed_page_is_a_failed_look_up(w):
    w.group(), w.fleet(12)
    w.apply(binding(minHealthyPercent=0))
    w.aws.page_size = 5
    with w.failing("DescribeInstances", when=lambda call: "NextToken" in call.request):
        w.assert_quiet()
    assert "LookupFailed" in w.problems()


def test_exclusive_spares_the_targets_of_a_binding_that_turned_invalid(w):
    group, fleet = w.group(), w.fleet(3) + w.fleet(1, role="api")
    w.apply(binding(use={"exclusive": True}), binding("api", role="api", use={"use": "web"}))
    w.put("api", "members: [")
    w.sweep()
    assert group.ids == ips(fleet)


def test_an_observed_binding_owns_nothing(w):
    group, [instance] = w.group(), w.fleet(1)
    group.add(instance.ip, zone="us-east-1a")
    w.apply(binding(mode="observe"))
    w.aws.terminate(instance)
    with w.no_writes():
        w.apply(binding())
        w.delete("web", "--purge")


def test_rules_open_before_registration_and_close_after_draining(w):
    group, new_sg, old = w.group(), w.aws.security_group(w.vpc), w.instance()
    w.apply(binding(use={"openPorts": True}))
    old.state, _ = "stopping", w.instance(groups=[new_sg])
    with w.calls() as made:
        w.sweep()
        assert w.sg.ingress
        group.finish_draining()
        w.follow_up()
    order = ["AuthorizeSecurityGroupIngress", "RegisterTargets", "DeregisterTargets", "RevokeSecurityGroupIngress"]
    assert accepted(made) == order


def test_wildcards_in_a_tag_value_match_only_themselves(w):
    group, literal = w.group(), [w.instance(role=role) for role in ("web*", "a?", "x\\y")]
    for role in ("web", "web-1", "a", "ab", "xy"):
        w.instance(role=role)
    w.apply(binding(role=["web*", "a?", "x\\y"]))
    w.emit(events.state_change(w.instance(role="web-2")))
    assert group.ids == ips(literal)


def test_a_target_that_is_put_back_during_a_hold_does_not_lower_the_bar(w):
    group, fleet = w.group(), w.fleet(4)
    w.apply(binding(minHealthyPercent=60))
    for instance in fleet[2:]:
        instance.tags.clear()
    w.sweep()
    del group.targets[fleet[0].ip, 80]
    w.sweep(), w.sweep()
    assert (group.ids, w.phase()) == (ips(fleet), "Held")
