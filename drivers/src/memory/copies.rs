//! The copies that an endpoint makes: of sends that are complete at once, and of unmatched messages.

use rerail_core::Stash;

use super::attached::Attached;
use super::bytes::{Bytes, Holder};
use super::pool::Pool;
use crate::Layout;

#[derive(Debug, Default)]
pub(crate) struct Copies {
    pool: Pool,
    attached: Attached,
    stashes: Vec<Vec<u8>>,
    /// How many sends are copies, and the bytes of those that are in the pool.
    sends: usize,
    bytes: usize,
}

impl Copies {
    #[inline]
    pub fn sends(&self) -> usize {
        self.sends
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn attached(&mut self) -> &mut Attached {
        &mut self.attached
    }

    /// Copies a message. The copy counts until it is [released](Self::release).
    pub fn of_slice(&mut self, message: &[u8]) -> Bytes {
        let mut block = self.pool.block(message.len());
        block.extend_from_slice(message);
        self.count(block)
    }

    /// Copies a message of `len` bytes that `pack` gathers, and may panic in.
    pub fn packed(&mut self, len: usize, pack: impl FnOnce(&mut [u8])) -> Bytes {
        let mut block = self.pool.block(len);
        block.resize(len, 0);
        pack(&mut block);
        self.count(block)
    }

    fn count(&mut self, block: Vec<u8>) -> Bytes {
        self.sends += 1;
        self.bytes += block.len();
        Bytes::copied(block)
    }

    /// Copies a message of `len` bytes to the attached buffer, if that has room.
    pub fn buffered(&mut self, message: &dyn Layout, len: usize) -> Option<Bytes> {
        let (plain, range) = self.attached.store(len, |out| message.pack(0, out))?;
        self.sends += 1;
        Some(Bytes::buffered(plain, range))
    }

    /// Frees the bytes of any operation.
    pub fn release(&mut self, bytes: Bytes) {
        match bytes.into_holder() {
            Holder::Copied(block) => {
                self.bytes -= block.len();
                self.pool.recycle(block);
            }
            Holder::Buffered(range) => self.attached.release(&range),
            _ => return,
        }
        self.sends -= 1;
    }

    pub fn stash(&mut self, stash: Stash, bytes: &[u8]) {
        if stash.index() >= self.stashes.len() {
            self.stashes.resize_with(stash.index() + 1, Vec::new);
        }
        let mut block = self.pool.block(bytes.len());
        block.extend_from_slice(bytes);
        self.stashes[stash.index()] = block;
    }

    /// Shows `read` the bytes of a stash, and frees it.
    pub fn unstash(&mut self, stash: Stash, read: impl FnOnce(&[u8])) {
        let block = std::mem::take(&mut self.stashes[stash.index()]);
        read(&block);
        self.pool.recycle(block);
    }
}
