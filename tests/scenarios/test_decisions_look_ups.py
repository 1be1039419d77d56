"""A look-up that fails holds up only what it could have decided, and an incomplete answer has failed."""

import pytest
from harness import ec2, elasticloadbalancing
from harness.world import SPOKE_ROLE, binding, ips, tcp

pytestmark = pytest.mark.stack(AllowedRoles=SPOKE_ROLE)
NEAR = {"instances": {"tags": {"role": "web"}}}
FAR = NEAR | {"role": SPOKE_ROLE}
WEB, SSH = "tcp 80 10.0.0.0/8", "tcp 22 10.0.0.0/8"
BEFORE, AFTER = {"A": "10.0.1.5", "AAAA": "fd00::5"}, {"A": "10.0.1.6", "AAAA": "fd00::6"}
OTHER = {"A": "AAAA", "AAAA": "A"}


def named(dns, name="db.test"):
    return {"dns": name, "nameserver": dns.address}


def rules(w, *ingress):
    return {"name": "web", "securityGroups": [w.sg.id], "ingress": list(ingress)}


def admitted(*addresses):
    return {f"tcp 9100 {address}/{128 if ':' in address else 32}" for address in addresses}


def with_a_lost_spoke(w, near, far):
    group, home, (away, sg) = w.group(), w.fleet(near), w.spoke_fleet(far)
    w.apply(binding(members=[NEAR, FAR], ingress=[tcp([80, 22])]))
    assert (group.ids, sg.ingress) == (ips(home + away), {WEB, SSH})
    w.lose_spoke()
    return group, home, away, sg


def test_an_unreachable_spoke_that_is_edited_out_holds_only_the_rules_that_lie_there(w):
    group, home, _, sg = with_a_lost_spoke(w, near=3, far=1)
    w.apply(binding(ingress=[tcp(80)]))
    w.converge(group, rounds=2)
    assert (group.ids, w.sg.ingress) == (ips(home), {WEB})
    assert sg.id in w.held()
    w.cli("approve", "web")
    w.settle()
    assert (w.phase(), w.held(), sg.ingress) == ("Ready", "", {WEB, SSH})
    with w.calls() as made:
        w.sweep()
    assert "AssumeRole" not in [call.action for call in made]


def test_the_targets_of_an_unreachable_spoke_that_is_edited_out_are_braked(w):
    group, home, away, _ = with_a_lost_spoke(w, near=1, far=3)
    w.apply(binding(ingress=[tcp([80, 22])]))
    w.sweep()
    assert (group.ids, w.phase()) == (ips(home + away), "Held")
    w.cli("approve", "web")
    w.converge(group, rounds=3)
    assert (group.ids, w.phase()) == (ips(home), "Ready")


def test_a_spoke_that_comes_back_before_it_is_given_up_is_cleaned(w):
    group, home, _, sg = with_a_lost_spoke(w, near=3, far=1)
    w.apply(binding(ingress=[tcp(80)]))
    del w.gateway.trust[SPOKE_ROLE]
    w.sweep()
    w.converge(group, rounds=2)
    assert (group.ids, sg.ingress, w.phase()) == (ips(home), set(), "Ready")


def test_approval_gives_up_no_spoke_that_the_document_still_names(w):
    group, home, away, sg = with_a_lost_spoke(w, near=3, far=1)
    w.sweep()
    w.cli("approve", "web", status=None)
    w.sweep()
    assert group.ids == ips(home + away) and "LookupFailed" in w.problems()
    del w.gateway.trust[SPOKE_ROLE]
    w.apply(binding(members=[NEAR, FAR], ingress=[tcp(80)]))
    assert sg.ingress == {WEB}


def test_a_purge_does_the_rest_and_ends_once_an_unreachable_spoke_is_given_up(w):
    group, _, _, sg = with_a_lost_spoke(w, near=2, far=1)
    w.delete("web", "--purge")
    w.converge(group, rounds=2)
    assert (group.targets, w.sg.ingress) == ({}, set())
    assert sg.id in w.held()
    w.cli("approve", "web")
    w.settle()
    assert (w.json("status"), sg.ingress) == ([], {WEB, SSH})


