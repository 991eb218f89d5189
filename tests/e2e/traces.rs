//! Traces of real processes.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::process::{Process, number, rerail};
use crate::stream::Stream;

/// Replays each trace in a folder, and returns what the replays print.
pub fn replay_all(folder: &Path) -> Vec<String> {
    let replay = |entry: std::io::Result<fs::DirEntry>| {
        let output = rerail("replay --events").arg(entry.unwrap().path()).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && printed.ends_with("with no difference\n"), "{printed}");
        printed
    };
    fs::read_dir(folder).unwrap().map(replay).collect()
}

/// Both ends have recorded a restart and the return of that link.
pub fn assert_replays_a_cut(folder: &Path) {
    let printed = replay_all(folder);
    assert_eq!(printed.len(), 2);
    assert!(
        printed.iter().all(|it| it.contains("poll -> restart link") && !it.contains("cut short"))
    );
    assert!(printed.iter().any(|it| it.contains("is restored")));
}

#[test]
fn the_demo_replays_through_its_cut() {
    let folder = tempfile::tempdir().unwrap();
    Process::start(rerail("demo --json").env("RERAIL_TRACE", folder.path())).report();
    assert_replays_a_cut(folder.path());
}

#[test]
fn a_flight_recorder_writes_when_a_link_fails() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = rerail("demo --json");
    Process::start(demo.env("RERAIL_TRACE", folder.path()).env("RERAIL_TRACE_KEEP", "1MiB"))
        .report();
    assert!(replay_all(folder.path()).iter().any(|it| it.contains("poll -> restart link")));
}

#[test]
fn the_trace_of_a_killed_process_replays_and_says_that_it_is_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let receiver = crate::process::recv("", "-");
    let mut send = rerail(&format!("send --to {} --json -", receiver.address()));
    let stream = Stream::start(Process::start(send.env("RERAIL_TRACE", folder.path())), receiver);
    crate::process::wait_until("the trace has a chunk", || {
        stream.assert_flows();
        let mut files = fs::read_dir(folder.path()).unwrap();
        files.any(|file| file.unwrap().metadata().unwrap().len() > 10_000)
    });
    stream.sender.signal(Signal::KILL);
    drop(stream);
    let [printed] = &replay_all(folder.path())[..] else { panic!("there is not one trace") };
    assert!(printed.contains("Chunk") && printed.contains("cut short"));
}

#[test]
fn bench_measures_the_rate_with_and_without_recording() {
    let folder = tempfile::tempdir().unwrap();
    let mut bench = rerail("bench recording --seconds 0.05 --json");
    let report = Process::start(bench.env("TMPDIR", folder.path())).report();
    let recordings = report["recording"].as_array().unwrap();
    assert!(recordings.iter().all(|it| number(&it["rate"]["median"]) > 0.0));
    assert!(recordings.iter().map(|it| &it["mode"]).eq(&[
        json!("off"),
        json!("whole"),
        json!("flight")
    ]));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
