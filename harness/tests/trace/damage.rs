//! Traces that are cut short, damaged or forged.

use std::ops::ControlFlow;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rerail_core::trace::read::BlockKind;
use rerail_harness::trace::{Mode, TraceError, replay};
use rerail_harness::view::{Gatherer, Survey};

use crate::bare::{exchange, mid_transfer};
use crate::{bodies, check, forge, simulate};

#[test]
fn a_trace_cut_anywhere_replays_to_its_last_whole_record_and_says_so() {
    let trace = exchange();
    let (all, mut before) = (check(&trace).unwrap().steps, 0);
    for len in 8..trace.len() {
        let report = check(&trace[..len]).unwrap();
        assert!(report.is_faithful() && report.cut_short, "at {len}: {report:?}");
        // So no whole step is ever left out.
        assert!((before..=before + 1).contains(&report.steps), "at {len}: {report:?}");
        before = report.steps;
    }
    assert_eq!(before, all);
    (0..8).for_each(|len| assert!(matches!(check(&trace[..len]), Err(TraceError::Foreign))));
}

#[test]
fn any_wrong_bit_is_an_error_that_names_its_block() {
    let mut trace = exchange();
    for at in 0..trace.len() {
        let bit = 1 << (at % 8);
        trace[at] ^= bit;
        match check(&trace) {
            Err(TraceError::Damaged(block, _)) => {
                assert!((block..block + 8192).contains(&(at as u64)))
            }
            Err(TraceError::Foreign) => assert!(at < 7),
            Err(TraceError::Format(_)) => assert_eq!(trace[at - 1], b'L'),
            other => panic!("byte {at}: {other:?}"),
        }
        trace[at] ^= bit;
    }
}

fn view(trace: &[u8]) -> Option<()> {
    let mut survey = Survey::default();
    survey.add(trace).ok()?;
    let mut gatherer = Gatherer::new(survey, Duration::ZERO..=Duration::MAX);
    gatherer.add(trace).ok()?;
    gatherer.finish().write_perfetto(std::io::sink()).ok()
}

#[test]
fn no_forgery_gets_a_panic_past_the_guard() {
    let (mut rng, mut failures, mut differences) = (Pcg64Mcg::seed_from_u64(1), 0, 0);
    // A snapshot has items only for what is under way, so the last of these has the most to forge.
    let traces = [simulate(7), exchange(), mid_transfer()];
    for round in 0..8000 {
        let mut trace = traces[if round % 8 == 0 { 0 } else { 1 + round % 2 }].clone();
        let kind = [BlockKind::State, BlockKind::State, BlockKind::Records][round % 3];
        let blocks = bodies(&trace, kind);
        forge(&mut trace, kind, blocks[rng.random_range(0..blocks.len())].clone(), |body| {
            for _ in 0..rng.random_range(1..4) {
                // Most such changes leave the lengths of the numbers as they are.
                let byte = &mut body[rng.random_range(0..body.len())];
                *byte = *byte & 0x80 | rng.random::<u8>() >> rng.random_range(1..8);
            }
        });
        let report = replay(&trace[..], Mode::Check, |event| {
            if round % 16 == 1 {
                event.inspect(event.end, |engine| engine.dump().to_string());
            }
            ControlFlow::Continue(())
        });
        for difference in report.iter().flat_map(|it| &it.ends).flat_map(|end| &end.difference) {
            differences += 1;
            failures += u32::from(difference.replayed.starts_with("the engine failed"));
        }
        view(&trace);
    }
    assert!(failures > 20 && differences > failures + 20, "{failures} of {differences}");
}
