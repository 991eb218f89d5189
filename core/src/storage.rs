//! Where an engine keeps its tables.

use core::fmt::Debug;
use core::hash::Hash;
use core::ops::DerefMut;

/// Plain data, as everything in an engine's state is.
pub trait Plain: Clone + Eq + Hash + Debug {}

impl<T: Clone + Eq + Hash + Debug> Plain for T {}

/// A vector that may refuse to grow.
pub trait Table<T>: Plain + Default + DerefMut<Target = [T]> {
    /// The most items it can ever hold.
    const CAPACITY: usize;

    /// A table with no items.
    const EMPTY: Self;

    /// Appends `item`, and says whether there was room.
    #[must_use]
    fn try_push(&mut self, item: T) -> bool;
}

impl<T: Plain, const N: usize> Table<T> for heapless::Vec<T, N> {
    const CAPACITY: usize = N;
    const EMPTY: Self = Self::new();

    fn try_push(&mut self, item: T) -> bool {
        self.push(item).is_ok()
    }
}

#[cfg(feature = "alloc")]
impl<T: Plain> Table<T> for alloc::vec::Vec<T> {
    const CAPACITY: usize = 1 << 30;
    const EMPTY: Self = Self::new();

    fn try_push(&mut self, item: T) -> bool {
        let room = self.len() < Self::CAPACITY && self.try_reserve(1).is_ok();
        if room {
            self.push(item);
        }
        room
    }
}

/// No other crate can name this.
pub trait Sealed {}

/// The one storage choice that an [`Engine`](crate::Engine) is generic over:
/// [`Fixed`], or `Growable` with the `alloc` feature.
///
/// It is sealed: no other implementation is possible.
pub trait Storage: Sealed + Clone + Eq + Hash + Debug {
    #[doc(hidden)]
    type Peers<T: Plain>: Table<T>;
    #[doc(hidden)]
    type Links<T: Plain>: Table<T>;
    #[doc(hidden)]
    type Requests<T: Plain>: Table<T>;
    #[doc(hidden)]
    type Messages<T: Plain>: Table<T>;
}

/// Tables inside the engine itself, for use without an allocator.
///
/// - `PEERS`: peers, ended ones included. A removed one counts until its identity is added again.
/// - `LINKS`: links to all of them together.
/// - `REQUESTS`: sends, receives, chunks in flight, exposed regions and contexts, each. At least 2.
/// - `MESSAGES`: arrived messages that are unmatched or still being transferred.
///   Every [`Stash`](crate::Stash) has an index below it.
///
/// An engine with large tables is a large value, so keep it off a small stack.
///
/// ```
/// # use rerail_core::*;
/// let mut engine = Engine::<Fixed<1, 2, 8, 8>>::new(Identity::default(), Settings::default())?;
/// engine.add_peer(Identity { id: 1, incarnation: 1 }, true)?;
/// assert_eq!(engine.add_peer(Identity { id: 2, incarnation: 1 }, true), Err(CallError::Full(Limit::Peers)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fixed<
    const PEERS: usize,
    const LINKS: usize,
    const REQUESTS: usize,
    const MESSAGES: usize,
>;

impl<const PEERS: usize, const LINKS: usize, const REQUESTS: usize, const MESSAGES: usize> Sealed
    for Fixed<PEERS, LINKS, REQUESTS, MESSAGES>
{
}

impl<const PEERS: usize, const LINKS: usize, const REQUESTS: usize, const MESSAGES: usize> Storage
    for Fixed<PEERS, LINKS, REQUESTS, MESSAGES>
{
    type Peers<T: Plain> = heapless::Vec<T, PEERS>;
    type Links<T: Plain> = heapless::Vec<T, LINKS>;
    type Requests<T: Plain> = heapless::Vec<T, REQUESTS>;
    type Messages<T: Plain> = heapless::Vec<T, MESSAGES>;
}

/// Tables on the heap. They grow up to the limits in [`Settings`](crate::Settings)
/// and never shrink, so a steady load allocates nothing.
#[cfg(feature = "alloc")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Growable;

#[cfg(feature = "alloc")]
impl Sealed for Growable {}

#[cfg(feature = "alloc")]
impl Storage for Growable {
    type Peers<T: Plain> = alloc::vec::Vec<T>;
    type Links<T: Plain> = alloc::vec::Vec<T>;
    type Requests<T: Plain> = alloc::vec::Vec<T>;
    type Messages<T: Plain> = alloc::vec::Vec<T>;
}
