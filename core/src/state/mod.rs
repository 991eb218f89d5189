//! The plain data that an engine keeps about each thing, and the rules that need nothing else.

mod credit;
mod link;
mod matching;
mod pace;
mod peer;
mod transfer;

pub(crate) use credit::{Granting, Pool, Spending};
pub(crate) use link::{Dial, Landing, Link, Notices, Owes, Phase, Probation, Suspicion};
pub(crate) use matching::{Label, Pattern, Posted, Receive, Unmatched};
pub(crate) use pace::{Pace, Timed};
pub(crate) use peer::{Life, Peer, PeerNotices, Rest, Session, Silence};
pub(crate) use transfer::{
    Chunk, Inbound, Offer, Outbound, Owner, Progress, Region, ReplyState, Side, Stage, Transfer,
};

use crate::storage::Storage;
use crate::table::{Slab, Slot};

pub(crate) type PeerSlab<S, T> = Slab<T, <S as Storage>::Peers<Slot<T>>>;
pub(crate) type LinkSlab<S> = Slab<Link, <S as Storage>::Links<Slot<Link>>>;
pub(crate) type RequestSlab<S, T> = Slab<T, <S as Storage>::Requests<Slot<T>>>;
pub(crate) type InboundSlab<S> = Slab<Inbound, <S as Storage>::Messages<Slot<Inbound>>>;

/// The first epoch of a link. Epoch 1 is the knock, which is below every floor (rule R7).
pub(crate) const FIRST_EPOCH: u64 = 2;
pub(crate) const KNOCK: u64 = 1;
