//! Tables that report their use. A forged snapshot can send an engine round a ring of list entries
//! or make it grow a table without end, and a replay must be able to stop it.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use crate::engine::Engine;
use crate::snapshot::Item;
use crate::storage::{Plain, Sealed, Storage, Table};

/// Watches the tables of an engine, and may unwind to stop it.
pub trait Meter: Clone + Default + Eq + core::hash::Hash + core::fmt::Debug {
    /// Notes that a table is looked at. Every loop of the engine does so.
    fn look();
    /// Notes that a table grows by one item.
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Watched<T, M>(Vec<T>, PhantomData<M>);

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
    const EMPTY: Self = Self(Vec::new(), PhantomData);

    fn try_push(&mut self, item: T) -> bool {
        M::grow();
        self.0.try_push(item)
    }
}

/// Takes the next item of a snapshot. The first makes the engine. `None` says that the item makes no
/// sense, and a forged one may also make this panic.
pub fn restore<M: Meter>(engine: &mut Option<Engine<Metered<M>>>, item: Item) -> Option<()> {
    Engine::restore(engine, item)
}
