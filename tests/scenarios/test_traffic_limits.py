"""What AWS refuses is refused early and alone, and what it accepts is not held back."""

import pytest
from harness import events
from harness.gateway import SPOKE
from harness.world import binding, tcp, writes

PEERS = {"instances": {"tags": {"role": "peer"}}}


def creating(w, protocol, /, **check):
    port = 6081 if protocol == "GENEVE" else 80
    return {
        "targetGroups": [{"create": {"name": "web", "protocol": protocol, "port": port, "vpc": w.vpc.id, "healthCheck": check}}]
    }


def only_group(w):
    [group] = w.aws.target_groups.values()
    return group


@pytest.mark.parametrize("protocol", ["HTTP", "HTTPS", "TCP"])
@pytest.mark.parametrize("intervals", [[5], [30, 5]], ids=["created", "edited"])
def test_a_short_interval_gets_a_timeout_that_fits(w, protocol, intervals):
    w.instance()
    for interval in intervals:
        w.apply(binding(**creating(w, protocol, interval=interval)))
    assert (only_group(w).settings["HealthCheckIntervalSeconds"], w.problems()) == (5, {})
    w.assert_quiet()


def test_a_network_group_may_have_a_timeout_that_equals_its_interval(w):
    w.apply(binding(**creating(w, "TCP", interval=10, timeout=10)))
    assert (only_group(w).settings["HealthCheckTimeoutSeconds"], w.problems()) == (10, {})


def test_an_http_groups_timeout_must_be_shorter_than_its_interval(w):
    assert "timeout" in w.cli("validate", w.file(binding(**creating(w, "HTTP", interval=10, timeout=10))), status=1).stderr


# A word of each complaint, and the fields of a binding that earns it.
REFUSED = {
    "path": lambda w: creating(w, "HTTP", path="/santé"),
    "matcher": lambda w: creating(w, "GENEVE", protocol="HTTP", matcher="200"),
    "description": lambda w: creating(w, "TCP") | {"ingress": [tcp(22), tcp(443, w.lb_sg.id) | {"description": "R&D"}]},
}


@pytest.mark.parametrize("word", REFUSED)
def test_in_a_stored_document_only_what_aws_refuses_is_a_problem(w, word):
    instance = w.instance()
    w.put("web", binding(**{"ingress": [tcp(22)]} | REFUSED[word](w)))
    w.settle()
    assert w.phase() == "Degraded" and word in " ".join(w.problems().values()).lower()
    assert (only_group(w).ids, w.sg.ingress) == ({instance.ip}, {"tcp 22 10.0.0.0/8"})


def test_an_ampersand_may_describe_a_block(w):
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(22) | {"description": "R&D"}]})
    assert (w.sg.ingress, w.problems()) == ({"tcp 22 10.0.0.0/8"}, {})


@pytest.mark.parametrize("protocol", ["QUIC", "TCP_QUIC"])
def test_a_quic_group_is_refused_without_a_call(w, protocol):
    w.group(balancer=w.nlb, Protocol=protocol), w.instance()
    with w.calls() as made:
        w.apply(binding())
        w.sweep()
    assert not writes(made) and "QUIC" in " ".join(w.problems().values())


@pytest.mark.parametrize(("cidr", "cidr6"), [("198.19.1.0/24", None), (None, "2001:db8:0:1::/64")], ids=["198.19", "IPv6-only"])
def test_a_peer_in_the_same_vpc_is_not_public_whatever_its_range(w, cidr, cidr6):
    w.vpc.blocks += ["198.19.0.0/16", "2001:db8::/56"]
    [peer] = w.instance(w.aws.subnet(w.vpc, "a", cidr, cidr6), role="peer").interfaces
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(9100, PEERS)]})
    assert (w.sg.ingress, w.problems()) == ({f"tcp 9100 {peer.ip}/32" if cidr else f"tcp 9100 {peer.ip6}/128"}, {})


def test_such_a_peer_in_another_vpc_is_public(w):
    w.peer.blocks.append("198.19.0.0/16")
    w.instance(w.aws.subnet(w.peer, "a", "198.19.1.0/24"), role="peer")
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(9100, PEERS)]})
    assert (w.sg.ingress, list(w.problems())) == (set(), ["PublicIngressRefused"])


@pytest.mark.parametrize("move", ["disassociated", "given to a stranger", "replaced on its interface"])
def test_a_public_address_that_a_peer_loses_is_closed_by_the_event(w, move):
    interface, other = (instance.interfaces[0] for instance in w.fleet(2, role="peer"))
    interface.public_ip, other.public_ip = "198.51.100.1", "198.51.100.9"
    to = [PEERS | {"address": "public"}]
    w.apply({"name": "web", "securityGroups": [w.sg.id], "egress": [{"protocol": "tcp", "ports": 443, "to": to}]})
    assert "tcp 443 198.51.100.1/32" in w.sg.egress
    interface.public_ip, call, parameters = {
        "disassociated": (None, "DisassociateAddress", {"associationId": "eipassoc-0123abcd"}),
        "given to a stranger": (None, "AssociateAddress", {"instanceId": w.instance(role="stranger").id}),
        "replaced on its interface": ("198.51.100.2", "AssociateAddress", {"networkInterfaceId": interface.id}),
    }[move]
    w.emit(events.api_call("ec2", call, parameters))
    assert "tcp 443 198.51.100.1/32" not in w.sg.egress


def test_another_accounts_security_group_is_named_with_its_owner(w):
    theirs = w.spoke.security_group(w.spoke.vpc("10.2.0.0/16"))
    w.aws.foreign_groups[theirs.id] = SPOKE
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(443, f"{SPOKE}/{theirs.id}")]})
    assert (w.sg.ingress, w.problems()) == ({f"tcp 443 {theirs.id}"}, {})
    w.assert_quiet()
