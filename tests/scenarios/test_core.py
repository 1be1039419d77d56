"""An event arrives, the binding is loaded, targets and rules are reconciled, the result is recorded."""

import json

import pytest
from harness import events
from harness.elasticloadbalancing import CROSS_ZONE
from harness.stack import PROJECT, sqs_record
from harness.world import accepted, binding, ips, tcp, writes


def test_applying_a_binding_registers_its_members_and_opens_its_rules(w):
    group, fleet = w.group(), w.fleet(3)
    w.instance(role="db")
    w.apply(binding(ingress=[tcp(80)]))
    assert group.registered == {(ip, 80) for ip in ips(fleet)}
    assert w.sg.ingress == {"tcp 80 10.0.0.0/8"}
    assert w.sg.rules[-1].tags["lbsync:stack"] == "123456789012/us-east-1/lbsync"
    w.follow_up()
    assert w.phase() == "Ready"
    w.assert_quiet()


def test_instances_come_and_go_by_their_events(w):
    group, [first, second] = w.group(), w.fleet(2)
    w.apply(binding())
    third = w.instance(w.b)
    w.emit(events.state_change(third))
    assert group.ids == ips([first, second, third])
    w.aws.terminate(first)
    second.state = "stopping"
    w.emit(events.state_change(first), events.state_change(second))
    assert group.ids == {third.ip}


def test_a_changed_tag_moves_an_instance_in_and_out(w):
    group, fleet, other = w.group(), w.fleet(3), w.instance(role="db")
    w.apply(binding())
    other.tags["role"] = "web"
    w.emit(events.tag_change(other, "role"))
    assert group.ids == ips([*fleet, other])
    del other.tags["role"]
    w.emit(events.tag_change(other, "role"))
    assert group.ids == ips(fleet)


def test_an_auto_scaling_group_feeds_an_ip_group_with_its_instances_in_service(w):
    group, scaling = w.group(), w.aws.scaling_group("web")
    first, standby = scaling.add(w.instance()), scaling.add(w.instance(), "Standby")
    scaling.add(w.instance(), "Warmed:Running")
    w.apply(binding(members=[{"autoScalingGroup": "web"}]))
    assert group.ids == {first.ip}
    second = scaling.add(w.instance())
    w.emit(events.scaled(scaling, second, "Launch"))
    assert group.ids == ips([first, second])
    scaling.states |= {first: "Standby", standby: "InService"}
    w.emit(events.api_call("autoscaling", "EnterStandby", {"autoScalingGroupName": "web", "instanceIds": [first.id]}))
    assert group.ids == ips([second, standby])


def test_an_instance_group_takes_ids_on_several_ports(w):
    group, fleet = w.group(TargetType="instance"), w.fleet(2)
    w.apply(binding(use={"use": group.arn, "ports": [3000, 3001]}))
    assert group.registered == {(i.id, port) for i in fleet for port in (3000, 3001)}
    w.apply(binding(use={"use": group.arn, "ports": [3000]}))
    assert group.registered == {(i.id, 3000) for i in fleet}


def test_follow_ups_do_not_multiply_and_stop_once_all_is_healthy(w):
    group = w.group()
    group.first_state = "initial"
    w.fleet(1)
    w.apply(binding())
    for _ in range(3):
        w.emit(events.state_change(w.instance()))
    assert (len(w.stack.delayed), w.phase()) == (1, "Progressing")
    w.follow_up()
    assert len(w.stack.delayed) == 1
    group.pass_health_checks()
    w.follow_up()
    assert (w.stack.delayed, w.phase()) == ([], "Ready")


def test_stale_and_repeated_events_change_nothing(w):
    w.group()
    [instance] = w.fleet(1)
    w.apply(binding())
    with w.no_writes():
        w.emit(*[events.state_change(instance, state) for state in ("stopped", "running", "running", "pending")])


