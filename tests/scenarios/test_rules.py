"""Whose rules they are, where they may open, and when they close."""

import pytest
from harness import events
from harness.world import accepted, binding, tcp

METRICS = {"instances": {"tags": {"role": "metrics"}}}


def rules(w, *ingress, name="web"):
    return {"name": name, "securityGroups": [w.sg.id], "ingress": list(ingress)}


@pytest.mark.stack(PublicPorts="9100")
def test_a_peer_may_be_admitted_by_its_public_address(w):
    peer, _without_one = w.fleet(2, role="metrics")
    peer.interfaces[0].public_ip = "192.0.2.7"
    w.apply(rules(w, tcp([22, 9100], METRICS | {"address": "public"})))
    assert w.sg.ingress == {"tcp 9100 192.0.2.7/32"}
    assert "192.0.2.7" in w.problems()["PublicIngressRefused"]
    peer.interfaces[0].public_ip = "192.0.2.8"
    w.sweep()
    assert w.sg.ingress == {"tcp 9100 192.0.2.8/32"}


@pytest.mark.stack(PublicPorts="443,7000-7500,7501-8000")
def test_only_public_ports_open_to_what_is_not_wholly_private(w):
    refused = [
        tcp(22, "pl-0abc1234", "10.0.0.0/7", "::/0", "172.32.0.0/16"),
        tcp("443-444", "0.0.0.0/0"),
        {"protocol": 50, "from": "0.0.0.0/0"},
    ]
    allowed = [
        tcp(22, "100.64.0.0/10", "fd00::/8"),
        tcp("7400-7600", "pl-0abc1234"),
        {"protocol": "icmp", "type": 8, "from": "0.0.0.0/0"},
    ]
    w.apply(rules(w, *refused, *allowed) | {"egress": {"protocol": "tcp", "ports": 25, "to": "192.0.2.0/24"}})
    assert w.sg.ingress == {"tcp 22 100.64.0.0/10", "tcp 22 fd00::/8", "tcp 7400-7600 pl-0abc1234", "icmp 8/-1 0.0.0.0/0"}
    assert "tcp 25 192.0.2.0/24" in w.sg.egress and list(w.problems()) == ["PublicIngressRefused"]


def test_peers_are_held_when_their_selector_is_empty_until_approved(w):
    peers = w.fleet(2, role="metrics")
    w.apply(rules(w, tcp(9100, METRICS)))
    for peer in peers:
        peer.tags.clear()
    w.assert_quiet()
    assert w.phase() == "Held"
    w.aws.terminate(peers[0])
    w.sweep()
    assert (w.sg.ingress, w.phase()) == ({f"tcp 9100 {peers[1].ip}/32"}, "Held")
    w.cli("approve", "web")
    w.settle()
    assert (w.sg.ingress, w.phase()) == (set(), "Ready")


def test_a_mistyped_peer_selector_is_held(w):
    w.fleet(2, role="metrics")
    w.apply(rules(w, tcp(9100, METRICS)))
    with w.no_writes():
        w.apply(rules(w, tcp(9100, {"instances": {"tags": {"role": "metircs"}}})))
    assert w.phase() == "Held"


def test_a_peer_that_leaves_a_selector_with_others_in_it_loses_its_rule(w):
    leaving, staying = w.fleet(2, role="metrics")
    w.apply(rules(w, tcp(9100, METRICS)))
    leaving.tags.clear()
    w.emit(events.tag_change(leaving, "role"))
    assert w.sg.ingress == {f"tcp 9100 {staying.ip}/32"}


def test_the_rules_of_members_with_no_target_group_are_held_until_approved(w):
    w.fleet(2)
    w.apply(binding(targetGroups=None, ingress=[tcp(80)]))
    with w.no_writes():
        w.apply(binding(role="wbe", targetGroups=None, ingress=[tcp(80)]))
    assert w.phase() == "Held"
    w.cli("approve", "web")
    w.settle()
    assert (w.sg.ingress, w.phase()) == (set(), "Ready")


def test_approved_targets_drain_before_their_rules_close(w):
    group, _ = w.group(), w.fleet(2)
    w.apply(binding(use={"openPorts": True}))
    w.apply(binding(role="none", use={"openPorts": True}))
    w.cli("approve", "web")
    w.settle()
    assert group.ids == set() and w.sg.ingress
    group.finish_draining()
    w.follow_up()
    assert (w.sg.ingress, w.phase()) == (set(), "Ready")


