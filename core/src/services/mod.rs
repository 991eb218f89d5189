//! The services layer: tagged messages, their credit, and the transfer of large ones.
//!
//! [`Sender`] and [`Receiver`] hold the requests. Both stand on [`Credits`] and [`Bulk`], and all
//! four on the delivery layer. To them a link is only a name for where a frame leaves or came from:
//! they know nothing of its epochs, its dials or its health. [`Services`] hands each call, frame and
//! log entry to the part that it concerns, and passes on what that returns.

// The parts.
mod bulk;
mod contexts;
mod credit;
mod lower;
mod matching;
mod receiver;
mod sender;

// The procedures.
mod frames;
mod outcomes;
mod report;
mod requests;

use self::bulk::Bulk;
use self::contexts::Contexts;
use self::credit::Credits;
use self::lower::Lower;
use self::receiver::Receiver;
use self::sender::Sender;
use crate::delivery::{Client, Delivery, Pending};
use crate::settings::{SettingError, Settings, require};
use crate::snapshot::{Item, Out, Stored, stored};
use crate::storage::{Storage, Table};
use crate::table::{Column, Key, LinkColumn, LinkIndex, SessionIndex};

/// The kinds of data that take turns on a link (rule S4).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Turn {
    #[default]
    Envelope,
    Chunk,
    Read,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Services<S: Storage> {
    contexts: Contexts<S>,
    sender: Sender<S>,
    receiver: Receiver<S>,
    credits: Credits<S>,
    bulk: Bulk<S>,
    /// What had the last turn on each link.
    turns: LinkColumn<S, Turn>,
}

impl<S: Storage> Services<S> {
    pub const EMPTY: Self = Self {
        contexts: Contexts::EMPTY,
        sender: Sender::EMPTY,
        receiver: Receiver::EMPTY,
        credits: Credits::EMPTY,
        bulk: Bulk::EMPTY,
        turns: Column::EMPTY,
    };

    pub fn check_storage() -> Result<(), SettingError> {
        require(S::Requests::<()>::CAPACITY >= 2, "REQUESTS", "at least 2")?;
        require(S::Messages::<()>::CAPACITY >= 1, "MESSAGES", "at least 1")
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.contexts.set_limit(settings.max_requests);
        self.sender.set_limit(settings.max_requests);
        let most = if settings.grow_unmatched { u32::MAX } else { settings.unmatched_messages };
        self.receiver.set_limits(settings.max_requests, most);
        self.bulk.set_limit(settings.max_requests);
        self.credits.configure(settings, self.receiver.messages().table().room());
    }

    pub fn contexts_mut(&mut self) -> &mut Contexts<S> {
        &mut self.contexts
    }

    #[inline]
    fn split<'a>(
        &'a mut self,
        delivery: &'a mut Delivery<S>,
    ) -> (&'a mut Sender<S>, &'a mut Receiver<S>, Lower<'a, S>) {
        let Self { sender, receiver, credits, bulk, .. } = self;
        (sender, receiver, Lower { delivery, credits, bulk })
    }

    /// Whether a reply or a range waits for one of a peer's links.
    #[inline]
    pub fn has_bulk_work(&self, session: impl FnOnce() -> SessionIndex) -> bool {
        // Such work belongs to a send or a message, and while all are small there is none of either.
        (self.sender.len() | self.receiver.messages().table().len()) > 0
            && self.bulk.has_work(session())
    }

    /// Whether anything but envelopes waits for one of a peer's links.
    #[inline]
    fn has_side_work(&self, session: SessionIndex) -> bool {
        self.credits.has_frame(session) || self.bulk.has_work(session)
    }
}

impl<S: Storage> Client for Services<S> {
    fn open_session(&mut self, session: SessionIndex) -> bool {
        self.sender.open_session(session)
            && self.receiver.open_session(session)
            && self.credits.open_session(session)
            && self.bulk.open_session(session)
    }

    fn open_link(&mut self, link: LinkIndex) -> bool {
        self.turns.reset(link) && self.bulk.open_link(link)
    }

    fn pending(&self, session: SessionIndex) -> Pending {
        Pending {
            sends: self.sender.incomplete(session),
            transfers: self.receiver.transfers(session),
            posted: self.credits.posted(session),
        }
    }
}

stored!(enum Turn as Turn { Envelope, Chunk, Read });

/// Snapshots.
impl<S: Storage> Services<S> {
    pub fn save(&self, delivery: &Delivery<S>, out: Out) {
        self.contexts.save(out);
        self.credits.save(delivery.sessions(), out);
        self.sender.save(out);
        self.receiver.save(out);
        self.bulk.save(out);
        for link in delivery.sessions().flat_map(|session| delivery.links_of(session)) {
            out(Item::Turn(link.raw(), self.turns[link].save()));
        }
    }

    /// Restores what an item says of this layer. `None` says that the storage is too small.
    pub fn restore(&mut self, delivery: &mut Delivery<S>, item: &Item) -> Option<()> {
        if let Item::Turn(link, turn) = item {
            self.turns[Key::new(*link)] = Turn::load(turn);
        }
        self.contexts.restore(item)?;
        self.credits.restore(item);
        self.bulk.restore(delivery, item)?;
        let (sender, receiver, mut lower) = self.split(delivery);
        sender.restore(&mut lower, item)?;
        receiver.restore(&mut lower, item)
    }
}
