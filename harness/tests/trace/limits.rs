//! Each limit of a trace and of a timeline is taken, and one more refused.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::time::Duration;

use rerail_core::trace::read::{BLOCK_HEADER, BlockHeader, BlockKind};
use rerail_core::trace::{Note, Recorder};
use rerail_core::{Engine, Growable, Identity, Instant, Settings};
use rerail_harness::trace::{Item, Writer, read};
use rerail_harness::view::{Gatherer, Survey, ViewError};

use crate::bodies;

/// The trace of an end that makes so many remarks, a nanosecond apart, and does nothing else.
fn remarks(count: u64) -> Vec<u8> {
    let engine = Engine::<Growable>::new(Identity::default(), Settings::default()).unwrap();
    let (writer, mut end) = (Writer::default(), Recorder::new(engine));
    writer.record(&mut end, "end");
    (1..=count).for_each(|at| end.note(Note::Remark(Instant::from_nanos(at), "")));
    drop(end);
    writer.bytes()
}

fn block(kind: BlockKind, body: &[u8]) -> Vec<u8> {
    [&BlockHeader::of(kind, body), body].concat()
}

/// All of a trace before its snapshot.
fn beginning() -> Vec<u8> {
    let trace = remarks(0);
    trace[..bodies(&trace, BlockKind::Head)[0].end].to_vec()
}

/// The same bytes so many times, which take no memory.
struct Repeated<'a> {
    whole: &'a [u8],
    rest: &'a [u8],
    times: usize,
}

impl Read for Repeated<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() && self.times > 0 {
            (self.rest, self.times) = (self.whole, self.times - 1);
        }
        self.rest.read(out)
    }
}

/// The length of each end's snapshot.
fn snapshots(trace: impl Read) -> Result<Vec<usize>, String> {
    let mut lengths = Vec::new();
    let outcome = read(trace, |_, item| {
        if let Item::Start(_, state) = item {
            lengths.push(state.len());
        }
        ControlFlow::Continue(())
    });
    outcome.map(|_| lengths).map_err(|error| error.to_string())
}

#[test]
fn a_trace_has_at_most_65536_ends() {
    let end = [beginning(), block(BlockKind::End, &[])].concat();
    let ends = |times| snapshots(Repeated { whole: &end, rest: &[], times }).map(|all| all.len());
    assert_eq!(ends(65_536), Ok(65_536));
    for times in [65_537, usize::MAX] {
        assert_eq!(ends(times), Err("it has more than 65,536 ends".into()));
    }
}

#[test]
fn a_snapshot_has_at_most_256_mib() {
    const PART: usize = (8 << 10) - BLOCK_HEADER;
    let (beginning, part) = (beginning(), block(BlockKind::State, &[0; PART]));
    let with_length = |len: usize| {
        let last = [block(BlockKind::State, &vec![0; len % PART]), block(BlockKind::End, &[])];
        let parts = Repeated { whole: &part, rest: &beginning, times: len / PART };
        snapshots(parts.chain(&last.concat()[..]))
    };
    assert_eq!(with_length(256 << 20), Ok(vec![256 << 20]));
    assert_eq!(with_length((256 << 20) + 1), Err("it has a snapshot of more than 256 MiB".into()));
}

#[test]
#[ignore = "takes seconds, and half a gigabyte"]
fn a_timeline_has_at_most_8_million_events() {
    let trace = remarks(8_000_001);
    let events_until = |nanos| {
        let mut survey = Survey::default();
        survey.add(&trace[..])?;
        let mut gatherer = Gatherer::new(survey, Duration::ZERO..=Duration::from_nanos(nanos));
        gatherer.add(&trace[..]).map(|()| gatherer.finish().event_count())
    };
    assert_eq!(events_until(8_000_000).unwrap(), 8_000_000);
    assert!(matches!(events_until(8_000_001), Err(ViewError::TooMany(_))));
}
