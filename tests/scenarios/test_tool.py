"""The command-line tool: its answers, its questions and its errors."""

import json
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from harness import events
from harness.stack import BINARIES, environment
from harness.wire import AwsError
from harness.world import binding, ips, tcp

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
HOSTILE = "a\x1b[2J\x07\x9b\rb"


def test_get_prints_a_binding_back_as_it_was_written(w):
    text = "# Ours.\nname: web\nmembers: []\ntargetGroups: {use: web}  # The hub's.\n"
    w.cli("apply", "-", stdin=text)
    assert (w.cli("get", "web").stdout, w.phase()) == (text, "Pending")
    assert w.json("get", "web") == yaml.safe_load(text)


def test_a_name_that_is_not_stored_is_an_error(w):
    for command in (["get"], ["status"], ["approve"], ["pause"], ["resume"], ["delete", "--yes"]):
        done = w.cli(*command, "wbe", status=1)
        assert "wbe" in done.stderr and not done.stdout, command


def test_apply_takes_a_folder_and_stores_nothing_if_a_name_is_in_it_twice(w):
    (folder := w.folder / "all").mkdir()
    (folder / "one.yaml").write_text(yaml.safe_dump(binding("one")))
    (folder / "two.json").write_text(json.dumps(binding("one", role="other")))
    (folder / "README.md").write_text("# Not a binding: [")
    assert "one" in w.cli("apply", folder, status=1).stderr
    assert w.json("status") == []
    (folder / "two.json").write_text(json.dumps(binding("two"), indent="\t"))
    w.cli("apply", folder)
    assert [status["name"] for status in w.json("status")] == ["one", "two"]


def apply_and_wait(w, document, status):
    """Run `apply --wait` while the function works, and let targets turn healthy only once the tool has looked again."""
    looked = threading.Event()
    w.gateway.after.append(lambda call: call.caller == "operator" and looked.set())
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(w.cli, "apply", w.file(document), "--wait", "--timeout", "60s", status=status)
        while not waiting.done():
            w.settle()
            looked.clear()
            if looked.wait(0.5):
                for group in w.aws.target_groups.values():
                    group.pass_health_checks()
                w.follow_up()
        return waiting.result()


def test_apply_waits_until_the_binding_is_ready(w):
    group, fleet = w.group(), w.fleet(2)
    group.first_state = "initial"
    done = apply_and_wait(w, binding(), status=0)
    assert (group.ids, w.phase()) == (ips(fleet), "Ready") and "Ready" in done.stdout + done.stderr


def test_apply_stops_waiting_with_the_problem_of_a_binding_that_cannot_be_met(w):
    done = apply_and_wait(w, binding(), status=1)
    assert "TargetGroupNotFound" in done.stdout + done.stderr


def test_apply_times_out_rather_than_take_the_last_documents_status(w):
    w.group(), w.fleet(1)
    w.apply(binding())
    w.follow_up()
    assert w.phase() == "Ready"
    assert "web" in w.cli("apply", w.file(binding(use={"ports": 81})), "--wait", "--timeout", "1s", status=1).stderr


@pytest.mark.parametrize("answer", ["", "\n", "n\n"], ids=repr)
def test_delete_shows_what_it_would_remove_and_needs_a_yes(w, answer):
    _, [instance] = w.group(), w.fleet(1)
    w.apply(binding())
    done = w.cli("delete", "web", "--purge", stdin=answer, status=1)
    assert instance.ip in done.stdout + done.stderr
    w.assert_quiet()
    assert w.phase() == "Ready"
    w.remove("web")
    w.assert_quiet()


def test_delete_takes_yes_for_an_answer(w):
    w.group()
    w.apply(binding())
    w.cli("delete", "web", stdin="y\n")
    w.settle()
    assert w.json("status") == []


def test_a_pause_expires(w):
    group, _ = w.group(), w.fleet(1)
    w.apply(binding())
    w.cli("pause", "web", "--for", "1s")
    time.sleep(2)
    new = w.instance()
    w.sweep()
    assert new.ip in group.ids and w.phase() == "Ready"


