"""Whether packets get from a load balancer to its targets. It knows AWS, and nothing of lbsync."""

from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network

_TRANSPORTS = {"UDP": ["udp"], "GENEVE": ["udp"], "TCP_UDP": ["tcp", "udp"]}
_TOO_BIG = {4: ("icmp", (3, 4)), 6: ("icmpv6", (2, 0))}


@dataclass(frozen=True)
class Packet:
    path: str
    protocol: str
    port: int | tuple  # for ICMP, its type and code
    source: str
    groups: tuple = ()  # the security groups that it counts as coming from

    def __str__(self):
        return f"{self.path}: {self.protocol} {self.port} from {self.source}"


def _covers(rule, packet):
    if rule.protocol != packet.protocol:
        return rule.protocol == "-1"
    if isinstance(packet.port, tuple):
        kind, code = packet.port
        return rule.low in (-1, kind) and rule.high in (-1, code)
    return rule.low <= packet.port <= rule.high


def _passes(rule, packet, interface):
    if "/" in rule.peer:
        from_peer = ip_address(packet.source) in ip_network(rule.peer)
    else:
        # A reference into another VPC needs a peering, which nothing here can count on.
        from_peer = any(g.id == rule.peer and g.vpc is interface.subnet.vpc for g in packet.groups)
    return from_peer and _covers(rule, packet)


def _inbound(interface):
    return [rule for group in interface.groups for rule in group.rules if not rule.egress]


def admits(interface, packet):
    return any(_passes(rule, packet, interface) for rule in _inbound(interface))


def ends(block):
    """The first and the last address that AWS hands out in a block."""
    return [str(ip_network(block)[index]) for index in (4, -2)]


def preserves_clients(group):
    return group.attributes.get("preserve_client_ip.enabled") == "true"


def packets(group, port, clients, interface):
    """Yield a packet for each way into a target on that port, when those addresses connect."""
    balancer, settings = group.balancer, group.settings
    version, own = int(settings["IpAddressType"][-1]), tuple(balancer.groups)
    nodes = [node for s in balancer.subnets for node in ends(s.cidr if version == 4 else s.cidr6)]
    checked = settings["HealthCheckPort"].replace("traffic-port", str(port))
    for node in nodes:
        yield Packet("health check", "tcp", int(checked), node, own)
        if "TargetControlPort" in settings:
            yield Packet("control channel", "tcp", settings["TargetControlPort"], node, own)
    for protocol in _TRANSPORTS.get(settings["Protocol"], ["tcp"]):
        relayed = [Packet("traffic", protocol, port, node, own) for node in nodes]
        if not preserves_clients(group):
            yield from relayed
            continue
        for client in clients:
            if ip_address(client).version == version:
                yield Packet("client", protocol, port, client, own)
                # What belongs to a connection that a group reference admitted is tracked with it.
                if not own or own[0].vpc is not interface.subnet.vpc:
                    yield Packet("path MTU", *_TOO_BIG[version], client)
            elif balancer.dual_stack:
                yield from (replace(packet, path="translated client") for packet in relayed)
    if balancer.kind == "network" and own and balancer.private_link == "off":
        for protocol in _TRANSPORTS.get(settings["Protocol"], ["tcp"]):
            yield from (Packet("PrivateLink", protocol, port, node) for node in nodes)


def arrivals(accounts, group, clients):
    """Map each interface behind a registered target to the packets that arrive on it."""
    behind = {}
    for account in accounts:
        behind |= {ip: i for i in account.interfaces.values() for ip in (i.ip, i.ip6)}
        # An instance target receives on its first interface.
        behind |= {i.id: first for i in account.instances.values() for first in i.interfaces[:1]}
    found = {}
    for target, port in group.registered:
        interface = behind[target]
        found.setdefault(interface, set()).update(packets(group, port, clients, interface))
    return found


def blocked(accounts, group, clients=()):
    """Describe each packet for a registered target that no rule admits."""
    return {
        f"{packet} to {interface.ip or interface.ip6}"
        for interface, arriving in arrivals(accounts, group, clients).items()
        for packet in arriving
        if not admits(interface, packet)
    }


def needless(interface, arriving):
    """The inbound rules of an interface that admit none of those packets."""
    rules = _inbound(interface)
    return {str(r) for r in rules if not any(_passes(r, packet, interface) for packet in arriving)}
