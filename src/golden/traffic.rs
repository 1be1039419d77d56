//! `Ready` means that traffic flows: every path is open, and an outage is reported.

use super::cloud::Trouble;
use super::lab::{Lab, by_role, id, serving};
use crate::binding::{GroupProtocol, TargetType};
use crate::snapshot::{Health, Interface};
use crate::status::{Phase, Reason};

fn opening(members: &str, options: &str) -> String {
    format!("members: {members}, targetGroups: {{use: web, openPorts: true, {options}}}")
}

fn behind_an_nlb() -> Lab {
    let mut lab = Lab::new();
    lab.launch("blue", [1]);
    (lab.balancer.is_network, lab.group.protocol) = (true, GroupProtocol::Udp);
    lab
}

#[test]
fn the_control_port_is_admitted() {
    let mut lab = Lab::new();
    lab.launch("blue", [1]);
    lab.group.control_port = Some(3000);
    lab.store("web", &opening("{instances: {ids: i-1}}", ""));
    lab.run("applied");
    assert_eq!(
        lab.rules_in("sg-blue"),
        ["tcp 80 from sg-lb", "tcp 3000 from sg-lb"]
    );
}

#[test]
fn private_link_that_the_balancers_group_does_not_judge_is_admitted_by_subnet() {
    let mut lab = behind_an_nlb();
    lab.balancer.private_link_bypasses_groups = true;
    lab.store("web", &opening("{instances: {ids: i-1}}", ""));
    lab.run("applied");
    assert!(
        lab.rules_in("sg-blue")
            .contains(&"udp 80 from 10.0.0.0/24".into())
    );
}

#[test]
fn translated_clients_are_admitted_by_subnet_with_a_warning() {
    let mut lab = behind_an_nlb();
    lab.balancer.groups.clear();
    lab.store(
        "web",
        &opening(
            "{instances: {ids: i-1}}",
            "clients: [10.7.0.0/16, 'fd00::/48']",
        ),
    );
    let by_subnet = String::from("udp 80 from 10.0.0.0/24");
    lab.run("the load balancer takes IPv4 only");
    assert!(!lab.rules_in("sg-blue").contains(&by_subnet));
    assert!(lab.status("web").warnings.is_empty());
    lab.balancer.dual_stack = true;
    lab.run("it takes both");
    assert!(lab.rules_in("sg-blue").contains(&by_subnet));
    assert!(lab.status("web").warnings[0].contains("more than `clients`"));
}

fn with_a_second_interface() -> Lab {
    let mut lab = Lab::new();
    lab.launch("blue", [1]);
    lab.group.target_type = Some(TargetType::Instance);
    let second = Interface {
        device_index: Some(1),
        groups: ["sg-second".into()].into(),
        ..lab.interface(1).clone()
    };
    lab.instance(1).interfaces.push(second);
    lab
}

const SECOND: &str = "{instances: {ids: i-1}, deviceIndex: 1}";

#[test]
fn an_instance_target_is_admitted_on_interface_0_and_written_rules_stay_on_the_selected_one() {
    let mut lab = with_a_second_interface();
    let ssh = "ingress: {protocol: tcp, ports: 22, from: 10.0.0.0/8}";
    lab.store("web", &format!("{}, {ssh}", opening(SECOND, "")));
    lab.run("applied");
    assert_eq!(lab.rules_in("sg-blue"), ["tcp 80 from sg-lb"]);
    assert_eq!(lab.rules_in("sg-second"), ["tcp 22 from 10.0.0.0/8"]);
}

#[test]
fn a_listed_group_that_is_not_where_the_traffic_arrives_is_a_problem() {
    let mut lab = with_a_second_interface();
    lab.store(
        "web",
        &format!("{}, securityGroups: sg-second", opening(SECOND, "")),
    );
    lab.converge();
    assert!(lab.problems("web").contains(&Reason::SecurityGroupUnused));
}

#[test]
fn a_peer_is_not_public_within_its_own_vpc_only() {
    let mut lab = Lab::new();
    lab.launch("metrics", [1, 2]);
    lab.interface(1).ipv4 = Some([198, 19, 0, 1].into());
    lab.interface(2).ipv4 = Some([198, 19, 0, 2].into());
    lab.interface(2).vpc = "vpc-other".into();
    let rule = "{protocol: tcp, ports: 9100, from: {instances: {tags: {role: metrics}}}}";
    lab.store("db", &format!("securityGroups: sg-db, ingress: {rule}"));
    lab.run("applied");
    assert_eq!(lab.rules_in("sg-db"), ["tcp 9100 from 198.19.0.1/32"]);
    assert_eq!(lab.problems("db"), [Reason::PublicIngressRefused]);
}

