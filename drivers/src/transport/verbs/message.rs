//! The datagrams of the [connection manager](super::manager).

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::address::{self, Address};
use super::datagrams;
use crate::transport::rdma::adapter::{Introduction, MAX_PRIVATE};

/// Every version has its number in the first byte.
pub(super) const VERSION: u8 = 2;

pub(super) const REQUEST: u8 = 1;
pub(super) const REPLY: u8 = 2;
pub(super) const DISCONNECT: u8 = 3;
pub(super) const REJECT: u8 = 4;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Message {
    version: u8,
    pub kind: u8,
    /// The connection's id. Its lowest bit is 1 from the dialler and 0 to it, as a port may dial itself.
    pub id: U64,
    /// The number of the sender's reliable queue pair.
    pub queue_pair: U32,
    /// A request has its sender's limits, and a reply has the lesser of both ends' limits.
    pub mtu: u8,
    pub max_reads: u8,
    address_len: u8,
    address: [u8; address::MAX_LEN],
    private: [u8; MAX_PRIVATE],
}

const _: () = assert!(size_of::<Message>() <= datagrams::MAX_LEN);

/// Returns the [origin](crate::transport::rdma::adapter::Adapter::origin) of a reliable queue pair
/// on the port with this encoded address.
pub(super) fn origin(address: &[u8], queue_pair: u32) -> Vec<u8> {
    [address, &queue_pair.to_le_bytes()].concat()
}

impl Message {
    /// Returns a message that says nothing of its sender.
    pub fn new(kind: u8, id: u64, private: &[u8]) -> Self {
        let mut message = Self { version: VERSION, kind, id: id.into(), ..Self::new_zeroed() };
        message.private[..private.len()].copy_from_slice(private);
        message
    }

    /// Reads a datagram. An error has the version of one that is not ours.
    pub fn parse(bytes: &[u8]) -> Result<Self, Option<u8>> {
        match bytes.first() {
            Some(&VERSION) => Ok(Self::read_from_prefix(bytes).map_err(|_| None)?.0),
            other => Err(other.copied()),
        }
    }

    pub fn set_sender(&mut self, address: Address, queue_pair: u32) {
        let address = address.encode();
        self.address[..address.len()].copy_from_slice(&address);
        (self.address_len, self.queue_pair) = (address.len() as u8, queue_pair.into());
    }

    fn encoded_sender(&self) -> &[u8] {
        self.address.get(..self.address_len.into()).unwrap_or_default()
    }

    pub fn sender(&self) -> Option<Address> {
        Address::decode(self.encoded_sender())
    }

    pub fn introduction(&self) -> Introduction {
        let origin = origin(self.encoded_sender(), self.queue_pair.get());
        Introduction { private: self.private.into(), origin }
    }

    /// Returns the id that the receiver of this message has for the connection.
    pub fn receivers_id(&self) -> u64 {
        self.id.get() ^ 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_keeps_its_bytes() {
        let sender = b"\x04\x03\x02\x01\x0a\0\0\x01";
        for (kind, code) in [(REQUEST, 1), (REPLY, 2), (DISCONNECT, 3), (REJECT, 4)] {
            let mut message = Message::new(kind, 0x11, &[0x17; 32]);
            message.set_sender(Address::decode(sender).unwrap(), 0x12);
            (message.mtu, message.max_reads) = (0x13, 0x14);
            let fixed = b"\x11\0\0\0\0\0\0\0\x12\0\0\0\x13\x14\x08";
            let bytes = [&[2, code][..], fixed, sender, &[0; 14], &[0x17; 32]].concat();
            assert_eq!(message.as_bytes(), bytes);
            assert_eq!(Message::parse(&bytes).unwrap().introduction().origin, origin(sender, 0x12));
        }
    }

    #[test]
    fn another_version_is_told_from_junk() {
        let errors = [&[1; 55][..], &[2; 70], &[]].map(|bytes| Message::parse(bytes).unwrap_err());
        assert_eq!(errors, [Some(1), None, None]);
        assert_eq!(Message::parse(&[2; 71]).unwrap().sender(), None);
    }
}
