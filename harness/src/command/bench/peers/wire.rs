//! Frames in memory, in the order in which they were posted.

use rerail_core::Connection;

#[derive(Default)]
pub struct Wire {
    /// Each frame has its time, the hub's name for its connection, and its length.
    frames: Vec<(u64, Connection, usize)>,
    bytes: Vec<u8>,
}

/// A reader's position in a wire.
#[derive(Default)]
pub struct Cursor {
    frame: usize,
    byte: usize,
}

impl Wire {
    #[inline]
    pub fn post(&mut self, now: u64, connection: Connection, [header, payload]: [&[u8]; 2]) {
        self.frames.push((now, connection, header.len() + payload.len()));
        self.bytes.extend_from_slice(header);
        self.bytes.extend_from_slice(payload);
    }

    /// Returns the frames after `cursor` that were posted by `now`.
    #[inline]
    pub fn read(&self, cursor: &mut Cursor, now: u64) -> impl Iterator<Item = (Connection, &[u8])> {
        std::iter::from_fn(move || {
            let &(_, connection, len) = self.frames.get(cursor.frame).filter(|it| it.0 <= now)?;
            let frame = &self.bytes[cursor.byte..][..len];
            *cursor = Cursor { frame: cursor.frame + 1, byte: cursor.byte + len };
            Some((connection, frame))
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.frames.clear();
        self.bytes.clear();
    }
}
