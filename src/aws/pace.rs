//! Keeps calls under AWS's request quotas, which the whole account shares.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

/// Which of AWS's token buckets a call draws on.
#[derive(Clone, Copy)]
pub enum Quota {
    /// Reads of EC2 and Auto Scaling are few and batched, far below their quotas.
    Ample,
    ElbRead,
    ElbTargets,
    ElbGroups,
    Write,
}

/// The buckets of one account and Region, each a little smaller and slower than AWS's.
pub struct Pace {
    elb: Bucket,
    elb_targets: Bucket,
    elb_groups: Bucket,
    writes: Bucket,
    /// Calls in flight can reach AWS in a bunch, so burst and this together stay within AWS's 40.
    elb_in_flight: Semaphore,
    other_in_flight: Semaphore,
}

struct Bucket {
    burst: u32,
    interval: Duration,
    /// When the bucket will be full again.
    full_at: Cell<Instant>,
}

impl Bucket {
    fn new(burst: u32, millis_apart: u64) -> Self {
        Self {
            burst,
            interval: Duration::from_millis(millis_apart),
            full_at: Cell::new(Instant::now()),
        }
    }

    async fn take(&self) {
        let now = Instant::now();
        self.full_at
            .set(self.full_at.get().max(now) + self.interval);
        if let Some(turn) = self
            .full_at
            .get()
            .checked_sub(self.interval * self.burst)
            .filter(|turn| *turn > now)
        {
            sleep_until(turn).await;
        }
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            elb: Bucket::new(30, 110),
            elb_targets: Bucket::new(16, 270),
            elb_groups: Bucket::new(16, 360),
            writes: Bucket::new(40, 220),
            elb_in_flight: Semaphore::new(8),
            other_in_flight: Semaphore::new(8),
        }
    }
}

impl Pace {
    /// Waits for the call's turn. Hold the result until it is answered.
    pub async fn turn(&self, quota: Quota) -> Option<SemaphorePermit<'_>> {
        let (in_flight, buckets) = match quota {
            Quota::Ample => (&self.other_in_flight, [None, None]),
            Quota::Write => (&self.other_in_flight, [Some(&self.writes), None]),
            Quota::ElbRead => (&self.elb_in_flight, [None, Some(&self.elb)]),
            Quota::ElbTargets => (
                &self.elb_in_flight,
                [Some(&self.elb_targets), Some(&self.elb)],
            ),
            Quota::ElbGroups => (
                &self.elb_in_flight,
                [Some(&self.elb_groups), Some(&self.elb)],
            ),
        };
        let permit = in_flight.acquire().await.ok();
        for bucket in buckets.into_iter().flatten() {
            bucket.take().await;
        }
        permit
    }
}
