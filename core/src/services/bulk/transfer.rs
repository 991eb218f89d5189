//! A large message at its sender, which is a *source*, and at its receiver, which is a *sink*.

use core::ops::{Index, IndexMut};

use crate::names::{Buffer, Connection, RemoteKey, Span};
use crate::snapshot::{Item, Out, Stored, schema, stored};
use crate::storage::Storage;
use crate::table::{
    Column, Hook, Hooks, InboundColumn, InboundIndex, Key, List, RegionIndex, RequestColumn,
    SendIndex, SessionIndex,
};
use crate::wire::{Malformed, Name, Range, ensure};

/// Which end of a message this engine is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Source,
    Sink,
}

/// A source or a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Source(SendIndex),
    Sink(InboundIndex),
}

impl Owner {
    pub fn side(self) -> Side {
        match self {
            Self::Source(_) => Side::Source,
            Self::Sink(_) => Side::Sink,
        }
    }
}

impl Default for Owner {
    fn default() -> Self {
        Self::Source(SendIndex::default())
    }
}

/// No table has as many as 2^31 items, so the lowest bit can say which table is meant.
impl Key for Owner {
    fn new(raw: u32) -> Self {
        match raw & 1 {
            0 => Self::Source(Key::new(raw >> 1)),
            _ => Self::Sink(Key::new(raw >> 1)),
        }
    }

    fn raw(self) -> u32 {
        match self {
            Self::Source(send) => send.raw() << 1,
            Self::Sink(message) => message.raw() << 1 | 1,
        }
    }
}

/// A key to the peer's buffer that came with an envelope or an Ask. It is void on any other
/// connection (rule G1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Offer {
    pub connection: Connection,
    pub key: RemoteKey,
}

/// What a source and a sink have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Transfer {
    pub session: SessionIndex,
    /// Our name for the message, and the peer's.
    pub name: Name,
    pub far: Name,
    pub buffer: Buffer,
    /// How much of the buffer the message uses.
    pub len: u64,
    /// This is cleared for good when either end cannot expose its buffer (rule G4).
    pub rdma: bool,
    pub offer: Option<Offer>,
}

impl Transfer {
    pub fn span(&self, range: Range) -> Span {
        Span { buffer: self.buffer, offset: range.offset, len: range.len }
    }
}

/// A [`Transfer`], with what the other parts keep for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Common {
    pub transfer: Transfer,
    /// The bytes that this end has yet to cut into chunks.
    pub uncut: Range,
    pub regions: List<RegionIndex, 1>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Source {
    common: Common,
    awaits_done: bool,
    /// The bytes that the peer has asked for, and that are not known to have arrived.
    undelivered: u64,
}

impl Source {
    pub fn new(transfer: Transfer) -> Self {
        Self { common: Common { transfer, ..Common::default() }, awaits_done: true, undelivered: 0 }
    }

    pub fn awaits_done(&self) -> bool {
        self.awaits_done
    }

    pub fn is_sending(&self) -> bool {
        self.undelivered > 0
    }

    /// Takes the peer's Ask. A message has one outstanding at a time (rule V1).
    pub fn on_ask(&mut self, range: Range) -> Result<(), Malformed> {
        ensure(self.common.uncut.len == 0 && range.end() <= self.common.transfer.len)?;
        self.undelivered = self.undelivered.saturating_add(range.len);
        Ok(())
    }

    pub fn on_delivered(&mut self, len: u64) {
        self.undelivered -= len;
    }

    pub fn on_done(&mut self) {
        self.awaits_done = false;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Sink {
    common: Common,
    /// The bytes that are not in the buffer yet. With none, the reply is a Done and not an Ask.
    missing: u64,
    /// The outstanding Ask, its bytes that no chunk's header has announced, and those not landed.
    asked: Range,
    unannounced: u64,
    unlanded: u64,
    /// The reply waits for a link.
    reply_queued: bool,
}

impl Sink {
    pub fn new(transfer: Transfer, missing: u64) -> Self {
        Self { common: Common { transfer, ..Common::default() }, missing, ..Self::default() }
    }

    pub fn missing(&self) -> u64 {
        self.missing
    }

    pub fn asked(&self) -> Range {
        self.asked
    }

    /// Whether bytes that we have asked for are still to come.
    pub fn is_asking(&self) -> bool {
        self.unlanded > 0
    }

    pub fn ask(&mut self, range: Range) {
        (self.asked, self.unannounced, self.unlanded) = (range, range.len, range.len);
    }

    /// Notes whether the reply waits for a link, and says whether it did.
    pub fn set_reply_queued(&mut self, queued: bool) -> bool {
        core::mem::replace(&mut self.reply_queued, queued)
    }

    /// Checks a chunk's header against the outstanding Ask (rule V2).
    pub fn on_chunk_header(&mut self, range: Range) -> Result<(), Malformed> {
        ensure(!self.reply_queued && self.asked.contains(range) && range.len <= self.unannounced)?;
        self.unannounced -= range.len;
        Ok(())
    }

    /// Undoes [`Self::on_chunk_header`], as the sender will send the whole chunk again (rule R9).
    pub fn on_chunk_cut_off(&mut self, len: u64) {
        self.unannounced += len;
    }

    pub fn on_chunk_landed(&mut self, len: u64) {
        self.unlanded -= len;
        self.missing -= len;
    }

    pub fn on_read(&mut self, len: u64) {
        self.missing -= len;
    }
}

/// Hook 0 lists a source or a sink that has uncut bytes, and hook 1 a sink whose reply is queued.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Transfers<S: Storage> {
    pub sources: RequestColumn<S, SendIndex, Source>,
    pub sinks: InboundColumn<S, Sink>,
}

impl<S: Storage> Transfers<S> {
    pub const EMPTY: Self = Self { sources: Column::EMPTY, sinks: Column::EMPTY };

