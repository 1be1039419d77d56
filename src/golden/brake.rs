//! What the brake counts as having served, and for how long.

use super::cloud::Trouble;
use super::lab::{by_role, serving};
use crate::snapshot::Health;
use crate::status::Phase;

const AT_75: &str = "minHealthyPercent: 75";

#[test]
fn members_that_join_while_a_removal_drains_count_for_the_next_one() {
    let mut lab = serving(4, AT_75);
    lab.mistag([1]);
    lab.run("one is deselected");
    lab.launch("blue", 5..=24);
    lab.run("twenty join while it drains");
    lab.pass_health_checks();
    lab.mistag(5..=16);
    lab.run("twelve are mistagged");
    assert_eq!(lab.registered().len(), 23);
    let reason = &lab.status("web").held[0].reason;
    assert!(
        reason.starts_with("11 healthy would be left of 23"),
        "{reason}"
    );
}

#[test]
fn a_swap_that_is_rolled_back_is_measured_by_the_first_count() {
    let mut lab = serving(4, "minHealthyPercent: 90");
    lab.launch("green", 5..=8);
    lab.store("web", &by_role("green", "minHealthyPercent: 90"));
    lab.run("swapped");
    lab.set_health([5, 6], Health::Healthy);
    lab.run("two of the new ones are healthy");
    assert_eq!(lab.registered().len(), 8);
    lab.store("web", &by_role("blue", "minHealthyPercent: 90"));
    lab.run("swapped back");
    assert_eq!(lab.registered(), [1, 2, 3, 4]);
}

#[test]
fn the_count_falls_by_one_for_each_that_is_gone() {
    let mut lab = serving(4, AT_75);
    lab.mistag([1, 2]);
    lab.run("two of four would be left");
    lab.instance(1).state = "terminated".into();
    lab.run("two of three");
    assert_eq!(lab.registered(), [2, 3, 4]);
    let reason = &lab.status("web").held[0].reason;
    assert!(
        reason.starts_with("2 healthy would be left of 3"),
        "{reason}"
    );
}

#[test]
fn the_group_is_not_emptied_when_all_that_served_before_is_gone() {
    let mut lab = serving(4, AT_75);
    lab.launch("green", [5]);
    lab.store("web", &by_role("green", AT_75));
    lab.converge();
    lab.store("web", &by_role("typo", AT_75));
    lab.run("blue and green are held");
    lab.instances.retain(|id, _| **id == *"i-5");
    lab.run("blue is gone");
    assert_eq!(lab.registered(), [5]);
}

#[test]
fn only_healthy_replacements_lift_the_brake() {
    let mut lab = serving(2, "");
    lab.launch("green", [3, 4]);
    lab.store("web", &by_role("green", ""));
    lab.run("swapped");
    lab.run("the new ones are being checked");
    assert_eq!(lab.status("web").phase, Phase::Progressing);
    lab.set_health([3, 4], Health::Unhealthy);
    lab.run("they fail");
    assert_eq!(
        (lab.registered().len(), lab.status("web").phase),
        (4, Phase::Held)
    );
}

#[test]
fn an_unhealthy_target_goes_at_once_only_while_a_wanted_one_is_healthy() {
    let mut lab = serving(4, AT_75);
    lab.set_health(1..=4, Health::Unhealthy);
    lab.mistag(1..=3);
    lab.run("nothing is healthy");
    assert_eq!(lab.registered().len(), 4);
    lab.set_health([2, 3, 4], Health::Healthy);
    lab.run("the wanted one is healthy");
    assert_eq!(lab.registered(), [2, 3, 4]);
}

#[test]
fn an_approval_covers_neither_another_target_nor_a_later_deselection() {
    let mut lab = serving(4, AT_75);
    lab.mistag([1, 2]);
    lab.run("held");
    lab.approve("web");
    lab.launch("blue", [2]);
    lab.mistag([3]);
    lab.run("the second is back, and a third is mistagged");
    assert_eq!(lab.registered(), [2, 3, 4]);
    lab.mistag([2]);
    lab.run("the second is mistagged again");
    assert_eq!(lab.registered(), [2, 3, 4]);
}

#[test]
fn an_approval_outlasts_a_removal_that_fails() {
    let mut lab = serving(2, "");
    lab.mistag([1, 2]);
    lab.run("held");
    lab.approve("web");
    lab.troubles.insert(Trouble::DeregistrationFails);
    lab.run("approved, and AWS fails");
    lab.troubles.clear();
    lab.run("AWS is back");
    assert!(lab.registered().is_empty());
}

#[test]
fn a_group_with_no_load_balancer_has_no_brake() {
    let mut lab = serving(2, "");
    lab.group.balancer = None;
    lab.mistag([1, 2]);
    lab.run("both are mistagged");
    assert!(lab.registered().is_empty());
}

#[test]
fn health_that_the_last_holder_of_an_address_earned_lifts_no_brake() {
    let mut lab = serving(2, "");
    lab.instances.remove(&"i-1".into());
    lab.launch("blue", [3]);
    lab.interface(3).ipv4 = Some([10, 0, 0, 1].into());
    lab.mistag([2]);
    lab.run("a new instance has the dead one's address");
    assert_eq!(lab.registered(), [1, 2]);
    for _ in 0..4 {
        lab.run("it stays healthy for longer than the checks take to fail");
    }
    assert_eq!(lab.registered(), [1]);
}

#[test]
fn a_target_that_only_a_failed_look_up_keeps_does_not_freeze_the_count() {
    let peer = "ingress: {protocol: tcp, ports: 22, from: {dns: admin.test}}";
    let mut lab = serving(4, &format!("{AT_75}, {peer}"));
    lab.mistag([1]);
    lab.launch("blue", 5..=24);
    lab.converge();
    lab.mistag(5..=24);
    lab.answer = Ok(vec![[10, 0, 9, 9].into()]);
    lab.run("twenty are mistagged, and the peer's name resolves at last");
    assert_eq!(lab.registered().len(), 24);
}
