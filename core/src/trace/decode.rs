//! Reading the records of a block.

use serde::Deserialize;

use super::call::Call;
use super::outcome::{Brief, Outcome};
use super::record::{LinkName, Note, short, tag};
use super::repeat::Last;
use crate::event::Event;
use crate::names::{Buffer, LinkId};
use crate::report::LinkState;
use crate::time::Instant;

/// One record of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// The engine was given the time.
    Time(Instant),
    /// A call, and what it returned unless it panicked.
    Step(Call<'a>, Option<Outcome<'a>>),
    /// What a link connects.
    Link(LinkName),
    /// A link is in a new state.
    LinkState(LinkId, LinkState),
    /// A note.
    Note(Note<'a>),
}

/// The rest of a block is not a whole record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable;

/// The place that a reader has got to in a block.
#[derive(Clone, Debug)]
pub struct Records {
    at: usize,
    last: Last,
}

impl Default for Records {
    fn default() -> Self {
        Self { at: 0, last: Last::new() }
    }
}

fn fixed<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Unreadable> {
    let (bytes, after) = rest.split_first_chunk().ok_or(Unreadable)?;
    *rest = after;
    Ok(*bytes)
}

fn whole<'a, T: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<T, Unreadable> {
    let (value, after) = postcard::take_from_bytes(rest).map_err(|_| Unreadable)?;
    *rest = after;
    Ok(value)
}

impl Records {
    /// How much of the body has been read.
    pub fn position(&self) -> usize {
        self.at
    }

    /// The next record of `body`, which must be the same each time.
    ///
    /// # Errors
    /// If there is none, or it is not whole.
    pub fn next<'a>(&'a mut self, body: &'a [u8]) -> Result<Record<'a>, Unreadable> {
        let (rest, last) = (&mut body.get(self.at..).ok_or(Unreadable)?, &mut self.last);
        let step = |call, outcome| Record::Step(call, Some(outcome));
        let record = loop {
            let [first] = fixed(rest)?;
            match first {
                tag::SEND_LABEL => (last.send.0.tag, last.send.1) = whole(rest)?,
                tag::RECEIVE_LABEL => (last.receive.0.tag, last.receive.1) = whole(rest)?,
                tag::POSTED => last.posted = whole(rest)?,
                tag::RECEIVED => last.received = whole(rest)?,
                tag::HEADER => {
                    let (len, header) = whole(rest)?;
                    last.expect(header, len).then_some(()).ok_or(Unreadable)?;
                }
                tag::TIME => {
                    break Record::Time(Instant::from_nanos(u64::from_le_bytes(fixed(rest)?)));
                }
                tag::LINK => break Record::Link(whole(rest)?),
                tag::LINK_STATE => break Record::LinkState(whole(rest)?, whole(rest)?),
                tag::INLINE => break step(last.inline_call(), Outcome::Inline(last.inline)),
                tag::NOTE => break Record::Note(whole(rest)?),
                tag::CALL => break in_full(last, rest)?,
                tag::POLL_NOTHING => break step(Call::Poll {}, Outcome::Nothing),
                tag::PULL_NOTHING => {
                    break step(Call::Pull { connection: last.pull }, Outcome::Nothing);
                }
                tag::READY => break step(Call::PollReady {}, Outcome::Ready(last.pull)),
                tag::FINISHED => {
                    let event = Event::Sent(last.pull, u64::from_le_bytes(fixed(rest)?));
                    break step(Call::Handle { event }, Outcome::Done);
                }
                _ => break in_short(last, first, rest)?,
            }
        };
        self.at = body.len() - rest.len();
        Ok(record)
    }
}

fn in_full<'a>(last: &mut Last, rest: &mut &'a [u8]) -> Result<Record<'a>, Unreadable> {
    let call = whole(rest)?;
    last.note_call(&call);
    let [tag::OUTCOME, ref after @ ..] = **rest else { return Ok(Record::Step(call, None)) };
    *rest = after;
    let outcome = whole(rest)?;
    last.note_outcome(&outcome);
    Ok(Record::Step(call, Some(outcome)))
}

fn in_short<'a>(last: &'a mut Last, first: u8, rest: &mut &[u8]) -> Result<Record<'a>, Unreadable> {
    let [second] = fixed(rest)?;
    let value = u32::from(u16::from_le_bytes([first, second]) >> short::BITS);
    let mut own = || fixed(rest).map(|bytes| Buffer(u16::from_le_bytes(bytes).into()));
    let buffer = Buffer(value.into());
    let (call, brief) = match first % (1 << short::BITS) {
        short::SEND => (last.send_call(own()?), Brief::Send(value)),
        short::RECEIVE => (last.receive_call(own()?), Brief::Receive(value)),
        short::PULL => {
            (Call::Pull { connection: last.pull }, Brief::Envelope { buffer, len: last.posted })
        }
        kind @ (short::DELIVER | short::STASH) => {
            last.advance();
            let brief =
                if kind == short::STASH { Brief::Stash(value) } else { Brief::Deliver(buffer) };
            (last.arrive_call(), brief)
        }
        short::SENT => (Call::Poll {}, Brief::Sent(value)),
        short::RECEIVED => (Call::Poll {}, Brief::Received { request: value, len: last.received }),
        _ => return Err(Unreadable),
    };
    Ok(Record::Step(call, Some(Outcome::Brief(brief))))
}
