//! Drives the real [`Reconciler`](crate::reconcile::Reconciler) against a cloud and a store in memory, from a seed.
//!
//! `LBSYNC_SEEDS=n` runs the first n seeds, and `LBSYNC_SEED=n` replays one and prints its trace.

mod cloud;
mod convergence;
mod deeds;
mod document;
mod faults;
mod oracle;
mod runner;
mod schedule;
mod stage;
mod store;
mod wants;
mod world;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use runner::simulate;
use stage::{Coverage, Seen};

const QUICK_SEEDS: u64 = 200;
const MOST_FAILURES: usize = 20;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number"))
    })
}

/// Runs seeds on all cores. Returns what happened, and the failures in the order of their seeds.
fn explore(seeds: u64) -> (Coverage, Vec<(u64, String)>) {
    let (next, failed) = (AtomicU64::new(0), AtomicUsize::new(0));
    let work = || {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds);
        let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
        while failed.load(Ordering::Relaxed) < MOST_FAILURES
            && let Some(seed) = take()
        {
            let outcome = simulate(seed, false);
            coverage.absorb(&outcome.coverage);
            if let Some(violation) = outcome.violation {
                failed.fetch_add(1, Ordering::Relaxed);
                eprintln!("seed {seed} fails");
                failures.push((seed, violation));
            }
        }
        (coverage, failures)
    };
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for worker in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            let (covered, found) = worker.join().unwrap();
            coverage.absorb(&covered);
            failures.extend(found);
        }
    });
    failures.sort();
    (coverage, failures)
}

#[test]
fn every_seed() {
    if let Some(seed) = setting("LBSYNC_SEED") {
        let outcome = simulate(seed, true);
        println!("{}", outcome.trace);
        assert_eq!(outcome.violation, None, "seed {seed}");
        return;
    }
    let (seeds, started) = (
        setting("LBSYNC_SEEDS").unwrap_or(QUICK_SEEDS),
        Instant::now(),
    );
    let (coverage, failures) = explore(seeds);
    if let Some((first, _)) = failures.first() {
        println!("{}", simulate(*first, true).trace);
        for (seed, violation) in &failures {
            println!("seed {seed}: {violation}");
        }
        panic!("seed {first} failed, with the trace above; replay it with LBSYNC_SEED={first}");
    }
    println!("{seeds} seeds in {:.1?}\n{coverage}", started.elapsed());
    let missed: Vec<_> = Seen::ALL
        .iter()
        .filter(|seen| coverage.of(**seen) == 0)
        .collect();
    assert!(
        missed.is_empty() || seeds < QUICK_SEEDS,
        "no seed led to {missed:?}"
    );
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    assert_eq!(simulate(1, true).trace, simulate(1, true).trace);
}
