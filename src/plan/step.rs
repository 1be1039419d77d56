//! One thing to do, and how it went.

use std::collections::{BTreeMap, BTreeSet};

use super::Placing;
use crate::binding::{HealthCheck, NewGroup};
use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::{GroupKey, MemberId, Name, Resource, RuleId, Scope, Tags, Target, Zone};
use crate::rule::Rule;
use crate::state::HookWait;
use crate::status::{Action, Change, WaitReason};

#[derive(Debug)]
pub struct Step {
    /// The bindings that it serves. The change goes into the history of the first.
    pub bindings: Vec<Name>,
    pub resource: Resource,
    pub scope: Scope,
    pub op: Op,
    pub reason: String,
    /// It is skipped if one of these steps, by position, did not succeed.
    pub after: Vec<usize>,
    /// What there is to wait for once it is done.
    pub then: Option<WaitReason>,
    /// Whether it may be undoing someone else's change.
    pub repair: bool,
}

#[derive(Debug)]
pub enum Op {
    CreateGroup {
        group: Box<NewGroup>,
        tags: Tags,
    },
    SetHealthCheck {
        check: HealthCheck,
        grpc: bool,
    },
    SetAttributes(Tags),
    TagGroup(Tags),
    Authorize {
        rule: Rule,
        description: String,
    },
    Register {
        target: Target,
        member: MemberId,
        placing: Placing,
    },
    Deregister {
        target: Target,
        zone: Option<Zone>,
        gone: bool,
    },
    Revoke {
        rule: Rule,
        id: RuleId,
    },
    UntagRule {
        rule: Rule,
        id: RuleId,
    },
    UntagGroup,
    DeleteGroup,
    CompleteHook(HookWait),
    Heartbeat(HookWait),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StepResult {
    #[default]
    Skipped,
    Done,
    /// AWS says that it was already so.
    Needless,
    Failed(Fault),
    /// AWS wants the member's zone, and nobody knows it.
    ZoneUnknown,
    /// A group of that name appeared, and it is someone else's.
    NotOwned,
}

/// What came of a plan's steps.
#[derive(Debug, Default)]
pub struct Applied {
    /// In the order of the steps.
    pub results: Vec<StepResult>,
    /// The ARNs of the groups that were created.
    pub created: BTreeMap<GroupKey, String>,
    /// The groups for which AWS asked for the zones of outside addresses.
    pub zone_fallbacks: BTreeSet<GroupKey>,
}

impl From<Lookup<()>> for StepResult {
    fn from(reply: Lookup<()>) -> Self {
        match reply {
            Ok(()) => Self::Done,
            Err(fault) if fault.kind == FaultKind::AlreadySo => Self::Needless,
            Err(fault) => Self::Failed(fault),
        }
    }
}

impl StepResult {
    pub fn succeeded(&self) -> bool {
        matches!(self, Self::Done | Self::Needless)
    }

    /// Whether AWS is sure to be as it was.
    pub fn changed_nothing(&self) -> bool {
        match self {
            Self::Done | Self::Needless => false,
            Self::Failed(fault) => !fault.may_have_happened(),
            Self::Skipped | Self::ZoneUnknown | Self::NotOwned => true,
        }
    }
}

impl Step {
    pub(super) fn new(
        binding: &Name,
        resource: Resource,
        scope: &Scope,
        op: Op,
        reason: impl Into<String>,
    ) -> Self {
        let (bindings, scope, reason) = (vec![binding.clone()], scope.clone(), reason.into());
        Self {
            bindings,
            resource,
            scope,
            op,
            reason,
            after: Vec::new(),
            then: None,
            repair: false,
        }
    }

    /// None for bookkeeping, which changes no target, rule or setting.
    pub fn change(&self) -> Option<Change> {
        let action = match self.op {
            Op::CreateGroup { .. } => Action::CreateTargetGroup,
            Op::SetHealthCheck { .. } | Op::SetAttributes(_) | Op::TagGroup(_) => {
                Action::ModifyTargetGroup
            }
            Op::Authorize { .. } => Action::Authorize,
            Op::Register { .. } => Action::Register,
            Op::Deregister { .. } => Action::Deregister,
            Op::Revoke { .. } => Action::Revoke,
            Op::DeleteGroup => Action::DeleteTargetGroup,
            Op::CompleteHook(_) => Action::CompleteLifecycleAction,
            Op::UntagRule { .. } | Op::UntagGroup | Op::Heartbeat(_) => return None,
        };
        Some(Change {
            action,
            resource: self.resource.label().into(),
            subject: self.subject(),
            reason: self.reason.clone(),
        })
    }

    /// Whether this revokes a rule that counts against the same quota as the other's. IPv4 and IPv6 rules have one each.
    pub fn frees_room_for(&self, other: &Self) -> bool {
        let (Op::Revoke { rule: old, .. }, Op::Authorize { rule: new, .. }) = (&self.op, &other.op)
        else {
            return false;
        };
        self.resource == other.resource
            && old.direction == new.direction
            && old
                .peer
                .family()
                .zip(new.peer.family())
                .is_none_or(|(old, new)| old == new)
    }

    pub fn subject(&self) -> String {
        match &self.op {
            Op::CreateGroup { .. } | Op::UntagGroup | Op::DeleteGroup => {
                self.resource.label().into()
            }
            Op::SetHealthCheck { .. } => "health check".into(),
            Op::SetAttributes(_) => "attributes".into(),
            Op::TagGroup(_) => "tags".into(),
            Op::Authorize { rule, .. } | Op::Revoke { rule, .. } | Op::UntagRule { rule, .. } => {
                rule.to_string()
            }
            Op::Register { target, .. } | Op::Deregister { target, .. } => target.to_string(),
            Op::CompleteHook(wait) | Op::Heartbeat(wait) => {
                format!("{} {}", wait.instance, wait.hook)
            }
        }
    }
}

impl Op {
    pub fn rule(&self) -> Option<&Rule> {
        match self {
            Self::Authorize { rule, .. }
            | Self::Revoke { rule, .. }
            | Self::UntagRule { rule, .. } => Some(rule),
            _ => None,
        }
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Register { target, .. } | Self::Deregister { target, .. } => Some(target),
            _ => None,
        }
    }

    pub(super) fn is_irreversible(&self) -> bool {
        matches!(
            self,
            Self::Deregister { .. }
                | Self::Revoke { .. }
                | Self::UntagRule { .. }
                | Self::UntagGroup
                | Self::DeleteGroup
                | Self::CompleteHook(_)
        )
    }

    pub(super) fn only_follows_members(&self) -> bool {
        matches!(
            self,
            Self::Register { .. } | Self::Deregister { gone: true, .. } | Self::Heartbeat(_)
        )
    }
}
