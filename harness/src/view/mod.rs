//! Timelines of traces: a page that needs nothing but a browser, and Perfetto's format.

mod builder;
mod clocks;
mod ends;
mod gather;
mod inferred;
mod links;
mod messages;
mod page;
mod perfetto;
mod timeline;

pub use ends::Survey;
pub use gather::{Gatherer, ViewError};
pub use timeline::Timeline;
