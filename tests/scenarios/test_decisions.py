"""One plain case of each decision that is easy to get wrong. The files named like this one vary them."""

import pytest
from harness import events
from harness.world import SPOKE_ROLE, binding, ips, tcp

OPEN = {"openPorts": True}


def test_those_who_joined_during_an_earlier_drain_count_as_having_served(w):
    group, old = w.group(), w.fleet(4)
    w.apply(binding(minHealthyPercent=75))
    w.deselect(old[0])
    new = w.fleet(20)
    w.sweep(), w.sweep()
    assert len(group.ids) == 23
    w.deselect(*old[1:], *new[:9])
    assert (len(group.ids), w.phase()) == (23, "Held")


def test_a_half_failed_swap_can_be_rolled_back(w):
    group, blue, green = w.group(), w.fleet(4, role="blue"), w.fleet(4, role="green")
    w.apply(binding(role="blue", minHealthyPercent=90))
    group.first_state = "initial"
    w.apply(binding(role="green", minHealthyPercent=90))
    group.set_health("healthy", *green[:2]), group.set_health("unhealthy", *green[2:])
    w.follow_up()
    assert group.ids == ips(blue + green)
    w.apply(binding(role="blue", minHealthyPercent=90))
    w.converge(group)
    assert (group.ids, w.phase()) == (ips(blue), "Ready")


@pytest.mark.stack(AllowedRoles=SPOKE_ROLE)
def test_a_spoke_that_is_gone_for_good_can_be_left_behind(w):
    group, home, ([far], _) = w.group(), w.fleet(4), w.spoke_fleet(1)
    near = {"instances": {"tags": {"role": "web"}}}
    w.apply(binding(members=[near, near | {"role": SPOKE_ROLE}], ingress=[tcp(80), tcp(22)]))
    assert far.ip in group.ids
    w.lose_spoke()
    w.apply(binding(members=[near], ingress=[tcp(80)]))
    w.deselect(home[0])
    w.converge(group)
    assert home[0].ip not in group.ids and w.sg.ingress == {"tcp 80 10.0.0.0/8"}
    w.cli("approve", "web")
    w.converge(group)
    assert (group.ids, w.phase()) == (ips(home[1:]), "Ready")


def test_a_failed_look_up_keeps_only_the_rules_that_it_could_call_for(w, dns):
    dns.answers["scraper.test"] = ["10.0.1.5"]
    scraper = tcp(9100, {"dns": "scraper.test", "nameserver": dns.address})
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [scraper, tcp(22)]})
    dns.answers["scraper.test"] = "SERVFAIL"
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [scraper]})
    assert w.sg.ingress == {"tcp 9100 10.0.1.5/32"} and "LookupFailed" in w.problems()


def test_one_address_family_that_fails_does_not_freeze_the_other(w, dns):
    dns.broken, dns.answers["scraper.test"] = {"AAAA"}, ["10.0.1.5"]
    w.apply(
        {"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(9100, {"dns": "scraper.test", "nameserver": dns.address})]}
    )
    dns.answers["scraper.test"] = ["10.0.1.6"]
    w.sweep()
    assert w.sg.ingress == {"tcp 9100 10.0.1.6/32"}


def test_a_listing_that_omits_the_balancers_subnets_closes_nothing(w):
    w.group(balancer=w.nlb, TargetType="instance", HealthCheckPort="8081"), w.fleet(2)
    w.apply(binding(use=OPEN))
    w.vpc.subnets.remove(w.b)
    w.assert_quiet()
    assert "LookupFailed" in w.problems()


@pytest.mark.stack(PublicPorts="22")
def test_a_public_address_that_was_given_back_loses_its_access(w):
    bastion = w.instance(role="bastion")
    bastion.interfaces[0].public_ip = "203.0.113.7"
    peer = {"instances": {"tags": {"role": "bastion"}}, "address": "public"}
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(22, peer)]})
    assert w.sg.ingress == {"tcp 22 203.0.113.7/32"}
    bastion.interfaces[0].public_ip = None
    w.sweep()
    assert w.sg.ingress == set()


def test_a_member_of_an_overlapping_vpc_does_not_register_a_stranger(w):
    group, twin, stranger = w.group(), w.aws.vpc("10.0.0.0/16"), w.instance(role="db")
    member = w.instance(w.aws.subnet(twin, "a", w.a.cidr), [w.aws.security_group(twin)])
    assert member.ip == stranger.ip
    w.apply(binding())
    assert group.ids == set() and member.id in w.problems()["TargetRefused"]


def test_a_launch_is_not_released_on_the_health_of_the_last_holder_of_its_address(w):
    group, scaling = w.group(), w.aws.scaling_group("web", ready="LAUNCHING")
    old = scaling.add(w.instance())
    w.apply(binding(members=[{"autoScalingGroup": "web"}], lifecycleHooks={"launch": "ready"}))
    group.first_state = "initial"
    new = scaling.add(w.successor(old))
    scaling.pause_at("ready", new, "Pending:Wait")
    w.emit(events.state_change(old), events.lifecycle_action(scaling, "ready", new))
    assert scaling.completed == [] and w.soonest_follow_up() <= 15


def test_a_drained_instance_can_still_be_reached(w):
    group, instance = w.group(), w.instance()
    w.apply(binding(ingress=[tcp(22)]))
    w.cli("drain", instance.id)
    w.converge(group)
    assert (group.ids, w.sg.ingress) == (set(), {"tcp 22 10.0.0.0/8"})


def test_a_deleted_group_leaves_no_rule_that_pins_its_balancers_security_group(w):
    group, _ = w.group(), w.instance()
    w.apply(binding(use=OPEN))
    assert w.sg.ingress == {f"tcp 80 {w.lb_sg.id}"}
    del w.aws.balancers[w.alb.arn], w.aws.target_groups[group.arn]
    w.sweep(), w.sweep()
    assert w.sg.ingress == set()