#[test]
fn a_group_whose_wanted_targets_are_all_unhealthy_is_degraded() {
    let mut lab = serving(2, "");
    lab.set_health([1], Health::Unhealthy);
    lab.run("one is unhealthy");
    assert_eq!(lab.status("web").phase, Phase::Progressing);
    lab.set_health([2], Health::Unhealthy);
    lab.run("both are");
    assert_eq!(lab.problems("web"), [Reason::Unhealthy]);
}

#[test]
fn min_healthy_counts_those_that_are_on_their_way() {
    let mut lab = serving(2, "");
    let members = "members: {instances: {tags: {role: blue}}}";
    lab.store(
        "web",
        &format!("{members}, targetGroups: {{use: web, minHealthy: 3}}"),
    );
    lab.run("there are two");
    assert_eq!(lab.problems("web"), [Reason::Unhealthy]);
    lab.launch("blue", [3]);
    lab.run("a third is registered");
    assert_eq!(lab.problems("web"), []);
}

#[test]
fn replacements_in_a_zone_that_traffic_has_left_lift_no_brake() {
    let mut lab = serving(1, "");
    lab.launch("green", [2]);
    lab.store("web", &by_role("green", ""));
    lab.run("swapped");
    lab.pass_health_checks();
    lab.targets.values_mut().last().unwrap().shifted_away = true;
    lab.run("the new one is healthy, and gets no traffic");
    assert_eq!(lab.registered(), [1, 2]);
}

#[test]
fn an_answer_that_keeps_rotating_gets_a_warning_and_a_failover_does_not() {
    let mut lab = Lab::new();
    lab.store("web", "members: {dns: db.test}, targetGroups: {use: web}");
    let warned = [5, 6, 5, 6].map(|last| {
        lab.answer = Ok(vec![[10, 0, 0, last].into()]);
        lab.run("asked");
        lab.status("web")
            .warnings
            .iter()
            .any(|warning| warning.contains("keepFor"))
    });
    assert_eq!(warned, [false, false, false, true]);
}

fn while_a_zone_is_down(members: &str) -> Lab {
    let mut lab = Lab::new();
    lab.launch("blue", [1, 2]);
    lab.instance(1).zone = Some("us-east-1b".into());
    lab.scale(1, "InService");
    lab.scale(2, "InService");
    lab.store(
        "web",
        &format!("members: {members}, targetGroups: {{use: web}}"),
    );
    lab.converge();
    lab.troubles
        .insert(Trouble::ZoneIsDown("us-east-1b".into()));
    lab
}

#[test]
fn a_replacement_is_found_by_id_while_a_zone_is_down() {
    for members in [
        "{autoScalingGroup: web}",
        "{instances: {tags: {role: blue}}}",
    ] {
        let mut lab = while_a_zone_is_down(members);
        lab.launch("blue", [3]);
        lab.scale(3, "InService");
        lab.run("Auto Scaling lists it");
        assert_eq!(lab.registered(), [1, 2, 3], "{members}");
        assert_eq!(lab.problems("web"), [Reason::LookupFailed]);
    }
}

#[test]
fn an_instance_that_an_event_names_is_found_by_id_while_a_zone_is_down() {
    let mut lab = while_a_zone_is_down("{instances: {tags: {role: blue}}}");
    lab.launch("blue", [3]);
    lab.launch("green", [4]);
    lab.mentioned.extend([id(3), id(4)]);
    lab.run("their events arrive");
    assert_eq!(lab.registered(), [1, 2, 3]);
}

#[test]
fn a_stored_rule_that_aws_would_refuse_is_a_problem_and_the_others_are_written() {
    let mut lab = Lab::new();
    let rule = "{protocol: tcp, ports: 22, from: [sg-admin, 10.0.0.0/8], description: 'a & b'}";
    lab.store("db", &format!("securityGroups: sg-db, ingress: {rule}"));
    lab.run("applied");
    assert_eq!(lab.rules_in("sg-db"), ["tcp 22 from 10.0.0.0/8"]);
    assert_eq!(lab.problems("db"), [Reason::RuleRefused]);
}
