"""Members and peers that are DNS names. Every question goes to a nameserver on loopback."""

import threading

import pytest
from harness.world import binding, ips


def named(dns, name="db.test", **fields):
    return {"dns": name, "nameserver": dns.address} | fields


@pytest.mark.parametrize("follows", [True, False], ids=["in one answer", "link by link"])
def test_a_chain_of_aliases_is_followed_through_a_failover(w, dns, follows):
    group, dns.follows_aliases = w.group(), follows
    dns.aliases = {"db.test": "writer.test", "writer.test": "one.test"}
    dns.answers = {"one.test": ["10.0.1.5"], "two.test": ["10.0.1.6"]}
    w.apply(binding(members=[named(dns)]))
    assert group.ids == {"10.0.1.5"}
    dns.aliases["writer.test"] = "two.test"
    w.follow_up()
    assert group.ids == {"10.0.1.6"}


@pytest.mark.parametrize("aliases", [{"db.test": "lost.test"}, {"db.test": "a.test", "a.test": "db.test"}], ids=["dead", "loop"])
def test_an_alias_that_leads_nowhere_is_a_failed_look_up(w, dns, aliases):
    w.group()
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply(binding(members=[named(dns)]))
    dns.aliases = aliases
    w.assert_quiet()
    assert "db.test" in w.problems()["LookupFailed"]


def test_a_truncated_answer_is_asked_for_again_over_tcp(w, dns):
    group, dns.answers["db.test"] = w.group(), [f"10.0.1.{n}" for n in range(1, 121)]
    w.apply(binding(members=[named(dns)]))
    assert group.ids == set(dns.answers["db.test"])
    assert ("db.test", "tcp") in dns.asked


def test_a_silent_nameserver_is_a_failed_look_up(w, dns):
    group, dns.answers["db.test"] = w.group(), ["10.0.1.5"]
    w.apply(binding(members=[named(dns)]))
    dns.silent.add("db.test")
    w.assert_quiet()
    assert group.ids == {"10.0.1.5"} and "db.test" in w.problems()["LookupFailed"]


def test_a_silent_nameserver_delays_no_other_binding(w, dns):
    """The nameserver says nothing until the other binding has registered. A run that waits for it first gives up on it."""
    database, web, dns.answers["db.test"] = w.group("db"), w.group(), ["10.0.1.5"]
    w.apply(binding("db", members=[named(dns)]), binding())
    fleet, registered, dns.answers["db.test"] = w.fleet(1), threading.Event(), ["10.0.1.6"]
    dns.before.append(lambda _: registered.wait(60))
    w.gateway.after.append(lambda call: call.action == "RegisterTargets" and registered.set())
    w.sweep()
    assert (web.ids, database.ids, w.problems("db")) == (ips(fleet), {"10.0.1.6"}, {})


def test_each_group_takes_the_addresses_of_its_family(w, dns):
    four, six = w.group("four"), w.group("six", IpAddressType="ipv6")
    dns.answers["db.test"] = ["10.0.1.5", "fd00::5"]
    w.apply(binding(members=[named(dns)], targetGroups=[{"use": "four"}, {"use": "six"}]))
    assert (four.ids, six.ids, w.problems()) == ({"10.0.1.5"}, {"fd00::5"}, {})


def test_an_answer_with_no_address_of_the_groups_family_is_a_failed_look_up(w, dns):
    group, dns.answers["db.test"] = w.group(), ["10.0.1.5"]
    w.apply(binding(members=[named(dns)]))
    dns.answers["db.test"] = ["fd00::5"]
    w.sweep()
    assert group.ids == {"10.0.1.5"} and "LookupFailed" in w.problems()


def test_one_address_outside_within_fails_the_whole_answer(w, dns):
    w.group()
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply(binding(members=[named(dns, within="10.0.0.0/16")]))
    dns.answers["db.test"] = ["10.0.1.6", "192.168.7.7"]
    w.assert_quiet()
    assert "192.168.7.7" in w.problems()["LookupFailed"]


def test_a_name_is_looked_up_again_as_often_as_every_says(w, dns):
    w.group()
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply(binding(members=[named(dns, every="20s")]))
    for _ in range(4):
        w.follow_up()
    assert [delay for *_, delay in w.stack.delayed] == [20]
    dns.answers["db.test"] = "SERVFAIL"
    for _ in range(4):
        w.follow_up()
    [(*_, delay)] = w.stack.delayed
    assert delay <= 20


def test_a_changed_name_waits_for_the_brake(w, dns):
    group, dns.answers = w.group(), {"db.test": ["10.0.1.5"], "new.test": ["10.0.1.6"]}
    w.apply(binding(members=[named(dns)]))
    group.first_state = "initial"
    w.apply(binding(members=[named(dns, "new.test")]))
    assert (group.ids, w.phase()) == ({"10.0.1.5", "10.0.1.6"}, "Progressing")
    group.pass_health_checks()
    w.follow_up()
    assert group.ids == {"10.0.1.6"}


def test_a_name_that_dropped_an_address_removes_it_while_another_name_fails(w, dns):
    group, dns.answers = w.group(), {"db.test": ["10.0.1.5"], "other.test": ["10.0.2.5"]}
    w.apply(binding(members=[named(dns), named(dns, "other.test")]))
    dns.answers = {"db.test": ["10.0.1.6"], "other.test": "SERVFAIL"}
    w.sweep()
    assert group.ids == {"10.0.1.6", "10.0.2.5"}


def test_a_peer_keeps_its_rule_while_its_name_fails_and_moves_with_it_after(w, dns):
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply({"name": "web", "securityGroups": w.sg.id, "egress": {"protocol": "tcp", "ports": 5432, "to": named(dns)}})
    dns.answers["db.test"] = "SERVFAIL"
    w.assert_quiet()
    dns.answers["db.test"] = ["10.0.1.6"]
    w.follow_up()
    assert w.sg.egress == {"-1 -1 0.0.0.0/0", "tcp 5432 10.0.1.6/32"}
