"""A Region, account or nameserver that never answers delays no binding that does not use it.

Seconds would measure the machine, so the tests ask for an order: the work at home is done while the far calls are
still unanswered, and before any of them is sent again.
"""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from harness import events
from harness.gateway import HOME, SPOKE
from harness.stack import sqs_record
from harness.wire import AwsError
from harness.world import SPOKE_ROLE, binding, ips, tcp

pytestmark = pytest.mark.stack(AllowedRoles=SPOKE_ROLE)
FAR = "eu-west-1"
HANGS = {
    "region": lambda call: call.region == FAR,
    "role": lambda call: call.action == "AssumeRole",
    "account": lambda call: call.account == SPOKE,
}


@dataclass
class Far:
    account: object
    place: dict
    subnet: object
    sg: object
    group: object

    @property
    def selector(self):
        return {"instances": {"tags": {"role": "far"}}} | self.place

    @property
    def binding(self):
        return binding("far", members=[self.selector], use={"openPorts": True} | self.place)

    def launch(self):
        return self.account.instance(self.subnet, [self.sg], {"role": "far"})

    def event(self, instance):
        return events.state_change(instance) | {"account": self.account.number, "region": self.account.region}


def far_place(w, kind="region"):
    account, place = (w.gateway.accounts[HOME, FAR], {"region": FAR}) if kind == "region" else (w.spoke, {"role": SPOKE_ROLE})
    vpc = account.vpc("10.2.0.0/16")
    subnet = account.subnet(vpc, "a", "10.2.0.0/24")
    balancer = account.balancer("application", [subnet], [account.security_group(vpc)])
    return Far(account, place, subnet, account.security_group(vpc), account.target_group("far", vpc, balancer, Protocol="HTTP"))


@contextmanager
def hanging(w, hangs, until):
    """Those calls get no answer until `until()` holds, which must be before any of them is retried."""
    hung, retried, recovered = [], [], threading.Event()

    def hang(call):
        if hangs(call) and not recovered.is_set():
            # Equal calls that are sent together are not retries.
            if any((c.action, c.request) == (call.action, call.request) and call.time > c.time + 1 for c in hung):
                retried.append(call), recovered.set()
            hung.append(call)
            recovered.wait(130)

    def look(_):
        if until():
            recovered.set()

    w.gateway.before.append(hang), w.gateway.after.append(look)
    try:
        yield hung
    finally:
        recovered.set(), w.gateway.before.remove(hang), w.gateway.after.remove(look)
    assert not retried, f"the work at home waited for a second try of {retried}"
    assert until(), "the work at home was not done"


def start(w, *bindings):
    w.apply(*bindings)
    w.follow_up(), w.stack.cold_start()


def test_a_database_with_a_slow_nameserver_does_not_wait_for_a_region_that_hangs(w, dns):
    far, group, database = far_place(w), w.group(), w.aws.database("solo", w.a, [w.sg])
    dns.answers[database.host] = [database.ip]
    start(w, binding(members=[{"rds": {"instance": "solo"}, "nameserver": dns.address}]), far.binding)
    dns.answers[database.host] = ["10.0.0.99"]
    dns.before.append(lambda _: time.sleep(0.5))
    with hanging(w, HANGS["region"], lambda: "10.0.0.99" in group.ids) as hung:
        w.sweep()
    assert hung


@pytest.mark.parametrize("kind", HANGS)
def test_a_hang_does_not_delay_the_sweep_at_home(w, kind):
    far, group, [gone, staying] = far_place(w, kind), w.group(), w.fleet(2)
    old = far.launch()
    start(w, binding(), far.binding)
    w.aws.terminate(gone)
    new, far_new = w.instance(), far.launch()
    with hanging(w, HANGS[kind], lambda: group.ids == ips([staying, new])) as hung:
        w.sweep()
    assert hung and far.group.ids == ips([old, far_new]), "the far binding has its turn in the same sweep"
    assert not w.problems("far")


@pytest.mark.parametrize("kind", ["region", "role"])
def test_a_hang_does_not_delay_a_drain_at_home(w, kind):
    far, group, [leaving, staying] = far_place(w, kind), w.group(), w.fleet(2)
    far.launch()
    start(w, binding(), far.binding)
    w.cli("drain", leaving.id)
    with hanging(w, HANGS[kind], lambda: group.ids == {staying.ip}):
        w.settle()


