//! Calls that get no answer. They take simulated time, as much as the run has patience for.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use super::coverage::Seen;
use super::faults::Link;
use super::stage::Run;
use crate::cloud::Patience;
use crate::fault::{Fault, FaultKind, Silence};
use crate::time::Timestamp;

/// A set of futures need not poll all of its members each time that it is polled.
const POLLS_TO_REACH_EVERY_CALL: u32 = 12;

/// What one invocation has learnt of the spoke and of the web server.
#[derive(Default)]
pub struct Waiting {
    pub is_brief: bool,
    pub has_answered: bool,
    outlasted: Vec<Patience>,
    /// The pages that have outlasted some patience, and so fail at once.
    silent_pages: Vec<(usize, Patience)>,
    /// When each unanswered call gives up.
    alarms: Vec<Timestamp>,
    /// How often the run has been polled since any other call was on its way.
    pub still_polls: u32,
}

impl Run {
    /// When it can next go on, if it only waits for calls that get no answer.
    pub fn sleeps_until(&self, now: Timestamp) -> Option<Timestamp> {
        let alarm = self.waiting.alarms.iter().copied().min()?;
        (alarm > now && self.waiting.still_polls >= POLLS_TO_REACH_EVERY_CALL).then_some(alarm)
    }
}

impl Link {
    async fn wait_in_vain(&self, silence: Silence, patience: Patience, time: Duration) -> Fault {
        let (alarm, cutoff) = {
            let mut stage = self.stage.borrow_mut();
            stage.judge_wait(self.run, time);
            let (now, run) = (stage.now, &mut stage.runs[self.run]);
            let alarm = run.cutoff.min(now + time);
            run.disturbed = true;
            run.waiting.alarms.push(alarm);
            (alarm, run.cutoff)
        };
        poll_fn(|context| {
            let mut stage = self.stage.borrow_mut();
            if stage.now < alarm {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let (now, waiting) = (stage.now, &mut stage.runs[self.run].waiting);
            waiting.alarms.retain(|other| *other > now);
            waiting.still_polls = 0;
            Poll::Ready(())
        })
        .await;
        let kind = match patience {
            _ if alarm == cutoff => FaultKind::OutOfTime,
            Patience::Brief => FaultKind::Silent(silence),
            Patience::Full => FaultKind::Unanswered,
        };
        Fault::new(kind, "no answer")
    }

    pub async fn wait_for_nameserver(&self, patience: Patience) -> Fault {
        self.stage.borrow_mut().count(Seen::NameserverHang);
        let millis = match patience {
            Patience::Brief => 300,
            Patience::Full => 3000,
        };
        self.wait_in_vain(Silence::Nameserver, patience, Duration::from_millis(millis))
            .await
    }

    pub async fn wait_for_web_server(&self, page: usize, patience: Patience) -> Fault {
        self.stage.borrow_mut().count(Seen::WebServerHang);
        let known = self.stage.borrow().runs[self.run]
            .waiting
            .silent_pages
            .clone();
        let seconds = match patience {
            _ if known.contains(&(page, patience)) => 0,
            Patience::Brief => 3,
            Patience::Full => 8,
        };
        let fault = self
            .wait_in_vain(Silence::WebServer, patience, Duration::from_secs(seconds))
            .await;
        let waiting = &mut self.stage.borrow_mut().runs[self.run].waiting;
        waiting.silent_pages.push((page, patience));
        fault
    }

    fn patience_for_spoke(&self) -> Patience {
        if self.stage.borrow().runs[self.run].waiting.is_brief {
            Patience::Brief
        } else {
            Patience::Full
        }
    }

    /// Whether the spoke's calls fail at once, since it has outlasted the present patience.
    pub fn has_given_up_on_spoke(&self) -> bool {
        let stage = self.stage.borrow();
        let outlasted = &stage.runs[self.run].waiting.outlasted;
        outlasted.contains(&self.patience_for_spoke())
    }

    pub async fn wait_for_spoke(&self, what: &str) -> Fault {
        let patience = self.patience_for_spoke();
        let has_answered = self.stage.borrow().runs[self.run].waiting.has_answered;
        let seconds = match patience {
            _ if self.has_given_up_on_spoke() => 0,
            Patience::Brief => 3,
            Patience::Full if has_answered => 20,
            Patience::Full => 10,
        };
        self.stage.borrow_mut().note(format_args!(
            "run {}: waits {seconds} s in vain for the spoke's {what}",
            self.run
        ));
        let time = Duration::from_secs(seconds);
        let fault = self.wait_in_vain(Silence::Place, patience, time).await;
        let mut stage = self.stage.borrow_mut();
        stage.runs[self.run].waiting.outlasted.push(patience);
        fault
    }
}
