//! `rerail replay` and `rerail view`, as their users meet them.

use std::path::Path;
use std::process::Command;

use rerail_core::trace::read::{BlockKind, LAYOUT};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::bare::exchange;
use crate::{bodies, forge};

/// Returns standard output and standard error.
#[track_caller]
pub fn rerail(arguments: &[&str], file: &Path, status: i32) -> (String, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_rerail")).args(arguments).arg(file).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
    (stdout, stderr)
}

#[track_caller]
fn run(words: &str, trace: &[u8], status: i32) -> (String, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, trace).unwrap();
    rerail(&words.split(' ').collect::<Vec<_>>(), file.path(), status)
}

/// The events that `replay --json` prints, without its report.
fn events(options: &str, trace: &[u8]) -> Vec<Value> {
    let printed = run(&format!("replay --json {options}"), trace, 0).0;
    let mut lines: Vec<Value> =
        printed.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(lines.pop().unwrap()["cut_short"], false);
    lines
}

#[test]
fn a_simulation_is_recorded_with_its_faults() {
    let file = NamedTempFile::new().unwrap();
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/field-black-hole.toml");
    rerail(&["sim", scenario, "--trace"], file.path(), 0);
    let printed = rerail(&["replay", "--link", "0"], file.path(), 0).0;
    assert!(printed.contains("FAULT"), "{printed}");
    assert!(printed.ends_with("of 2 ends replayed with no difference\n"));
}

#[test]
fn filters_leave_the_events_of_a_peer_a_link_or_a_request() {
    let trace = exchange();
    let all = events("--events", &trace);
    for (options, field, value) in
        [("--peer 1", "peer", 1), ("--link 0", "link", 0), ("--end 1", "end", 1)]
    {
        let expected: Vec<_> = all.iter().filter(|event| event[field] == value).cloned().collect();
        assert!(expected.len() > 20 && expected.len() < all.len());
        assert!(events(options, &trace) == expected, "{options}");
    }
    // The seventh send is the long one.
    let life = run("replay --end sender --request s7", &trace, 0).0;
    let mut lines = life.lines();
    for part in ["send 100000 bytes to peer 1", "Envelope", "Chunk", "poll -> sent"] {
        assert!(lines.any(|line| line.contains(part) && line.contains("[s7]")), "{part}: {life}");
    }
    assert_eq!(life.matches(": send ").count(), 1);
}

#[test]
fn it_stops_at_a_step_and_dumps_the_state_there() {
    let trace = exchange();
    let is_long = |event: &&Value| event["call"]["send"]["len"] == 100_000;
    let step = events("--events", &trace).iter().find(is_long).unwrap()["step"].as_u64().unwrap();
    let dump = |step| run(&format!("replay --stop {step}"), &trace, 0).0;
    assert!(
        dump(step).contains("of 100000 bytes to peer 1")
            && !dump(step - 1).contains("100000 bytes to")
    );
    let states = events(&format!("--stop {step} --end sender"), &trace);
    let items = states.last().unwrap()["state"].as_array().unwrap();
    assert_eq!(items.iter().filter(|item| item.get("Send").is_some()).count(), 5);
    assert!(run("replay --stop 99999", &trace, 2).1.contains("there is no step 99999"));
}

/// Makes the sender's first step seem to have failed.
fn with_a_difference(mut trace: Vec<u8>) -> Vec<u8> {
    let first = bodies(&trace, BlockKind::Records)[2].clone();
    forge(&mut trace, BlockKind::Records, first, |body| {
        // `set_rail` succeeded.
        let at = body.windows(3).position(|bytes| bytes == [0x18, 2, 1]).unwrap();
        body[at + 2] = 0;
    });
    trace
}

#[test]
fn the_first_difference_is_shown_with_both_outcomes() {
    let printed = run("replay", &with_a_difference(exchange()), 1).0;
    assert!(printed.starts_with("step 1 of sender differs\n  call:     SetRail"), "{printed}");
    assert!(
        printed.contains("recorded: Holds(false)\n  replayed: Holds(true)\n1 step of"),
        "{printed}"
    );
}

#[test]
fn a_difference_does_not_limit_the_view() {
    for trace in [exchange(), include_bytes!("samples/format-1-layout-1.trace").to_vec()] {
        let said = |trace: &[u8]| run("view -o -", trace, 0).1;
        assert_eq!(said(&with_a_difference(trace.clone())), said(&trace));
    }
}

#[test]
fn a_trace_of_another_layout_is_printed_and_viewed_but_not_replayed() {
    let mut trace = exchange();
    let printed = run("replay --recorded", &trace, 0).0;
    for (kind, len, byte) in [(BlockKind::Head, 1, LAYOUT as u8 + 1), (BlockKind::State, 50, 0xff)]
    {
        for body in bodies(&trace, kind) {
            forge(&mut trace, kind, body, |body| body[..len].fill(byte));
        }
    }
    assert!(run("replay", &trace, 1).0.contains("sender cannot be replayed"));
    assert_eq!(run("replay --recorded", &trace, 0).0, printed);
    let said = run("view -o -", &trace, 0).1;
    assert!(said.contains("when it began is unknown") && !said.contains("\n0 events"), "{said}");
}

#[test]
fn a_bad_file_gets_a_clear_error() {
    let mut trace = exchange();
    assert!(run("replay", &trace[..trace.len() / 2], 0).0.contains("cut short"));
    assert!(run("replay --end nobody", &trace, 2).1.contains("\"sender\", \"receiver\""));
    assert!(run("view -o - --from 2 --to 1", &trace, 2).1.contains("--to is before --from"));
    let middle = trace.len() / 2;
    trace[middle] ^= 1;
    for command in ["replay", "view -o -"] {
        assert!(run(command, &trace, 2).1.contains("it is damaged at byte"));
        assert!(run(command, b"version = 1\n", 2).1.contains("not a rerail trace"));
        assert!(run(command, b"\x89RERAIL\x63", 2).1.contains("it has format 99"));
    }
    assert!(rerail(&["replay"], Path::new("no such trace"), 2).1.contains("no such trace"));
}

#[test]
fn a_view_does_not_replace_its_trace() {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, exchange()).unwrap();
    rerail(&["view", "-o", file.path().to_str().unwrap()], file.path(), 2);
    assert!(std::fs::read(&file).unwrap() == exchange());
}
