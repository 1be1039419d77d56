//! Results as text for people.

mod changes;
mod explanation;
mod holdings;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anstyle::Style;
pub use changes::changes;
pub use explanation::explanation;
pub use holdings::holdings;
pub use plan::{difference, markdown, plan, unified};

use super::inspect::Happening;
use super::output::{BOLD, GREEN, PLAIN, RED, Text, YELLOW, count};
use crate::ids::Zone;
use crate::spelling::listed;

use crate::snapshot::Health;
use crate::status::{
    Action, Change, GroupStatus, Hold, ListStatus, Phase, Status, Swap, WaitReason, ZoneState,
};
use crate::time::Timestamp;

fn sign(action: Action) -> (char, Style) {
    match action {
        Action::CreateTargetGroup | Action::AddEntry | Action::Authorize | Action::Register => {
            ('+', GREEN)
        }
        Action::Deregister
        | Action::RemoveEntry
        | Action::Revoke
        | Action::DeleteTargetGroup
        | Action::SetInstanceHealth => ('-', RED),
        Action::ModifyTargetGroup
        | Action::Adopt
        | Action::UpdateDescription
        | Action::CompleteLifecycleAction
        | Action::ProtectTask
        | Action::UnprotectTask => ('~', YELLOW),
    }
}

fn phase_style(phase: Phase) -> Style {
    match phase {
        Phase::Ready => GREEN,
        Phase::Invalid | Phase::Held | Phase::Degraded => RED,
        Phase::Pending | Phase::Paused | Phase::Drifted | Phase::Progressing => YELLOW,
    }
}

fn change_line(text: &mut Text, change: &Change) {
    let (sign, style) = sign(change.action);
    text.row(
        style,
        &[
            &format_args!("  {sign} {}", change.subject),
            &change.resource,
            &change.reason,
        ],
    );
}

fn troubles(text: &mut Text, status: &Status) {
    status.waits.iter().for_each(|wait| {
        // What waits may be the resource itself.
        let message = wait.message.strip_prefix(&format!("{}: ", wait.resource));
        let message = message.unwrap_or(&wait.message);
        text.line(
            YELLOW,
            format_args!("  {:?} in {}: {message}", wait.reason, wait.resource),
        );
    });
    status.problems.iter().for_each(|problem| {
        text.line(
            RED,
            format_args!("  {:?}: {}", problem.reason, problem.message),
        );
    });
    status
        .warnings
        .iter()
        .for_each(|warning| text.line(YELLOW, format_args!("  warning: {warning}")));
    status
        .notes
        .iter()
        .for_each(|note| text.line(PLAIN, format_args!("  note: {note}")));
}

fn awaited(reason: WaitReason) -> &'static str {
    match reason {
        WaitReason::Health => "health",
        WaitReason::Draining | WaitReason::RuleInUse | WaitReason::Room => "draining",
        WaitReason::LaunchHook | WaitReason::TerminateHook => "a hook",
        WaitReason::OtherBinding => "another binding",
        WaitReason::Listener => "a listener",
        WaitReason::NextRun => "the next run",
        WaitReason::Rollout => "new tasks",
        WaitReason::ListChange => "a prefix list",
        WaitReason::OtherGroup => "another security group",
    }
}

fn notes(status: &Status) -> String {
    let mut notes: Vec<_> = status
        .problems
        .iter()
        .map(|problem| format!("{:?}", problem.reason))
        .collect();
    notes.dedup();
    notes.extend(
        status
            .waits
            .iter()
            .map(|wait| format!("waiting for {}", awaited(wait.reason)))
            .collect::<BTreeSet<_>>(),
    );
    notes.extend((!status.held.is_empty()).then(|| format!("{} held", status.held.len())));
    notes.extend(
        (!status.due.is_empty()).then(|| format!("{} due", count(status.due.len(), "change"))),
    );
    notes.extend(
        status
            .paused_until
            .map(|until| format!("until {}", until.0)),
    );
    notes.extend(status.deleting.then(|| "being deleted".into()));
    notes.join(", ")
}

fn total(group: &GroupStatus) -> usize {
    group.health.values().sum()
}