def test_outside_addresses_get_all_and_inside_ones_no_zone(w):
    group, inside, outside = w.group(), w.instance(), w.instance(w.peer_b)
    in_no_subnet = "10.0.200.9"
    w.apply(binding(members=[{"instances": {"tags": {"role": "web"}}}, {"addresses": [in_no_subnet]}]))
    assert group.zones == {inside.ip: "us-east-1a", outside.ip: "all", in_no_subnet: "all"}
    w.aws.terminate(outside)
    w.emit(events.state_change(outside))
    assert group.ids == {inside.ip, in_no_subnet}


def test_with_cross_zone_off_outside_members_get_their_own_zone(w):
    group, in_a, in_b = w.group(), w.instance(w.peer_a), w.instance(w.peer_b)
    group.attributes[CROSS_ZONE] = "false"
    w.apply(binding())
    assert group.zones == {in_a.ip: "us-east-1a", in_b.ip: "us-east-1b"}
    w.assert_quiet()


def test_the_zone_validation_error_falls_back_and_is_remembered(w):
    group, inside, outside = w.group(), w.instance(), w.instance(w.peer_b)
    w.once_before("RegisterTargets", lambda: group.attributes.update({CROSS_ZONE: "false"}))
    with w.calls() as made:
        w.apply(binding())
    assert "ValidationError" in [call.error for call in made]
    assert group.zones == {inside.ip: "us-east-1a", outside.ip: "us-east-1b"}
    assert not w.problems()
    w.stack.cold_start()
    later = w.instance(w.peer_a)
    with w.calls() as made:
        w.emit(events.state_change(later))
    assert group.zones[later.ip] == "us-east-1a"
    assert [call.error for call in writes(made)] == [None]


def test_another_validation_error_is_reported_and_not_retried_with_a_zone(w):
    w.group()
    w.instance(w.peer_a)
    with w.calls() as made, w.failing("RegisterTargets", "ValidationError"):
        w.apply(binding())
    assert {t.get("AvailabilityZone") for call in writes(made) for t in call.request["Targets"]} == {"all"}
    assert "injected failure of RegisterTargets" in " ".join(w.problems().values())


def test_an_address_of_unknown_zone_fails_alone(w):
    group = w.group()
    group.attributes[CROSS_ZONE] = "false"
    w.apply(binding(members=[{"addresses": ["10.9.0.5", {"ip": "10.9.0.6", "zone": "us-east-1b"}]}]))
    assert group.zones == {"10.9.0.6": "us-east-1b"}
    assert "10.9.0.5" in w.problems()["ZoneUnknown"]


def test_a_refused_target_keeps_no_other_out(w):
    group, fleet = w.group(TargetType="instance"), w.fleet(9)
    w.once_before("RegisterTargets", lambda: setattr(fleet[4], "state", "stopping"))
    w.apply(binding())
    assert group.ids == {i.id for i in fleet} - {fleet[4].id}


def test_a_zone_that_empties_and_returns_is_active_again(w):
    group, _, in_b = w.group(), w.instance(w.a), w.instance(w.b)
    w.apply(binding())
    in_b.state = "stopped"
    w.emit(events.state_change(in_b))
    assert w.json("status", "web")["zones"]["web"] == {"us-east-1a": "Active", "us-east-1b": "Inactive"}
    w.stack.cold_start()
    in_b.state = "running"
    w.emit(events.state_change(in_b))
    assert in_b.ip in group.ids
    assert w.json("status", "web")["zones"]["web"] == {"us-east-1a": "Active", "us-east-1b": "Active"}


def test_a_member_in_a_zone_that_is_not_enabled_is_reported(w):
    w.group()
    w.instance(w.c)
    w.apply(binding())
    assert w.json("status", "web")["zones"]["web"] == {"us-east-1c": "NotEnabled"}
    assert "us-east-1c" in w.problems()["ZoneNotEnabled"]
    w.assert_quiet()


