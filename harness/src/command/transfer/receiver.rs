//! The end of a transfer that writes.

use std::collections::VecDeque;
use std::sync::mpsc;

use anyhow::ensure;
use rerail_drivers::{Endpoint, Envelope, PeerId, Request, Selector};

use super::sink::{Arrived, Sink, Written};
use super::verdict::Verdict;
use super::{BLOCK_SIZE, Progress, Report, SUMMARY, WINDOW};
use crate::command::end::End;

/// Stores one stream in `sink`, tells the sender, and closes.
pub fn receive(end: &mut End, peer: PeerId, mut sink: Sink) -> anyhow::Result<Report> {
    let _temp_path = sink.take_temp_path();
    let (stream, to_write) = mpsc::channel();
    let mut receiver = Receiver {
        peer,
        verdict: Verdict::expect(&mut end.endpoint, peer, "sender")?,
        stream: Some(stream),
        written: end
            .spawn_worker("writer", |outbox| outbox.post(sink.write_all(to_write, outbox)))?,
        receives: VecDeque::new(),
        progress: Progress::new(),
    };
    let outcome = receiver.store(end).inspect(|_| {
        if let Err(error) = receiver.confirm(end) {
            tracing::warn!("all is stored, but the sender may not know: {error:#}");
        }
    });
    receiver.verdict.conclude(end, outcome)
}

struct Receiver {
    peer: PeerId,
    verdict: Verdict,
    /// This channel leads to the writing thread. It is dropped once the summary has gone there.
    stream: Option<mpsc::Sender<Arrived>>,
    written: mpsc::Receiver<anyhow::Result<Written>>,
    receives: VecDeque<Request<Envelope>>,
    progress: Progress,
}

impl Receiver {
    fn store(&mut self, end: &mut End) -> anyhow::Result<Report> {
        (0..WINDOW).try_for_each(|_| self.post(&mut end.endpoint, vec![0; BLOCK_SIZE]))?;
        loop {
            end.sleep(None)?;
            let endpoint = &mut end.endpoint;
            // The verdict is read first, as it explains why any block has failed. Once the summary is
            // here the stream is whole, whatever becomes of the sender.
            if self.stream.is_some() {
                ensure!(!self.verdict.says_stored(endpoint)?, "the sender spoke as a receiver");
            }
            while let Ok(written) = self.written.try_recv() {
                match written? {
                    Written::Block(buffer) => self.post(endpoint, buffer)?,
                    Written::All => return Ok(self.progress.report(endpoint, self.peer)),
                }
            }
            self.pass_on(endpoint)?;
        }
    }

    fn post(&mut self, endpoint: &mut Endpoint, buffer: Vec<u8>) -> anyhow::Result<()> {
        if self.stream.is_some() {
            let request = endpoint.receive(Selector::new(self.peer, 0).ignore(u64::MAX), buffer);
            self.receives.push_back(self.verdict.or_lost(request)?);
            if self.progress.bytes > 0 {
                self.progress.stall.wait();
            }
        }
        Ok(())
    }

    /// Hands what has arrived to the writing thread, in order.
    fn pass_on(&mut self, endpoint: &mut Endpoint) -> anyhow::Result<()> {
        while let Some(stream) = &self.stream
            && self.receives.front().is_some_and(|receive| endpoint.is_complete(receive))
        {
            let received = endpoint.wait(self.receives.pop_front().expect("it has a front"));
            let Envelope { tag, len, data, .. } = self.verdict.or_lost(received.result)?;
            let (len, is_summary) = (len as usize, tag == SUMMARY);
            // If the writing thread has ended, its error is on the way.
            let _ = stream.send(Arrived { buffer: received.buffer, len, is_summary });
            if is_summary {
                self.stream = None;
            } else {
                self.progress.moved(len, data);
            }
            if !self.receives.is_empty() {
                self.progress.stall.wait();
            }
        }
        Ok(())
    }

    /// Waits until the sender has heard that all is stored.
    fn confirm(&mut self, end: &mut End) -> anyhow::Result<()> {
        let request = self.verdict.announce_stored(&mut end.endpoint)?;
        while !end.endpoint.is_complete(&request) {
            end.sleep(None)?;
        }
        self.verdict.or_lost(end.endpoint.wait(request).result)
    }
}