@pytest.mark.parametrize("kind", ["region", "role"])
def test_a_far_event_does_not_delay_a_home_event_in_its_batch_and_is_not_lost(w, kind):
    far, group = far_place(w, kind), w.group()
    start(w, binding(), far.binding)
    new, far_new = w.instance(), far.launch()
    with hanging(w, HANGS[kind], lambda: group.ids == {new.ip}) as hung:
        w.emit(far.event(far_new), events.state_change(new))
    w.follow_up()
    assert hung and far.group.ids == {far_new.ip}


def test_a_far_event_does_not_delay_a_binding_that_the_function_has_yet_to_hear_of(w):
    far, group = far_place(w), w.group()
    w.apply(far.binding)
    [stale] = w.stack.functions
    w.put("web", binding())
    w.stack.collect()
    [(_, record, *_)], w.stack.ready = w.stack.ready, []
    w.stack.invoke({"Records": [record]}, w.stack.start_function())
    new, far_new = w.instance(), far.launch()
    batch = [sqs_record("arn:aws:sqs:us-east-1:1:queue", event) for event in (far.event(far_new), events.state_change(new))]
    with hanging(w, HANGS["region"], lambda: group.ids == {new.ip}) as hung:
        w.stack.invoke({"Records": batch}, stale)
    # Had the Region been given its long wait first, this invocation would have given it up for good.
    assert hung and far.group.ids == {far_new.ip}


def test_a_binding_goes_on_in_a_target_group_that_it_shares_with_one_that_hangs(w):
    far, group, [gone, staying] = far_place(w), w.group(), w.fleet(2)
    theirs = far.launch()
    start(w, binding(), binding("far", members=[far.selector], use={"use": "web"}))
    w.aws.terminate(gone)
    new = w.instance()
    with hanging(w, HANGS["region"], lambda: group.ids == ips([staying, new, theirs])) as hung:
        w.sweep()
    assert hung


@contextmanager
def joining_during_the_second_wait(w, group):
    """Yields a function that waits, as a server that hangs does. Its second call is the last to wait, and does so
    until another invocation has handled a new member's event."""
    waits, joined, recovered = [], [], threading.Event()

    def wait():
        waits.append(None)
        if len(waits) == 2:
            recovered.set()
            new = w.instance()
            w.stack.invoke(events.state_change(new), w.stack.start_function())
            joined.append(new.ip in group.ids)
        recovered.wait(130)

    try:
        yield wait
    finally:
        recovered.set()
    assert joined == [True], "the member's event found a lease taken, or there was no second wait"


def scraping(w, peer):
    """A binding that shares nothing with `web` but its members' security group."""
    return {"name": "scraper", "securityGroups": [w.sg.id], "ingress": [tcp(9100, peer)]}


@pytest.mark.parametrize("shared", ["security group", "target group"])
def test_the_long_wait_for_a_region_holds_no_lease_that_another_binding_needs(w, shared):
    far, group, _ = far_place(w), w.group(), w.instance()
    sharer = binding("far", members=[far.selector], use={"use": "web"})
    other = scraping(w, far.selector) if shared == "security group" else sharer
    start(w, binding(use={"openPorts": True}), other)
    theirs = far.launch()
    with joining_during_the_second_wait(w, group) as wait:
        w.gateway.before.append(lambda call: call.region == FAR and call.action == "DescribeInstances" and wait())
        w.stack.invoke({"reconcile": [other["name"]]})
    assert theirs.ip in group.ids if other is sharer else f"tcp 9100 {theirs.ip}/32" in w.sg.ingress


def test_the_long_wait_for_a_web_server_holds_no_lease_that_another_binding_needs(w, site):
    group, _ = w.group(), w.instance()
    site.pages["/lists/peers"] = "10.9.0.0/24"
    start(w, binding(use={"openPorts": True}), scraping(w, {"url": site.url("/lists/peers")}))
    with joining_during_the_second_wait(w, group) as wait:
        site.pages["/lists/peers"] = lambda handler: (wait(), handler.reply(200, {}, b"10.8.0.0/24"))
        w.stack.invoke({"reconcile": ["scraper"]})
    assert "tcp 9100 10.8.0.0/24" in w.sg.ingress


