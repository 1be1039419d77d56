"""Written rules follow the instance that runs. Derived rules follow the targets and their group."""

import pytest
from harness import events
from harness.world import binding, tcp

OPEN = {"openPorts": True}
SSH, DATABASE = "tcp 22 10.0.0.0/8", "tcp 5432 10.9.0.0/16"
WRITTEN = {"ingress": [tcp(22)], "egress": [{"protocol": "tcp", "ports": 5432, "to": "10.9.0.0/16"}]}


def take_out(w, instance, how):
    if how == "warned":
        w.emit(events.spot_warning(instance))
    else:
        w.cli("drain", instance.id)
        w.settle()


@pytest.mark.parametrize("how", ["warned", "drained"])
def test_the_last_member_keeps_its_written_rules_while_it_runs_but_not_its_derived_ones(w, how):
    group, instance = w.group(), w.instance()
    w.apply(binding(use=OPEN, **WRITTEN))
    take_out(w, instance, how)
    assert (group.ids, w.sg.ingress) == (set(), {SSH, f"tcp 80 {w.lb_sg.id}"})
    group.finish_draining()
    w.stack.cold_start()
    w.sweep()
    assert (w.sg.ingress, DATABASE in w.sg.egress, w.phase()) == ({SSH}, True, "Ready")
    w.aws.terminate(instance)
    w.sweep()
    assert (w.sg.ingress, DATABASE in w.sg.egress) == (set(), False)


@pytest.mark.parametrize("how", ["warned", "drained"])
def test_a_member_with_no_target_group_keeps_its_rules_while_it_runs(w, how):
    instance = w.aws.scaling_group("web").add(w.instance())
    w.apply(binding(members=[{"autoScalingGroup": "web"}], targetGroups=None, **WRITTEN))
    with w.no_writes():
        take_out(w, instance, how)
        w.sweep()
    assert w.sg.ingress == {SSH}


def test_a_drained_member_keeps_the_rules_of_a_security_group_that_it_has_to_itself(w):
    group, own = w.group(), w.aws.security_group(w.vpc)
    drained, other = w.instance(groups=[own]), w.instance()
    w.apply(binding(use=OPEN, **WRITTEN))
    take_out(w, drained, "drained")
    w.converge(group, rounds=2)
    assert (group.ids, own.ingress) == ({other.ip}, {SSH})


def test_a_drained_members_rules_still_follow_the_document(w):
    group, instance = w.group(), w.instance()
    w.apply(binding(ingress=[tcp([22, 80])]))
    take_out(w, instance, "drained")
    w.converge(group, rounds=2)
    w.apply(binding(ingress=[tcp(22)]))
    assert w.sg.ingress == {SSH}


@pytest.mark.parametrize("kind", ["alb", "nlb"])
def test_a_group_that_loses_its_balancer_keeps_its_derived_rules_until_it_is_deleted(w, kind):
    group, _ = w.group(balancer=getattr(w, kind)), w.instance()
    w.apply(binding(use=OPEN, ingress=[tcp(22)]))
    assert w.sg.ingress > {SSH}
    del w.aws.balancers[group.balancer.arn]
    group.balancer = None
    w.assert_quiet()
    w.stack.cold_start()
    w.assert_quiet()
    del w.aws.target_groups[group.arn]
    w.sweep(), w.sweep()
    assert (w.sg.ingress, list(w.problems())) == ({SSH}, ["TargetGroupNotFound"])


def test_a_deleted_group_takes_only_the_derived_rules_that_no_other_group_needs(w):
    doomed, _, _ = w.group(HealthCheckPort="8081"), w.group("other"), w.instance()
    w.apply(binding(targetGroups=[{"use": name} | OPEN for name in ("web", "other")]))
    assert len(w.sg.ingress) == 2
    del w.aws.target_groups[doomed.arn]
    w.sweep(), w.sweep()
    assert w.sg.ingress == {f"tcp 80 {w.lb_sg.id}"}


def test_a_group_that_cannot_be_read_is_not_taken_for_a_deleted_one(w):
    w.group(), w.instance()
    w.apply(binding(use=OPEN))
    with w.failing("DescribeTargetGroups", "AccessDenied"):
        w.assert_quiet()
        w.assert_quiet()
    assert w.sg.ingress == {f"tcp 80 {w.lb_sg.id}"}


def test_a_mistyped_group_name_closes_no_rule_under_the_targets_of_the_real_one(w):
    group, instance = w.group(), w.instance()
    w.apply(binding(use=OPEN))
    w.apply(binding(use=OPEN | {"use": "wbe"}))
    w.sweep()
    assert (group.ids, w.sg.ingress) == ({instance.ip}, {f"tcp 80 {w.lb_sg.id}"})