    /// Returns the source that a peer names, if it waits for that peer's Done.
    pub fn find_source(&self, session: SessionIndex, name: Name) -> Option<SendIndex> {
        let send = name.id().index;
        let Source { common: Common { transfer, .. }, awaits_done, .. } = self.sources.get(send)?;
        (*awaits_done && (transfer.session, transfer.name) == (session, name)).then_some(send)
    }

    /// Returns the sink that a peer names, if bytes of it are to come from that peer.
    pub fn find_sink(&self, session: SessionIndex, name: Name) -> Option<InboundIndex> {
        let message = name.id().index;
        let Sink { common: Common { transfer, .. }, missing, .. } = self.sinks.get(message)?;
        (*missing > 0 && (transfer.session, transfer.name) == (session, name)).then_some(message)
    }
}

impl<S: Storage> Index<Owner> for Transfers<S> {
    type Output = Common;

    fn index(&self, owner: Owner) -> &Common {
        match owner {
            Owner::Source(send) => &self.sources[send].common,
            Owner::Sink(message) => &self.sinks[message].common,
        }
    }
}

impl<S: Storage> IndexMut<Owner> for Transfers<S> {
    fn index_mut(&mut self, owner: Owner) -> &mut Common {
        match owner {
            Owner::Source(send) => &mut self.sources[send].common,
            Owner::Sink(message) => &mut self.sinks[message].common,
        }
    }
}

impl<S: Storage> Hooks<Owner> for Transfers<S> {
    fn hooks(&self, owner: Owner) -> &[Hook; 2] {
        match owner {
            Owner::Source(send) => self.sources.hooks(send),
            Owner::Sink(message) => self.sinks.hooks(message),
        }
    }

    fn hooks_mut(&mut self, owner: Owner) -> &mut [Hook; 2] {
        match owner {
            Owner::Source(send) => self.sources.hooks_mut(send),
            Owner::Sink(message) => self.sinks.hooks_mut(message),
        }
    }
}

stored!(enum Side as Side { Source, Sink });
stored!(enum Owner as Owner { Source(send), Sink(message) });
stored!(struct Transfer as Transfer { session, name, far, buffer, len, rdma, offer });
stored!(struct Common as Common { transfer, uncut; .. regions });
stored!(struct Source as Source { common, awaits_done, undelivered });
stored!(struct Sink as Sink { common, missing, asked, unannounced, unlanded; .. reply_queued });

impl Stored for Offer {
    type Form = schema::Offer;

    fn save(&self) -> schema::Offer {
        schema::Offer {
            link: self.connection.link.0.save(),
            epoch: self.connection.epoch,
            key: self.key,
        }
    }

    fn load(&schema::Offer { link, epoch, key }: &schema::Offer) -> Self {
        Self { connection: Connection { link: link.into(), epoch }, key }
    }
}

/// Snapshots.
impl<S: Storage> Transfers<S> {
    pub fn save(&self, out: Out) {
        for (send, source) in self.sources.iter().filter(|(_, it)| **it != Source::default()) {
            out(Item::Source(send.raw(), source.save()));
        }
        for (message, sink) in self.sinks.iter().filter(|(_, it)| **it != Sink::default()) {
            out(Item::Sink(message.raw(), sink.save()));
        }
    }

    pub fn restore(&mut self, item: &Item) {
        match *item {
            Item::Source(send, ref source) => self.sources[Key::new(send)] = Source::load(source),
            Item::Sink(message, ref sink) => self.sinks[Key::new(message)] = Sink::load(sink),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v2_a_chunk_must_lie_in_the_ask_and_may_come_again_only_if_cut_off() {
        let (mut sink, range) =
            (Sink::new(Transfer::default(), 20), |offset, len| Range { offset, len });
        sink.ask(range(10, 10));
        assert_eq!(sink.on_chunk_header(range(5, 10)), Err(Malformed));
        assert_eq!(sink.on_chunk_header(range(10, 10)), Ok(()));
        assert_eq!(sink.on_chunk_header(range(10, 10)), Err(Malformed));
        sink.on_chunk_cut_off(10);
        assert_eq!(sink.on_chunk_header(range(10, 10)), Ok(()));
        sink.on_chunk_landed(10);
        assert_eq!((sink.missing(), sink.is_asking()), (10, false));
    }
}