def test_explain_names_the_rule_that_would_admit_a_failing_health_check(w):
    group, [instance] = w.group(HealthCheckPort="8081"), w.fleet(1)
    group.first_state = "unhealthy"
    w.sg.add("tcp", 80, w.lb_sg.id), w.sg.add("udp", 8081, w.lb_sg.id)
    w.apply(binding())
    for member in (instance.id, instance.ip):
        text = w.cli("explain", "web", member).stdout
        assert all(word in text for word in ("Target.FailedHealthChecks", "8081", w.sg.id, w.lb_sg.id, "no rule")), text
    w.sg.add("tcp", 8081, "10.0.0.0/16")
    assert "no rule" not in w.cli("explain", "web", instance.id).stdout


def test_explain_says_which_tag_did_not_match_and_that_an_instance_is_drained(w):
    _, drained, other = w.group(), w.instance(), w.instance(role="db")
    w.apply(binding())
    w.cli("drain", drained.id)
    w.settle()
    assert "role" in w.cli("explain", "web", other.id).stdout
    assert "lbsync drain" in w.cli("explain", "web", drained.id).stdout


def test_doctor_finds_an_auto_scaling_group_attached_to_the_same_target_group(w):
    group, scaling = w.group(TargetType="instance"), w.aws.scaling_group("rival")
    w.apply(binding())
    w.sweep()
    w.cli("doctor")
    scaling.attached.append(group)
    assert "rival" in w.cli("doctor", status=1).stdout


def test_doctor_finds_that_no_sweep_has_run(w):
    w.group()
    w.apply(binding())
    assert "sweep" in w.cli("doctor", status=1).stdout


def test_plan_warns_of_a_missing_tag(w):
    w.group(tags={}), w.fleet(1)
    done = w.cli("plan", w.file(binding()))
    assert "lbsync:allow" in done.stdout + done.stderr


@pytest.mark.stack(PublicPorts="443")
def test_plan_obeys_the_parameters_that_the_function_recorded(w):
    path = w.file({"name": "web", "securityGroups": w.sg.id, "ingress": tcp(443, "0.0.0.0/0")})
    assert w.json("plan", path)["bindings"][0]["changes"] == []
    w.sweep()
    assert [change["action"] for change in w.json("plan", path)["bindings"][0]["changes"]] == ["Authorize"]


@pytest.mark.stack(Access="read-only")
def test_invoke_writes_nothing_for_a_read_only_stack(w):
    w.group(), w.fleet(1)
    w.apply(binding())
    with w.no_writes():
        w.cli("invoke", "-", stdin='{"reconcile": "all"}')


@pytest.mark.parametrize(
    "arguments",
    ["", "aply", "validate", "status --jsn", "export - --format xml", "pause web --for soon", "drain web", "validate absent"],
)
def test_an_error_of_usage_goes_to_standard_error_with_status_1(tool, arguments):
    done = tool(*arguments.split())
    assert (done.returncode, done.stdout) == (1, "") and done.stderr


@pytest.mark.parametrize("arguments", ["--help", "--version", "schema", "completions bash", "--json schema", "schema --json"])
def test_what_needs_no_aws_goes_to_standard_output(tool, arguments):
    done = tool(*arguments.split())
    assert (done.returncode, done.stderr) == (0, "") and done.stdout


def test_a_repeated_key_is_refused_with_its_line(tool):
    done = tool("validate", "-", stdin="name: web\nmembers: []\ntargetGroups: {use: a}\ntargetGroups: {use: b}\n")
    assert done.returncode == 1 and "targetGroups" in done.stderr and ":4" in done.stderr


@pytest.mark.parametrize(
    ("flags", "without", "cure"),
    [
        ([], ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "AWS_PROFILE"),
        ([], ["AWS_REGION", "AWS_DEFAULT_REGION"], "--region"),
        (["--region", "eu-west-1"], [], "--region"),
        (["--stack", "absent"], [], "--stack"),
    ],
    ids=["no credentials", "no region", "wrong region", "no stack"],
)
def test_a_stack_that_cannot_be_reached_gets_one_line_with_the_cure(w, flags, without, cure):
    for command in (["status"], ["apply", w.file(binding())], ["drain", "i-0123456789abcdef0"]):
        done = w.cli(*command, *flags, without=without, status=1)
        [line] = done.stderr.splitlines()
        assert cure in line and not done.stdout, command


