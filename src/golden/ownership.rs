//! Whose a target is, and whose an address.

use super::cloud::registration;
use super::lab::{Lab, by_role, serving};
use crate::snapshot::Health;
use crate::status::Reason;

#[test]
fn a_member_of_an_overlapping_vpc_is_refused() {
    let mut lab = Lab::new();
    lab.launch("blue", [1, 2]);
    lab.interface(2).vpc = "vpc-twin".into();
    lab.store("web", &by_role("blue", ""));
    lab.run("its address lies in a subnet of the group's VPC");
    assert_eq!(lab.registered(), [1]);
    assert_eq!(lab.problems("web"), [Reason::TargetRefused]);
}

#[test]
fn a_target_that_is_not_listed_yet_stays_owned() {
    let mut lab = Lab::new();
    lab.launch("blue", [1]);
    lab.store("web", &by_role("blue", ""));
    lab.run("registered");
    let registered = std::mem::take(&mut lab.targets);
    lab.instance(1).state = "terminated".into();
    lab.run("its instance ends, and the listing lags");
    lab.targets = registered;
    lab.run("the listing catches up");
    assert!(lab.registered().is_empty());
}

#[test]
fn a_new_group_under_the_old_name_inherits_no_ownership() {
    let mut lab = serving(1, "");
    lab.group.arn.push('2');
    lab.targets = [(
        "10.0.0.1:80".parse().unwrap(),
        registration(Health::Healthy),
    )]
    .into();
    lab.instances.clear();
    lab.run("someone else has registered the address in the new group");
    assert_eq!(lab.registered(), [1]);
}

#[test]
fn a_target_that_only_a_paused_binding_wants_is_kept_and_later_removed() {
    let mut lab = serving(2, "");
    lab.store(
        "other",
        "members: {instances: {ids: i-1}}, targetGroups: {use: web}",
    );
    lab.pause("other");
    lab.mistag([1]);
    lab.converge();
    assert_eq!(lab.registered(), [1, 2]);
    lab.delete("other");
    lab.converge();
    assert_eq!(lab.registered(), [2]);
}

#[test]
fn a_paused_binding_neither_adds_nor_removes() {
    let mut lab = serving(2, "");
    lab.pause("web");
    lab.instances.clear();
    lab.launch("blue", [3]);
    lab.run("paused");
    assert_eq!(lab.registered(), [1, 2]);
}
