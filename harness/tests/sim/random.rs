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

#[test]
fn a_fuzzers_bytes_make_the_choices_of_a_run_of_two_peers() {
    let (low, high) = (Scenario::from_choices(&[0; 400]), Scenario::from_choices(&[250; 400]));
    assert_eq!(
        (low.rails.len(), high.rails.len(), low.peers.len(), high.peers.len()),
        (1, 3, 2, 2)
    );
    assert!(low.run().is_ok() && high.run().is_ok());
}
