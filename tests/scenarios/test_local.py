"""The demo and the sandbox, run as `make` runs them. A test waits for a line, never for a time."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness.stack import BINARIES

ENVIRONMENT = {
    "PATH": os.environ["PATH"], "HOME": "/nonexistent", "PYTHONPATH": str(Path(__file__).parents[1]),
    "LBSYNC_BINARIES": str(BINARIES), "AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy",
}  # fmt: skip
HOOKED = """\
name: web
members: [{instances: {tags: {role: web}}}]
targetGroups: [{use: web, openPorts: true}]
lifecycleHooks: {launch: lbsync-ready, terminate: lbsync-drain}
"""

pytestmark = pytest.mark.timeout(180)


def run(module, *arguments, stdin="", **variables):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, env=ENVIRONMENT | variables, input=stdin, capture_output=True, text=True)


class Sandbox:
    def __init__(self, process):
        self.process = process
        self.banner = self.until("`help` lists the commands")

    def until(self, text):
        seen = ""
        for line in self.process.stdout:
            print(line, end="")
            seen += line
            if text in line:
                return seen
        raise AssertionError(f"the sandbox ended before it said {text!r}")

    def type(self, line, until):
        print(line, file=self.process.stdin, flush=True)
        return self.until(until)

    def shell(self, script, stdin=""):
        """Run it in a second terminal, into which the printed lines were pasted."""
        pasted = [line for line in self.banner.splitlines() if line.startswith(("  export ", "  unset "))]
        command = ["sh", "-ec", "\n".join([*pasted, script])]
        done = subprocess.run(command, env=ENVIRONMENT, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def sandbox():
    command = [sys.executable, "-m", "local.sandbox", "Access=read-only"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Sandbox(process)
        finally:
            process.terminate()


def test_the_demo_tells_its_story_in_two_screens():
    done = run("local.demo")
    assert (done.returncode, done.stderr) == (0, "")
    rest = " ".join(done.stdout.split())
    for part in (
        "$ lbsync apply", "AuthorizeSecurityGroupIngress", "RegisterTargets", "DeregisterTargets",
        "(zone all): refused, ValidationError", "you must specify an Availability Zone", "(zone us-east-1b)",
        "$ lbsync status web", "Ready",
    ):  # fmt: skip
        assert part in rest
        rest = rest.split(part, 1)[1]
    lines = done.stdout.splitlines()
    assert len(lines) <= 70 and max(map(len, lines)) <= 120


def test_the_demo_fails_if_the_function_does_not_work(tmp_path):
    (tmp_path / "lbsync").symlink_to(BINARIES / "lbsync")
    (tmp_path / "bootstrap").write_text("#!/bin/sh\n")
    (tmp_path / "bootstrap").chmod(0o755)
    done = run("local.demo", LBSYNC_BINARIES=str(tmp_path))
    assert done.returncode == 1 and "RegisterTargets" not in done.stdout


def test_the_sandbox_goes_from_read_only_to_enforcing(sandbox):
    sandbox.shell("lbsync import web | lbsync plan - --detailed-exitcode; lbsync import web | lbsync apply -")
    sandbox.type("launch b", until="is running")
    assert "RegisterTargets" not in sandbox.type("ls", until="Auto Scaling group")
    assert "Drifted" in sandbox.shell("lbsync status web")
    sandbox.type("access tagged", until="RegisterTargets web 10.0.16.11:80: refused, AccessDenied")
    sandbox.type("allow web", until="10.0.16.11:80 is healthy")
    sandbox.type("deregister 10.0.16.11", until="lbsync  RegisterTargets web 10.0.16.11:80")
    sandbox.type("revoke 80", until="10.0.0.10:80 is unhealthy: no rule admits the health check")
    sandbox.type("stop 10.0.0.10", until="lbsync  DeregisterTargets web 10.0.0.10:80")


def test_the_sandbox_holds_an_instance_at_its_hooks_until_lbsync_lets_it_go(sandbox):
    sandbox.type("access account", until="redeployed")
    sandbox.shell("lbsync apply -", stdin=HOOKED)
    launch = sandbox.type("launch asg", until="is InService")
    assert launch.index("Pending:Wait") < launch.index("is healthy") < launch.index("CompleteLifecycleAction")
    scale_in = sandbox.type("scale-in", until="is terminated")
    assert scale_in.index("DeregisterTargets") < scale_in.index("is drained") < scale_in.index("CompleteLifecycleAction")


def test_the_sandbox_explains_each_mistake_and_ends_with_its_input():
    mistakes = {
        "lanch": "did you mean `launch`?", "stop": "usage: stop INSTANCE", "stop i-9": "no instance matches",
        "start 10.0.0.10": "is running", "launch peer c": "only in zones a and b", "tag 10.0.0.10 role": "not KEY=VALUE",
        "access all": "not read-only, tagged or account", "scale-in": "`launch asg`", "stop 'x": "no closing quotation",
        "lbsync status": "second terminal",
    }  # fmt: skip
    done = run("local.sandbox", stdin="\n".join([*mistakes, "help"]))
    assert (done.returncode, done.stderr) == (0, "")
    errors = [line for line in done.stdout.splitlines() if line.startswith("error: ")]
    assert all(wanted in error for wanted, error in zip(mistakes.values(), errors, strict=True))


def test_the_sandbox_ends_cleanly_on_ctrl_c(sandbox):
    sandbox.process.send_signal(signal.SIGINT)
    assert sandbox.process.wait() == 0


def test_the_sandbox_refuses_a_parameter_that_the_template_would():
    done = run("local.sandbox", "Access=all")
    assert done.returncode == 1 and "read-only" in done.stderr
