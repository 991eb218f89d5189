//! Reading the snapshot that a trace begins with, whichever release wrote it.

mod layout_1;
mod migration;

use rerail_core::trace::read::LAYOUT;
use rerail_core::trace::read::schema::Item;

/// The state of an end when its trace began.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    layout: u32,
    bytes: &'a [u8],
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(layout: u32, bytes: &'a [u8]) -> Self {
        Self { layout, bytes }
    }

    pub(crate) fn layout(&self) -> u32 {
        self.layout
    }

    /// Whether this release knows its layout.
    pub fn is_known(&self) -> bool {
        (1..=LAYOUT).contains(&self.layout)
    }

    /// Shows `visit` each of its items, in the present layout. `None` says that its layout is
    /// unknown, that it makes no sense, or that `visit` returned `None`.
    pub fn read(&self, mut visit: impl FnMut(Item) -> Option<()>) -> Option<()> {
        let rest = match self.layout {
            1 => {
                let (engine, rest) = postcard::take_from_bytes(self.bytes).ok()?;
                // No list of an honest snapshot is a ring, so it has fewer items than bytes.
                let mut room = self.bytes.len();
                migration::migrate(&engine, &mut |item| {
                    room = room.checked_sub(1)?;
                    visit(item)
                })?;
                rest
            }
            LAYOUT => {
                let (len, mut rest) = postcard::take_from_bytes::<usize>(self.bytes).ok()?;
                for _ in 0..len {
                    let (item, after) = postcard::take_from_bytes(rest).ok()?;
                    rest = after;
                    visit(item)?;
                }
                rest
            }
            _ => return None,
        };
        rest.is_empty().then_some(())
    }
}
