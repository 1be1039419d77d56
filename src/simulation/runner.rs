//! Plays one seed: a storm of changes and faults, then calm, in which sweeps alone must converge.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::convergence::Goal;
use super::document::Document;
use super::faults::{Link, chance, pick};
use super::schedule::{state_change, sweep};
use super::stage::{Coverage, FUNCTIONS, Run, START, Seen, Stage};
use super::wants::every_binding;
use super::world::{ACCOUNT, BINDINGS, Item, REGION};
use crate::plan::TagCheck;
use crate::reconcile::{Answer, Reconciler};
use crate::settings::{Parameters, Settings};
use crate::store::Stored;
use crate::time::Timestamp;
use crate::trigger;

const DISTURBANCES: std::ops::Range<usize> = 8..28;
const RUN_TIME: Duration = Duration::from_mins(1);
const BETWEEN_SWEEPS: Duration = Duration::from_mins(5);
/// A swap takes the most: register, deregister, close rules, each perhaps after an approval, and one to see it done.
const MOST_SWEEPS: usize = 8;

type Function = Box<Reconciler<Link, Link>>;

pub struct Outcome {
    pub violation: Option<String>,
    pub coverage: Coverage,
    pub trace: String,
}

struct Invocation {
    future: LocalBoxFuture<'static, (Function, Stored<Answer>)>,
    payload: Value,
    deadline: Timestamp,
}

#[derive(Default)]
struct Runner {
    stage: Rc<RefCell<Stage>>,
    /// Processes between invocations, each with its own caches.
    warm: [Option<Function>; FUNCTIONS],
    busy: [Option<Invocation>; FUNCTIONS],
}

pub fn simulate(seed: u64, traced: bool) -> Outcome {
    fastrand::seed(seed);
    let stage = Stage {
        now: START,
        rule_quota: pick(&[60, 60, 60, 4]),
        fault_rate: pick(&[0, 10, 30, 80]),
        trace: traced.then(|| format!("seed {seed}\n")),
        ..Stage::default()
    };
    let mut runner = Runner {
        stage: Rc::new(RefCell::new(stage)),
        ..Runner::default()
    };
    let played = catch_unwind(AssertUnwindSafe(|| {
        runner.storm();
        for goal in [Goal::AsLeft, Goal::Exact, Goal::Empty] {
            runner.converge(goal);
        }
    }));
    let stage = runner.stage.take();
    let violation = stage
        .violation
        .or_else(|| played.is_err().then(|| "a panic".into()));
    Outcome {
        violation,
        coverage: stage.coverage,
        trace: stage.trace.unwrap_or_default(),
    }
}

impl Runner {
    fn is_idle(&self) -> bool {
        self.busy.iter().all(Option::is_none)
    }

    fn has_failed(&self) -> bool {
        self.stage.borrow().violation.is_some()
    }

    fn storm(&mut self) {
        self.stage.borrow_mut().populate();
        let (mut left, mut next) = (
            fastrand::usize(DISTURBANCES),
            START + Duration::from_secs(pick(&[0, 40])),
        );
        while left > 0 && !self.has_failed() {
            let mut stage = self.stage.borrow_mut();
            let idle = self.is_idle();
            let time = if idle {
                stage
                    .queue
                    .iter()
                    .map(|(due, _)| *due)
                    .fold(next, Timestamp::min)
                    .since(stage.now)
            } else if fastrand::u32(..20_000) < stage.fault_rate {
                // Some stalls end in the last tenth of a run's time, when it must stop and record.
                Duration::from_secs(fastrand::u64(pick(&[5, 5, 54])..58))
            } else {
                Duration::from_millis(fastrand::u64(1..20))
            };
            stage.pass(time);
            // Changes matter most in the middle of a run.
            if stage.now >= next || (!idle && fastrand::u32(..150) == 0) {
                stage.disturb();
                left -= 1;
                next = stage.now
                    + Duration::from_millis(fastrand::u64(..pick(&[300, 5_000, 30_000, 90_000])));
            }
            let (run, due) = (
                fastrand::usize(..FUNCTIONS),
                stage.queue.iter().position(|(due, _)| *due <= stage.now),
            );
            let payload = due
                .filter(|_| self.busy[run].is_none())
                .map(|position| stage.queue.swap_remove(position).1);
            drop(stage);
            if let Some(payload) = payload {
                self.start(run, payload);
            }
            self.step();
        }
        self.finish();
        self.stage.borrow_mut().fault_rate = 0;
    }

    fn start(&mut self, run: usize, payload: Value) {
        let mut stage = self.stage.borrow_mut();
        stage.note(format_args!("run {run}: starts with {payload}"));
        stage.count(Seen::Run);
        if !self.is_idle() {
            stage.count(Seen::Overlap);
        }
        let deadline = stage.now + RUN_TIME;
        stage.runs[run] = Run {
            began: stage.moment(),
            started: stage.now,
            cutoff: deadline,
            ..Run::default()
        };
        let mut function = self.warm[run].take().unwrap_or_else(|| {
            let link = Link {
                stage: Rc::clone(&self.stage),
                run,
            };
            let (account, region) = (ACCOUNT.into(), REGION.into());
            let settings = Settings {
                stack: "lbsync".into(),
                account,
                region,
                parameters: Parameters::default(),
            };
            Box::new(Reconciler::new(
                link.clone(),
                link,
                settings,
                TagCheck::LeftToIam,
            ))
        });
        let request = trigger::parse(&payload).unwrap();
        assert!(
            request.failures.is_empty() && !request.triggers.is_empty(),
            "{payload}"
        );
        let future = Box::pin(async move {
            let answer = Box::pin(function.handle(request, deadline)).await;
            (function, answer)
        });
        self.busy[run] = Some(Invocation {
            future,
            payload,
            deadline,
        });
    }

