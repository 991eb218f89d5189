//! Tables that report their use. A forged snapshot can send an engine round a ring of list entries
//! or make it grow a table without end, and a replay must be able to stop it.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::request::Envelope;
use crate::storage::{Plain, Sealed, Storage, Table};

/// Watches the tables of an engine, and may unwind to stop it.
pub trait Meter: Clone + Default + Eq + core::hash::Hash + core::fmt::Debug {
    /// A table is looked at. Every loop of the engine does so.
    fn look();
    /// A table grows by one item.
    fn grow();
}

/// The storage of a replay. The limits of the recorded engine's tables are in its snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Metered<M>(PhantomData<M>);

impl<M: Meter> Sealed for Metered<M> {}

impl<M: Meter> Storage for Metered<M> {
    type Peers<T: Plain> = Watched<T, M>;
    type Links<T: Plain> = Watched<T, M>;
    type Requests<T: Plain> = Watched<T, M>;
    type Messages<T: Plain> = Watched<T, M>;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Watched<T, M>(Vec<T>, #[serde(skip)] PhantomData<M>);

impl<T, M> Default for Watched<T, M> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<T, M: Meter> Deref for Watched<T, M> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        M::look();
        &self.0
    }
}

impl<T, M: Meter> DerefMut for Watched<T, M> {
    fn deref_mut(&mut self) -> &mut [T] {
        M::look();
        &mut self.0
    }
}

impl<T: Plain, M: Meter> Table<T> for Watched<T, M> {
    const CAPACITY: usize = <Vec<T> as Table<T>>::CAPACITY;

    fn try_push(&mut self, item: T) -> bool {
        M::grow();
        self.0.try_push(item)
    }
}

/// The engine in a snapshot of the current [`LAYOUT`](super::record::LAYOUT), if it is one.
pub fn restore<M: Meter>(snapshot: &[u8]) -> Option<Engine<Metered<M>>> {
    postcard::take_from_bytes(snapshot).ok().filter(|(_, rest)| rest.is_empty()).map(|(it, _)| it)
}

/// Has a replayed engine observe everything from now on, whatever the recorded one did.
pub fn observe_all<M: Meter>(engine: &mut Engine<Metered<M>>) {
    engine.observe_afresh();
}

/// The messages that wait for a receive, each with its sequence number if it came before its turn.
pub fn waiting<M: Meter>(engine: &Engine<Metered<M>>) -> Vec<(Envelope, Option<u64>)> {
    engine.waiting_messages().collect()
}
