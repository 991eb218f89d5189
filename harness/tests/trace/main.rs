//! Recording, replaying and viewing traces. `tests/traces/` looks at the page in a browser.

mod bare;
mod command;
mod damage;
mod endpoints;
mod layout;
mod limits;
mod recorder;
mod released;
mod restoring;
mod samples;
mod simulated;

use std::ops::{ControlFlow, Range};

use rerail_core::trace::read::{BLOCK_HEADER, BlockHeader, BlockKind, MAGIC};
use rerail_harness::sim::Scenario;
use rerail_harness::trace::{Happening, Mode, Report, Step, TraceError, Writer, replay};

/// The trace of a random run.
fn simulate(seed: u64) -> Vec<u8> {
    let writer = Writer::default();
    Scenario::random(seed).record(&writer).unwrap();
    writer.bytes()
}

fn check(trace: &[u8]) -> Result<Report, TraceError> {
    replay(trace, Mode::Check, |_| ControlFlow::Continue(()))
}

/// Shows each step of a whole trace, which must replay with no difference.
#[track_caller]
fn each_step(trace: &[u8], mut visit: impl FnMut(Step)) -> Report {
    let report = replay(trace, Mode::Check, |event| {
        if let Happening::Step(step) = event.what {
            visit(step);
        }
        ControlFlow::Continue(())
    });
    let report = report.unwrap();
    assert!(report.is_faithful() && !report.cut_short, "{report:#?}");
    report
}

/// Where the bodies of a trace's blocks of one kind are.
fn bodies(trace: &[u8], kind: BlockKind) -> Vec<Range<usize>> {
    let (mut at, mut found) = (0, Vec::new());
    while let Some(&header) = trace[at..].first_chunk() {
        at += BLOCK_HEADER;
        if !header.starts_with(&MAGIC) {
            let header = BlockHeader::parse(header).unwrap();
            found.extend((header.kind == kind).then_some(at..at + header.len));
            at += header.len;
        }
    }
    found
}

/// Changes a block, and mends its checksum.
fn forge(trace: &mut [u8], kind: BlockKind, body: Range<usize>, change: impl FnOnce(&mut [u8])) {
    change(&mut trace[body.clone()]);
    let header = BlockHeader::of(kind, &trace[body.clone()]);
    trace[body.start - BLOCK_HEADER..body.start].copy_from_slice(&header);
}
