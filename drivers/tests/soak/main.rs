//! Mixed traffic among four processes, under random cuts, stops and kills.
//!
//! ```sh
//! SOAK_TIME=30min SOAK_SEED=7 cargo test --test soak -- --ignored --nocapture
//! ```
//!
//! The defaults are 20 s and seed 0. A seed fixes the faults and their order, but not what they hit.

mod audit;
mod faults;
mod footprint;
mod hosts;
mod job;
mod plan;
mod report;
mod traffic;
mod worker;

use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use audit::Audits;
use faults::{Fault, KINDS};
use job::Job;

/// Each of these must be counted by a process that is never killed. The run goes on until they are.
const MUST_HAPPEN: [&str; 12] = [
    "sends.eager",
    "sends.rendezvous",
    "sends.synchronous",
    "sends.copied",
    "receives.wildcard",
    "receives.probed",
    "receives.claimed",
    "requests.failed",
    "path.envelope_returned",
    "path.chunk_returned",
    "path.reply_returned",
    "path.envelope_reordered",
];

/// How much longer than its time a run may go on for that.
const OVERTIME: Duration = Duration::from_secs(300);

/// One fault on a sound job, which must be felt and survived, and then a flurry of others on top.
fn episode(job: &mut Job, rng: &mut Pcg64Mcg, kind: faults::Kind) {
    let first = Fault::random(kind, rng);
    first.strike(job);
    job.wait_until(&format!("{first:?} is felt"), |job| first.is_felt(job));
    audit::assert_moves(job);

    let mut standing = vec![first];
    for _ in 0..rng.random_range(0..6) {
        if standing.is_empty() || rng.random_ratio(2, 3) {
            let fault = Fault::random(*KINDS.choose(rng).unwrap(), rng);
            fault.strike(job);
            standing.push(fault);
        } else {
            standing.swap_remove(rng.random_range(0..standing.len())).mend(job);
        }
        // The longest outlast the timeouts of silence, idleness and patience.
        let longest =
            if rng.random_ratio(1, 32) { 5000 } else { *[5, 50, 300].choose(rng).unwrap() };
        std::thread::sleep(Duration::from_millis(rng.random_range(0..longest)));
    }
    while !standing.is_empty() {
        standing.swap_remove(rng.random_range(0..standing.len())).mend(job);
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn soak() {
    if let Ok(rank) = std::env::var(job::RANK) {
        return worker::run(rank.parse().unwrap());
    }
    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.into());
    let time = humantime::parse_duration(&setting("SOAK_TIME", "20s")).expect("SOAK_TIME");
    let seed = setting("SOAK_SEED", "0").parse().expect("SOAK_SEED");
    println!("seed {seed}, for {time:?}");

    let (began, mut rng, mut job) = (Instant::now(), Pcg64Mcg::seed_from_u64(seed), Job::start());
    let mut audits = Audits::begin(&mut job);
    let (mut episodes, mut kinds) = (0, Vec::new());
    loop {
        let missing = MUST_HAPPEN.iter().find(|name| job.total(name) == 0);
        if began.elapsed() >= time && episodes >= KINDS.len() && missing.is_none() {
            break;
        }
        assert!(began.elapsed() < time + OVERTIME, "{episodes} episodes, and no {missing:?}");
        if kinds.is_empty() {
            kinds = KINDS.to_vec();
        }
        let kind = kinds.swap_remove(rng.random_range(0..kinds.len()));
        episode(&mut job, &mut rng, kind);
        audits.take(&mut job);
        episodes += 1;
    }

    println!("{episodes} episodes in {:.0?}; faults: {:?}", began.elapsed(), job.struck);
    println!("the two processes that were never killed counted:");
    let totals = ["receives.all", "receives.bytes", "restarts"].iter().chain(&MUST_HAPPEN);
    totals.for_each(|name| println!("  {name}: {}", job.total(name)));
    print!("{audits}");
    job.close();
}