def test_a_rule_edited_out_waits_for_no_brake(w):
    w.group(), w.fleet(2)
    w.apply(binding(ingress=[tcp([80, 22])]))
    w.apply(binding(role="none", ingress=[tcp(80)]))
    assert (w.sg.ingress, w.phase()) == ({"tcp 80 10.0.0.0/8"}, "Held")


def test_a_derived_rule_stays_while_the_old_port_drains(w):
    group, _ = w.group(), w.fleet(1)
    w.apply(binding(use={"openPorts": True}))
    w.apply(binding(use={"openPorts": True, "ports": 8080}))
    w.follow_up()
    assert w.sg.ingress == {f"tcp {port} {w.lb_sg.id}" for port in (80, 8080)}
    group.finish_draining()
    w.follow_up()
    assert w.sg.ingress == {f"tcp 8080 {w.lb_sg.id}"}


def test_rules_follow_an_instance_into_another_security_group(w):
    other, [instance] = w.aws.security_group(w.vpc), w.fleet(1)
    w.apply(binding(targetGroups=None, ingress=[tcp(80)]))
    instance.interfaces[0].groups = [other]
    change = {"instanceId": instance.id, "groupSet": {"items": [{"groupId": other.id}]}}
    w.emit(events.api_call("ec2", "ModifyInstanceAttribute", change))
    assert (w.sg.ingress, other.ingress) == (set(), {"tcp 80 10.0.0.0/8"})


def test_a_binding_that_turns_ambiguous_keeps_its_rules(w):
    [instance] = w.fleet(1)
    w.apply(binding(targetGroups=None, ingress=[tcp(80)]))
    instance.interfaces[0].groups.append(w.aws.security_group(w.vpc))
    w.assert_quiet()
    assert "SecurityGroupAmbiguous" in w.problems()


def test_a_paused_binding_keeps_its_claim_on_a_shared_rule(w):
    w.apply(rules(w, tcp(80)), rules(w, tcp(80), name="other"))
    w.cli("pause", "web")
    w.apply(rules(w, tcp(82)), rules(w, tcp(81), name="other"))
    assert w.sg.ingress == {"tcp 80 10.0.0.0/8", "tcp 81 10.0.0.0/8"}


def test_someone_elses_rule_serves_until_it_vanishes(w):
    theirs = w.sg.add("tcp", 80, "10.0.0.0/8")
    with w.no_writes():
        w.apply(rules(w, tcp(80) | {"description": "another text"}))
    w.sg.rules.remove(theirs)
    w.sweep()
    assert w.sg.ingress == {"tcp 80 10.0.0.0/8"} and "lbsync:stack" in w.sg.rules[-1].tags


def test_a_rule_whose_tag_was_taken_off_is_not_revoked(w):
    w.apply(rules(w, tcp(80)))
    w.sg.rules[-1].tags.clear()
    w.apply(rules(w, tcp(81)))
    assert w.sg.ingress == {"tcp 80 10.0.0.0/8", "tcp 81 10.0.0.0/8"}


def test_a_rule_that_someone_adds_first_keeps_no_other_out(w):
    w.once_before("AuthorizeSecurityGroupIngress", lambda: w.sg.add("tcp", 80, "10.0.0.0/8"))
    w.apply(rules(w, tcp([80, 443])))
    assert (w.sg.ingress, w.problems()) == ({"tcp 80 10.0.0.0/8", "tcp 443 10.0.0.0/8"}, {})


def test_a_refused_rule_keeps_old_ones_of_its_own_direction_only(w):
    outbound = lambda port: {"egress": {"protocol": "tcp", "ports": port, "to": "10.0.0.0/8"}}
    w.apply(rules(w, tcp(80)) | outbound(5432))
    w.apply(rules(w, tcp(81, "sg-0123456789abcdef0"), tcp(82)) | outbound(5433))
    assert w.sg.ingress == {"tcp 80 10.0.0.0/8", "tcp 82 10.0.0.0/8"}
    assert w.sg.egress == {"-1 -1 0.0.0.0/0", "tcp 5433 10.0.0.0/8"}
    assert "sg-0123456789abcdef0" in " ".join(w.problems().values())


def test_at_the_quota_only_a_rule_of_the_same_family_makes_room(w):
    w.sg.quota = 2
    w.apply(rules(w, tcp([10, 20], "10.0.0.0/8", "fd00::/8")))
    with w.calls() as made:
        w.apply(rules(w, tcp([30, 40], "fd00::/8")))
    assert w.sg.ingress == {"tcp 30 fd00::/8", "tcp 40 fd00::/8"}
    assert accepted(made)[-1] == "RevokeSecurityGroupIngress"


