//! What came of the steps at hooks, for the bindings' reports.

use super::op::{HookOp, HooksPlan};
use crate::outputs::report::{Reports, Retry};
use crate::outputs::step::StepResult;
use crate::settings::Settings;

pub fn report_results(plan: &HooksPlan, settings: &Settings, reports: &mut Reports) {
    for step in &plan.steps {
        step.tell(reports, |report| match (&step.op, &step.result) {
            (HookOp::Complete(wait), StepResult::Done | StepResult::Needless) => {
                report.hooks_done.insert(wait.clone());
            }
            (HookOp::Complete(_), StepResult::Failed(fault)) => {
                step.report_failure(report, fault, settings);
                report.retry = Retry::AtHook;
            }
            (HookOp::Heartbeat(wait, next), StepResult::Done | StepResult::Needless) => {
                report.heartbeats.insert(wait.clone(), *next);
            }
            (HookOp::Heartbeat(..), StepResult::Failed(fault)) => {
                step.report_failure(report, fault, settings);
            }
            _ => {}
        });
    }
}
