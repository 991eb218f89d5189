//! The private data of a connection request or of its acceptance.

use std::ffi::c_void;
use std::slice;

use crate::transport::rdma::adapter::MAX_PRIVATE;

/// Providers pad private data, so its encoding includes the length of the payload.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct PrivateData {
    /// The sender serves this many RDMA reads at once.
    pub max_reads: u8,
    pub payload: Vec<u8>,
}

impl PrivateData {
    pub const MAX_LEN: u32 = 2 + MAX_PRIVATE as u32;

    pub fn to_bytes(&self) -> Vec<u8> {
        [&[self.max_reads, self.payload.len() as u8], &self.payload[..]].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[max_reads, len], rest) = bytes.split_first_chunk()?;
        Some(Self { max_reads, payload: rest.get(..len.into())?.into() })
    }

    /// # Safety
    /// `data` must be null, or point to `len` readable bytes.
    pub unsafe fn read(data: *const c_void, len: i32) -> Option<Self> {
        let len = usize::try_from(len).ok().filter(|_| !data.is_null())?;
        let len = len.min(Self::MAX_LEN as usize);
        // SAFETY: `data` is not null, so the caller guarantees at least `len` bytes.
        Self::from_bytes(unsafe { slice::from_raw_parts(data.cast(), len) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_data_survives_padding_and_is_refused_if_short() {
        let data = PrivateData { max_reads: 4, payload: vec![7, 8, 0] };
        assert_eq!(data.to_bytes(), [4, 3, 7, 8, 0]);
        assert_eq!(PrivateData::from_bytes(&[4, 3, 7, 8, 0, 0, 0]), Some(data));
        assert_eq!(PrivateData::from_bytes(&[4, 3, 7, 8]), None);
        assert_eq!(PrivateData::from_bytes(&[4]), None);
    }
}
