"""`Ready` with `openPorts` means that traffic gets in, as a judge of packets sees it."""

import itertools

import pytest
from harness import traffic
from harness.traffic import Packet
from harness.world import SPOKE_ROLE, binding

V4, V6 = "192.168.7.0/24", "2001:db8:aa::/48"
PRESERVE = "preserve_client_ip.enabled"
PORTS = [80, 443]
STRANGERS = ["172.31.0.9", "2001:db8:bb::9"]

pytestmark = pytest.mark.stack(PublicPorts="80,443", AllowedRoles=SPOKE_ROLE)


@pytest.fixture
def edge(w):
    """Two subnets for load balancers, one of them in a secondary block. Every member gets both families."""
    w.vpc.blocks += ["100.64.0.0/16", "2001:db8::/56"]
    w.peer.blocks.append("2001:db8:1::/56")
    w.a.cidr6, w.peer_a.cidr6 = "2001:db8:0:a::/64", "2001:db8:1:a::/64"
    return [
        w.aws.subnet(w.vpc, "a", "10.0.100.0/24", "2001:db8:0:1::/64"),
        w.aws.subnet(w.vpc, "b", "100.64.1.0/24", "2001:db8:0:2::/64"),
    ]


def balancer(w, edge, kind="network", guard=None, dual_stack=True):
    """`guard` is None for no security group, and else says whether that judges PrivateLink."""
    made = w.aws.balancer(kind, edge, [w.lb_sg] if guard else [])
    made.private_link, made.dual_stack = guard or "on", dual_stack
    return made


def blocked(w, group, blocks=(V4, V6)):
    return traffic.blocked(w.gateway.accounts.values(), group, [end for block in blocks for end in traffic.ends(block)])


def test_the_control_port_is_admitted(w, edge):
    group, _ = w.group(TargetControlPort=3000), w.instance()
    w.apply(binding(use={"openPorts": True}))
    assert (w.sg.ingress, blocked(w, group)) == ({f"tcp {port} {w.lb_sg.id}" for port in (80, 3000)}, set())


def test_private_link_is_admitted_from_the_subnets_only_while_the_group_does_not_judge_it(w, edge):
    group, _ = w.group(balancer=balancer(w, edge, guard="off"), HealthCheckPort="8081"), w.instance()
    by_reference = {f"tcp {port} {w.lb_sg.id}" for port in (80, 8081)}
    w.apply(binding(use={"openPorts": True}))
    assert w.sg.ingress == by_reference | {f"tcp 80 {subnet.cidr}" for subnet in edge}
    group.balancer.private_link = "on"
    w.sweep()
    assert w.sg.ingress == by_reference


@pytest.mark.parametrize(
    ("dual_stack", "clients", "wider"), [(True, [V4, V6], True), (True, [V4], False), (False, [V4, V6], False)]
)
def test_translated_clients_need_a_wider_rule_and_get_a_warning(w, edge, dual_stack, clients, wider):
    w.group(balancer=balancer(w, edge, dual_stack=dual_stack), TargetType="instance", HealthCheckPort="8081"), w.instance()
    w.apply(binding(use={"openPorts": True, "clients": clients}))
    w.sweep()
    assert {f"tcp 80 {subnet.cidr}" in w.sg.ingress for subnet in edge} == {wider}
    assert (w.phase(), "clients" in w.remarks()) == ("Ready", wider)
    w.cli("doctor")


def test_an_instance_target_is_admitted_on_its_first_interface(w):
    _, data_sg, instance = w.group(TargetType="instance"), w.aws.security_group(w.vpc), w.instance()
    w.aws.attach(instance, w.a, [data_sg])
    w.apply(binding(members=[{"instances": {"ids": [instance.id]}, "deviceIndex": 1}], use={"openPorts": True}))
    assert (w.sg.ingress, data_sg.ingress) == ({f"tcp 80 {w.lb_sg.id}"}, set())


def test_in_a_shared_vpc_the_balancers_group_is_named_with_its_owner(w):
    group, instance = w.group(), w.participant(w.a)
    w.apply(binding(members=[{"instances": {"tags": {"role": "web"}}, "role": SPOKE_ROLE}], use={"openPorts": True}))
    [sg] = instance.interfaces[0].groups
    assert (group.ids, sg.ingress, w.problems()) == ({instance.ip}, {f"tcp 80 {w.lb_sg.id}"}, {})
    w.assert_quiet()


@pytest.mark.parametrize(("path", "words"), [("control", "3000"), ("PrivateLink", "PrivateLink")])
def test_explain_names_a_path_that_no_rule_admits(w, edge, path, words):
    group = w.group(TargetControlPort=3000) if path == "control" else w.group(balancer=balancer(w, edge, guard="off"))
    instance = w.instance()
    w.sg.add("tcp", 80, w.lb_sg.id)
    w.apply(binding())
    assert blocked(w, group) and words in w.cli("explain", "web", instance.id).stdout


