//! Buffers whose bytes are not one run of memory, or that pack and unpack themselves.

use std::any::Any;

/// The buffer of a request, seen as the bytes that travel. Sender and receiver need not use the same kind.
///
/// `Vec<u8>`, [`Strided`] and [`Scattered`] are layouts. Implement it to pack data of your own, or to
/// convert its byte order. Ranges come in any order, begin and end at any offset, and after a fault
/// may come again. None reaches past [`packed_len`](Self::packed_len).
///
/// ```
/// /// Numbers that travel in big-endian order.
/// struct BigEndian(Vec<u32>);
///
/// impl rerail_drivers::Layout for BigEndian {
///     fn packed_len(&self) -> usize {
///         4 * self.0.len()
///     }
///
///     fn pack(&self, offset: usize, out: &mut [u8]) {
///         for (at, byte) in (offset..).zip(out) {
///             *byte = self.0[at / 4].to_be_bytes()[at % 4];
///         }
///     }
///
///     fn unpack(&mut self, offset: usize, bytes: &[u8]) {
///         for (at, &byte) in (offset..).zip(bytes) {
///             let mut number = self.0[at / 4].to_be_bytes();
///             number[at % 4] = byte;
///             self.0[at / 4] = u32::from_be_bytes(number);
///         }
///     }
/// }
/// ```
///
/// Only a `Vec<u8>` or raw memory moves by RDMA. Any other layout travels in frames.
pub trait Layout: Any + Send {
    /// How many bytes a send has, or a receive can take.
    fn packed_len(&self) -> usize;

    /// Fills `out` with the bytes from `offset` on.
    fn pack(&self, offset: usize, out: &mut [u8]);

    /// Stores `bytes` as those from `offset` on.
    fn unpack(&mut self, offset: usize, bytes: &[u8]);

    /// The bytes from `offset` on, as far as they lie in memory just as they travel.
    /// Drivers move long runs without a copy. By default there are none.
    fn run(&self, offset: usize) -> &[u8] {
        let _ = offset;
        &[]
    }

    /// As [`run`](Self::run), to receive into.
    fn run_mut(&mut self, offset: usize) -> &mut [u8] {
        let _ = offset;
        &mut []
    }
}

/// `pack` and `unpack` for a layout that has a run at every offset.
macro_rules! pack_by_runs {
    () => {
        fn pack(&self, mut offset: usize, mut out: &mut [u8]) {
            while !out.is_empty() {
                let run = self.run(offset);
                let len = run.len().clamp(1, out.len());
                out[..len].copy_from_slice(&run[..len]);
                (offset, out) = (offset + len, &mut out[len..]);
            }
        }

        fn unpack(&mut self, mut offset: usize, mut bytes: &[u8]) {
            while !bytes.is_empty() {
                let run = self.run_mut(offset);
                let len = run.len().clamp(1, bytes.len());
                run[..len].copy_from_slice(&bytes[..len]);
                (offset, bytes) = (offset + len, &bytes[len..]);
            }
        }
    };
}

impl Layout for Vec<u8> {
    #[inline]
    fn packed_len(&self) -> usize {
        self.len()
    }

    pack_by_runs!();

    #[inline]
    fn run(&self, offset: usize) -> &[u8] {
        &self[offset..]
    }

    #[inline]
    fn run_mut(&mut self, offset: usize) -> &mut [u8] {
        &mut self[offset..]
    }
}

/// Blocks of equal length at equal distances, such as a column of a matrix.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// // The middle column of a matrix with 3 rows of 3 bytes.
/// let column = Strided::new(b"abcdefghi".to_vec(), 1, 1, 3, 3).expect("it fits");
/// endpoint.send(Message::new(peer, 7), column)?;
/// let request = endpoint.receive(Selector::new(peer, 7), vec![0; 3])?;
/// assert_eq!(endpoint.wait(request).bytes(), b"beh");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided {
    bytes: Vec<u8>,
    start: usize,
    block: usize,
    stride: usize,
    count: usize,
}

impl Strided {
    /// `count` blocks of `block` bytes. The first is at `start`, and each begins `stride` bytes after the last.
    ///
    /// # Errors
    /// Gives `bytes` back if the blocks overlap or reach past its end.
    pub fn new(
        bytes: Vec<u8>,
        start: usize,
        block: usize,
        stride: usize,
        count: usize,
    ) -> Result<Self, Vec<u8>> {
        let end = count
            .saturating_sub(1)
            .saturating_mul(stride)
            .saturating_add(start)
            .saturating_add(block);
        let fits = count == 0 || (end <= bytes.len() && (block <= stride || count == 1));
        if fits { Ok(Self { bytes, start, block, stride, count }) } else { Err(bytes) }
    }

