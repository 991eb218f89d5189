//! A stream's frames on their way out. Headers and small payloads are packed together, and larger
//! payloads are sent from where they are.

use std::collections::VecDeque;
use std::io::IoSlice;

use rerail_core::{Connection, InlineFrame, MAX_HEADER, Post, Span};

use super::framing::{Framing, HEAD};
use super::log::Log;
use crate::endpoint::Host;

/// No more is queued while so many bytes are packed, or so many payloads wait.
const MOST_PACKED: usize = 192 << 10;
const MOST_PAYLOADS: usize = 60;

/// A message beyond this length does not stay in a core's cache. Taking a payload's CRC brings it
/// there, so each of its chunks is written before the next is read.
const CACHED_MESSAGE: u64 = 1 << 20;
const MOST_UNCACHED_BYTES: usize = 192 << 10;

/// Up to this length, copying a payload costs less than an entry in a gather list.
const PACKED_PAYLOAD: u64 = 1024;

/// A whole message is copied up to this length. It may then leave with no gather list at all.
const PACKED_MESSAGE: u64 = 4096;

/// An inline frame's header and framing take no more than this.
const MOST_INLINE_OVERHEAD: usize = 96;

/// Returns what is left of a span after its first `len` bytes.
#[inline]
pub(crate) fn after(span: Span, len: usize) -> Span {
    Span { offset: span.offset + len as u64, len: span.len - len as u64, ..span }
}

/// Returns the CRC of a span, whatever the layout of its buffer.
fn crc_of(host: &Host, mut span: Span) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    while span.len > 0 {
        let run = host.borrow(span);
        let len = if run.is_empty() {
            let copy = &mut [0; 8192][..span.len.min(8192) as usize];
            host.gather(span, copy);
            crc.update(copy);
            copy.len()
        } else {
            crc.update(run);
            run.len()
        };
        span = after(span, len);
    }
    crc.finalize()
}

/// A payload that is not packed.
#[derive(Debug)]
struct Payload {
    /// How many packed bytes go between the payload before it and this one.
    gap: usize,
    span: Span,
    /// The number of its frame.
    number: u64,
}

