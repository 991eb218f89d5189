//! The queues of posted receives and of unmatched messages (rules M2 and M3).
//!
//! Both try their oldest entry first and index the rest only when that fails. So traffic that is
//! received in order pays for no hashing, and any other pays a constant amount at any depth.

mod messages;
mod pattern;
mod receives;

pub(crate) use messages::{Inbound, Messages, Origin, Stage};
pub(crate) use pattern::{Label, Pattern};
pub(crate) use receives::{Receive, Receives};