def test_control_characters_never_reach_the_output(w):
    def refuse(call):
        if call.action == "AuthorizeSecurityGroupIngress":
            raise AwsError("InvalidParameterValue", "a\x9b2Jb")

    _, instance = w.group(), w.instance(role="web", note="a\x9b2Jb")
    w.gateway.before.append(refuse)
    w.put("bad", f"name: bad\n{json.dumps(HOSTILE)}: 1 # {HOSTILE}\n")
    w.put(HOSTILE, "members: [")
    w.apply(binding(ingress=[tcp(80)]), odd := binding("odd", role=HOSTILE, use={"use": "web"}))
    event = events.state_change(w.instance(role="web", note="a\x9b2Jb"))
    w.stack.invoke(event | {"detail": event["detail"] | {"state": HOSTILE}})
    (broken := w.folder / "broken.yaml").write_text(f"name: {HOSTILE}\n")
    commands = [
        ["status"], ["status", "bad"], ["status", "web"], ["history", "web"], ["doctor"], ["import", "web"],
        ["explain", "odd", instance.id], ["plan", w.file(odd)], ["validate", broken], ["validate", HOSTILE],
        ["status", HOSTILE], ["import", HOSTILE], ["status", "--stack", HOSTILE],
    ]  # fmt: skip
    results = [(command, w.cli(*command, status=None)) for command in commands]
    assert [command for command, done in results if CONTROL.search(done.stdout + done.stderr)] == []


def test_json_output_escapes_control_characters(w):
    w.put("bad", f"name: bad\n{json.dumps(HOSTILE)}: 1\n")
    w.settle()
    text = w.cli("status", "bad", "--json").stdout
    assert json.loads(text)["phase"] == "Invalid" and not CONTROL.search(text)


def test_get_escapes_control_characters_on_a_terminal(w):
    """Into a pipe it prints the document as stored, so that it can be applied again."""
    w.put("bad", f"name: bad # {HOSTILE}\n")
    screen, terminal = os.openpty()
    subprocess.run([BINARIES / "lbsync", "get", "bad"], env=environment(w.gateway, "operator"), stdout=terminal, check=True)
    shown = os.read(screen, 4096).decode().replace("\r\n", "\n")
    os.close(screen), os.close(terminal)
    assert "name: bad" in shown and not CONTROL.search(shown)


@pytest.mark.expects_denial
def test_a_security_group_and_an_auto_scaling_group_must_opt_in_for_the_function_and_for_invoke(w):
    scaling = w.aws.scaling_group("web", drain="TERMINATING")
    scaling.pause_at("drain", scaling.add(w.instance()), "Terminating:Wait")
    scaling.add(w.instance()), scaling.tags.clear(), w.sg.tags.clear()
    w.apply({"name": "web", "members": {"autoScalingGroup": "web"}, "ingress": tcp(80), "lifecycleHooks": {"terminate": "drain"}})
    assert all(word in w.problems()["AccessDenied"] for word in ("lbsync:allow", w.sg.id, "Auto Scaling"))
    with w.no_writes():
        w.cli("invoke", "-", stdin='{"reconcile": "all"}')


EMPTY_SELECTORS = [
    {},
    {"instances": {"vpc": "vpc-0abc1234"}},
    {"instances": {"tags": {}}},
    {"instances": {"tags": {"role": []}}},
    {"instances": {"tags": {"role": None}}},
    {"instances": {"ids": []}},
    {"interfaces": {"vpc": "vpc-0abc1234"}},
    {"interfaces": {"description": ""}},
    {"autoScalingGroup": ""},
]


@pytest.mark.parametrize("selector", EMPTY_SELECTORS, ids=str)
def test_an_empty_selector_is_an_error(tool, selector):
    assert tool("validate", "-", stdin=yaml.safe_dump(binding(members=[selector]))).returncode == 1


def test_members_left_blank_do_not_mean_none(tool):
    done = tool("validate", "-", stdin="name: web\nmembers:\ntargetGroups: {use: web}\n")
    assert done.returncode == 1 and "members" in done.stderr