def test_a_tcp_udp_group_opens_both_protocols_and_checks_over_tcp(w):
    w.group(balancer=w.aws.balancer("network", [w.a], [w.lb_sg]), Protocol="TCP_UDP", Port=53, HealthCheckPort="8080")
    w.instance()
    w.apply(binding(use={"openPorts": True}))
    assert w.sg.ingress == {f"{what} {w.lb_sg.id}" for what in ("tcp 53", "udp 53", "tcp 8080")}


@pytest.mark.parametrize("referenced", [False, True])
def test_of_a_balancers_groups_the_one_already_referenced_is_used_else_the_lowest(w, referenced):
    higher = w.aws.security_group(w.vpc, tags={})
    w.alb.groups.insert(0, higher)
    w.group(), w.instance()
    if referenced:
        w.sg.add("tcp", 80, higher.id)
    w.apply(binding(use={"openPorts": True}))
    assert w.sg.ingress == {f"tcp 80 {(higher if referenced else w.lb_sg).id}"}


def test_a_change_undone_three_times_is_contested_and_names_the_caller(w):
    w.apply(rules(w, tcp(80)))
    for _ in range(3):
        assert not w.problems()
        w.sg.rules.pop()
        w.emit(events.api_call("ec2", "RevokeSecurityGroupIngress", {"groupId": w.sg.id}))
    w.sweep()
    assert w.sg.ingress and events.OPERATOR in w.problems()["Contested"]


def test_a_target_removed_three_times_is_contested_but_one_that_restarts_is_not(w):
    group, [instance, _] = w.group(), w.fleet(2)
    w.apply(binding())
    for state in ["stopped", "running"] * 3:
        instance.state = state
        w.emit(events.state_change(instance))
    assert not w.problems()
    for _ in range(3):
        group.targets[instance.ip, 80].state = "draining"
        w.emit(events.api_call("elasticloadbalancing", "DeregisterTargets", {"targetGroupArn": group.arn}))
    assert events.OPERATOR in w.problems()["Contested"]


def test_rules_stay_for_a_held_target_whose_selector_still_finds_others(w):
    group, old_sg, _ = w.group(), w.aws.security_group(w.vpc), w.instance()
    held = [w.instance(groups=[old_sg]) for _ in range(3)]
    w.apply(binding(use={"openPorts": True}, ingress=[tcp(22)]))
    for instance in held:
        instance.tags.clear()
    w.stack.cold_start()
    w.assert_quiet()
    w.assert_quiet()
    assert (len(group.ids), len(old_sg.ingress), w.phase()) == (4, 2, "Held")


def test_a_rule_with_the_stacks_tag_is_revoked_even_if_its_record_was_lost(w):
    group, _ = w.group(), w.fleet(1)
    w.apply(binding(ingress=[tcp(80)]))
    w.empty_state()
    w.apply(binding(ingress=[tcp(81)]))
    group.finish_draining()
    w.sweep()
    assert w.sg.ingress == {"tcp 81 10.0.0.0/8"}


def test_a_listed_group_that_is_missing_keeps_no_former_peer_in_the_others(w):
    doomed, [gone, staying] = w.aws.security_group(w.vpc), w.fleet(2, role="scraper")
    peers = tcp(9100, {"instances": {"tags": {"role": "scraper"}}})
    w.apply({"name": "web", "securityGroups": [w.sg.id, doomed.id], "ingress": [peers]})
    del w.aws.security_groups[doomed.id]
    w.aws.terminate(gone)
    w.sweep()
    assert (w.sg.ingress, list(w.problems())) == ({f"tcp 9100 {staying.ip}/32"}, ["SecurityGroupNotFound"])


def test_a_mistyped_security_group_leaves_the_rules_in_the_one_it_replaced(w):
    w.apply(rules(w, tcp(80)))
    w.apply({"name": "web", "securityGroups": ["sg-0123"], "ingress": [tcp(80)]})
    assert (w.sg.ingress, list(w.problems())) == ({"tcp 80 10.0.0.0/8"}, ["SecurityGroupNotFound"])


def test_a_plan_says_that_clients_alone_opens_nothing(w):
    w.group(balancer=w.nlb), w.fleet(1)
    assert "openPorts" in w.cli("plan", w.file(binding(use={"clients": "10.0.0.0/8"}))).stdout
    assert "openPorts" not in w.cli("plan", w.file(binding(use={"clients": "10.0.0.0/8", "openPorts": True}))).stdout