    /// Lets each invocation go on to its next calls, or not.
    fn step(&mut self) {
        for run in 0..FUNCTIONS {
            let Some(invocation) = self.busy[run].as_mut().filter(|_| chance(80)) else {
                continue;
            };
            // Lambda kills a function at its deadline, and the leases count on that.
            let overdue = self.stage.borrow().now >= invocation.deadline;
            let progress = if overdue {
                Poll::Pending
            } else {
                invocation
                    .future
                    .as_mut()
                    .poll(&mut Context::from_waker(Waker::noop()))
            };
            let mut stage = self.stage.borrow_mut();
            let answer = match progress {
                Poll::Pending if !overdue && !stage.runs[run].crashed => continue,
                Poll::Pending => Err("is killed".to_owned()),
                Poll::Ready((function, answer)) => {
                    self.warm[run] = Some(function);
                    answer.map_err(|error| format!("fails: {error}"))
                }
            };
            let payload = self.busy[run].take().map(|invocation| invocation.payload);
            match answer {
                Ok(answer) => stage.conclude(run, &answer),
                Err(how) => {
                    stage.note(format_args!("run {run}: {how}"));
                    let retry = stage.now + Duration::from_secs(fastrand::u64(1..90));
                    stage.queue.extend(
                        payload
                            .filter(|payload| !is_removal(payload) && chance(50))
                            .map(|payload| (retry, payload)),
                    );
                }
            }
        }
    }

    fn finish(&mut self) {
        while !self.is_idle() {
            self.stage.borrow_mut().pass(Duration::from_millis(1));
            self.step();
        }
    }

    /// Returns whether the run wrote anything.
    fn run_alone(&mut self, payload: Value) -> bool {
        let before = self.stage.borrow().writes;
        self.start(fastrand::usize(..FUNCTIONS), payload);
        self.finish();
        self.stage.borrow().writes > before
    }

    /// Every event and follow-up is lost from here on: the sweep alone must be enough.
    fn converge(&mut self, goal: Goal) {
        self.stage.borrow_mut().aim_for(goal);
        for _ in 0..MOST_SWEEPS {
            if self.has_failed() {
                return;
            }
            let mut stage = self.stage.borrow_mut();
            stage.pass(BETWEEN_SWEEPS);
            every_binding()
                .filter(|_| goal == Goal::Exact)
                .for_each(|binding| stage.approve(binding));
            drop(stage);
            let wrote = self.run_alone(sweep());
            // At the quota, a rule that does not fit is tried again at every sweep.
            let at_quota = self.stage.borrow().is_at_quota();
            if (!wrote || at_quota) && self.stage.borrow().shortfall(goal).is_none() {
                if !at_quota {
                    self.check_quiet();
                }
                return;
            }
        }
        let mut stage = self.stage.borrow_mut();
        let violation = match stage.shortfall(goal) {
            Some(shortfall) => {
                format!("invariant 3: after {MOST_SWEEPS} sweeps ({goal:?}), {shortfall}")
            }
            None => {
                format!("invariant 4: the world is converged ({goal:?}), and sweeps keep writing")
            }
        };
        stage.fail(violation);
    }

    /// Invariant 4: once converged, a run writes nothing, whatever its trigger and whichever caches it has.
    fn check_quiet(&mut self) {
        let machine = fastrand::choice(self.stage.borrow().world.machines.iter())
            .unwrap()
            .id
            .clone();
        let wrote = self.run_alone(if chance(50) {
            json!({"reconcile": "all"})
        } else {
            state_change(&machine, None)
        });
        let mut stage = self.stage.borrow_mut();
        stage.count(Seen::QuietRun);
        if wrote {
            stage.fail("invariant 4: the world is converged, and a run writes".into());
        }
    }
}

fn is_removal(payload: &Value) -> bool {
    payload["Records"][0]["eventName"] == "REMOVE"
}

impl Stage {
    fn conclude(&mut self, run: usize, answer: &Answer) {
        for status in answer.bindings.iter().map(|outcome| &outcome.status) {
            self.note(format_args!(
                "run {run}: ends with {} {:?}",
                status.name, status.phase
            ));
            if !status.held.is_empty() {
                self.count(Seen::Hold);
            }
            if !answer.deferred.contains(&status.name) {
                self.certify(
                    run,
                    BINDINGS
                        .iter()
                        .position(|name| **name == *status.name)
                        .unwrap(),
                );
            }
        }
    }

    fn is_at_quota(&self) -> bool {
        let wanted = every_binding().filter(|binding| self.world.enforced(*binding).is_some());
        let mut wanted = wanted.flat_map(|binding| self.world.rules_of(binding));
        wanted.any(|(group, rule)| {
            self.world.rules[group].len() >= self.rule_quota
                && !self.world.rules[group].contains_key(&rule)
        })
    }

    fn aim_for(&mut self, goal: Goal) {
        self.note(format_args!("--- calm, until the world is {goal:?}"));
        match goal {
            Goal::AsLeft => {}
            Goal::Exact => {
                self.rule_quota = usize::MAX;
                self.change(|world| {
                    Rc::make_mut(&mut world.names)
                        .iter_mut()
                        .for_each(|name| name.outage = None);
                });
                for binding in every_binding() {
                    self.set_paused(binding, false);
                    let stored = self.world.bindings[binding].clone();
                    if let (Item::Valid | Item::Invalid, Some(document)) =
                        (stored.item, stored.last_valid)
                        && self.world.enforced(binding).is_none()
                    {
                        self.store_document(
                            binding,
                            Document {
                                observes: false,
                                ..(*document).clone()
                            },
                        );
                    }
                }
            }
            Goal::Empty => every_binding().for_each(|binding| self.delete(binding, true)),
        }
    }
}