#[derive(Debug)]
pub(super) struct Outbox {
    framing: Framing,
    log: Log,
    payloads: VecDeque<Payload>,
    /// The sums of their gaps, and of their lengths.
    gaps: usize,
    payload_bytes: usize,
    /// One more than the numbers of the last frame that was pulled, and of the last reported finished.
    pulled: u64,
    finished: u64,
    header: Box<[u8; MAX_HEADER]>,
    /// Whether it has carried payload since [`Self::take_used`].
    used: bool,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            framing: Framing::Plain,
            log: Log::default(),
            payloads: VecDeque::new(),
            gaps: 0,
            payload_bytes: 0,
            pulled: 0,
            finished: 0,
            header: Box::new([0; _]),
            used: false,
        }
    }

    pub fn set_framing(&mut self, framing: Framing) {
        self.framing = framing;
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.log.filled() < MOST_PACKED
            && self.payloads.back().is_none_or(|last| self.has_room_after(last.span))
    }

    fn has_room_after(&self, last: Span) -> bool {
        let is_uncached = self.framing == Framing::Checked && last.offset >= CACHED_MESSAGE;
        self.payloads.len() < MOST_PAYLOADS
            && !(is_uncached && self.payload_bytes >= MOST_UNCACHED_BYTES)
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.log.unsent().len() + self.payload_bytes
    }

    /// Queues the first two messages of the handshake. Every version frames its challenge plainly.
    pub fn push_opening(&mut self, challenge: &[u8], preface: &[u8]) {
        let tail = self.log.tail();
        Framing::Plain.begin(tail, challenge.len());
        tail.extend_from_slice(challenge);
        tail.extend_from_slice(preface);
        self.used = true;
    }

    /// Queues the proof, which is checked on every stream.
    pub fn push_proof(&mut self, proof: &[u8]) {
        let (start, tail) = (self.log.filled(), self.log.tail());
        Framing::Checked.begin(tail, proof.len());
        tail.extend_from_slice(proof);
        Framing::Checked.seal(tail, start);
    }

    #[inline]
    pub fn push_inline(&mut self, frame: &InlineFrame, payload: &[u8]) -> bool {
        if self.log.is_news(frame.acked) {
            self.log.acknowledge(frame.acked);
        }
        if !self.has_room() {
            return false;
        }
        let (start, header) = (self.log.filled(), frame.header_len());
        let tail = self.log.tail();
        if tail.capacity() == 0 {
            tail.reserve(payload.len() + MOST_INLINE_OVERHEAD);
        }
        self.framing.begin(tail, header + payload.len());
        let header_end = tail.len() + header;
        tail.extend_from_slice(&frame.padded_header());
        tail.truncate(header_end);
        tail.extend_from_slice(payload);
        self.framing.seal(tail, start);
        self.log.keep(frame.number, start);
        self.used = true;
        true
    }

    pub fn pull(&mut self, host: &mut Host, connection: Connection) -> Option<Post> {
        let Some(post) = host.pull(connection, &mut self.header) else {
            // A stream that has stopped sending inline learns here what it need not keep.
            if self.log.keeps_any() {
                self.log.acknowledge(host.acked(connection));
            }
            return None;
        };
        let (number, header, span) = match post {
            Post::Send { number, header, payload } => (number, header, payload),
            Post::Write { number, header, .. } => (number, header, Span::default()),
            _ => return Some(post),
        };
        let is_small =
            span.len <= PACKED_PAYLOAD || (span.len <= PACKED_MESSAGE && host.is_whole(span));
        let packed = match self.framing {
            _ if is_small => span.len as usize,
            Framing::Plain => 0,
            Framing::Checked => HEAD - header,
        };
        let (start, tail) = (self.log.filled(), self.log.tail());
        self.framing.begin(tail, header + span.len as usize);
        tail.extend_from_slice(&self.header[..header]);
        let header_end = tail.len();
        tail.resize(header_end + packed, 0);
        host.gather(span, &mut tail[header_end..]);
        self.framing.seal(tail, start);
        if !is_small {
            self.push_payload(host, after(span, packed), number);
        }
        self.pulled = number + 1;
        self.used |= span.len > 0;
        Some(post)
    }

    /// Queues a payload that is sent from where it is.
    fn push_payload(&mut self, host: &Host, span: Span, number: u64) {
        let gap = self.log.unsent().len() - self.gaps;
        self.payloads.push_back(Payload { gap, span, number });
        self.gaps += gap;
        self.payload_bytes += span.len as usize;
        if self.framing == Framing::Checked {
            self.log.tail().extend_from_slice(&crc_of(host, span).to_le_bytes());
        }
    }

    #[inline]
    pub fn packed(&self) -> Option<&[u8]> {
        self.payloads.is_empty().then(|| self.log.unsent())
    }

    /// Returns what waits as packed bytes and payloads in turn. The last payload is empty.
    fn parts(&self) -> impl Iterator<Item = (&[u8], Span)> {
        let (mut before, last) = self.log.unsent().split_at(self.gaps);
        let parts = self.payloads.iter().map(move |payload| {
            let packed;
            (packed, before) = before.split_at(payload.gap);
            (packed, payload.span)
        });
        parts.chain([(last, Span::default())])
    }

    pub fn slices<'a>(&'a self, host: &'a Host, slices: &mut [IoSlice<'a>]) -> usize {
        let mut count = 0;
        for (mut run, mut span) in self.parts() {
            loop {
                if !run.is_empty() {
                    let Some(slice) = slices.get_mut(count) else { return count };
                    (*slice, count) = (IoSlice::new(run), count + 1);
                }
                if span.len == 0 {
                    break;
                }
                run = host.borrow(span);
                if run.is_empty() {
                    return count;
                }
                span = after(span, run.len());
            }
        }
        count
    }

    pub fn peek(&self, host: &Host, out: &mut [u8]) -> usize {
        let mut done = 0;
        for (packed, span) in self.parts() {
            let len = packed.len().min(out.len() - done);
            out[done..][..len].copy_from_slice(&packed[..len]);
            done += len;
            let len = (span.len as usize).min(out.len() - done);
            host.gather(span, &mut out[done..][..len]);
            done += len;
            if done == out.len() {
                break;
            }
        }
        done
    }

    #[inline]
    pub fn consume(&mut self, mut len: usize) {
        while let Some(payload) = self.payloads.front_mut() {
            let packed = len.min(payload.gap);
            let own = (len - packed).min(payload.span.len as usize);
            (payload.gap, payload.span) = (payload.gap - packed, after(payload.span, own));
            (self.gaps, self.payload_bytes) = (self.gaps - packed, self.payload_bytes - own);
            self.log.consume(packed);
            len -= packed + own;
            if payload.span.len > 0 {
                return;
            }
            self.payloads.pop_front();
        }
        self.log.consume(len);
        self.log.trim();
    }

    #[inline]
    pub fn take_finished(&mut self) -> Option<u64> {
        let finished = self.payloads.front().map_or(self.pulled, |payload| payload.number);
        (finished > std::mem::replace(&mut self.finished, finished)).then(|| finished - 1)
    }

    /// Says whether it has carried payload since the last call.
    #[inline]
    pub fn take_used(&mut self) -> bool {
        std::mem::take(&mut self.used)
    }

    pub fn keeps_frames(&self) -> bool {
        self.log.keeps_any()
    }

    /// Frees the room that holds nothing, now that the peer has `acked` frames.
    pub fn release(&mut self, acked: u64) {
        self.log.acknowledge(acked);
        self.log.free_blocks();
    }

    /// Frees its lists too.
    pub fn shrink(&mut self) {
        self.log.shrink();
        self.payloads.shrink_to_fit();
    }

    pub fn hand_back(&mut self, host: &mut Host, connection: Connection) {
        self.log.drain(self.framing, |number, frame| host.hand_back(connection, number, frame));
    }
}
