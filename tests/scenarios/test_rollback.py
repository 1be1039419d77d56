"""A deployment can be upgraded and rolled back in the middle of anything.

LBSYNC_RELEASED names a folder with the released `bootstrap` and `lbsync`. Each story is played up to its `yield` by one
version, and from there by the other, on the same tables and queue. It yields the writes that are then still due.
"""

import os
from pathlib import Path

import pytest
from harness import events
from harness.stack import BINARIES
from harness.world import SPOKE_ROLE, accepted, binding, ips, tcp

RELEASED = os.environ.get("LBSYNC_RELEASED")
pytestmark = [
    pytest.mark.skipif(not RELEASED, reason="LBSYNC_RELEASED does not name the released binaries"),
    pytest.mark.stack(AllowedRoles=SPOKE_ROLE),
]
OPEN = {"openPorts": True}
NEAR = {"instances": {"tags": {"role": "web"}}}
FAR = NEAR | {"role": SPOKE_ROLE}
HOOKED = {"members": [{"autoScalingGroup": "web"}], "lifecycleHooks": {"launch": "ready", "terminate": "drain"}}
SSH = "tcp 22 10.0.0.0/8"
STORIES = []


def story(play):
    STORIES.append(play)
    return play


def admitting(w, *peers):
    return {"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(9100, *peers)]}


def approve(w):
    w.cli("approve", "web")
    w.settle()


@story
def a_held_swap(w, dns):
    group, new_sg, blue = w.group(), w.aws.security_group(w.vpc), w.fleet(4)
    green = w.fleet(2, role="green", groups=[new_sg])
    for role in ("web", "green"):
        w.apply(binding(role=role, use=OPEN, ingress=[tcp(22)], minHealthyPercent=75))
    w.sweep()
    yield
    assert (group.ids, w.phase()) == (ips(blue + green), "Held")
    green += w.fleet(1, role="green", groups=[new_sg])
    w.sweep()
    w.converge(group)
    assert (group.ids, w.sg.ingress, len(new_sg.ingress)) == (ips(green), set(), 2)


@story
def a_removal_held_by_one_that_still_drains(w, dns):
    group, fleet = w.group(), w.fleet(8)
    w.apply(binding(minHealthyPercent=75))
    w.deselect(*fleet[:2]), w.deselect(fleet[2])
    yield
    assert (group.ids, w.phase()) == (ips(fleet[2:]), "Held")
    approve(w)
    w.converge(group)
    assert group.ids == ips(fleet[3:])


@story
def an_approval_that_no_run_has_seen(w, dns):
    group, fleet = w.group(), w.fleet(4)
    w.apply(binding())
    w.deselect(*fleet[:3])
    w.cli("approve", "web")
    yield {"DeregisterTargets"}
    assert group.ids == {fleet[3].ip}
    w.converge(group)


@story
def rules_that_wait_for_draining(w, dns):
    group, own = w.group(), w.aws.security_group(w.vpc)
    leaving, staying = w.instance(groups=[own]), w.instance()
    w.apply(binding(use=OPEN, ingress=[tcp(22)]))
    w.deselect(leaving)
    yield
    assert len(own.ingress) == 2
    w.converge(group)
    assert (group.ids, own.ingress) == ({staying.ip}, set())


@story
def a_drained_and_a_warned_instance(w, dns):
    group, [drained, warned, staying] = w.group(), w.fleet(3)
    w.apply(binding(ingress=[tcp(22)]))
    w.cli("drain", drained.id)
    w.emit(events.spot_warning(warned))
    w.converge(group, rounds=1)
    yield
    w.cli("undrain", drained.id)
    w.converge(group)
    assert group.ids == ips([drained, staying])


@story
def peers_that_move(w, dns):
    [ended, staying], dns.answers["db.test"] = w.fleet(2), ["10.0.1.5", "fd00::5"]
    w.apply(admitting(w, NEAR, {"dns": "db.test", "nameserver": dns.address}))
    yield
    w.aws.terminate(ended)
    dns.answers["db.test"] = ["10.0.1.6"]
    w.sweep()
    assert w.sg.ingress == {f"tcp 9100 {ip}/32" for ip in (staying.ip, "10.0.1.6")}


@story
def a_peer_that_cannot_be_looked_up(w, dns):
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply(admitting(w, {"dns": "db.test", "nameserver": dns.address}))
    dns.answers["db.test"] = "SERVFAIL"
    yield
    dns.answers["db.test"] = ["10.0.1.6"]
    w.sweep()
    assert w.sg.ingress == {"tcp 9100 10.0.1.6/32"}


@story
def a_held_rule(w, dns):
    """The selector has many values, because its stored identity must not depend on how it is shown."""
    peers = w.fleet(2)
    w.apply(admitting(w, {"instances": {"tags": {"role": ["api", "cron", "mail", "queue", "web"]}}}))
    w.deselect(*peers)
    yield
    assert (len(w.sg.ingress), w.phase()) == (2, "Held")
    approve(w)
    assert w.sg.ingress == set()


@story
def an_approved_rule_that_no_run_has_closed(w, dns):
    peers = w.fleet(2)
    w.apply(admitting(w, NEAR))
    w.deselect(*peers)
    w.cli("approve", "web")
    yield {"RevokeSecurityGroupIngress"}
    assert w.sg.ingress == set()


@story
def addresses_that_are_kept_for_a_while(w, dns):
    group, name = w.group(), {"dns": "db.test", "nameserver": dns.address}
    dns.answers["db.test"] = ["10.0.1.5"]
    w.apply(binding(members=[name | {"keepFor": "10m"}]))
    dns.answers["db.test"] = ["10.0.1.6"]
    w.sweep()
    yield
    assert group.ids == {"10.0.1.5", "10.0.1.6"}
    w.apply(binding(members=[name]))
    w.converge(group)
    assert group.ids == {"10.0.1.6"}


@story
def a_name_that_fails_over(w, dns):
    group, dns.answers["db.test"] = w.group(), ["10.0.1.5"]
    w.apply(binding(members=[{"dns": "db.test", "nameserver": dns.address}]))
    yield
    group.first_state, dns.answers["db.test"] = "initial", ["10.0.1.6"]
    w.follow_up()
    assert group.ids == {"10.0.1.6"}
    w.converge(group)


@story
def a_created_group(w, dns):
    create = {"name": "web", "protocol": "TCP", "port": 80, "vpc": w.vpc.id, "healthCheck": {"port": 8081}, "tags": {"a": "b"}}
    w.fleet(2)
    w.apply(binding(targetGroups=[{"create": create} | OPEN]))
    [group] = w.aws.target_groups.values()
    group.balancer = w.nlb
    w.sweep()
    group.balancer = None
    w.sweep()
    yield
    assert len(w.sg.ingress) == 4
    w.delete("web", "--purge")
    w.converge(group)
    assert (w.aws.target_groups, w.sg.ingress, w.json("status")) == ({}, set(), [])


@story
def a_spoke(w, dns):
    group, home, ([far], sg) = w.group(), w.fleet(1), w.spoke_fleet(1)
    w.apply(binding(members=[NEAR, FAR], use=OPEN, ingress=[tcp(22)]))
    yield
    assert len(sg.ingress) == 3
    w.spoke.terminate(far)
    w.sweep()
    w.converge(group)
    assert (group.ids, sg.ingress) == (ips(home), set())


@story
def an_unreachable_spoke_that_was_edited_out(w, dns):
    group, home, (away, sg) = w.group(), w.fleet(1), w.spoke_fleet(3)
    w.apply(binding(members=[NEAR, FAR], ingress=[tcp(22)]))
    w.lose_spoke()
    w.apply(binding(ingress=[tcp(22)]))
    yield
    assert (group.ids, sg.ingress) == (ips(home + away), {SSH})
    del w.gateway.trust[SPOKE_ROLE]
    w.sweep()
    approve(w)
    w.converge(group)
    assert (group.ids, sg.ingress) == (ips(home), set())


@story
def a_pause(w, dns):
    group, [ended, staying] = w.group(), w.fleet(2)
    w.apply(binding(ingress=[tcp(22)]))
    w.cli("pause", "web", "--for", "1h")
    w.aws.terminate(ended)
    w.apply(binding(ingress=[tcp(80)]))
    yield
    assert w.phase() == "Paused"
    w.cli("resume", "web")
    w.converge(group)
    assert (group.ids, w.sg.ingress) == ({staying.ip}, {"tcp 80 10.0.0.0/8"})


@story
def a_purge_under_way(w, dns):
    group, _, api = w.group(), w.fleet(2), w.fleet(1, role="api")
    w.apply(binding(ingress=[tcp([22, 80])]), binding("api", role="api", use={"use": "web"}, ingress=[tcp(22)]))
    w.delete("web", "--purge")
    yield
    w.converge(group)
    assert (group.ids, w.sg.ingress, list(phases(w))) == (ips(api), {SSH}, ["api"])


@story
def hooks_that_wait(w, dns):
    group, scaling = w.group(), w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING")
    leaving = scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    group.first_state = "initial"
    scaling.pause_at("drain", leaving, "Terminating:Wait")
    scaling.pause_at("ready", new := scaling.add(w.instance()), "Pending:Wait")
    w.emit(events.lifecycle_action(scaling, "drain", leaving), events.lifecycle_action(scaling, "ready", new))
    yield {"RecordLifecycleActionHeartbeat"}
    w.converge(group)
    assert sorted(scaling.completed) == [("drain", leaving.id, "CONTINUE"), ("ready", new.id, "CONTINUE")]


@story
def an_address_that_passed_to_a_new_member(w, dns):
    """The released version believes the last holder's health, so it may complete the hook."""
    group, scaling = w.group(), w.aws.scaling_group("web", ready="LAUNCHING", drain="TERMINATING")
    old = scaling.add(w.instance())
    w.apply(binding(**HOOKED))
    scaling.pause_at("ready", new := scaling.add(w.successor(old)), "Pending:Wait")
    w.emit(events.lifecycle_action(scaling, "ready", new))
    yield {"CompleteLifecycleAction"}
    for state in ("unhealthy", "healthy"):
        group.set_health(state, new)
        w.sweep()
    assert (group.ids, scaling.completed) == ({new.ip}, [("ready", new.id, "CONTINUE")])


def deploy(w, binaries):
    w.stack.binaries = Path(binaries).resolve()
    w.stack.cold_start()


def phases(w):
    return {status["name"]: status["phase"] for status in w.json("status")}


def history(w):
    return [(entry["time"], [change["action"] for change in entry["changes"]]) for entry in w.json("history", "web")]


@pytest.mark.parametrize("play", STORIES, ids=lambda play: play.__name__)
@pytest.mark.parametrize(("first", "second"), [(BINARIES, RELEASED), (RELEASED, BINARIES)], ids=["rollback", "upgrade"])
def test_the_other_version_carries_on(w, dns, play, first, second):
    deploy(w, first)
    steps = play(w, dns)
    due = next(steps) or set()
    reported = phases(w), history(w)

    deploy(w, second)
    assert (phases(w), history(w)) == reported
    with w.calls() as made:
        w.follow_up(), w.sweep(), w.sweep()
    assert set(accepted(made)) <= due
    assert next(steps, "the end") == "the end"
    assert set(phases(w).values()) <= {"Ready"}

    deploy(w, first)
    w.assert_quiet()
    assert set(phases(w).values()) <= {"Ready"}
    assert not w.stack.dead_letters and not any(outcome.result["batchItemFailures"] for outcome in w.stack.outcomes)
