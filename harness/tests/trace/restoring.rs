//! An engine that is saved and restored goes on exactly as the original does. `SEEDS=N` tries more runs.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::ops::ControlFlow;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rerail_core::trace::read::Scratch;
use rerail_core::trace::read::schema::Item;
use rerail_core::{Engine, Growable, MAX_HELLO, Storage};
use rerail_harness::trace::{Happening, Mode, replay};

use crate::{layout, simulate};

fn save<S: Storage>(engine: &Engine<S>) -> Vec<u8> {
    postcard::to_extend(engine, Vec::new()).unwrap()
}

/// Returns the answers of the calls that change nothing, as a trace has no record of those.
fn reports<S: Storage>(engine: &Engine<S>) -> String {
    let peers: Vec<_> = engine.peers().map(|id| engine.peer(id)).collect();
    let links: Vec<_> = engine.peers().flat_map(|id| engine.links(id)).collect();
    let own = (engine.usage(), engine.deadline(), engine.suspension(), engine.has_output());
    format!("{own:?}\n{peers:?}\n{links:?}\n{}", engine.dump())
}

/// Returns the kinds of the items in a snapshot, and the names of its queues that are not empty.
fn kinds(snapshot: &[u8]) -> impl Iterator<Item = String> {
    let mut items: Vec<Item> = postcard::from_bytes(snapshot).unwrap();
    items.dedup_by_key(|item| match item {
        Item::Queued { queue, .. } => Err(*queue),
        item => Ok(discriminant(item)),
    });
    items.into_iter().map(|item| match item {
        Item::Queued { queue, .. } => format!("{queue:?}"),
        item => format!("{item:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    })
}

/// Gives each end of a run a twin, which makes the same calls and is replaced by its own restored
/// snapshot at one step in `stride`. Adds the kinds of item that were restored to `restored`.
fn follow(seed: u64, stride: u32, restored: &mut BTreeSet<String>) {
    let (mut rng, mut twins) = (Pcg64Mcg::seed_from_u64(seed), Vec::<Engine<Growable>>::new());
    let (mut frame, mut out) = (vec![0; 2 << 20], [0; MAX_HELLO]);
    let report = replay(&simulate(seed)[..], Mode::Check, |event| {
        match event.what {
            Happening::Start(_) => {
                twins.push(postcard::from_bytes(&event.inspect(event.end, save).unwrap()).unwrap());
            }
            Happening::Step(step) => {
                let (twin, number, call) = (&mut twins[event.end], step.number, step.call);
                twin.set_time(event.time);
                let outcome = call.apply(twin, Scratch { frame: &mut frame, out: &mut out });
                assert_eq!(Some(outcome), step.outcome, "seed {seed}, step {number}: {call:?}");
                if rng.random_ratio(1, stride) {
                    *twin = postcard::from_bytes(&save(twin)).unwrap();
                    let original = event.inspect(event.end, |it| (reports(it), save(it))).unwrap();
                    assert_eq!(reports(twin), original.0, "seed {seed}, step {number}");
                    assert!(save(twin) == original.1, "seed {seed}, step {number}");
                    restored.extend(kinds(&original.1));
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    assert!(report.unwrap().is_faithful(), "seed {seed}");
}

#[test]
fn a_restored_engine_goes_on_as_the_original_with_every_kind_of_item() {
    let mut restored = BTreeSet::new();
    let seeds = std::env::var("SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        follow(seed, [50, 300, 2000][seed as usize % 3], &mut restored);
    }
    // A variant's line in the layout is like `Item 07 Rail(…)`.
    let lines = layout::of::<Item>();
    let variants = lines.iter().filter(|it| it.starts_with("Item ") || it.starts_with("Queue "));
    let names = variants.filter_map(|line| line.split([' ', '(']).nth(2));
    let missing: Vec<_> = names.filter(|&it| it != "Queued" && !restored.contains(it)).collect();
    assert_eq!(missing, [""; 0]);
}