fn healthy(status: &Status) -> String {
    let healthy: usize = status
        .target_groups
        .iter()
        .filter_map(|group| group.health.get(&Health::Healthy))
        .sum();
    if status.target_groups.is_empty() {
        "-".into()
    } else {
        format!(
            "{healthy}/{}",
            status.target_groups.iter().map(total).sum::<usize>()
        )
    }
}

pub fn summary(status: &Status) -> String {
    let health = (!status.target_groups.is_empty() && status.phase != Phase::Pending)
        .then(|| format!("{} healthy", healthy(status)));
    let parts = [
        Some(format!("{:?}", status.phase)),
        health,
        Some(notes(status)).filter(|notes| !notes.is_empty()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// No event announces a change of health, so a status can be a sweep old.
pub fn dated(mut text: Text, last_sweep: Option<Timestamp>) -> Text {
    let sweep = last_sweep.map_or_else(
        || "no sweep has finished yet".into(),
        |time| format!("the last sweep finished at {time}"),
    );
    text.gap();
    text.line(
        PLAIN,
        format_args!("As last reconciled; {sweep}. `lbsync explain` reads AWS now."),
    );
    text
}

pub fn table(statuses: &[Status], last_sweep: Option<Timestamp>) -> Text {
    if statuses.is_empty() {
        return Text::of("No binding is stored. Store one with `lbsync apply`.");
    }
    let mut text = Text::default();
    text.row(
        BOLD,
        &[&"NAME", &"PHASE", &"HEALTHY", &"RULES", &"SINCE", &"NOTES"],
    );
    for status in statuses {
        let since = status
            .since
            .map_or_else(|| "-".into(), |since| since.0.to_string());
        text.row(
            phase_style(status.phase),
            &[
                &status.name,
                &format_args!("{:?}", status.phase),
                &healthy(status),
                &(status.rules.len()
                    + status
                        .prefix_lists
                        .iter()
                        .map(|list| list.count)
                        .sum::<usize>()),
                &since,
                &notes(status),
            ],
        );
    }
    dated(text, last_sweep)
}

pub fn status(status: &Status) -> Text {
    let mut text = Text::default();
    let since = status
        .since
        .map(|since| format!(" (since {})", since.0))
        .unwrap_or_default();
    text.line(
        phase_style(status.phase).bold(),
        format_args!("{}: {}{since}", status.name, summary(status)),
    );
    troubles(&mut text, status);
    for group in &status.target_groups {
        target_group(&mut text, group, status.zones.get(&group.name));
    }
    for rules in status.rules.chunk_by(|a, b| a.group == b.group) {
        text.gap();
        text.line(BOLD, format_args!("security group {}", rules[0].group));
        for rule in rules {
            text.row(
                PLAIN,
                &[
                    &format_args!("  {}", rule.rule),
                    &if rule.owned { "" } else { "someone else's" },
                ],
            );
        }
    }
    for list in &status.prefix_lists {
        prefix_list(&mut text, list);
    }
    if !status.drained.is_empty() {
        text.gap();
        text.line(
            YELLOW,
            format_args!(
                "drained until `lbsync undrain`: {}",
                status.drained.join(", ")
            ),
        );
    }
    for holds in status
        .held
        .chunk_by(|a, b| (&a.held.resource, a.swap) == (&b.held.resource, b.swap))
    {
        text.gap();
        let cure = format!(
            "correct the binding, or release these with `lbsync approve {}`",
            status.name
        );
        text.line(
            BOLD,
            format_args!("held: {}", awaited_swap(holds).unwrap_or(cure)),
        );
        for hold in holds {
            text.row(
                YELLOW,
                &[
                    &format_args!("  ! {}", hold.held.subject),
                    &hold.held.resource,
                    &hold.reason,
                ],
            );
        }
    }
    if !status.due.is_empty() {
        text.gap();
        text.line(BOLD, "due, if it were enforced");
        status
            .due
            .iter()
            .for_each(|change| change_line(&mut text, change));
    }
    text
}

/// For the holds of one resource. None unless replacements are on their way.
fn awaited_swap(holds: &[Hold]) -> Option<String> {
    let Swap { new, needed } = holds.first()?.swap?;
    let (old, go) = (holds.len(), if holds.len() == 1 { "goes" } else { "go" });
    let are = if needed == 1 { "is" } else { "are" };
    let which = if needed == new {
        count(new, "new one")
    } else {
        format!("{needed} of the {new} new ones")
    };
    Some(format!("{old} {go} once {which} {are} healthy"))
}

fn prefix_list(text: &mut Text, list: &ListStatus) {
    text.gap();
    text.line(
        BOLD,
        format_args!(
            "prefix list {}: {} of {} entries in use",
            list.id, list.used, list.max_entries
        ),
    );
    for entry in &list.entries {
        text.row(
            PLAIN,
            &[
                &format_args!("  {}", entry.cidr),
                &if entry.owned { "" } else { "someone else's" },
            ],
        );
    }
    if list.count > list.entries.len() {
        text.line(
            PLAIN,
            format_args!("  and {} more", list.count - list.entries.len()),
        );
    }
}

fn target_group(text: &mut Text, group: &GroupStatus, known: Option<&BTreeMap<Zone, ZoneState>>) {
    text.gap();
    text.row(
        BOLD,
        &[
            &format_args!("target group {}", group.name),
            &group.arn.as_deref().unwrap_or_default(),
        ],
    );
    let mut zones: BTreeMap<_, _> = known
        .into_iter()
        .flat_map(BTreeMap::keys)
        .map(|zone| (Some(zone), Vec::new()))
        .collect();
    group
        .targets
        .iter()
        .for_each(|target| zones.entry(target.zone.as_ref()).or_default().push(target));
    for (zone, targets) in zones {
        let state = zone
            .and_then(|zone| known?.get(zone))
            .map(|state| format!(": {state:?}"))
            .unwrap_or_default();
        text.line(
            PLAIN,
            format_args!("  zone {}{state}", zone.map_or("unknown", |zone| zone)),
        );
        for target in targets {
            let style = if target.health == Health::Healthy {
                PLAIN
            } else {
                YELLOW
            };
            text.row(
                style,
                &[
                    &format_args!("    {}", target.target),
                    &format_args!(
                        "{}{}",
                        target.member,
                        target
                            .account
                            .as_ref()
                            .map(|it| format!(" in account {it}"))
                            .unwrap_or_default()
                    ),
                    &target.health,
                    &target.detail.as_deref().unwrap_or_default(),
                ],
            );
        }
    }
    let mut others: Vec<_> = group
        .sharers
        .shared_with
        .iter()
        .map(|name| format!("binding {name}"))
        .collect();
    let foreign = group.sharers.foreign_targets;
    others.extend((foreign > 0).then(|| format!("someone else ({})", count(foreign, "target"))));
    if !others.is_empty() {
        text.line(PLAIN, format_args!("  shared with {}", listed(others)));
    }
    if total(group) > group.targets.len() {
        let counts: Vec<_> = group
            .health
            .iter()
            .map(|(health, number)| format!("{number} {health}"))
            .collect();
        text.line(
            PLAIN,
            format_args!(
                "  and {} more; in all {}",
                total(group) - group.targets.len(),
                counts.join(", ")
            ),
        );
    }
}

pub fn history(happenings: &[Happening], with_names: bool, since: Option<Duration>) -> Text {
    let span = since.map_or("30 days".into(), |it| {
        humantime::format_duration(it).to_string()
    });
    let mut text = if happenings.is_empty() {
        Text::of(format_args!("Nothing was changed in the last {span}."))
    } else {
        Text::default()
    };
    for Happening { binding, entry } in happenings {
        let name = if with_names {
            format!("{binding}: ")
        } else {
            String::new()
        };
        let revision = entry
            .revision
            .map(|it| format!(" (revision {it})"))
            .unwrap_or_default();
        text.line(
            BOLD,
            format_args!("{}  {name}{}{revision}", entry.time.0, entry.trigger),
        );
        entry
            .changes
            .iter()
            .for_each(|change| change_line(&mut text, change));
    }
    text
}
