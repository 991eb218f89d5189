//! Timelines of traces: a page that needs nothing but a browser, and Perfetto's format.

mod clocks;
mod ends;
mod gather;
mod links;
mod lives;
mod page;
mod perfetto;
mod sheet;
mod timeline;

pub use ends::Survey;
pub use gather::{Gatherer, ViewError};
pub use timeline::Timeline;
