"""The work that is measured."""

import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from harness import events
from harness.function import Function
from harness.stack import environment
from harness.world import binding, ips

from ..deploy import deployed
from .meter import Spent, count_instructions, cpu_ms, measure

DERIVED = {"openPorts": True}
ROUND_TRIP = 0.5  # Seconds added to each call: enough to tell a wait for AWS from a busy machine.


def _launch(w, group, count):
    new = w.fleet(count, role=group.name)
    spent = measure(w, lambda: w.emit(*map(events.state_change, new)))
    assert ips(new) <= group.ids, "a new instance was not registered"
    return spent


def join(selector, event):
    with deployed() as w:
        group, scaling = w.group(), w.aws.scaling_group("web")
        members, launch = {
            "tag": ({"instances": {"tags": {"role": "web"}}}, w.instance),
            "Auto Scaling group": ({"autoScalingGroup": "web"}, lambda: scaling.add(w.instance())),
            "interface": ({"interfaces": {"securityGroup": w.sg.id}}, w.instance),
        }[selector]
        for _ in range(100):
            launch()
        w.apply(binding(use=DERIVED, members=[members]))
        w.gateway.before.append(lambda call: time.sleep(ROUND_TRIP))
        new = launch()
        spent = measure(
            w, lambda: w.emit(events.scaled(scaling, new, "Launch") if event == "launch" else events.state_change(new))
        )
        assert new.ip in group.ids, "the new instance was not registered"
        return spent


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


def _populate(w, bindings, members):
    w.a.cidr, w.b.cidr = "10.0.64.0/18", "10.0.128.0/18"  # Room for 10,000 instances.
    groups = [w.group(f"app-{n}") for n in range(bindings)]
    for n, group in enumerate(groups):
        subnet = (w.a, w.b)[n % 2]
        # Registered already, because lbsync paces registrations and the wait would measure nothing.
        for instance in w.fleet(members, subnet, role=group.name):
            group.add(instance.ip, zone=subnet.zone)
        w.put(group.name, binding(group.name, role=group.name, use=DERIVED))
    return groups


def instructions(bindings, members):
    """What the function executes in a first sync, and in a sweep."""
    with deployed() as w:
        _populate(w, bindings, members)
        return list(count_instructions(w, w.settle, w.sweep))


def estate(bindings, members, sweeps=1):
    """Bindings with a target group each. `sweep` is the median by CPU."""
    with deployed() as w:
        groups = _populate(w, bindings, members)
        first = measure(w, w.settle)
        with w.no_writes():
            swept = sorted((measure(w, w.sweep) for _ in range(sweeps)), key=lambda spent: spent.cpu_ms)[sweeps // 2]
        checked = {call.request["TargetGroupArn"] for call in swept.calls if call.action == "DescribeTargetHealth"}
        assert len(checked) == bindings, f"the sweep looked at {len(checked)} of {bindings} groups"
        stranger = lambda: w.emit(events.state_change(w.instance(role="unrelated")))
        stranger()
        groups[0].quota = members + 1
        return Estate(first, swept, measure(w, stranger), _launch(w, groups[0], 1))