def test_a_deletion_that_keeps_everything_ends_once_an_unreachable_spoke_is_given_up(w):
    group, home, away, sg = with_a_lost_spoke(w, near=2, far=1)
    w.delete("web")
    assert not any("lbsync:stack" in rule.tags for rule in w.sg.rules)
    assert sg.id in w.held()
    w.cli("approve", "web")
    w.settle()
    assert (w.json("status"), group.ids, w.sg.ingress) == ([], ips(home + away), {WEB, SSH})


def test_an_unreachable_target_group_that_is_edited_out_holds_up_nothing_else(w):
    group, fleet, (_, sg) = w.group(), w.fleet(4), w.spoke_fleet(0)
    theirs = w.spoke.target_group("distant", sg.vpc, w.spoke.balancer("network", sg.vpc.subnets))
    w.apply(binding(targetGroups=[{"use": "web"}, {"use": "distant", "role": SPOKE_ROLE}], ingress=[tcp([80, 22])]))
    w.lose_spoke()
    w.apply(binding(ingress=[tcp(80)]))
    w.deselect(fleet[0])
    w.converge(group, rounds=2)
    assert (group.ids, w.sg.ingress) == (ips(fleet[1:]), {WEB})
    assert "distant" in w.held()
    w.cli("approve", "web")
    w.settle()
    assert (w.phase(), theirs.ids) == ("Ready", ips(fleet))


def test_an_unreachable_listed_security_group_that_is_edited_out_holds_up_nothing_else(w):
    _, sg = w.spoke_fleet(0)
    w.apply(rules(w, tcp([80, 22])) | {"securityGroups": [w.sg.id, {"id": sg.id, "role": SPOKE_ROLE}]})
    w.lose_spoke()
    w.apply(rules(w, tcp(80)))
    assert w.sg.ingress == {WEB} and sg.id in w.held()
    w.cli("approve", "web")
    w.settle()
    assert w.phase() == "Ready"


@pytest.mark.parametrize("listed", [False, True], ids=["the members' group", "a listed group"])
def test_a_rule_that_is_edited_out_closes_while_the_members_cannot_be_read(w, listed):
    group, fleet = w.group(), w.fleet(2)
    opening = lambda ports: binding(use={"openPorts": True}, securityGroups=[w.sg.id] if listed else None, ingress=[tcp(ports)])
    w.apply(opening([80, 22]))
    with w.failing("DescribeInstances"):
        w.apply(opening(80))
    assert (group.ids, w.sg.ingress) == (ips(fleet), {WEB, f"tcp 80 {w.lb_sg.id}"})
    assert "LookupFailed" in w.problems()


def test_a_peer_that_fails_keeps_no_rule_of_the_peer_beside_it(w, dns):
    dns.answers = {"db.test": ["10.0.1.5"], "other.test": ["10.0.2.5"]}
    ended, staying = w.fleet(2)
    w.apply(rules(w, tcp(9100, named(dns), named(dns, "other.test"), NEAR)))
    dns.answers = {"db.test": "SERVFAIL", "other.test": ["10.0.2.6"]}
    w.aws.terminate(ended)
    w.sweep()
    assert w.sg.ingress == admitted("10.0.1.5", "10.0.2.6", staying.ip)


def test_a_peer_that_fails_loses_the_port_that_is_edited_out(w, dns):
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply(rules(w, tcp([22, 9100], named(dns))))
    dns.answers["db.test"] = "SERVFAIL"
    w.apply(rules(w, tcp(9100, named(dns))))
    assert w.sg.ingress == admitted("10.0.1.5")


@pytest.mark.parametrize("broken", ["A", "AAAA"])
def test_a_family_that_fails_keeps_its_rules_while_the_other_moves(w, dns, broken):
    dns.answers["db.test"] = list(BEFORE.values())
    w.apply(rules(w, tcp(9100, named(dns))))
    dns.broken, dns.answers["db.test"] = {broken}, list(AFTER.values())
    w.sweep()
    assert w.sg.ingress == admitted(BEFORE[broken], AFTER[OTHER[broken]])
    assert "db.test" in w.problems()["LookupFailed"]


