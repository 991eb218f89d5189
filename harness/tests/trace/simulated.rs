use std::ops::ControlFlow;

use rerail_harness::sim::Scenario;
use rerail_harness::trace::{Mode, Writer, replay};

use crate::{check, simulate};

#[test]
fn random_runs_replay_with_no_difference_whether_or_not_they_are_observed() {
    for seed in 0..150 {
        let trace = simulate(seed);
        let report = check(&trace).unwrap();
        assert!(report.is_faithful() && !report.cut_short, "seed {seed}: {report:#?}");
        assert!(report.steps > 0 && report.ends.len() >= 2, "seed {seed}");
        let observed = replay(&trace[..], Mode::Observe, |_| ControlFlow::Continue(()));
        assert_eq!(observed.unwrap(), report, "seed {seed}");
    }
}

#[test]
fn recording_changes_nothing_and_a_seed_gives_the_same_bytes() {
    let mut delivered = 0;
    for seed in 0..40 {
        let (scenario, writer) = (Scenario::random(seed), Writer::default());
        // A recorder closes the inlet, so this also shows that the inlet does as `arrive` does.
        let mut plain = scenario.run().unwrap();
        delivered += plain.coverage.faults.insert("inlet_delivered", 0).unwrap();
        assert_eq!(scenario.record(&writer).unwrap(), plain, "seed {seed}");
        assert!(writer.bytes() == simulate(seed), "seed {seed}");
    }
    assert!(delivered > 0);
}
