"""The work that is measured."""

import shlex
import shutil
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from harness import events
from harness.function import Function
from harness.joins import about_to_join
from harness.lists import blocks, ip_ranges, listing
from harness.nameserver import Nameserver
from harness.stack import environment
from harness.website import Website
from harness.world import binding, ips, tcp

from ..deploy import deployed
from .meter import Spent, count_instructions, cpu_ms, measure

DERIVED = {"openPorts": True}
ROUND_TRIP = 0.5  # Seconds added to each call: enough to tell a wait for AWS from a busy machine.


def _launch(w, group, count):
    new = w.fleet(count, role=group.name)
    spent = measure(w, lambda: w.emit(*map(events.state_change, new)))
    assert ips(new) <= group.ids, "a new instance was not registered"
    return spent


def join(selector, event, delay=0):
    with deployed() as w:
        group, fleet, sent = about_to_join(w, selector, event, 100)
        w.gateway.before.append(lambda call: time.sleep(delay))
        spent = measure(w, lambda: w.emit(sent))
        assert group.ids == ips(fleet), "the new instance was not registered"
        return spent


def poll():
    with deployed() as w, closing(Nameserver()) as dns:
        group, dns.answers["db.test"] = w.group(balancer=w.nlb), ["10.0.1.5"]
        w.apply(binding(members=[{"dns": "db.test", "nameserver": dns.address}]))
        w.converge(group)
        dns.asked.clear()
        spent = measure(w, w.follow_up)
        assert dns.asked and w.soonest_follow_up() <= 30, "the name is not polled"
        return spent


def peer_ends(bindings):
    """One binding admits two peers, to the security group in which all the others derive rules for an NLB."""
    with deployed() as w:
        _, _, [peer, staying] = w.group(), w.instance(), w.fleet(2, role="peer")
        w.put("web", binding(ingress=[tcp(9100, {"instances": {"tags": {"role": "peer"}}})]))
        _populate(w, bindings, 1, w.nlb)
        w.settle()
        w.aws.terminate(peer)
        spent = measure(w, lambda: w.emit(events.state_change(peer)))
        assert {rule for rule in w.sg.ingress if "9100" in rule} == {f"tcp 9100 {staying.ip}/32"}, "the rule did not close"
        return spent


def among_strangers(bindings, members, strangers):
    """A first sync and a sweep of bindings with five sets of tag keys, one of which every stranger has too."""
    with deployed() as w:
        _populate(w, bindings, members, keys=("Name", "role", "app", "service", "team"))
        w.fleet(strangers // 2, w.a, Name="unrelated"), w.fleet(strangers // 2, w.b, Name="unrelated")
        spent = measure(w, lambda: (w.settle(), w.sweep()))
        assert {status["phase"] for status in w.json("status")} == {"Ready"}, "the bindings did not converge"
        return spent


def document(run):
    with deployed() as w:
        return measure(w, lambda: run(w))


def published(bindings):
    """Each binding fills a prefix list from one file like AWS's own. Returns what is spent, the file's size and its fetches."""
    with closing(Website()) as site, deployed(AllowedUrls=site.url("/")) as w:
        page = site.pages["/ip-ranges.json"] = ip_ranges(blocks(16), others=16_800)
        source = {"url": site.url("/ip-ranges.json"), "select": "$.prefixes[?@.service == 'API_GATEWAY'].ip_prefix"}
        lists = [w.aws.prefix_list() for _ in range(bindings)]
        for n, each in enumerate(lists):
            w.put(f"app-{n}", listing(each, source, name=f"app-{n}"))
        spent = measure(w, w.settle)
        assert all(each.entries.keys() == set(blocks(16)) for each in lists), "a list was not filled"
        return spent, len(page), len(site.fetched)


def first_sync():
    with deployed() as w:
        group, fleet = w.group(), w.fleet(1000)
        w.put("web", binding(use=DERIVED))
        spent = measure(w, w.settle)
        assert group.ids == ips(fleet), "the first sync left targets out"
        return spent


def burst():
    with deployed() as w:
        group = w.group()
        w.apply(binding())
        return _launch(w, group, 500)


def cold_starts(times):
    """CPU from the start of the process to its answer to one launch: (lbsync's, boto3's, the calls) each time."""
    with deployed() as w:
        group, _ = w.group(), w.fleet(10)
        w.apply(binding(use=DERIVED))
        bootstrap = w.folder / "bootstrap"
        bootstrap.write_text(
            f"#!/bin/sh\nexec {shlex.join([sys.executable, '-P', str(Path(__file__).with_name('boto3_function.py'))])}\n"
        )
        bootstrap.chmod(0o755)
        for _ in range(times):
            w.stack.cold_start()
            calls = _launch(w, group, 1).calls
            ours = cpu_ms(w.stack.functions[-1])
            rival = Function(bootstrap, w.stack.arn, environment(w.gateway, "function"))
            w.stack.functions.append(rival)
            with w.calls() as replayed:
                outcome = w.stack.invoke([(call.service, call.action, call.request) for call in calls], rival)
            assert not outcome.error, rival.log
            assert [call.action for call in replayed] == [call.action for call in calls], "boto3 made other calls"
            yield ours, cpu_ms(rival), calls


@dataclass
class Estate:
    first_sync: Spent
    sweep: Spent
    unrelated_event: Spent
    related_event: Spent


def _populate(w, bindings, members, balancer=None, keys=("role",)):
    w.a.cidr, w.b.cidr = "10.0.64.0/18", "10.0.128.0/18"  # Room for 30,000 instances.
    groups = [w.group(f"app-{n}", balancer) for n in range(bindings)]
    for n, group in enumerate(groups):
        subnet, tags = (w.a, w.b)[n % 2], {keys[n % len(keys)]: group.name}
        # Registered already, because lbsync paces registrations and the wait would measure nothing.
        for instance in w.fleet(members, subnet, **tags):
            group.add(instance.ip, zone=subnet.zone)
        w.put(group.name, binding(group.name, members=[{"instances": {"tags": tags}}], use=DERIVED))
    return groups


def instructions(bindings, members):
    """What the function executes in a first sync, and in a sweep."""
    with deployed() as w:
        _populate(w, bindings, members)
        return list(count_instructions(w, w.settle, w.sweep))


def sweep_instructions(bindings, members):
    """What a warm function executes in one quiet sweep, and where its profile is. Only that function runs under valgrind."""
    with deployed() as w:
        _populate(w, bindings, members)
        w.settle(), w.follow_up(), w.stack.cold_start()
        warm_up = lambda: w.stack.invoke({"reconcile": ["app-0"]})
        with w.no_writes():
            _, count = count_instructions(w, warm_up, w.sweep)
        return count, shutil.copy(w.folder / "callgrind.2", w.stack.binaries / "sweep.callgrind")


def estate(bindings, members, sweeps=1):
    """Bindings with a target group each. `sweep` is the median by CPU."""
    with deployed() as w:
        groups = _populate(w, bindings, members)
        first = measure(w, w.settle)
        w.follow_up()
        with w.no_writes():
            swept = sorted((measure(w, w.sweep) for _ in range(sweeps)), key=lambda spent: spent.cpu_ms)[sweeps // 2]
        checked = {call.request["TargetGroupArn"] for call in swept.calls if call.action == "DescribeTargetHealth"}
        assert len(checked) == bindings, f"the sweep looked at {len(checked)} of {bindings} groups"
        stranger = lambda: w.emit(events.state_change(w.instance(role="unrelated")))
        stranger()
        groups[0].quota = groups[0].zone_quota = members + 1
        return Estate(first, swept, measure(w, stranger), _launch(w, groups[0], 1))
