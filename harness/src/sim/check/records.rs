//! The checker's records of sends and receives.

use rerail_core::{Buffer, Engine, Envelope, ReceiveId, SendId, Storage, Waiting};

use super::lives::Remote;
use super::payload::Filled;
use crate::sim::scenario::{Receive, Send};

/// The part that sends and receives have in common.
#[derive(Debug)]
pub(super) struct Request {
    pub process: usize,
    pub len: u64,
    /// This many posts, landings and regions may still touch the request's buffer.
    pub pins: u32,
    /// Once the request is complete, this says whether it succeeded.
    pub result: Option<bool>,
    pub cancelled: bool,
}

impl Request {
    pub fn new(process: usize, len: u64) -> Self {
        Self { process, len, pins: 0, result: None, cancelled: false }
    }

    pub fn summary(&self, id: RequestId) -> RequestSummary {
        RequestSummary { process: self.process, id, is_complete: self.result.is_some() }
    }
}

#[derive(Debug)]
pub(super) struct SendRecord {
    pub request: Request,
    /// An inline send has no id, unless its frame has been handed back.
    pub id: Option<SendId>,
    pub to: Remote,
    pub send: Send,
    /// The receiver's engine has the envelope.
    pub arrived: bool,
    pub claimed: bool,
    /// The message has matched the receive with this index.
    pub receive: Option<usize>,
}

impl SendRecord {
    /// Returns whether the engine owes a completion for this send.
    pub fn is_open(&self) -> bool {
        self.id.is_some() && self.request.result.is_none()
    }

    /// Returns whether the send has succeeded. One that is inline has once it has arrived.
    pub fn has_succeeded(&self) -> bool {
        self.request.result.unwrap_or(self.id.is_none() && self.arrived)
    }

    /// Returns the sender, as the receiver sees it.
    pub fn source(&self) -> Remote {
        self.to.reversed(self.request.process)
    }

    /// Returns whether a receive for the source `from` can match this message.
    pub fn fits(&self, from: Option<Remote>, receive: &Receive) -> bool {
        from.is_none_or(|from| from == self.source())
            && receive.context == self.send.context
            && (receive.tag ^ self.send.tag) & !receive.ignore == 0
    }

    /// Returns whether an envelope, and the sender that it names, are those of this message.
    pub fn has_envelope(&self, source: Option<Remote>, got: &Envelope) -> bool {
        let Send { context, tag, len, data, .. } = self.send;
        (source, got.context, got.tag, got.len, got.data)
            == (Some(self.source()), context, tag, len, data)
    }
}

#[derive(Debug)]
pub(super) struct ReceiveRecord {
    pub request: Request,
    pub id: ReceiveId,
    pub from: Option<Remote>,
    pub receive: Receive,
    /// The receive has matched the send with this index.
    pub message: Option<usize>,
    pub filled: Filled,
}

/// Returns the index of a buffer's request among the sends or among the receives.
pub(super) fn index_of(buffer: Buffer) -> usize {
    (buffer.0 / 2) as usize
}

/// The buffers of sends have even numbers, and those of receives odd ones.
pub(super) fn is_send(buffer: Buffer) -> bool {
    buffer.0.is_multiple_of(2)
}

#[derive(Clone, Copy, Debug)]
pub(in crate::sim) enum RequestId {
    Send(SendId),
    Receive(ReceiveId),
}

/// As much of a request as the rest of the simulator may know.
#[derive(Clone, Copy, Debug)]
pub(in crate::sim) struct RequestSummary {
    pub process: usize,
    pub id: RequestId,
    pub is_complete: bool,
}

impl RequestSummary {
    /// Asks the request's engine what the request waits for.
    pub fn explain<S: Storage>(&self, engine: &Engine<S>) -> Option<Waiting> {
        match self.id {
            RequestId::Send(id) => engine.explain_send(id),
            RequestId::Receive(id) => engine.explain_receive(id),
        }
    }
}
