//! Shrinking, tried on the failures that lying drivers cause.

use rerail_harness::sim::{Lie, Violation};

use super::*;

/// The first random run of some size in which the lie is caught.
fn failure(lie: Lie) -> (Scenario, Violation) {
    let fails = |seed| {
        let mut scenario = Scenario::random(seed);
        scenario.lie = Some(lie);
        let large =
            scenario.calls.len() > 20 && scenario.peers.len() > 2 && scenario.faults.len() > 2;
        let violation = large.then(|| scenario.run().err())??;
        Some((scenario, violation))
    };
    (0..2000).find_map(fails).expect("some seed shows the lie")
}

#[test]
fn a_failing_seed_becomes_a_small_file_that_fails_the_same_check() {
    use Lie::*;
    for lie in [
        EarlyFence,
        EndlessFence,
        ShortLanding,
        WrongTag,
        KeptRegion,
        KeptStash,
        SkippedMove,
        LooseClaim,
        FalseCancel,
        IgnoredOrder,
        UnseenMatch,
    ] {
        let (scenario, violation) = failure(lie);
        let shrunk = scenario.shrink(&violation, || true);
        let file = shrunk.scenario.to_toml();
        println!("{lie:?}: {} lines become\n{file}", scenario.to_toml().lines().count());
        let mut small = Scenario::from_toml(file.as_bytes()).unwrap();
        assert_eq!(small.run().as_ref(), Err(&shrunk.violation), "{file}");
        assert!(shrunk.minimal && shrunk.violation.is_like(&violation), "{file}");
        assert!(
            small.calls.len() <= 6 && small.faults.len() <= 2 && small.peers.len() <= 3,
            "{file}"
        );

        let still_fails =
            |less: &Scenario| less.run().is_err_and(|other| other.is_like(&violation));
        for place in 0..small.calls.len() + small.faults.len() {
            let mut less = small.clone();
            match place.checked_sub(small.calls.len()) {
                Some(fault) => drop(less.faults.remove(fault)),
                None => drop(less.calls.remove(place)),
            }
            assert!(!still_fails(&less), "{place} of\n{file}");
        }
        // It is the lie that fails it, and nothing that shrinking did.
        small.lie = None;
        run(&small);
    }
}

#[test]
fn shrinking_that_is_stopped_gives_the_best_so_far() {
    let (scenario, violation) = failure(Lie::ShortLanding);
    for limit in [0, 10] {
        let mut runs = 0;
        let shrunk = scenario.shrink(&violation, || {
            runs += 1;
            runs <= limit
        });
        assert!(
            !shrunk.minimal && runs == limit + 1 && (shrunk.scenario == scenario) == (limit == 0)
        );
        assert_eq!(shrunk.scenario.run().map(drop), Err(shrunk.violation));
    }
}
