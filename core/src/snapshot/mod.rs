//! Snapshots: an engine's state as a list of [`Item`]s.
//!
//! The [`schema`] is the stored form, and the engine's parts are free to differ from it. Each part
//! writes its own items, and is shown every item when an engine is restored.

pub mod schema;
mod stored;

pub(crate) use self::schema::{Item, Queue, Table};
pub(crate) use self::stored::{Out, Stored, restore_table, save_queue, save_table, stored};
