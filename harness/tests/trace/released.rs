//! Traces that release 0.1.0 recorded, beside what it printed and drew of them. They never change.
//!
//! `whole` is a transfer between two endpoints from its start, and `simulated` a run of the
//! simulator. `flight` is a flight recording, whose snapshots are in mid-transfer.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rerail_harness::trace::{Mode, replay};
use rerail_harness::view::{Gatherer, Survey};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::command::rerail;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/trace/samples/0.1.0")
}

fn traces(prefix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let is_trace = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.starts_with(prefix) && name.ends_with(".trace")
    };
    let mut paths: Vec<_> = paths.filter(is_trace).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

#[test]
fn every_step_prints_as_it_did() {
    for path in traces("") {
        let printed = rerail(&["replay", "--recorded", "--json"], &path, 0).0;
        let stored = fs::read_to_string(path.with_extension("sha256")).unwrap();
        assert_eq!(format!("{:x}", Sha256::digest(printed)), stored.trim(), "{path:?}");
    }
}

#[test]
fn a_migrated_snapshot_has_the_requests_that_it_had() {
    for path in traces("flight") {
        let mut dump = String::new();
        let first = replay(&fs::read(&path).unwrap()[..], Mode::Check, |event| {
            dump = event.inspect(0, |engine| engine.dump().to_string()).unwrap();
            ControlFlow::Break(())
        });
        first.unwrap();
        let stored = fs::read_to_string(path.with_extension("dump")).unwrap();
        let stored: Vec<_> = stored.lines().skip_while(|line| !line.starts_with("end ")).collect();
        assert!(dump.contains("waits for"), "{dump}");
        assert_eq!(dump.lines().collect::<Vec<_>>(), stored[..dump.lines().count()], "{path:?}");
    }
}

/// An event's time, track, kind, and amount or text.
type Event = (i64, String, i64, String);

/// A message's route, context, tag and length.
type Message = (String, [i64; 4]);

/// Returns the events of a page's data, each with the numbers of its messages, and those messages.
fn unpack(packed: &[u8]) -> (BTreeMap<Event, Vec<usize>>, Vec<Message>) {
    let bytes = miniz_oxide::inflate::decompress_to_vec_zlib(packed).unwrap();
    let ([tables, events, messages], rest): ([usize; 3], _) =
        postcard::take_from_bytes(&bytes).unwrap();
    let (tables, mut rest) = rest.split_at(tables);
    let tables: Value = serde_json::from_slice(tables).unwrap();
    let mut column = |len| {
        let mut value = 0;
        let mut next = |_| {
            let (step, after): (i64, _) = postcard::take_from_bytes(rest).unwrap();
            (rest, value) = (after, value + step);
            value
        };
        (0..len).map(&mut next).collect::<Vec<_>>()
    };
    let [times, tracks, kinds, amounts, numbers] = [events; 5].map(&mut column);
    let [routes, labels @ ..] = [messages; 5].map(&mut column);
    let mut drawn = BTreeMap::<Event, Vec<usize>>::new();
    for at in 0..events {
        // The kinds from 8 on have a text. Three kinds of frame had other names in 0.1.0.
        let amount = match tables["texts"][amounts[at] as usize].as_str().filter(|_| kinds[at] >= 8)
        {
            Some("Count") => "Ack".into(),
            Some("Probe") => "Keepalive".into(),
            Some("Answer") => "KeepaliveAck".into(),
            Some(text) => text.into(),
            None => amounts[at].to_string(),
        };
        let track = tables["tracks"][tracks[at] as usize].to_string();
        drawn.entry((times[at], track, kinds[at], amount)).or_default().push(numbers[at] as usize);
    }
    let message = |at: usize| {
        (tables["routes"][routes[at] as usize].to_string(), labels.each_ref().map(|it| it[at]))
    };
    (drawn, (0..messages).map(message).collect())
}

fn view(prefix: &str) -> Vec<u8> {
    let (traces, mut survey) = (traces(prefix), Survey::default());
    traces.iter().for_each(|path| survey.add(&fs::read(path).unwrap()[..]).unwrap());
    let mut gatherer = Gatherer::new(survey, Duration::ZERO..=Duration::MAX);
    traces.iter().for_each(|path| gatherer.add(&fs::read(path).unwrap()[..]).unwrap());
    let mut page = Vec::new();
    gatherer.finish().write_page(&mut page).unwrap();
    let page = String::from_utf8(page).unwrap();
    let (_, data) = page.split_once("id=\"data\">").unwrap();
    BASE64_STANDARD.decode(data.split_once('<').unwrap().0).unwrap()
}

#[test]
fn every_event_that_was_drawn_is_drawn_for_the_same_message() {
    for name in ["whole", "flight", "simulated"] {
        let (stored, stored_messages) =
            unpack(&fs::read(folder().join(format!("{name}.timeline"))).unwrap());
        let (drawn, messages) = unpack(&view(name));
        let mut same = HashMap::new();
        for (event, before) in &stored {
            let now = drawn.get(event).map_or(&[][..], Vec::as_slice);
            assert_eq!(now.len(), before.len(), "{name}: {event:?}");
            // 0.1.0 could not tell the messages of requests that began before the snapshot.
            for (&before, &now) in before.iter().zip(now).filter(|&(&before, _)| before > 0) {
                assert!(now > 0, "{name}: {event:?} has lost its message");
                assert_eq!(messages[now - 1], stored_messages[before - 1], "{name}: {event:?}");
                assert_eq!(*same.entry(before).or_insert(now), now, "{name}: {event:?}");
            }
        }
        assert!(drawn.keys().eq(stored.keys()), "{name} has events that never happened");
    }
}
