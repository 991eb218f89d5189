//! The header of a message that fits one frame and asks for no reply. Most messages are such.

use zerocopy::little_endian::U64;

use super::frame::Match;
use super::{Flags, Kind, Prefix, take};

/// The flags that only a rendezvous sets.
const RENDEZVOUS: Flags = Flags::REPLY.union(Flags::KEY).union(Flags::SHORT);

/// An eager envelope. On the wire it is an Envelope frame like any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Eager {
    pub urgent: bool,
    /// The low bits of the frame's number, and of its sender's acknowledgement.
    pub number: u16,
    pub ack: u16,
    pub sequence: u16,
    pub context: u32,
    pub tag: u64,
    pub data: Option<u64>,
}

impl Eager {
    /// The length of a header without `data`.
    const SHORTEST: usize = size_of::<Prefix>() + size_of::<Match>();

    /// Splits a whole frame into its header and its payload, if it is an eager envelope.
    #[inline]
    pub fn parse(mut frame: &[u8]) -> Option<(Self, &[u8])> {
        let mut fixed = &take::<[u8; Self::SHORTEST]>(&mut frame).ok()?[..];
        let (prefix, label) = (take::<Prefix>(&mut fixed).ok()?, take::<Match>(&mut fixed).ok()?);
        let flags = prefix.flags();
        if prefix.kind != Kind::Envelope as u8 || flags.intersects(RENDEZVOUS) {
            return None;
        }
        let data = match flags.contains(Flags::DATA) {
            true => Some(take::<U64>(&mut frame).ok()?.get()),
            false => None,
        };
        let header = Self {
            urgent: flags.contains(Flags::URGENT),
            number: prefix.number.get(),
            ack: prefix.ack.get(),
            sequence: label.sequence.get(),
            context: label.context.get(),
            tag: label.tag.get(),
            data,
        };
        Some((header, frame))
    }

    #[inline]
    pub fn encode(&self) -> Encoded {
        let mut flags = Flags::empty();
        flags.set(Flags::URGENT, self.urgent);
        flags.set(Flags::DATA, self.data.is_some());
        let words = [
            u16::from_le_bytes([Kind::Envelope as u8, flags.bits()]),
            self.number,
            self.ack,
            self.sequence,
        ];
        Encoded {
            lead: words.iter().rfold(0, |lead, &word| lead << 16 | u64::from(word)),
            context: self.context,
            tag: self.tag,
            data: self.data.unwrap_or(0),
            len: Self::SHORTEST as u8 + if self.data.is_some() { 8 } else { 0 },
        }
    }
}

/// An eager header, as the few words that a driver copies.
///
/// They are not in the wire's order, so that the compiler joins no two loads. A load that spans two
/// fresh stores must wait for every store before them, and those to a shared ring are slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Encoded {
    tag: u64,
    /// The prefix and the sequence number.
    lead: u64,
    data: u64,
    context: u32,
    len: u8,
}

impl Encoded {
    pub const LONGEST: usize = Eager::SHORTEST + size_of::<U64>();

    #[inline]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// Returns the header, and zeros after it.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LONGEST] {
        let mut bytes = [0; _];
        bytes[..8].copy_from_slice(&self.lead.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.context.to_le_bytes());
        bytes[12..20].copy_from_slice(&self.tag.to_le_bytes());
        bytes[20..].copy_from_slice(&self.data.to_le_bytes());
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::{Body, EnvelopeHeader};

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn agrees_with_the_general_parser(
            (urgent, number, ack, sequence, context, tag, data) in any::<(bool, u16, u16, u16, u32, u64, Option<u64>)>(),
        ) {
            let header = Eager { urgent, number, ack, sequence, context, tag, data };
            let mut frame = [7; 40];
            let len = header.encode().len();
            frame[..len].copy_from_slice(&header.encode().to_bytes()[..len]);
            prop_assert_eq!(Eager::parse(&frame), Some((header, &frame[len..])));
            prop_assert_eq!(Eager::parse(&frame[..len - 1]), None);

            let mut rest = &frame[..];
            let prefix = take::<Prefix>(&mut rest).unwrap();
            let general = EnvelopeHeader { sequence, context, tag, data, reply: None, key: None };
            prop_assert_eq!(Body::parse(prefix, &mut rest), Ok(Body::Envelope(general)));
            prop_assert_eq!(rest.len(), frame.len() - len);
        }
    }
}
