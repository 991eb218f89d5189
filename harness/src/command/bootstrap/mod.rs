//! The bootstrap: two commands swap address cards at the port of `--listen` and `--to`.
//!
//! The server greets with a challenge. The client sends its card and a challenge of its own, and
//! the server replies with its card. Each card is sealed under the job key and both challenges, so a
//! stranger learns nothing from either end. The server's rails then take its port over.
//!
//! With no key they use the empty one. Unless the user has asked for that, each end then makes sure
//! that the other is a process of its own user.

mod client;
mod invitation;
mod owner;
mod protocol;
mod server;

pub use client::connect;
pub use owner::is_loopback;
pub use protocol::{Purpose, add_peer};
pub use server::{bind, listen};
