"""What the load balancer does as time passes: check health and finish draining."""

import time
from ipaddress import ip_network

CHECK_SECONDS, DRAIN_SECONDS = 3, 5


class Health:
    def __init__(self, account, say):
        self.account, self.say = account, say
        self.broken = set()  # instances
        self.changing = {}  # target -> (the state it is headed for, since when)

    def tick(self):
        now, changing = time.monotonic(), {}
        instances = {key: i for i in self.account.instances.values() for key in (i.id, i.ip)}
        for group in self.account.target_groups.values():
            group.first_state = "initial"
            for (target_id, port), target in list(group.targets.items()):
                draining = target.state == "draining"
                fault = not draining and group.balancer and self._fault(group, instances.get(target_id), port)
                state = "drained" if draining else "unhealthy" if fault else "healthy"
                if state == target.state or not (draining or group.balancer):
                    continue
                headed_for, since = self.changing.get(target, (state, now))
                since = since if headed_for == state else now
                if now - since < (DRAIN_SECONDS if draining else CHECK_SECONDS):
                    changing[target] = state, since
                    continue
                target.state = state
                if draining:
                    del group.targets[target_id, port]
                if draining or _reaches(group.balancer, target, instances.get(target_id)):
                    self.say("aws", f"{group.name} {target_id}:{port} is {state}" + (f": {fault}" if fault else ""))
        self.changing = changing

    def _fault(self, group, instance, port):
        """Why the check fails, if it does. An address with no instance behind it always answers."""
        if instance is None:
            return None
        if instance.state != "running":
            return f"its instance is {instance.state}"
        if group.settings["HealthCheckPort"] != "traffic-port":
            port = int(group.settings["HealthCheckPort"])
        rules = [rule for g in instance.interfaces[0].groups for rule in g.rules if _opens(rule, port)]
        if not _admits([rule.peer for rule in rules], group.balancer):
            return f"no rule admits the health check on tcp {port}"
        return "it fails its health check" if instance in self.broken else None


def _reaches(balancer, target, instance):
    zone = target.zone or instance.subnet.zone
    return zone in ("all", *(subnet.zone for subnet in balancer.subnets))


def _opens(rule, port):
    return not rule.egress and (rule.protocol == "-1" or (rule.protocol == "tcp" and rule.low <= port <= rule.high))


def _admits(peers, balancer):
    blocks = [ip_network(peer) for peer in peers if "." in peer]
    by_address = all(any(ip_network(subnet.cidr).subnet_of(block) for block in blocks) for subnet in balancer.subnets)
    return by_address or any(group.id in peers for group in balancer.groups)
