//! A trial: one trouble lasts and nothing else goes wrong, so the healthy bindings have no excuse.

use serde_json::{Value, json};

use super::{BETWEEN_SWEEPS, Runner};
use crate::simulation::coverage::Seen;
use crate::simulation::faults::chance;
use crate::simulation::schedule::sweep;
use crate::simulation::stage::FUNCTIONS;
use crate::simulation::trouble::{LONGEST_DELAY, Trouble};

const MOST_SWEEPS: usize = 2;

impl Runner {
    pub(super) fn try_trouble(&mut self) {
        let mut stage = self.stage.borrow_mut();
        let Some(trouble) = stage.pick_trouble() else {
            return;
        };
        // The leases of runs that the storm killed are no part of this trouble.
        stage.pass(BETWEEN_SWEEPS);
        let (replaced, event) = (stage.begin_trouble(trouble), stage.make_work());
        let has_work = !stage.due_in_spite_of_trouble().is_empty();
        drop(stage);
        if trouble == Trouble::Rivalry {
            self.race();
        } else if chance(30) {
            self.run_in_trouble(event);
        }
        for _ in 0..MOST_SWEEPS {
            let run = self.run_in_trouble(sweep());
            let mut stage = self.stage.borrow_mut();
            stage.judge_reports(run);
            if stage.due_in_spite_of_trouble().is_empty() {
                break;
            }
            stage.pass(BETWEEN_SWEEPS);
        }
        let mut stage = self.stage.borrow_mut();
        if let Some((_, text)) = stage.due_in_spite_of_trouble().first() {
            let text = format!("after {MOST_SWEEPS} sweeps with {trouble:?}, {text}");
            stage.fail("stopped-by-trouble", text);
        } else if has_work {
            stage.count(Seen::ServedInTrouble);
        }
        stage.end_trouble(trouble, replaced);
    }

    /// What the run does for a healthy binding, it must do in its first seconds.
    fn run_in_trouble(&mut self, payload: Value) -> usize {
        let (run, stage) = (fastrand::usize(..FUNCTIONS), self.stage.borrow());
        let (before, limit) = (stage.world.clone(), stage.now + LONGEST_DELAY);
        let (work, trouble) = (stage.due_in_spite_of_trouble(), stage.trouble);
        drop(stage);

        self.start(run, payload);
        self.finish_by(limit);
        if !self.is_idle() {
            let at_the_limit = self.stage.borrow().possible_in_spite_of_trouble();
            self.finish();
            let mut stage = self.stage.borrow_mut();
            let left = stage.due_in_spite_of_trouble();
            // An instance that the run lets past a hook makes new work, with an event of its own.
            let has_passed = |id| before.lifecycle(id) != stage.world.lifecycle(id);
            let made_work = before.machines.iter().any(|it| has_passed(&it.id));
            let is_late = |due: &&_| {
                (work.contains(due) || !made_work)
                    && !left.contains(due)
                    && stage.is_the_runs_work(run, due)
            };
            if let Some((_, text)) = at_the_limit.iter().find(is_late) {
                let text = format!("with {trouble:?}, after {LONGEST_DELAY:?} still {text}");
                stage.fail("delayed-by-trouble", text);
            } else if at_the_limit.len() < work.len() {
                stage.count(Seen::ServedDuringHang);
            }
        }
        self.stage.borrow_mut().judge_stopped_bindings(&before);
        run
    }

    fn race(&mut self) {
        let first = fastrand::usize(..FUNCTIONS);
        let runs = [first, (first + 1) % FUNCTIONS];
        let payload = if chance(50) {
            sweep()
        } else {
            json!({"reconcile": "all"})
        };
        for run in runs {
            self.start(run, payload.clone());
        }
        self.finish();
        self.stage.borrow_mut().judge_rivals(runs);
    }
}
