//! The model checker, on spaces that take a moment. `tests/planted` shows that it finds bugs.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::process::{Command, Output};

use rerail_harness::model::{Outcome, Space, Transport};
use rerail_harness::sim::Rule;
use rerail_harness::trace::{Mode, replay};

fn space(name: &str, faults: u8) -> Space {
    let mut space = Space::named(name).unwrap();
    space.bounds.faults = faults;
    space
}

fn passes(space: Space, threads: usize) -> Outcome {
    let outcome = space.check(threads, |_| {});
    let steps = outcome.counterexample.as_ref().map(|found| (&found.violation, &found.steps));
    assert!(steps.is_none(), "{}: {steps:#?}", space.name);
    outcome
}

fn check(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_rerail")).arg("check").args(args).output().unwrap()
}

#[test]
fn every_default_space_passes_with_no_fault() {
    for default in Space::DEFAULT {
        assert!(passes(space(default.name, 0), 1).states > 2, "{}", default.name);
    }
}

#[test]
fn two_faults_reach_every_hard_case() {
    let spaces = [
        space("eager", 2),
        space("dial", 2),
        space("put-again", 2),
        space("get-again", 2),
        space("inline", 1),
        space("invite", 1),
        space("invite-idle", 1),
    ];
    let met: BTreeSet<_> = spaces.into_iter().flat_map(|space| passes(space, 1).met).collect();
    for case in [
        "hello_lost",
        "reply_lost",
        "hello_late",
        "status_lost",
        "failed_send_arrived",
        "finished_send_lost",
        "fence_late",
        "rdma_while_fencing",
        "put",
        "get",
        "inline_sent",
        "inline_resent",
        "inline_kept_after_ack",
        "knocked",
        "invited",
        "invitation_lost",
        "dials_crossed",
        "dial_yielded",
        "invited_dial_accepted",
        "dialled_while_idle",
        "restart_on_suspicion",
        "restart_on_silence",
    ] {
        assert!(met.contains(case), "{case} is not in {met:?}");
    }
}

#[test]
fn threads_do_not_change_what_is_searched() {
    let [one, three] = [1, 3].map(|threads| passes(space("send", 2), threads));
    assert!(one.states > 10_000, "too few states to share");
    assert_eq!(
        (one.states, one.transitions, one.met),
        (three.states, three.transitions, three.met)
    );
}

#[test]
fn each_bound_widens_the_search() {
    let mut space = space("eager", 1);
    space.messages = [&[1], &[]];
    (space.bounds.waits, space.bounds.detours) = (0, Some(0));
    let mut states = passes(space, 1).states;
    let widenings: [fn(&mut Space); 5] = [
        |space| space.bounds.faults = 2,
        |space| space.bounds.waits = 1,
        |space| space.bounds.detours = Some(1),
        |space| space.bounds.detours = None,
        |space| space.bounds.timers = 1,
    ];
    for widen in widenings {
        widen(&mut space);
        let before = std::mem::replace(&mut states, passes(space, 1).states);
        assert!(states > before, "{space:?}");
    }
}

#[test]
fn the_defaults_have_three_faults_on_two_links_with_each_method_in_both_directions() {
    for transport in [Transport::Stream, Transport::Put, Transport::Get] {
        let covers = |space: &Space| {
            let mixed =
                |lengths: &&[u8]| lengths.contains(&1) && lengths.iter().any(|&len| len > 1);
            space.rails.len() == 2
                && space.rails.contains(&transport)
                && space.messages.iter().all(mixed)
                && space.bounds.faults >= 3
        };
        assert!(Space::DEFAULT.iter().any(covers), "{transport}");
    }
}

#[test]
fn a_run_that_sticks_is_a_counterexample_whose_trace_replays() {
    let mut stuck = space("eager", 3);
    stuck.rails = &[];
    let found = stuck.check(2, |_| {}).counterexample.expect("nothing can arrive without a rail");
    assert_eq!(found.violation.rule, Rule::Progress);
    assert!(found.violation.dump.contains("waits for a link"), "{}", found.violation.dump);
    assert_eq!(found.steps[0], "A starts a receive");
    let report = replay(&found.trace[..], Mode::Check, |_| ControlFlow::Continue(())).unwrap();
    assert!(report.is_faithful() && !report.cut_short, "{report:#?}");
    assert_eq!(report.ends.len(), 2);
    assert!(report.steps > found.steps.len() as u64);
}

#[test]
fn the_report_gives_bounds_and_counts() {
    let args = ["--space", "get", "--space", "knock", "--faults", "1"];
    let output = check(&[&args[..], &["--json"]].concat());
    assert_eq!(output.status.code(), Some(0));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let (get, states) = (&report["spaces"][0], passes(space("get", 1), 1).states);
    assert_eq!(
        (&get["name"], &get["faults"], &get["states"]),
        (&"get".into(), &1.into(), &states.into())
    );
    assert_eq!(report["spaces"][1]["name"], "knock");
    assert!(report["counterexample"].is_null());
    let text = String::from_utf8(check(&args).stdout).unwrap();
    assert!(text.contains(&format!("spaces: 2, states: {}, ", report["states"])), "{text}");
}

#[test]
fn bad_usage_is_status_2() {
    let bad: [&[&str]; 4] = [
        &["--space", "none"],
        &["--faults", "9"],
        &["--threads", "0"],
        &["--deep", "--space", "get"],
    ];
    for args in bad {
        let output = check(args);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{args:?}");
    }
}
