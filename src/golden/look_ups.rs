//! What a failed or incomplete look-up holds up, and what goes on all the same.

use super::cloud::{IN_SPOKE, Trouble};
use super::lab::{Lab, RULE, by_role, id, serving};
use crate::fault::{Fault, FaultKind};
use crate::snapshot::Health;
use crate::status::{Phase, Reason};

const HOME: &str = "{instances: {tags: {role: blue}}}";
const SPOKE: &str =
    "{instances: {tags: {role: far}}, role: 'arn:aws:iam::999999999999:role/spoke'}";

fn with_ports(members: &str, ports: &str) -> String {
    format!(
        "members: [{members}], targetGroups: {{use: web}}, onDelete: remove, \
         ingress: {{protocol: tcp, ports: [{ports}], from: 10.0.0.0/8}}"
    )
}

fn with_a_spoke_whose_role_is_deleted() -> Lab {
    let mut lab = Lab::new();
    lab.launch("blue", [1, 2]);
    lab.launch("far", [9]);
    lab.instance(9).tags.insert(IN_SPOKE.into(), String::new());
    lab.interface(9).vpc = "vpc-far".into();
    lab.interface(9).ipv4 = Some([10, 9, 0, 9].into());
    lab.store("web", &with_ports(&format!("{HOME}, {SPOKE}"), "22, 80"));
    lab.converge();
    lab.troubles.insert(Trouble::SpokeRoleIsDeleted);
    lab
}

#[test]
fn a_place_that_is_still_named_keeps_its_targets_and_cannot_be_given_up() {
    let mut lab = with_a_spoke_whose_role_is_deleted();
    lab.run("the spoke cannot be read");
    assert_eq!(lab.registered(), [1, 2, 9]);
    assert_eq!(lab.problems("web"), [Reason::LookupFailed]);
    assert_eq!(lab.status("web").held, []);
}

#[test]
fn a_place_that_was_edited_out_holds_up_only_what_lies_there() {
    let mut lab = with_a_spoke_whose_role_is_deleted();
    lab.store("web", &with_ports(HOME, "80"));
    lab.converge();
    assert_eq!(lab.registered(), [1, 2]);
    assert_eq!(lab.rules_in("sg-blue"), ["tcp 80 from 10.0.0.0/8"]);
    let held = lab
        .status("web")
        .held
        .iter()
        .map(|hold| &*hold.held.resource);
    assert_eq!(held.collect::<Vec<_>>(), ["sg-far", "sg-far"]);
    lab.approve("web");
    lab.run("approved");
    assert_eq!(lab.status("web").phase, Phase::Ready);
}

#[test]
fn a_deletion_finishes_once_what_is_out_of_reach_is_approved() {
    let mut lab = with_a_spoke_whose_role_is_deleted();
    lab.delete("web");
    lab.converge();
    assert_eq!(lab.status("web").phase, Phase::Held);
    lab.approve("web");
    lab.run("approved");
    assert!(lab.bindings.is_empty());
}

#[test]
fn a_binding_with_a_failed_look_up_removes_no_deselected_target() {
    let peer = "ingress: {protocol: tcp, ports: 22, from: {dns: admin.test}}";
    let mut lab = serving(4, peer);
    lab.mistag([1]);
    lab.instance(2).state = "stopped".into();
    lab.run("its peer's name has no address");
    assert_eq!(lab.registered(), [1, 3, 4]);
}

#[test]
fn a_target_that_another_bindings_failed_selector_may_want_stays() {
    let mut lab = serving(4, "");
    lab.answer = Err(Fault::new(FaultKind::Refused, "SERVFAIL"));
    lab.store("other", "members: {dns: db.test}, targetGroups: {use: web}");
    lab.mistag([1]);
    lab.run("the other binding's name fails");
    assert_eq!(lab.registered(), [1, 2, 3, 4]);
}

#[test]
fn each_address_family_of_a_name_fails_alone() {
    let mut lab = Lab::new();
    lab.answer = Ok(vec![[10, 0, 0, 5].into(), "fd00::5".parse().unwrap()]);
    lab.store(
        "db",
        "securityGroups: sg-db, egress: {protocol: tcp, ports: 53, to: {dns: db.test}}",
    );
    lab.converge();
    lab.troubles.insert(Trouble::AaaaQuestionsFail);
    lab.answer = Ok(vec![[10, 0, 0, 6].into()]);
    lab.run("the A record moves, and the AAAA question fails");
    assert_eq!(
        lab.rules_in("sg-db"),
        ["tcp 53 to 10.0.0.6/32", "tcp 53 to fd00::5/128"]
    );
}

#[test]
fn an_answer_that_omits_a_subnet_of_the_load_balancer_has_failed() {
    let mut lab = Lab::new();
    lab.balancer.groups.clear();
    lab.launch("blue", [1]);
    lab.store(
        "web",
        "members: {instances: {ids: i-1}}, targetGroups: {use: web, openPorts: true}",
    );
    lab.converge();
    lab.subnets.clear();
    lab.run("the subnet is left out");
    assert_eq!(lab.rules_in("sg-blue"), ["tcp 80 from 10.0.0.0/24"]);
    assert_eq!(lab.problems("web"), [Reason::LookupFailed]);
}

#[test]
fn an_answer_that_omits_the_load_balancer_lifts_no_brake() {
    let mut lab = serving(2, "");
    lab.group.balancer = Some("unlisted".into());
    lab.mistag([1, 2]);
    lab.run("the group names a load balancer that is not listed");
    assert_eq!(lab.registered(), [1, 2]);
    assert_eq!(lab.problems("web"), [Reason::LookupFailed]);
}

#[test]
fn a_listing_that_omits_a_member_that_still_matches_has_failed() {
    let mut lab = serving(4, "");
    let mut listed = lab.instances.clone();
    listed.remove(&id(1));
    lab.listed = Some(listed);
    lab.run("one is left out");
    assert_eq!(lab.registered(), [1, 2, 3, 4]);
    assert_eq!(lab.problems("web"), [Reason::LookupFailed]);
}

#[test]
fn a_missing_auto_scaling_group_is_not_an_empty_one() {
    let mut lab = serving(2, &format!("{RULE}, minHealthyPercent: 0"));
    lab.set_health([1], Health::Unhealthy);
    let members = "members: {autoScalingGroup: typo}, targetGroups: {use: web}";
    lab.store("web", &format!("{members}, {RULE}, minHealthyPercent: 0"));
    lab.converge();
    assert_eq!(lab.registered(), [1, 2]);
    assert_eq!(lab.rules_in("sg-blue").len(), 1);
    lab.store("web", &by_role("none", "minHealthyPercent: 0"));
    lab.run("an empty selector, with no brake");
    assert!(lab.registered().is_empty());
}

#[test]
fn a_dropped_address_closes_while_the_members_cannot_be_read() {
    let mut lab = serving(
        1,
        "ingress: {protocol: tcp, ports: 22, from: {dns: admin.test}}",
    );
    lab.answer = Ok(vec![[10, 0, 9, 1].into()]);
    lab.converge();
    assert_eq!(lab.rules_in("sg-blue").len(), 1);
    lab.troubles.insert(Trouble::Ec2IsDown);
    lab.answer = Ok(vec![[10, 0, 9, 2].into()]);
    lab.run("the name moves");
    assert!(lab.rules_in("sg-blue").is_empty());
}
