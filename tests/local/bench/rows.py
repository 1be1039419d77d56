"""The budgets. A row yields figures, each of which is judged, and notes, which are not."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from statistics import mean, median

from harness.joins import JOINS
from harness.services import throttled
from harness.table import items_written, table_requests
from harness.world import round_trips

from . import tasks, workloads
from .documents import DOCUMENTS
from .workloads import ROUND_TRIP, estate

# The aims are 32 MB and 4%. The code of newer features may add a tenth to each.
MEMORY_MB, COLD_START = 35.2, 4.4

# Several rows read the same run, which is therefore made once.
shared_estate = cache(estate)


@dataclass
class Figure:
    what: str
    value: float
    budget: float
    unit: str


def _actions(calls):
    return ", ".join(f"{count} {action}" for action, count in Counter(call.action for call in calls).most_common())


def _time(label, spent):
    return f"{label}: {spent.seconds:.1f} s of wall time, {spent.cpu_ms:.0f} ms of CPU, {spent.invocations} invocation(s)"


def _storage(spent):
    """What a cost estimate needs. Bytes are JSON on the wire, a little more than DynamoDB bills."""
    grouped = defaultdict(list)
    for call in spent.calls:
        if not call.is_cloud:
            grouped[call.service, call.action].append(call)
    for (service, action), calls in sorted(grouped.items()):
        sent = sum(len(json.dumps(call.request, separators=(",", ":"))) for call in calls)
        keys = sum(
            len(table["Keys"]) for call in calls if action == "BatchGetItem" for table in call.request["RequestItems"].values()
        )
        received = sum(call.reply_size for call in calls)
        count = f"{len(calls)} call(s)" + (f" for {keys} key(s)" if keys else "")
        yield f"  {service} {action}: {count}, {sent:,} B sent, {received:,} B received"
    if not any(service == "sqs" for service, _ in grouped):
        yield "  sqs: no calls"


def join():
    for selector, event in JOINS:
        is_timed = (selector, event) in (("tag", "state change"), ("group", "launch"))
        spent = workloads.join(selector, event, ROUND_TRIP * is_timed)
        yield Figure(f"One joins 100, by {selector}, on a {event}", len(spent.cloud), 5, "calls")
        yield _actions(spent.cloud)
        yield Figure("Its requests to DynamoDB", len(table_requests(spent.calls)), 14, "requests")
        if is_timed:
            yield Figure("From its event to its registration", round_trips(spent.calls, ROUND_TRIP), 6, "round trips")


def poll():
    spent = workloads.poll()
    yield Figure("A DNS poll with the same answer", len(spent.cloud), 0, "calls")
    yield Figure("What it writes to DynamoDB", len(items_written(spent.calls)), 2, "items")
    yield _time("the poll", spent)
    yield from _storage(spent)


def _closing(bindings):
    calls = workloads.peer_ends(bindings).cloud
    yield Figure(f"A peer's rule closes among {bindings:,} NLB bindings", len(calls), 15, "calls")
    yield _actions(calls)


def strangers():
    spent = workloads.among_strangers(100, 10, 20_000)
    yield Figure("Peak memory at 100, with 20,000 unrelated instances", spent.peak_mb, MEMORY_MB, "MB")
    listed = sum(call.reply_size for call in spent.calls if call.action == "DescribeInstances")
    yield f"{listed / 1e6:.1f} MB of instances were listed, in a first sync and a sweep"


def documents():
    for what, run in DOCUMENTS.items():
        spent = workloads.document(run)
        yield Figure(f"Peak memory: {what}", spent.peak_mb, 128, "MB")
        yield _time("its runs", spent)


def published():
    spent, size, fetches = workloads.published(100)
    yield Figure(f"Peak memory: 100 bindings read a list of {size / 1e6:.1f} MB", spent.peak_mb, 64, "MB")
    yield Figure("How often they fetch it", fetches, 1, "requests")
    yield _time("the first sync", spent)


def unrelated():
    run = shared_estate(100, 10)
    read = sum(call.reply_size for call in run.unrelated_event.calls if call.service == "dynamodb")
    yield Figure("An unrelated event, among 100 bindings", len(run.unrelated_event.cloud), 1, "calls")
    yield Figure("What it reads from DynamoDB", read, 3999, "bytes")
    for label, spent in (("the unrelated event", run.unrelated_event), ("an event that adds a target", run.related_event)):
        yield _time(label, spent)
        yield from _storage(spent)


def first_sync():
    calls = workloads.first_sync().cloud
    yield Figure("First sync of 1,000 targets", len(calls), 16, "calls")
    yield _actions(calls)


def burst():
    calls = workloads.burst().cloud
    yield Figure("A burst of 500 launch events", len(calls), 15, "calls")
    yield _actions(calls)


def _sweep(bindings):
    spent = shared_estate(bindings, 10).sweep
    yield Figure(f"A quiet sweep of {bindings:,} bindings", len(spent.cloud) / bindings, 1.15, "calls a group")
    yield Figure("What ELB would throttle of it", len(throttled(spent.calls)), 0, "calls")
    items = len(items_written(spent.calls))
    yield Figure("What it writes to DynamoDB", items, 5, "items") if bindings == 100 else f"{items} item(s) written"
    yield _actions(spent.cloud)
    yield _time("the sweep", spent)
    yield from _storage(spent)


def cold_start():
    ours, theirs, calls = zip(*workloads.cold_starts(5), strict=True)
    yield Figure("Cold start to the first answer, against boto3", 100 * median(ours) / median(theirs), COLD_START, "% of its CPU")
    yield f"median of {len(ours)}: lbsync {median(ours):.1f} ms, boto3 {median(theirs):.0f} ms, {len(calls[-1])} calls each"


def _memory(bindings, budget):
    run = shared_estate(bindings, 10)
    yield Figure(f"Peak memory at {bindings:,} bindings of 10 members", run.sweep.peak_mb, budget, "MB")
    yield f"{run.first_sync.peak_mb:.1f} MB after the first sync, {run.sweep.peak_mb:.1f} MB after a sweep"
    yield _time("the first sync", run.first_sync)


def _growth(what, smalls, large):
    for label, work in (("first sync", "first_sync"), ("sweep", "sweep")):
        before, after = [getattr(small, work).cpu_ms for small in smalls], getattr(large, work).cpu_ms
        yield Figure(f"Ten times the {what}: {label}", after / mean(before), 12, "times the CPU")
        spread = f" (the mean of {len(before)}, from {min(before):.0f} to {max(before):.0f})" if len(before) > 1 else ""
        yield f"{mean(before):.1f} ms{spread}, then {after:.1f} ms"


def bindings():
    """A shared machine's speed drifts by more than the budget's margin, so ten small runs surround the large one."""
    before = [estate(100, 10) for _ in range(5)]
    large = shared_estate(1000, 10)
    after = [estate(100, 10) for _ in range(5)]
    yield from _growth("bindings (100 to 1,000)", before + after, large)


def instructions():
    small, large = workloads.instructions(100, 10), workloads.instructions(1000, 10)
    for label, before, after in zip(("first sync", "sweep"), small, large, strict=True):
        yield Figure(f"Ten times the bindings (100 to 1,000): {label}", after / before, 12, "times as many")
        yield f"{before / 1e6:,.0f} million instructions, then {after / 1e6:,.0f} million"


def sweep_cost():
    count, profile = workloads.sweep_instructions(100, 10)
    yield f"A quiet sweep of 100 bindings: {count / 1e6:,.0f} million instructions; its profile is {profile}"


def task_join():
    calls = tasks.join(50).cloud
    yield Figure("One task joins a service of 50", len(calls), 7, "calls")
    yield _actions(calls)


def task_sweep():
    spent = tasks.sweep(100, 10)
    yield Figure("A quiet sweep of 100 services of 10 tasks", len(spent.cloud) / 100, 1.5, "calls a group")
    yield Figure("What ECS and ELB would throttle of it", len(throttled(spent.calls)), 0, "calls")
    yield _actions(spent.cloud)
    yield _time("the sweep", spent)


def task_growth():
    small, large = tasks.instructions(1, 100), tasks.instructions(1, 1000)
    for label, before, after in zip(("first sync", "sweep"), small, large, strict=True):
        yield Figure(f"Ten times the tasks (100 to 1,000): {label}", after / before, 12, "times as many")
        yield f"{before / 1e6:,.0f} million instructions, then {after / 1e6:,.0f} million"


# The last three share the run of 1,000 bindings.
ROWS = {
    "join": join,
    "unrelated": unrelated,
    "poll": poll,
    "closing": lambda: _closing(100),
    "first-sync": first_sync,
    "burst": burst,
    "sweep": lambda: _sweep(100),
    "task-join": task_join,
    "task-sweep": task_sweep,
    "cold-start": cold_start,
    "memory": lambda: _memory(100, MEMORY_MB),
    "strangers": strangers,
    "documents": documents,
    "published": published,
    "closing-1000": lambda: _closing(1000),
    "members": lambda: _growth("members (100 to 1,000)", [estate(1, 100, sweeps=5)], estate(1, 1000, sweeps=5)),
    "bindings": bindings,
    "sweep-1000": lambda: _sweep(1000),
    "memory-1000": lambda: _memory(1000, 128),
}

# Run only when named, because they need valgrind.
ON_REQUEST = {"instructions": instructions, "sweep-cost": sweep_cost, "task-growth": task_growth}
