"""What served before: when the brake counts it, how long the count stands, and what lowers it."""

import pytest
from harness import events
from harness.world import binding, ips


def at(percent, role="web"):
    return binding(role=role, minHealthyPercent=percent)


@pytest.mark.parametrize(("replacements", "phase"), [(3, "Ready"), (2, "Held")])
def test_a_swap_whose_replacements_turn_healthy_one_by_one_is_measured_against_the_old_ones(w, replacements, phase):
    group, blue, green = w.group(), w.fleet(4), w.fleet(replacements, role="green")
    w.apply(at(75))
    group.first_state = "initial"
    w.apply(at(75, "green"))
    for instance in green:
        assert group.ids == ips(blue + green)
        group.set_health("healthy", instance)
        w.sweep()
    w.converge(group, rounds=2)
    assert (group.ids, w.phase()) == (ips(green if phase == "Ready" else blue + green), phase)


@pytest.mark.parametrize("others", ["initial", "unhealthy"])
def test_replacements_that_turned_healthy_during_a_hold_go_when_the_swap_is_undone(w, others):
    group, blue, green = w.group(), w.fleet(4), w.fleet(4, role="green")
    w.apply(at(75))
    group.first_state = others
    w.apply(at(75, "green"))
    group.set_health("healthy", *green[:2])
    w.sweep()
    assert group.ids == ips(blue + green)
    w.stack.cold_start()
    w.apply(at(75))
    assert group.ids == ips(blue)


def test_the_count_stands_when_a_held_swap_is_replaced_by_another(w):
    group, blue, green, red = w.group(), w.fleet(4), w.fleet(2, role="green"), w.fleet(3, role="red")
    w.apply(at(75))
    w.apply(at(75, "green"))
    w.sweep()
    assert group.ids == ips(blue + green)
    w.apply(at(75, "red"))
    w.follow_up()
    assert group.ids == ips(red)


def test_those_who_join_during_a_hold_do_not_raise_the_count(w):
    group, fleet = w.group(), w.fleet(8)
    w.apply(at(75))
    w.deselect(*fleet[:4])
    new = w.fleet(1)
    w.sweep(), w.sweep()
    assert (group.ids, w.phase()) == (ips(fleet + new), "Held")
    new += w.fleet(1)
    w.sweep(), w.sweep()
    assert group.ids == ips(fleet[4:] + new)


def test_the_second_of_four_is_held_while_the_first_drains_and_by_its_own_count_after(w):
    group, fleet = w.group(), w.fleet(4)
    w.apply(at(75))
    w.deselect(fleet[0]), w.deselect(fleet[1])
    assert (group.ids, w.phase()) == (ips(fleet[1:]), "Held")
    group.finish_draining()
    w.sweep()
    assert (group.ids, w.phase()) == (ips(fleet[1:]), "Held")


def test_a_removal_held_only_by_an_earlier_ones_count_goes_once_that_has_drained(w):
    group, fleet = w.group(), w.fleet(8)
    w.apply(at(75))
    w.deselect(*fleet[:2]), w.deselect(fleet[2])
    w.sweep()
    assert (group.ids, w.phase()) == (ips(fleet[2:]), "Held")
    group.finish_draining()
    w.follow_up()
    assert group.ids == ips(fleet[3:])


@pytest.mark.parametrize(("deselected", "left"), [(5, 18), (6, 23), (12, 23)])
def test_a_group_that_grew_during_a_drain_is_measured_by_its_new_size(w, deselected, left):
    group, old = w.group(), w.fleet(4)
    w.apply(at(75))
    w.deselect(old[0])
    new = w.fleet(20)
    w.sweep(), w.sweep()
    w.stack.cold_start()
    w.deselect(*new[:deselected])
    assert len(group.ids) == left
    group.finish_draining()
    w.sweep()
    assert len(group.ids) == left


@pytest.mark.parametrize("how", ["terminated", "stopped", "warned", "drained"])
def test_the_count_falls_when_a_held_target_is_gone(w, how):
    group, fleet = w.group(), w.fleet(5)
    w.apply(at(60))
    w.deselect(*fleet[:3])
    for gone in fleet[:2]:
        assert fleet[2].ip in group.ids and w.phase() == "Held"
        match how:
            case "terminated":
                w.aws.terminate(gone)
            case "stopped":
                gone.state = "stopped"
            case "warned":
                w.emit(events.spot_warning(gone))
            case "drained":
                w.cli("drain", gone.id)
        w.sweep()
    assert group.ids == ips(fleet[3:])


def test_the_count_falls_when_a_wanted_target_that_it_counted_is_gone(w):
    group, fleet = w.group(), w.fleet(6)
    w.apply(at(60))
    w.deselect(*fleet[:3])
    w.aws.terminate(fleet[3])
    w.sweep()
    assert (group.ids, w.phase()) == (ips(fleet) - {fleet[3].ip}, "Held")
    new = w.instance()
    w.sweep(), w.sweep()
    assert group.ids == ips([*fleet[4:], new])


def test_the_count_does_not_fall_when_one_who_joined_later_is_gone(w):
    group, fleet = w.group(), w.fleet(5)
    w.apply(at(50))
    w.deselect(*fleet[:3])
    group.first_state = "initial"
    late = w.instance()
    w.sweep()
    w.aws.terminate(late)
    w.sweep(), w.sweep()
    assert (group.ids, w.phase()) == (ips(fleet), "Held")


def test_a_hold_that_was_corrected_leaves_no_count_for_the_next(w):
    group, fleet = w.group(), w.fleet(4)
    w.apply(at(75))
    w.apply(at(75, "mistyped"))
    w.apply(at(75))
    fleet += w.fleet(4)
    w.sweep(), w.sweep()
    w.deselect(*fleet[:3])
    assert (group.ids, w.phase()) == (ips(fleet), "Held")
