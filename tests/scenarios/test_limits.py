"""Quotas, sizes, deadlines, and tables that fail."""

import json
import threading
import time

import pytest
from harness import events
from harness.stack import sqs_record
from harness.world import binding, ips, tcp

QUEUE = "arn:aws:sqs:us-east-1:123456789012:lbsync-work"
KB = 1024
ALIAS_BOMB = "name: big\nl0: &l0 [x]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 9}]\n" for n in range(12))


def padded(size):
    text = json.dumps(binding("big")) + "\n#"
    return text + "x" * (size - len(text))


def many(w, count):
    groups = [w.group(f"app-{n}") for n in range(count)]
    for group in groups:
        w.put(group.name, binding(group.name, role=group.name))
    w.settle()
    return {group: w.instance(role=group.name) for group in groups}


def unfilled(wanted):
    return [group.name for group, instance in wanted.items() if group.ids != {instance.ip}]


def test_at_the_target_quota_what_is_gone_makes_room(w):
    group, [gone, *fleet] = w.group(), w.fleet(3)
    group.quota = 3
    w.apply(binding())
    w.aws.terminate(gone)
    fleet.append(w.instance())
    w.sweep()
    assert gone.ip not in group.ids
    group.finish_draining()
    w.follow_up()
    assert (group.ids, w.problems()) == (ips(fleet), {})


def test_at_the_target_quota_nothing_held_makes_room(w):
    group, blue, _ = w.group(), w.fleet(3, role="blue"), w.fleet(3, role="green")
    group.quota = 3
    w.apply(binding(role="blue"))
    w.apply(binding(role="green"))
    w.follow_up()
    assert group.ids == ips(blue) and "maximum number of targets" in " ".join(w.problems().values())


def test_as_many_targets_as_fit_the_quota_are_registered(w):
    group, _ = w.group(), w.fleet(5)
    group.quota = 3
    w.apply(binding())
    assert (len(group.ids), w.phase()) == (3, "Degraded")


def test_ten_thousand_targets_fit_the_state_table(w):
    group, fleet = w.group(), [w.instance(subnet) for subnet in (w.a, w.b, w.peer_a, w.peer_b) for _ in range(2500)]
    group.quota = group.zone_quota = 10_000
    w.apply(binding())
    assert group.ids == ips(fleet) and w.json("history", "web") and not w.problems()
    w.stack.cold_start()
    w.aws.terminate(fleet.pop())
    w.sweep()
    assert group.ids == ips(fleet)


def test_a_sweep_too_large_for_one_invocation_continues_through_the_queue(w):
    wanted, one_at_a_time = many(w, 20), threading.Lock()

    def slow(call):
        if call.service == "elasticloadbalancing":
            with one_at_a_time:
                time.sleep(0.15)

    w.stack.seconds, w.stack.delayed = 6, []
    w.gateway.before.append(slow)
    first = len(w.stack.outcomes)
    w.sweep()
    assert len(w.stack.outcomes) - first > 1
    assert unfilled(wanted) == []


def test_slow_calls_end_no_invocation_in_a_time_out(w):
    group, fleet = w.group(), w.fleet(2)
    w.stack.seconds, slow = 4, lambda call: call.is_cloud and time.sleep(1.5)
    w.gateway.before.append(slow)
    w.put("web", binding(ingress=[tcp(80)]))
    w.stack.collect()
    w.stack.deliver_next()
    assert w.stack.outcomes[-1].error is None
    w.gateway.before.remove(slow)
    w.stack.seconds = 120
    w.settle()
    assert (group.ids, len(w.sg.ingress)) == (ips(fleet), 1)


def test_keys_that_dynamodb_leaves_unprocessed_are_asked_for_again(w):
    wanted = many(w, 6)
    w.sweep()
    w.gateway.keys_per_batch = 2
    w.stack.cold_start()
    for instance in wanted.values():
        w.aws.terminate(instance)
    wanted = {group: w.instance(role=group.name) for group in wanted}
    assert w.stack.invoke({"reconcile": [group.name for group in wanted]}).error is None
    assert unfilled(wanted) == []


@pytest.mark.parametrize("table", ["bindings", "state"])
def test_a_table_that_cannot_be_read_fails_the_invocation_and_changes_nothing(w, table):
    w.group(), w.fleet(2)
    w.apply(binding(onDelete="remove"))
    w.instance()
    on_table = lambda call: f"lbsync-{table}" in json.dumps(call.request)
    refuse = lambda action: w.failing(action, "ResourceNotFoundException", on_table)
    with w.no_writes(), refuse("Scan"), refuse("Query"), refuse("GetItem"), refuse("BatchGetItem"):
        assert w.stack.invoke({"reconcile": "all"}).error
        assert w.stack.invoke({"reconcile": ["web"]}).error


