//! Reading a trace from start to end, a block at a time.

use std::io::{self, Read};
use std::ops::ControlFlow;

use rerail_core::trace::read::{
    BLOCK_HEADER, BlockHeader, BlockKind, FORMAT, Head, MAGIC, Record, Records,
};

/// The size of the largest snapshot.
const MOST_STATE: usize = 256 << 20;
const MOST_ENDS: usize = 1 << 16;

/// Why a trace cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not begin as a trace does.
    #[error("it is not a rerail trace")]
    Foreign,
    /// It has this version.
    #[error("it has format {0}, and this release reads formats 1 to {FORMAT}")]
    Format(u8),
    /// The block at this offset is not what was written.
    #[error("it is damaged at byte {0}: {1}")]
    Damaged(u64, &'static str),
    /// The snapshot of this end is not one of its layout.
    #[error("the snapshot of end {0} makes no sense: it is forged, or from an unreleased build")]
    Snapshot(usize),
    /// It is past a limit.
    #[error("it has {0}")]
    TooLarge(&'static str),
}

/// A part of one end's trace.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// Its head and its snapshot, which come before all else.
    Start(Head<'a>, &'a [u8]),
    /// A record.
    Record(Record<'a>),
    /// Its recording was ended in good order.
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Preamble,
    Snapshot,
    Records,
    Ended,
}

struct Reader<F> {
    visit: F,
    /// Where the block begins.
    offset: u64,
    stages: Vec<Stage>,
    current: usize,

    head: Vec<u8>,
    state: Vec<u8>,
}

type Flow = Result<ControlFlow<()>, TraceError>;

const GO_ON: Flow = Ok(ControlFlow::Continue(()));

/// Gives `visit` each item with the number of its end, until it breaks. Returns whether the last
/// block that was read is whole. If it is not, its whole records have been visited.
///
/// # Errors
/// If the input cannot be read, is no trace, or is damaged. All before the damage has been visited.
pub fn read(
    mut input: impl Read,
    visit: impl FnMut(usize, Item) -> ControlFlow<()>,
) -> Result<bool, TraceError> {
    let (stages, head, state) = Default::default();
    let mut reader = Reader { visit, offset: 0, stages, current: 0, head, state };
    let mut bytes = Vec::new();
    let mut fill = |bytes: &mut Vec<u8>, len: usize| {
        bytes.clear();
        input.by_ref().take(len as u64).read_to_end(bytes).map(|got| got == len)
    };
    loop {
        let whole = fill(&mut bytes, BLOCK_HEADER)?;
        let is_preamble = whole && bytes.starts_with(&MAGIC);
        if reader.offset == 0 && !is_preamble {
            return Err(TraceError::Foreign);
        }
        let Ok(header) = <[u8; BLOCK_HEADER]>::try_from(&bytes[..]) else {
            return Ok(bytes.is_empty());
        };
        if is_preamble {
            reader.begin_end(header[MAGIC.len()])?;
            reader.offset += BLOCK_HEADER as u64;
            continue;
        }
        let header =
            BlockHeader::parse(header).ok_or(reader.damaged("a block's header is wrong"))?;
        let whole = fill(&mut bytes, header.len)?;
        if whole && !header.covers(&bytes) {
            return Err(reader.damaged("a block does not match its checksum"));
        }
        if reader.block(header.kind, &bytes, whole)?.is_break() {
            return Ok(true);
        }
        if !whole {
            return Ok(false);
        }
        reader.offset += (BLOCK_HEADER + header.len) as u64;
    }
}

impl<F: FnMut(usize, Item) -> ControlFlow<()>> Reader<F> {
    fn damaged(&self, why: &'static str) -> TraceError {
        TraceError::Damaged(self.offset, why)
    }

    fn begin_end(&mut self, format: u8) -> Result<(), TraceError> {
        if !(1..=FORMAT).contains(&format) {
            return Err(TraceError::Format(format));
        }
        if self.stages.len() == MOST_ENDS {
            return Err(TraceError::TooLarge("more than 65,536 ends"));
        }
        if matches!(self.stages.last(), Some(Stage::Preamble | Stage::Snapshot)) {
            return Err(self.damaged("a snapshot is not whole"));
        }
        self.current = self.stages.len();
        self.stages.push(Stage::Preamble);
        Ok(())
    }

    fn block(&mut self, kind: BlockKind, body: &[u8], whole: bool) -> Flow {
        let stage = self.stages[self.current];
        match (kind, stage) {
            (BlockKind::Head, Stage::Preamble) => {
                self.head = body.to_vec();
                self.stages[self.current] = Stage::Snapshot;
                GO_ON
            }
            (BlockKind::State, Stage::Snapshot) if self.state.len() + body.len() > MOST_STATE => {
                Err(TraceError::TooLarge("a snapshot of more than 256 MiB"))
            }
            (BlockKind::State, Stage::Snapshot) => {
                self.state.extend(body);
                GO_ON
            }
            // Any other block shows that the snapshot is whole.
            (_, Stage::Snapshot) => {
                let state = std::mem::take(&mut self.state);
                let head = Head::parse(&self.head).ok_or(self.damaged("a head makes no sense"))?;
                self.stages[self.current] = Stage::Records;
                match (self.visit)(self.current, Item::Start(head, &state)) {
                    ControlFlow::Continue(()) => self.block(kind, body, whole),
                    stop => Ok(stop),
                }
            }
            (BlockKind::Records, Stage::Records) => self.records(body, whole),
            (BlockKind::End, Stage::Records) => {
                self.stages[self.current] = Stage::Ended;
                Ok((self.visit)(self.current, Item::End))
            }
            (BlockKind::Switch, Stage::Records | Stage::Ended) if whole => {
                let end = body.try_into().map(|end| u32::from_le_bytes(end) as usize);
                let end = end.ok().filter(|&end| end < self.stages.len());
                self.current = end.ok_or(self.damaged("a block names an unknown end"))?;
                GO_ON
            }
            _ if !whole => GO_ON,
            _ => Err(self.damaged("a block is out of place")),
        }
    }

    fn records(&mut self, body: &[u8], whole: bool) -> Flow {
        let mut records = Records::default();
        while records.position() < body.len() {
            let flow = match records.next(body) {
                // The cut has taken the rest of this record.
                Err(_) | Ok(Record::Step(_, None)) if !whole => break,
                Err(_) => return Err(self.damaged("a record makes no sense")),
                Ok(record) => (self.visit)(self.current, Item::Record(record)),
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        GO_ON
    }
}