def test_a_group_named_twice_never_toggles_its_rules(w):
    w.group("one"), w.group("two"), w.fleet(3)
    w.apply(binding("one", securityGroups=[w.sg.id, w.sg.id], ingress=[tcp(30080)]), binding("two", ingress=[tcp(30081)]))
    assert w.sg.ingress == {"tcp 30080 10.0.0.0/8", "tcp 30081 10.0.0.0/8"}
    with w.no_writes():
        for name in ("one", "two", "one", "one"):
            assert w.stack.invoke({"reconcile": [name]}).error is None


def test_rules_and_targets_of_others_are_left_alone(w):
    group, fleet = w.group(), w.fleet(2)
    group.add("10.0.9.9")
    w.sg.add("tcp", 80, "10.0.0.0/8")
    w.sg.add("tcp", 22, "10.0.0.0/8", tags={"lbsync:stack": "123456789012/us-east-1/other"})
    w.apply(binding(ingress=[tcp([80, 443])]))
    w.apply(binding(ingress=[tcp(8080)]))
    assert w.sg.ingress == {"tcp 22 10.0.0.0/8", "tcp 80 10.0.0.0/8", "tcp 8080 10.0.0.0/8"}
    assert group.ids == ips(fleet) | {"10.0.9.9"}


def test_a_shared_rule_stays_until_its_last_claim_goes(w):
    rules = lambda name, *ports: {"name": name, "securityGroups": [w.sg.id], "ingress": [tcp(list(ports))]}
    w.apply(rules("one", 80, 81), rules("two", 80, 82))
    w.apply(rules("one", 81))
    assert "tcp 80 10.0.0.0/8" in w.sg.ingress
    with w.calls() as made:
        w.apply(rules("two", 83))
    assert w.sg.ingress == {"tcp 81 10.0.0.0/8", "tcp 83 10.0.0.0/8"}
    assert accepted(made)[0] == "AuthorizeSecurityGroupIngress"


@pytest.mark.stack(PublicPorts="443,7000-8000")
def test_rules_go_to_the_group_in_effect_and_public_ones_only_on_allowed_ports(w):
    unused, ssh = w.aws.security_group(w.vpc), w.aws.security_group(w.vpc, tags={})
    w.instance(groups=[ssh, w.sg])
    rules = [{"protocol": "udp", "ports": "7000-8000", "from": ["0.0.0.0/0"]}, tcp(22, "0.0.0.0/0")]
    w.apply(binding(targetGroups=None, ingress=rules))
    assert (w.sg.ingress, ssh.ingress, unused.ingress) == ({"udp 7000-8000 0.0.0.0/0"}, set(), set())
    assert list(w.problems()) == ["PublicIngressRefused"]


def test_an_ambiguous_or_unused_group_is_reported(w):
    second, unused = w.aws.security_group(w.vpc), w.aws.security_group(w.vpc)
    w.instance(groups=[w.sg, second])
    with w.no_writes():
        w.apply(binding(targetGroups=None, ingress=[tcp(80)]))
    assert second.id in w.problems()["SecurityGroupAmbiguous"]
    w.apply(binding(targetGroups=None, securityGroups=[unused.id], ingress=[tcp(80)]))
    assert unused.id in w.problems()["SecurityGroupUnused"]


def test_drift_is_repaired_from_cloudtrail_events(w):
    group, [instance] = w.group(), w.fleet(1)
    w.apply(binding(ingress=[tcp(80)]))
    w.sg.rules.pop()
    w.emit(events.api_call("ec2", "RevokeSecurityGroupIngress", {"groupId": w.sg.id, "ipPermissions": {}}))
    assert w.sg.ingress == {"tcp 80 10.0.0.0/8"}
    group.targets[instance.ip, 80].state = "draining"
    removal = {"targetGroupArn": group.arn, "targets": [{"id": instance.ip, "port": 80}]}
    assert not w.stack.targets_of(events.api_call("elasticloadbalancing", "DeregisterTargets", removal, w.stack.role))
    w.emit(events.api_call("elasticloadbalancing", "DeregisterTargets", removal))
    assert group.ids == {instance.ip}


