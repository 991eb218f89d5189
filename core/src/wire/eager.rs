//! The header of a message that fits one frame and asks for no reply. Most messages are such.

use zerocopy::IntoBytes;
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
    pub fn len(&self) -> usize {
        Self::SHORTEST + if self.data.is_some() { size_of::<U64>() } else { 0 }
    }

    /// Writes the header to the start of `out`, which has room for it.
    #[inline]
    pub fn write(&self, out: &mut [u8]) {
        let mut flags = Flags::empty();
        flags.set(Flags::URGENT, self.urgent);
        flags.set(Flags::DATA, self.data.is_some());
        let prefix = Prefix {
            kind: Kind::Envelope as u8,
            flags: flags.bits(),
            number: self.number.into(),
            ack: self.ack.into(),
        };
        let label = Match {
            sequence: self.sequence.into(),
            context: self.context.into(),
            tag: self.tag.into(),
        };
        let (fixed, rest) = out.split_at_mut(Self::SHORTEST);
        fixed[..size_of::<Prefix>()].copy_from_slice(prefix.as_bytes());
        fixed[size_of::<Prefix>()..].copy_from_slice(label.as_bytes());
        if let Some(data) = self.data {
            rest[..size_of::<U64>()].copy_from_slice(&data.to_le_bytes());
        }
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
            header.write(&mut frame);
            prop_assert_eq!(Eager::parse(&frame), Some((header, &frame[header.len()..])));
            prop_assert_eq!(Eager::parse(&frame[..header.len() - 1]), None);

            let mut rest = &frame[..];
            let prefix = take::<Prefix>(&mut rest).unwrap();
            let general = EnvelopeHeader { sequence, context, tag, data, reply: None, key: None };
            prop_assert_eq!(Body::parse(prefix, &mut rest), Ok(Body::Envelope(general)));
            prop_assert_eq!(rest.len(), frame.len() - header.len());
        }
    }
}