def test_a_batch_whose_state_cannot_be_written_registers_nothing_and_is_delivered_again(w):
    group = w.group()
    w.apply(binding())
    instance, refuse = w.instance(), lambda action: w.failing(action, "AccessDeniedException")
    with w.no_writes(), refuse("PutItem"), refuse("UpdateItem"), refuse("TransactWriteItems"), refuse("BatchWriteItem"):
        w.stack.publish(events.state_change(instance))
        w.settle(may_fail=True)
    w.follow_up()
    assert group.ids == {instance.ip}


def test_only_the_unreadable_records_of_a_batch_fail(w):
    group = w.group()
    w.apply(binding(), binding("lost"))
    instance = w.instance()
    good = [events.state_change(instance) | {"time": "yyyy-mm-dd"}, {"reconcile": ["lost", "never-stored"]}]
    records = [sqs_record(QUEUE, body) for body in ["not json", {"hello": "world"}, {"reconcile": 7}, *good]]
    answer = w.stack.invoke({"Records": records}).result
    assert {failure["itemIdentifier"] for failure in answer["batchItemFailures"]} == {r["messageId"] for r in records[:3]}
    assert group.ids == {instance.ip}


def test_a_dry_run_in_a_batch_neither_writes_nor_stops_the_real_run_beside_it(w):
    wanted = many(w, 2)
    bodies = [{"reconcile": ["app-0"], "dryRun": True}, {"reconcile": ["app-1"]}]
    assert w.stack.invoke({"Records": [sqs_record(QUEUE, body) for body in bodies]}).error is None
    assert unfilled(wanted) == ["app-0"]


def test_a_document_of_256_kb_is_accepted(w):
    group, fleet = w.group("big"), w.fleet(1)
    w.cli("apply", "-", stdin=padded(256 * KB))
    w.settle()
    assert group.ids == ips(fleet)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(padded(256 * KB + 1), "256"), (ALIAS_BOMB, "alias"), ("name: big\nmembers: " + "[" * 50_000, "")],
    ids=["too large", "alias bomb", "too deep"],
)
def test_an_outsize_document_is_refused_by_the_tool_and_the_function(w, text, cause):
    refusal = w.cli("validate", "-", stdin=text, status=1).stderr
    assert cause in refusal.lower() and len(refusal) < 2 * KB
    group, fleet = w.group(), w.fleet(1)
    w.put("big", text)
    w.apply(binding())
    assert (w.phase("big"), group.ids) == ("Invalid", ips(fleet))
    assert cause in " ".join(w.problems("big").values()).lower()


@pytest.mark.parametrize("spec", [{}, {"spec": {"N": "1"}}, {"spec": {"S": json.dumps(binding("web"))}}], ids=str)
def test_an_item_without_a_document_of_its_own_name_is_invalid(w, spec):
    w.group(), w.fleet(1)
    w.stack.dynamodb.put_item(TableName="lbsync-bindings", Item={"name": {"S": "odd"}} | spec)
    w.assert_quiet()
    assert w.phase("odd") == "Invalid"


def test_look_ups_keep_within_the_sizes_that_aws_accepts(w):
    groups, fleet = [w.group(name) for name in ("ids", "tags", "web")], [w.instance(role=f"role-{n}") for n in range(250)]
    scaled = [w.aws.scaling_group(f"group-{n}").add(w.instance(role="scaled")) for n in range(101)]
    w.apply(
        binding("ids", members=[{"instances": {"ids": ["i-0123456789abcdef0", *(instance.id for instance in fleet)]}}]),
        binding("tags", role=[instance.tags["role"] for instance in fleet]),
        binding(members=[{"autoScalingGroup": name} for name in w.aws.scaling_groups]),
    )
    assert [group.ids for group in groups] == [ips(fleet), ips(fleet), ips(scaled)]
    assert not any(status["problems"] for status in w.json("status"))


def test_a_tag_value_longer_than_a_filter_allows_still_selects(w):
    group, value = w.group(), "v" * 256
    instance, _ = w.instance(role=value), w.instance(role=value[:-1] + "w")
    w.apply(binding(role=value))
    assert group.ids == {instance.ip}


def test_a_group_that_cannot_take_members_is_a_problem_of_its_binding_alone(w):
    odd, group, fleet = w.group("odd", TargetType="lambda"), w.group(), w.fleet(1)
    w.group("six", IpAddressType="ipv6")
    w.apply(binding("odd"), binding("six"), binding())
    assert (odd.ids, group.ids) == (set(), ips(fleet))
    assert "odd" in " ".join(w.problems("odd").values()) and fleet[0].id in " ".join(w.problems("six").values())