def test_the_sweep_alone_converges_across_pages(w):
    group, fleet = w.group(), w.fleet(12)
    w.aws.page_size, w.aws.empty_first_page = 5, True
    w.apply(binding(ingress=[tcp(list(range(1, 24, 2)))]))
    w.aws.terminate(fleet.pop())
    fleet += w.fleet(2)
    w.sg.rules.pop()
    w.sweep()
    assert (group.ids, len(w.sg.ingress)) == (ips(fleet), 12)
    w.assert_quiet()


def test_a_failed_look_up_removes_nothing(w):
    w.group(), w.fleet(3)
    w.apply(binding(ingress=[tcp(80)]))
    with w.no_writes(), w.failing("DescribeInstances"):
        w.sweep()
    assert w.phase() == "Degraded" and "LookupFailed" in w.problems()
    w.sweep()
    assert w.phase() == "Ready"


def test_one_broken_binding_does_not_stop_the_rest(w):
    group, fleet = w.group(), w.fleet(2)
    w.put("garbled", "members: [")
    w.put("lost", binding("lost"))
    w.put("web", binding())
    w.settle()
    assert group.ids == ips(fleet)
    w.follow_up()
    assert {s["name"]: s["phase"] for s in w.json("status")} == {"garbled": "Invalid", "lost": "Degraded", "web": "Ready"}
    assert "TargetGroupNotFound" in w.problems("lost")


@pytest.mark.expects_denial
def test_the_role_cannot_write_to_a_group_that_did_not_opt_in(w):
    group = w.group(tags={})
    w.fleet(1)
    w.apply(binding())
    assert not group.targets
    assert "lbsync:allow" in w.problems()["AccessDenied"]
    (request := w.folder / "request.json").write_text('{"reconcile": "all"}')
    w.cli("invoke", request, status=None)
    assert not group.targets


def test_a_manual_run_answers_with_its_changes_and_a_dry_one_writes_nothing(w):
    group = w.group()
    w.apply(binding())
    fleet = w.fleet(2)
    with w.no_writes():
        dry = w.stack.invoke({"reconcile": ["web"], "dryRun": True}).result
    real = w.stack.invoke({"reconcile": ["web"]}).result
    for answer in (dry, real):
        assert [change["action"] for change in answer["bindings"][0]["changes"]] == ["Register", "Register"]
    assert group.ids == ips(fleet)


def test_strange_payloads_harm_nothing(w):
    group = w.group()
    w.apply(binding())
    assert w.stack.invoke(events.event("aws.s3", "Object Created", {})).error is None
    assert w.stack.invoke({"hello": "world"}).error
    instance, queue = w.instance(), "arn:aws:sqs:us-east-1:123456789012:lbsync-work"
    records = [sqs_record(queue, "not json"), sqs_record(queue, events.state_change(instance))]
    answer = w.stack.invoke({"Records": records}).result
    w.settle()
    assert group.ids == {instance.ip}
    assert {"itemIdentifier": records[1]["messageId"]} not in answer["batchItemFailures"]


def test_every_sample_event_runs_in_the_function_and_the_tool(w):
    samples = sorted((PROJECT / "events").glob("*.json"))
    assert samples
    for sample in samples:
        assert w.stack.invoke(json.loads(sample.read_text())).error is None, sample.name
        w.cli("invoke", sample)


def test_a_misspelt_key_is_refused_with_its_place_and_nothing_is_stored(w):
    path = w.file(binding("good"))
    path.write_text(path.read_text() + "---\nname: bad\nmembers: []\ntargetGroup:\n  - use: web\n")
    for command in ("validate", "apply"):
        error = w.cli(command, path, status=1).stderr
        assert "bindings.yaml" in error and "targetGroups" in error and "11" in error
    assert w.json("status") == []
