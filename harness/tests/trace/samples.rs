//! The stored forms of a trace. `REWRITE=1 cargo test --test trace samples` writes those of the
//! present versions anew. Those of a released version must never change.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rerail_core::trace::Note;
use rerail_core::trace::read::{Call, FORMAT, Head, LAYOUT, LinkName, Outcome, schema};
use rerail_harness::sim::Scenario;
use rerail_harness::trace::Writer;
use sha2::{Digest, Sha256};

use crate::command::rerail;
use crate::{bare, check, layout};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/trace/samples")
}

/// What is stored under `name`, which becomes `present` if that is asked for.
fn sample(name: &str, present: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    let path = folder().join(name);
    if std::env::var_os("REWRITE").is_some() {
        fs::write(&path, present()).unwrap();
    }
    fs::read(&path).unwrap_or_else(|_| panic!("{name} is missing: see the head of this file"))
}

fn stored_lines(name: &str, present: &BTreeSet<String>) -> BTreeSet<String> {
    let text =
        sample(name, || present.iter().flat_map(|line| line.bytes().chain(*b"\n")).collect());
    String::from_utf8(text).unwrap().lines().map(Into::into).collect()
}

#[test]
fn the_snapshot_has_the_layout_of_its_version() {
    let present = layout::of::<schema::Item>();
    let stored = stored_lines(&format!("layout-{LAYOUT}.txt"), &present);
    let changed: Vec<_> = present.symmetric_difference(&stored).collect();
    assert!(changed.is_empty(), "raise `LAYOUT`, and rewrite the samples: {changed:#?}");
}

#[test]
fn the_records_have_only_gained_variants() {
    let present = layout::of::<(Head, LinkName, Note, Call, Outcome)>();
    let stored = stored_lines(&format!("format-{FORMAT}.txt"), &present);
    let lost: Vec<_> = stored.difference(&present).collect();
    assert!(lost.is_empty(), "keep these as they were, and add new variants last: {lost:#?}");
}

/// Returns the trace of a run in which inline frames are lost and handed back.
fn inline_sends() -> Vec<u8> {
    let file = br#"
        version = 1
        rail = [{ kind = "tcp", inline_room = "1 KiB" }]
        settings = { idle_timeout = "5ms" }
        traffic = [{ size = 8 }, { at = "1ms", size = 8, count = 3, copied = true }]
        fault = { kind = "reset", on = "envelope", nth = 3 }
    "#;
    let writer = Writer::default();
    let outcome = Scenario::from_toml(file).unwrap().record(&writer).unwrap();
    assert_eq!(outcome.coverage.faults["inline_resent"], 3);
    writer.bytes()
}

/// A sample need not replay with no difference, as the core may have learnt to do better.
#[test]
fn every_stored_trace_opens_whole_prints_as_it_did_and_can_be_viewed() {
    let digest = |trace: &Path| {
        let printed = rerail(&["replay", "--recorded", "--json"], trace, 0).0;
        format!("{:x}\n", Sha256::digest(printed)).into_bytes()
    };
    let traces: [(_, fn() -> _); 3] =
        [("", bare::exchange), ("-mid-transfer", bare::mid_transfer), ("-inline", inline_sends)];
    for (suffix, trace) in traces {
        let name = format!("format-{FORMAT}-layout-{LAYOUT}{suffix}");
        sample(&format!("{name}.trace"), trace);
        sample(&format!("{name}.sha256"), || digest(&folder().join(format!("{name}.trace"))));
    }

    for path in fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "trace") {
            let ends = check(&fs::read(&path).unwrap()).unwrap().ends;
            let opens = ends.iter().all(|end| !end.other_layout);
            assert!(opens, "`restore` must convert the snapshots of {path:?}");
            assert_eq!(digest(&path), fs::read(path.with_extension("sha256")).unwrap(), "{path:?}");
            assert!(rerail(&["view", "-o", "-"], &path, 0).0.starts_with("<!doctype html>"));
        }
    }
}