def test_a_listing_that_failed_before_the_leases_is_not_made_again_under_them(w):
    far, _, _ = far_place(w), w.group(), w.instance()
    theirs, listings, recovered = far.launch(), [], threading.Event()
    start(w, binding(use={"openPorts": True}), scraping(w, far.selector))

    def hang_and_then_fail(call):
        if call.region == FAR and call.action == "DescribeInstances" and "tag:role" in str(call.request):
            listings.append(any(item["pk"]["S"].startswith("lease/") for item in w.state_items()))
            if len(listings) == 1:
                recovered.wait(130)
            raise AwsError("Unavailable", "The server is overloaded", 503)

    w.gateway.before.append(hang_and_then_fail)
    w.stack.invoke({"reconcile": ["scraper"]})
    recovered.set()
    assert listings[0] and len(listings) > 1 and not any(listings[1:]), "only the brief first try holds leases"
    assert "LookupFailed" in w.problems("scraper") and f"tcp 9100 {theirs.ip}/32" in w.sg.ingress


@pytest.mark.parametrize("action", ["AuthorizeSecurityGroupIngress", "RegisterTargets"])
def test_a_hang_that_starts_at_a_write_does_not_delay_the_writes_at_home(w, action):
    far, group, [gone, staying] = far_place(w), w.group(), w.fleet(2)
    start(w, binding(), far.binding)
    w.aws.terminate(gone)
    new, far_new = w.instance(), far.launch()
    with hanging(w, lambda call: call.region == FAR and call.action == action, lambda: group.ids == ips([staying, new])):
        w.sweep()
    w.follow_up()
    assert far.group.ids == {far_new.ip} and len(far.sg.ingress) == 1


def test_an_addition_does_not_wait_for_the_look_that_a_rules_removal_needs(w):
    far, group, [client, other] = far_place(w), w.group(), w.fleet(2, role="client")
    w.instance(), far.launch()
    scraped = {"name": "far", "securityGroups": [w.sg.id], "ingress": [tcp(9100, far.selector)]}
    start(w, binding(ingress=[tcp(9100, {"instances": {"tags": {"role": "client"}}})]), scraped)
    w.aws.terminate(client)
    new = w.instance()
    with hanging(w, HANGS["region"], lambda: new.ip in group.ids):
        w.sweep()
    w.follow_up()
    assert f"tcp 9100 {client.ip}/32" not in w.sg.ingress and f"tcp 9100 {other.ip}/32" in w.sg.ingress


def test_a_region_that_never_recovers_is_its_bindings_failed_look_up(w):
    far, group = far_place(w), w.group()
    theirs = far.launch()
    start(w, binding(), far.binding)
    new = w.instance()
    w.gateway.hung.add(FAR)
    w.sweep()
    assert (group.ids, w.problems(), far.group.ids) == ({new.ip}, {}, {theirs.ip})
    assert "LookupFailed" in w.problems("far")


@pytest.mark.parametrize("shared", [False, True], ids=["apart", "in one group"])
def test_a_nameserver_that_hangs_does_not_delay_the_sweep(w, dns, shared):
    group, names = w.group(), [f"db-{n}" for n in range(3)]
    for n, name in enumerate(names):
        w.group(name)
        dns.answers[f"{name}.test"] = [f"10.0.1.{n + 1}"]
        members = [{"dns": f"{name}.test", "nameserver": dns.address}]
        w.put(name, binding(name, members=members, use={"use": "web" if shared else name}))
    start(w, binding())
    kept, new, asked = group.ids, w.instance(), []
    dns.silent, dns.asked = set(dns.answers), []

    def recover(call):
        if call.action == "RegisterTargets":
            asked.extend(name for name, _ in dns.asked)
            dns.silent = set()

    w.gateway.after.append(recover)
    w.sweep()
    assert group.ids == kept | {new.ip}
    # Each name has two families. The sweep asks once with no lease, and may ask again under one.
    assert asked and max(map(asked.count, asked)) <= 4
    assert not w.problems("db-0")
