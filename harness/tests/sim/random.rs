use rerail_harness::sim::{Coverage, Scenario};

#[test]
fn random_runs_keep_the_promise_and_reach_every_fault_and_path() {
    let mut coverage = Coverage::default();
    for seed in 0..800 {
        match Scenario::random(seed).run() {
            Ok(outcome) => coverage.add(outcome.coverage),
            Err(violation) => panic!("seed {seed}: {violation}"),
        }
    }
    assert_eq!(coverage.unreached(), [""; 0]);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let run = |seed| Scenario::random(seed).run();
    for seed in 0..30 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed), run(seed + 30));
    }
}

/// Each of these broke a rule once, as long as `Scenario::random` is what it was then.
#[test]
fn rare_runs_keep_the_promise() {
    // A deadlock in a tiny table; a stale report of exhaustion; late closes to oneself;
    // Grants that were not woken; a read that came during its link's fence.
    for seed in [17_496, 27_501, 39_095, 94_661, 46_447, 46_518, 94_130] {
        assert_eq!(
            Scenario::random(seed).run().err().map(|violation| violation.to_string()),
            None,
            "seed {seed}"
        );
    }
}
