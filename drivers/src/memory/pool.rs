//! Blocks for copies of payload. They are reused, so that a steady load allocates nothing.

const SMALLEST: u32 = 5;
const LARGEST: u32 = 20;

/// Beyond this many bytes of spare blocks, memory goes back to the allocator.
const MOST_SPARE: usize = 32 << 20;

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// Spare blocks by the power of two that is their capacity.
    spare: [Vec<Vec<u8>>; LARGEST as usize + 1],
    spare_bytes: usize,
}

impl Pool {
    /// Returns an empty block with room for `len` bytes.
    #[inline]
    pub fn block(&mut self, len: usize) -> Vec<u8> {
        let capacity = len.max(1 << SMALLEST).next_power_of_two();
        match self.spare.get_mut(capacity.trailing_zeros() as usize).map(Vec::pop) {
            Some(Some(block)) => {
                self.spare_bytes -= block.capacity();
                block
            }
            Some(None) => Vec::with_capacity(capacity),
            None => Vec::with_capacity(len),
        }
    }

    #[inline]
    pub fn recycle(&mut self, mut block: Vec<u8>) {
        let capacity = block.capacity();
        if (1 << SMALLEST..=1 << LARGEST).contains(&capacity)
            && self.spare_bytes + capacity <= MOST_SPARE
        {
            block.clear();
            self.spare_bytes += capacity;
            self.spare[capacity.ilog2() as usize].push(block);
        }
    }
}
