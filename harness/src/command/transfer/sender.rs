//! The end of a transfer that reads.

use std::collections::VecDeque;
use std::sync::mpsc;

use anyhow::ensure;
use rerail_drivers::{Endpoint, Message, PeerId, Request, SendFlags};

use super::source::{Piece, Source};
use super::verdict::Verdict;
use super::{BLOCK, BLOCK_SIZE, Progress, Report, SUMMARY, WINDOW};
use crate::command::end::End;

/// Sends all of `source`, and closes. It succeeds only if the receiver has stored everything.
pub fn send(end: &mut End, peer: PeerId, source: Source) -> anyhow::Result<Report> {
    Sender::start(end, peer, source, BLOCK_SIZE)?.run(end, |end, sender| {
        sender.post(&mut end.endpoint, u64::MAX)?;
        end.sleep(None)
    })
}

pub struct Sender {
    peer: PeerId,
    verdict: Verdict,
    /// Full buffers come from the reading thread, and empty ones go back to it.
    pieces: mpsc::Receiver<anyhow::Result<Piece>>,
    empties: mpsc::Sender<Vec<u8>>,
    next: Option<anyhow::Result<Piece>>,
    blocks: VecDeque<Request<()>>,
    summary: Option<Request<()>>,
    posted: u64,
    total: Option<u64>,
    progress: Progress,
}

impl Sender {
    /// Starts to read `source`, in blocks of up to `block_size`.
    pub fn start(
        end: &mut End,
        peer: PeerId,
        source: Source,
        block_size: usize,
    ) -> anyhow::Result<Self> {
        let (empties, to_fill) = mpsc::channel();
        (0..WINDOW).try_for_each(|_| empties.send(Vec::with_capacity(block_size)))?;
        Ok(Self {
            peer,
            verdict: Verdict::expect(&mut end.endpoint, peer, "receiver")?,
            total: source.expected_len(),
            pieces: end
                .spawn_worker("reader", |outbox| outbox.post(source.read_all(to_fill, outbox)))?,
            empties,
            next: None,
            blocks: VecDeque::new(),
            summary: None,
            posted: 0,
            progress: Progress::new(),
        })
    }

    /// Calls `turn`, which must [post](Self::post) and then sleep, until the transfer ends.
    /// Then closes the endpoint.
    pub fn run(
        mut self,
        end: &mut End,
        mut turn: impl FnMut(&mut End, &mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<Report> {
        let mut work = || {
            while !self.collect(&mut end.endpoint)? {
                turn(end, &mut self)?;
            }
            Ok(self.progress.report(&end.endpoint, self.peer))
        };
        let outcome = work();
        self.verdict.conclude(end, outcome)
    }

    /// Returns how many bytes have been handed to the endpoint.
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// Returns whether something has been read that is not posted yet.
    pub fn has_next(&mut self) -> bool {
        self.next = self.next.take().or_else(|| self.pieces.try_recv().ok());
        self.next.is_some()
    }

    /// Sends what has been read, until `limit` bytes of the stream are posted.
    pub fn post(&mut self, endpoint: &mut Endpoint, limit: u64) -> anyhow::Result<()> {
        while self.posted < limit
            && self.has_next()
            && let Some(piece) = self.next.take()
        {
            match piece? {
                Piece::Block(block) => {
                    self.posted += block.len() as u64;
                    self.progress.stall.wait();
                    self.blocks.push_back(self.send(endpoint, BLOCK, block)?);
                }
                Piece::Summary(text) => self.summary = Some(self.send(endpoint, SUMMARY, text)?),
            }
        }
        Ok(())
    }

    fn send(
        &self,
        endpoint: &mut Endpoint,
        tag: u64,
        payload: Vec<u8>,
    ) -> anyhow::Result<Request<()>> {
        let mut message = Message::new(self.peer, tag).flags(SendFlags::SYNCHRONOUS);
        message.data = self.total;
        self.verdict.or_lost(endpoint.send(message, payload))
    }

    /// Collects completions, and returns whether the receiver has stored everything.
    fn collect(&mut self, endpoint: &mut Endpoint) -> anyhow::Result<bool> {
        // The verdict is read first, as it explains why any block has failed.
        let stored = self.verdict.says_stored(endpoint)?;
        while self.blocks.front().is_some_and(|block| endpoint.is_complete(block)) {
            let sent = endpoint.wait(self.blocks.pop_front().expect("it has a front"));
            if !stored {
                self.verdict.or_lost(sent.result)?;
            }
            self.progress.moved(sent.buffer.len(), self.total);
            if !self.blocks.is_empty() {
                self.progress.stall.wait();
            }
            // The reading thread ends at the end of its input.
            let _ = self.empties.send(sent.buffer);
        }
        if stored {
            ensure!(self.summary.is_some(), "the receiver stopped before the end of the stream");
            self.progress.bytes = self.posted;
        }
        Ok(stored)
    }
}
