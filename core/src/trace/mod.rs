//! Recording an engine's inputs and outputs, for `rerail replay` and `rerail view`.
//!
//! Hold a [`Recorder`] in place of the [`Engine`](crate::Engine). It has the same methods, and
//! records nothing until it is given a [`Sink`]. A trace holds no payload, and the engine never
//! sees the job key.
//!
//! ```
//! use rerail_core::trace::{Recorder, Sink};
//! use rerail_core::{Engine, Fixed, Identity, Rail, RailId, Settings};
//!
//! struct Memory(Vec<u8>);
//!
//! impl Sink for Memory {
//!     fn write(&mut self, block: &[u8]) {
//!         self.0.extend_from_slice(block);
//!     }
//! }
//!
//! let engine = Engine::<Fixed<4, 8, 16, 16>>::new(Identity::default(), Settings::default())?;
//! let mut engine = Recorder::new(engine);
//! engine.start(Memory(Vec::new()));
//! engine.set_rail(RailId(0), Rail::default())?;
//! let Memory(trace) = engine.stop().expect("it was recording");
//! assert!(trace.starts_with(b"\x89RERAIL"));
//! # Ok::<(), rerail_core::SettingError>(())
//! ```

mod block;
mod call;
mod decode;
mod flight;
mod frequent;
mod header;
#[cfg(feature = "alloc")]
mod metered;
mod outcome;
mod page;
mod record;
mod recorder;
pub(crate) mod refusal;
mod repeat;

pub use flight::{Flight, Spool};
pub use record::Note;
pub use recorder::Recorder;

/// What `rerail-harness` reads traces with. It is outside the compatibility promise.
#[doc(hidden)]
pub mod read {
    pub use super::block::{BLOCK_HEADER, BlockHeader, BlockKind, FORMAT, MAGIC, switch_block};
    pub use super::call::{Call, Scratch};
    pub use super::decode::{Record, Records, Unreadable};
    pub use super::header::{Header, Mention, session_generation};
    #[cfg(feature = "alloc")]
    pub use super::metered::{Meter, Metered, restore};
    pub use super::outcome::{Brief, Outcome};
    pub use super::record::{Bytes, Head, LinkName};
    pub use crate::snapshot::schema::{self, LAYOUT};
}

/// Where a trace goes. A sink that can fail keeps its error for its owner.
pub trait Sink {
    /// Takes the next block of the trace: at most 8 KiB. A trace is its blocks, end to end.
    fn write(&mut self, block: &[u8]);

    /// Whether the trace should begin again, with a new snapshot. It is asked between blocks.
    fn wants_snapshot(&self) -> bool {
        false
    }
}

#[cfg(feature = "alloc")]
impl Sink for alloc::vec::Vec<u8> {
    fn write(&mut self, block: &[u8]) {
        self.extend_from_slice(block);
    }
}

impl<K: Sink + ?Sized> Sink for &mut K {
    fn write(&mut self, block: &[u8]) {
        (**self).write(block);
    }

    fn wants_snapshot(&self) -> bool {
        (**self).wants_snapshot()
    }
}
