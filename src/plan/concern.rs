//! What an event means: which bindings it concerns, and what it tells that no later look could find out.

use std::time::Duration;

use crate::binding::{Binding, Selector, Source};
use crate::ids::{InstanceId, InterfaceId};
use crate::settings::Settings;
use crate::snapshot::{Instance, Selectable, View};
use crate::state::{Directive, Route};
use crate::time::Timestamp;
use crate::trigger::Things;

/// The interruption comes two minutes after the warning. A stopped instance that returns later is wanted again.
const SPOT_WARNING_HOLDS: Duration = Duration::from_mins(15);

/// None unless the event is a Spot warning that is still in force.
pub fn spot_warning(things: &Things, now: Timestamp) -> Option<Directive> {
    let until = things.spot_warning.as_ref()?.0.unwrap_or(now).min(now) + SPOT_WARNING_HOLDS;
    let instance = things.instances.first()?.clone();
    (now < until).then_some(Directive::SpotWarning { instance, until })
}

/// Whether the event is about something that the binding had to do with at its last run.
pub fn touches(things: &Things, route: &Route) -> bool {
    route
        .security_groups
        .keys()
        .any(|id| things.some_rule || things.others.contains(&**id))
        || things.ids().any(|id| route.watches.contains(id))
}

/// Whether the event is about something that the document names or may select. What cannot be looked up may match.
pub fn may_interest(
    things: &Things,
    binding: &Binding,
    settings: &Settings,
    view: &View<'_>,
) -> bool {
    let is_listed = binding
        .security_groups
        .iter()
        .any(|listed| things.others.contains(&*listed.id));
    let in_reach = binding
        .selectors()
        .filter(|selector| things.may_be_in(settings.place(&selector.scope)));
    ask_all(in_reach, |selector| may_select(selector, things, view)) || is_listed
}

fn may_select(selector: &Selector, things: &Things, view: &View<'_>) -> bool {
    let (scope, source) = (&selector.scope, &selector.source);
    // Nothing is done for an instance until it runs. After any other event, `pending` may only be a read that lags.
    let is_due = |instance: &Instance| {
        instance.is_selected_by(source) == Some(true)
            && !(things.may_precede_start && instance.state == "pending")
    };
    let selects_instance = |id: &InstanceId| {
        view.instance(scope, id)
            .map_or(true, |found| found.as_ref().is_some_and(is_due))
    };
    let by_instance =
        || source.shows_on_instances() && ask_all(&things.instances, selects_instance);
    match (source, &things.scaling_group) {
        (Source::ScalingGroup(name), Some(group)) => name == group,
        (Source::Interfaces(criteria), _) => {
            let selects_interface = |id: &InterfaceId| {
                view.interface(scope, id).map_or(true, |found| {
                    found.as_ref().is_some_and(|found| found.matches(criteria))
                })
            };
            let by_interface = ask_all(&things.interfaces, selects_interface);
            by_instance() || by_interface
        }
        _ => by_instance(),
    }
}

/// As `any`, but it does not stop at the first, so that the look-ups that all of them need go out together.
fn ask_all<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> bool) -> bool {
    items.into_iter().map(test).filter(|holds| *holds).count() > 0
}