@pytest.mark.parametrize("broken", ["A", "AAAA"])
def test_a_family_that_fails_keeps_its_targets_while_the_other_moves(w, dns, broken):
    groups = {"A": w.group("four"), "AAAA": w.group("six", IpAddressType="ipv6")}
    dns.answers["db.test"] = list(BEFORE.values())
    w.apply(binding(members=[named(dns)], targetGroups=[{"use": "four"}, {"use": "six"}], minHealthyPercent=0))
    dns.broken, dns.answers["db.test"] = {broken}, list(AFTER.values())
    w.sweep()
    assert (groups[broken].ids, groups[OTHER[broken]].ids) == ({BEFORE[broken]}, {AFTER[OTHER[broken]]})


@pytest.mark.parametrize("left", ["A", "AAAA"])
def test_an_empty_answer_in_one_family_is_believed_while_the_other_has_an_address(w, dns, left):
    dns.answers["db.test"] = list(BEFORE.values())
    w.apply(rules(w, tcp(9100, named(dns))))
    dns.answers["db.test"] = [BEFORE[left]]
    w.sweep()
    assert (w.sg.ingress, w.phase()) == (admitted(BEFORE[left]), "Ready")


@pytest.mark.parametrize("broken", [[], ["A"], ["AAAA"]], ids=str)
def test_an_empty_answer_is_not_believed_while_the_other_family_has_no_address(w, dns, broken):
    dns.answers["db.test"] = list(BEFORE.values())
    w.apply(rules(w, tcp(9100, named(dns))))
    dns.broken, dns.answers["db.test"] = set(broken), []
    w.assert_quiet()
    assert "db.test" in w.problems()["LookupFailed"]


@pytest.mark.parametrize(
    ("service", "action", "listing"),
    [
        (elasticloadbalancing, "describe_load_balancers", "LoadBalancers"),
        (ec2, "describe_subnets", "Subnets"),
        (ec2, "describe_vpcs", "Vpcs"),
    ],
    ids=["the balancer", "every subnet", "the VPC"],
)
def test_a_listing_that_omits_what_must_exist_closes_no_derived_rule(w, monkeypatch, service, action, listing):
    w.group(balancer=w.nlb, TargetType="instance", HealthCheckPort="8081"), w.fleet(2)
    w.apply(binding(use={"openPorts": True}))
    assert {"tcp 80 10.0.0.0/16", f"tcp 8081 {w.a.cidr}"} <= w.sg.ingress
    with monkeypatch.context() as patch:
        patch.setattr(service, action, lambda *_: {listing: []})
        w.assert_quiet()
        assert "LookupFailed" in w.problems()
    w.assert_quiet()
    assert w.phase() == "Ready"


def test_a_listing_that_omits_the_balancer_does_not_lift_the_brake(w, monkeypatch):
    group, fleet = w.group(), w.fleet(2)
    w.apply(binding())
    monkeypatch.setattr(elasticloadbalancing, "describe_load_balancers", lambda *_: {"LoadBalancers": []})
    w.stack.cold_start()
    w.apply(binding(role="mistyped"))
    assert group.ids == ips(fleet)


def test_a_listing_that_omits_a_subnet_keeps_no_written_rule_and_no_gone_target(w):
    group, [ended, staying] = w.group(balancer=w.nlb), w.fleet(2)
    w.apply(binding(use={"openPorts": True}, ingress=[tcp(22)]))
    w.vpc.subnets.remove(w.b)
    w.aws.terminate(ended)
    w.apply(binding(use={"openPorts": True}))
    group.finish_draining()
    w.sweep()
    assert (group.ids, w.sg.ingress) == ({staying.ip}, {f"tcp 80 {subnet.cidr}" for subnet in (w.a, w.b)})