    /// The whole buffer, gaps included.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The whole buffer, gaps included.
    pub fn into_inner(self) -> Vec<u8> {
        self.bytes
    }

    /// Where the rest of the block with the byte at `offset` is.
    fn locate(&self, offset: usize) -> std::ops::Range<usize> {
        if offset >= self.packed_len() {
            return 0..0;
        }
        let block = self.start + offset / self.block * self.stride;
        block + offset % self.block..block + self.block
    }
}

impl Layout for Strided {
    fn packed_len(&self) -> usize {
        self.block * self.count
    }

    pack_by_runs!();

    fn run(&self, offset: usize) -> &[u8] {
        &self.bytes[self.locate(offset)]
    }

    fn run_mut(&mut self, offset: usize) -> &mut [u8] {
        let range = self.locate(offset);
        &mut self.bytes[range]
    }
}

/// Separate pieces that travel one after another: a scatter-gather list.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// endpoint.send_copy(Message::new(peer, 7), b"headbody!")?;
/// let pieces = Scattered::new(vec![vec![0; 4], vec![0; 5]]);
/// let request = endpoint.receive(Selector::new(peer, 7), pieces)?;
/// assert_eq!(endpoint.wait(request).buffer.into_inner(), [&b"head"[..], b"body!"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scattered {
    pieces: Vec<Vec<u8>>,
    /// The offset after each piece.
    ends: Vec<usize>,
}

impl Scattered {
    /// These pieces, in this order.
    pub fn new(pieces: Vec<Vec<u8>>) -> Self {
        let mut end = 0;
        let advance = |piece: &Vec<u8>| {
            end += piece.len();
            end
        };
        Self { ends: pieces.iter().map(advance).collect(), pieces }
    }

    /// The pieces.
    pub fn into_inner(self) -> Vec<Vec<u8>> {
        self.pieces
    }

    /// The piece with the byte at `offset`, and where in it that is.
    fn locate(&self, offset: usize) -> Option<(usize, usize)> {
        let piece = self.ends.partition_point(|&end| end <= offset);
        Some((piece, self.pieces.get(piece)?.len() - (self.ends[piece] - offset)))
    }
}

impl Layout for Scattered {
    fn packed_len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pack_by_runs!();

    fn run(&self, offset: usize) -> &[u8] {
        self.locate(offset).map_or(&[], |(piece, at)| &self.pieces[piece][at..])
    }

    fn run_mut(&mut self, offset: usize) -> &mut [u8] {
        self.locate(offset).map_or(&mut [], |(piece, at)| &mut self.pieces[piece][at..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every range packs to the same part of `packed`, and unpacks back to it.
    fn check(layout: impl Layout + Clone, packed: &[u8]) {
        assert_eq!(layout.packed_len(), packed.len());
        for (start, end) in
            (0..=packed.len()).flat_map(|end| (0..=end).map(move |start| (start, end)))
        {
            let (mut layout, mut out) = (layout.clone(), vec![0; packed.len()]);
            layout.pack(start, &mut out[start..end]);
            assert_eq!(out[start..end], packed[start..end]);
            layout.unpack(start, &vec![99; end - start]);
            layout.pack(0, &mut out);
            assert_eq!(out, [&packed[..start], &vec![99; end - start], &packed[end..]].concat());
        }
    }

    #[test]
    fn layouts_resume_at_any_offset() {
        check(vec![1, 2, 3], &[1, 2, 3]);
        check(Strided::new((0..12).collect(), 1, 3, 4, 3).unwrap(), &[1, 2, 3, 5, 6, 7, 9, 10, 11]);
        check(Strided::new(vec![1], 0, 0, 0, 5).unwrap(), &[]);
        check(
            Scattered::new(vec![vec![], vec![1, 2], vec![], vec![3], vec![4, 5, 6], vec![]]),
            &[1, 2, 3, 4, 5, 6],
        );
    }

    #[test]
    fn blocks_must_fit_and_not_overlap() {
        for (start, block, stride, count) in
            [(2, 3, 4, 3), (0, 3, 2, 2), (0, 1, usize::MAX, 3), (13, 0, 0, 1)]
        {
            assert_eq!(Strided::new(vec![7; 12], start, block, stride, count), Err(vec![7; 12]));
        }
    }
}
