//! Whether a member that was found is wanted, and whether a former one is positively gone.

use std::fmt::{self, Display};
use std::net::IpAddr;

use super::Intent;
use crate::fault::Fault;
use crate::ids::{InstanceId, MemberId, Scope};
use crate::plan::World;
use crate::snapshot::{Instance, Interface, Lifecycle};
use crate::state::Origin;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Target,
    /// A rule's peer keeps its access while it starts up and while it drains.
    Peer,
}

#[derive(Clone, Copy)]
pub enum Out<'a> {
    Absent,
    State(&'a str),
    Lifecycle(&'a Lifecycle),
    NotInUse,
    Warned,
    Drained,
    LostAddress,
    DroppedFromAnswer,
}

impl Display for Out<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("no longer exists"),
            Self::State(state) => write!(f, "is {state}"),
            Self::Lifecycle(Lifecycle { group, state }) => {
                write!(f, "is {state} in Auto Scaling group {group}")
            }
            Self::NotInUse => f.write_str("is not in use"),
            Self::Warned => f.write_str("has a Spot interruption warning"),
            Self::Drained => f.write_str("was drained with `lbsync drain`"),
            Self::LostAddress => f.write_str("no longer has this address"),
            Self::DroppedFromAnswer => f.write_str("is no longer in the DNS answer"),
        }
    }
}

type Known<'a, T> = Result<T, &'a Fault>;

impl<'a> World<'a> {
    /// What has already been read of an instance's place in Auto Scaling.
    pub fn known_lifecycle(&self, scope: &Scope, id: &InstanceId) -> Option<&'a Lifecycle> {
        self.view
            .site(scope)?
            .lifecycle
            .get(id)?
            .as_ref()
            .ok()?
            .as_ref()
    }

    pub fn lifecycle(
        &self,
        scope: &Scope,
        instance: &Instance,
    ) -> Known<'a, Option<&'a Lifecycle>> {
        match (
            self.known_lifecycle(scope, &instance.id),
            instance.scaling_group(),
        ) {
            (None, Some(group)) => {
                // One call lists a whole group. Only what it leaves out, the warm pool, is asked for by id.
                self.view.scaling_group(scope, group)?;
                self.view.lifecycle(scope, &instance.id).map(Option::as_ref)
            }
            (known, _) => Ok(known),
        }
    }

    pub(super) fn standing(
        &self,
        intent: &Intent<'a>,
        scope: &Scope,
        instance: &'a Instance,
        purpose: Purpose,
    ) -> Known<'a, Option<Out<'a>>> {
        if !instance.is_running() {
            return Ok(Some(Out::State(&instance.state)));
        }
        match self.told_to_leave(&instance.id, purpose) {
            None => Ok(self
                .lifecycle(scope, instance)?
                .and_then(|lifecycle| out_of_service(intent, lifecycle, purpose))),
            told => Ok(told),
        }
    }

    fn told_to_leave(&self, id: &InstanceId, purpose: Purpose) -> Option<Out<'a>> {
        let told = self
            .directives
            .drain(id)
            .map(|_| Out::Drained)
            .or_else(|| self.directives.spot_warning(id).map(|_| Out::Warned));
        told.filter(|_| purpose == Purpose::Target)
    }

    pub(super) fn interface_standing(
        &self,
        intent: &Intent<'a>,
        scope: &Scope,
        interface: &Interface,
        purpose: Purpose,
    ) -> Known<'a, (Option<&'a Instance>, Option<Out<'a>>)> {
        let instance = match &interface.instance {
            _ if !interface.in_use => return Ok((None, Some(Out::NotInUse))),
            Some(id) => self.view.instance(scope, id)?.as_ref(),
            None => None,
        };
        Ok((
            instance,
            instance.map_or(Ok(None), |instance| {
                self.standing(intent, scope, instance, purpose)
            })?,
        ))
    }

    /// Some only on positive knowledge: a look-up that failed proves nothing.
    pub fn gone(
        &self,
        intent: &Intent<'a>,
        origin: &Origin,
        address: Option<IpAddr>,
        purpose: Purpose,
    ) -> Option<Out<'a>> {
        let scope = &origin.scope;
        match &origin.member {
            MemberId::Instance(id) => {
                let by_lifecycle =
                    || out_of_service(intent, self.known_lifecycle(scope, id)?, purpose);
                let by_state = match self.view.instance(scope, id) {
                    Ok(Some(instance)) => {
                        let lost = address.is_some_and(|address| !instance.has_address(address));
                        self.standing(intent, scope, instance, purpose)
                            .ok()
                            .flatten()
                            .or(lost.then_some(Out::LostAddress))
                    }
                    Ok(None) => Some(Out::Absent),
                    Err(_) => None,
                };
                by_state
                    .or_else(|| self.told_to_leave(id, purpose))
                    .or_else(by_lifecycle)
            }
            MemberId::Interface(id) => match self.view.interface(scope, id).ok()? {
                Some(interface)
                    if address
                        .is_some_and(|address| interface.addresses().all(|own| own != address)) =>
                {
                    Some(Out::LostAddress)
                }
                Some(interface) => {
                    self.interface_standing(intent, scope, interface, purpose)
                        .ok()?
                        .1
                }
                None => Some(Out::Absent),
            },
            MemberId::Dns(name, address) => self
                .was_dropped(intent, name, *address)
                .then_some(Out::DroppedFromAnswer),
            MemberId::Address(_) => None,
        }
    }
}

fn out_of_service<'a>(
    intent: &Intent<'_>,
    lifecycle: &'a Lifecycle,
    purpose: Purpose,
) -> Option<Out<'a>> {
    let state = lifecycle.state.as_str();
    let wanted = match purpose {
        Purpose::Target => {
            state == "InService"
                || (intent.launch_hook().is_some()
                    && ["Pending:Wait", "Pending:Proceed"].contains(&state))
        }
        // An instance on its way back to the warm pool drains in `Warmed:Pending:Wait`.
        Purpose::Peer => {
            state != "Standby" && (!state.starts_with("Warmed:") || state.ends_with(":Wait"))
        }
    };
    (!wanted).then_some(Out::Lifecycle(lifecycle))
}