BALANCERS = [
    *(("application", "on", dual_stack) for dual_stack in (False, True)),
    *itertools.product(["network"], [None, "on", "off"], [False, True]),
    ("gateway", None, False),
]
# Each protocol, with whether clients' addresses are preserved where there is a choice.
PROTOCOLS = {
    "application": [("HTTP", None), ("HTTPS", None)],
    "network": [*itertools.product(["TCP", "TLS"], ["false", "true"]), ("UDP", None), ("TCP_UDP", None)],
    "gateway": [("GENEVE", None)],
}


def groups_behind(w, lb, target_type):
    """Yield a new target group of each sort that the load balancer takes, with each sort of `clients`."""
    sorts = itertools.product(
        PROTOCOLS[lb.kind],
        ["ipv4", "ipv6"] if lb.dual_stack else ["ipv4"],
        ["traffic-port", "8081"],
        [{}, {"TargetControlPort": 3000}] if lb.kind == "application" else [{}],
        [None, [V4], [V6], [V4, V6]] if lb.kind == "network" else [None, [V4]],
    )
    for number, ((protocol, preserve), family, check, control, clients) in enumerate(sorts):
        if clients == [V6] and not lb.dual_stack:
            continue  # No client could connect.
        settings = {"Protocol": protocol, "TargetType": target_type, "IpAddressType": family, "HealthCheckPort": check} | control
        group = w.group(f"g{number}", lb, Port=6081 if protocol == "GENEVE" else 80, **settings)
        group.attributes |= {PRESERVE: preserve} if preserve else {}
        yield group, clients


def members_of(w, group):
    """Start a member of each sort that the group takes, each with a security group of its own.

    Returns their selectors and their instances.
    """

    def start(subnet, role):
        return w.instance(subnet, [w.aws.security_group(subnet.vpc)], role=role)

    selecting = lambda role: {"instances": {"tags": {"role": role}}}
    plain, second = group.name, f"{group.name}-second"
    selectors, instances = [selecting(plain), selecting(second) | {"deviceIndex": 1}], [start(w.a, plain), start(w.a, second)]
    w.aws.attach(instances[1], w.a, [w.aws.security_group(w.vpc)])
    if group.settings["TargetType"] == "ip":
        selectors.append(selecting(plain) | {"role": SPOKE_ROLE})
        instances += [start(w.peer_a, plain), w.participant(w.a, role=plain)]
    return selectors, instances


def faults(w, group, clients, instances, ports):
    """Describe what is missing from the group, what cannot get in, and what can but should not."""
    if len(group.registered) != len(instances) * len(ports):
        yield f"only {group.registered} are registered"
    blocks = clients or w.vpc.blocks
    yield from (f"blocked: {packet}" for packet in blocked(w, group, blocks))
    arriving = traffic.arrivals(w.gateway.accounts.values(), group, [end for block in blocks for end in traffic.ends(block)])
    for interface in (interface for instance in instances for interface in instance.interfaces):
        yield from (f"needless: {rule}" for rule in traffic.needless(interface, arriving.get(interface, [])))
        strays = (Packet("stranger", p.protocol, p.port, source) for p in arriving.get(interface, []) for source in STRANGERS)
        yield from {f"admitted: {packet}" for packet in strays if traffic.admits(interface, packet)}


@pytest.mark.parametrize(("kind", "guard", "dual_stack"), BALANCERS)
@pytest.mark.parametrize("target_type", ["ip", "instance"])
def test_every_path_is_admitted_and_nothing_else(w, edge, kind, guard, dual_stack, target_type):
    lb, ports = balancer(w, edge, kind, guard, dual_stack), [6081] if kind == "gateway" else PORTS
    cases, found = list(groups_behind(w, lb, target_type)), {}
    for start in range(0, len(cases), 10):
        batch = [(group, clients, *members_of(w, group)) for group, clients in cases[start : start + 10]]
        for group, clients, selectors, _ in batch:
            use = {"openPorts": True, "ports": ports} | ({"clients": clients} if clients else {})
            w.put(group.name, binding(group.name, members=selectors, use=use))
        # A new process has its whole burst of calls to spend.
        w.stack.cold_start()
        w.settle()
        statuses = {status["name"]: status for status in w.json("status")}
        for group, clients, _, instances in batch:
            problems = [problem["message"] for problem in statuses[group.name]["problems"]]
            if wrong := problems + sorted(faults(w, group, clients, instances, ports)):
                found[f"{group.settings} preserving: {traffic.preserves_clients(group)}, clients: {clients}"] = wrong
    assert not found, f"{len(found)} of {len(cases)} are wrong, such as {next(iter(found.items()))}"
