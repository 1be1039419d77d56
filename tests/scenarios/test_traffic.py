"""What lbsync asks of AWS, what it hears from it, and how it repeats AWS's answers."""

import time

import pytest
from harness import events
from harness.wire import AwsError
from harness.world import SPOKE_ROLE, accepted, binding, ips

HOOKED = {"members": [{"autoScalingGroup": "web"}], "lifecycleHooks": {"launch": "ready", "terminate": "drain"}}
DEBUG_TEXT = ("{", "Some(", "unhandled error", "service error", "dispatch failure")


@pytest.mark.parametrize("kind", ["instances", "autoScalingGroup", "interfaces"])
def test_members_that_another_service_manages_are_found_and_kept(w, kind):
    group, scaling = w.group(), w.aws.scaling_group("web")
    first, second = (scaling.add(instance) for instance in w.fleet(2))
    selector = {"instances": {"tags": {"role": "web"}}, "autoScalingGroup": "web", "interfaces": {"securityGroup": w.sg.id}}
    first.managed = first.interfaces[0].managed = True
    w.apply(binding(members=[{kind: selector[kind]}]))
    assert group.ids == ips([first, second])
    second.managed = second.interfaces[0].managed = True
    w.assert_quiet()


@pytest.mark.parametrize("name", ["order_api.prod.test", "_api.prod.test", "api_.prod_1.test", "xn--0.prod.test"])
def test_a_name_that_validates_can_be_resolved(w, dns, name):
    group, dns.answers[name] = w.group(), ["10.0.1.5"]
    w.apply(binding(members=[{"dns": name, "nameserver": dns.address}]))
    assert (group.ids, w.problems()) == ({"10.0.1.5"}, {})


def test_a_peer_follows_its_new_elastic_address(w):
    peer = w.instance(role="peer")
    peer.interfaces[0].public_ip = "198.51.100.1"
    to = [{"instances": {"tags": {"role": "peer"}}, "address": "public"}]
    w.apply({"name": "web", "securityGroups": [w.sg.id], "egress": [{"protocol": "tcp", "ports": 443, "to": to}]})
    peer.interfaces[0].public_ip = "198.51.100.2"
    w.emit(events.api_call("ec2", "AssociateAddress", {"instanceId": peer.id, "allocationId": "eipalloc-0123abcd"}))
    assert w.sg.egress == {"-1 -1 0.0.0.0/0", "tcp 443 198.51.100.2/32"}


def window(w, queue):
    return w.stack.sources[queue].get("MaximumBatchingWindowInSeconds", 0)


def test_every_event_arrives_once_and_only_what_can_wait_meets_a_batching_window(w):
    scaling = w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING")
    instance = scaling.add(w.instance())
    urgent = [
        *(events.state_change(instance, state) for state in ("shutting-down", "terminated", "stopping", "stopped")),
        *(events.lifecycle_action(scaling, hook, instance) for hook in scaling.hooks),
        events.spot_warning(instance),
        events.scaled(scaling, instance, "Terminate"),
    ]
    patient = [
        *(events.state_change(instance, state) for state in ("pending", "running")),
        events.scaled(scaling, instance, "Launch"),
        events.tag_change(instance, "role"),
        events.api_call("ec2", "RevokeSecurityGroupIngress", {"groupId": w.sg.id}),
    ]
    for event in urgent + patient:
        [target] = w.stack.targets_of(event)
        assert bool(window(w, target["Arn"])) == (event in patient), event


def test_follow_ups_and_the_tools_requests_meet_no_batching_window(w):
    w.group().first_state, _ = "initial", w.instance()
    w.apply(binding())
    w.cli("pause", "web")
    w.stack.collect()
    assert w.stack.ready and w.stack.delayed
    assert not any(window(w, queue) for queue, *_ in w.stack.ready + w.stack.delayed)


def test_a_short_hook_gets_its_heartbeat_in_time(w):
    scaling = w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING")
    scaling.hook_timeout, _ = 30, w.group()
    leaving, _ = (scaling.add(w.instance()) for _ in range(2))
    w.apply(binding(**HOOKED))
    scaling.pause_at("drain", leaving, "Terminating:Wait")
    w.emit(events.lifecycle_action(scaling, "drain", leaving))
    time.sleep(22)
    with w.calls() as made:
        w.follow_up()
    assert accepted(made) == ["RecordLifecycleActionHeartbeat"]


@pytest.mark.stack(SweepMinutes=10)
@pytest.mark.parametrize(("timeout", "noted"), [(30, True), (600, True), (601, False)])
def test_doctor_notes_a_hook_that_a_lost_event_would_let_lapse(w, timeout, noted):
    scaling = w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING", theirs="LAUNCHING")
    scaling.hook_timeout, _, _ = timeout, w.group(), scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    w.sweep()
    diagnosis = w.json("doctor")
    assert diagnosis["findings"] == []
    notes = [note for note in diagnosis["notes"] if f"{timeout} s" in note and "SweepMinutes" in note]
    assert {hook for hook in scaling.hooks if any(f"hook {hook} " in note for note in notes)} == (
        {"ready", "drain"} if noted else set()
    )


def refuse(w, action, error):
    def answer(call):
        if call.action == action:
            raise error

    w.gateway.before.append(answer)


@pytest.mark.stack(AllowedRoles=SPOKE_ROLE)
@pytest.mark.parametrize(
    ("code", "words", "blames_trust"),
    [
        ("AccessDenied", "User is not authorized to perform: sts:AssumeRole", True),
        ("RegionDisabledException", "STS is not activated in this region", False),
        ("ValidationError", "1 validation error detected", False),
    ],
)
def test_a_role_that_cannot_be_assumed_gives_the_code_and_words_of_aws(w, code, words, blames_trust):
    w.group()
    refuse(w, "AssumeRole", AwsError(code, words, 403))
    w.apply(document := binding(members=[{"autoScalingGroup": "web", "role": SPOKE_ROLE}]))
    for text in (w.problems()["LookupFailed"], w.cli("plan", w.file(document)).stdout):
        assert f"cannot assume {SPOKE_ROLE} ({code}: {words})" in text
        assert ("trust policy" in text) == blames_trust
        assert not [debris for debris in DEBUG_TEXT if debris in text]


@pytest.mark.stack(AllowedRoles=SPOKE_ROLE)
def test_a_role_that_was_assumed_is_not_blamed_for_a_later_refusal(w):
    w.group()
    refuse(w, "DescribeInstances", AwsError("AuthFailure", "AWS was not able to validate the credentials", 401))
    w.apply(binding(members=[{"instances": {"tags": {"role": "web"}}, "role": SPOKE_ROLE}]))
    problem = w.problems()["LookupFailed"]
    assert "AuthFailure: AWS was not able" in problem and "cannot assume" not in problem


@pytest.mark.parametrize(("code", "status"), [("ThrottlingException", 400), ("InternalServerError", 500)])
def test_the_tool_repeats_what_aws_answered(w, code, status):
    refuse(w, "Scan", AwsError(code, "Try again later", status))
    [line] = w.cli("status", status=1).stderr.splitlines()
    assert f"{code}: Try again later" in line and "cannot reach" not in line


def test_the_tool_says_when_aws_did_not_answer(w):
    w.gateway.server.close()
    [line] = w.cli("status", status=1).stderr.splitlines()
    assert "cannot reach AWS" in line and not [debris for debris in DEBUG_TEXT if debris in line]
