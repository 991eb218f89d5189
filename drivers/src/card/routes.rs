//! Where an endpoint is, what it is called, and the addresses of its rails. Cards and hellos carry this.

use rerail_core::RailId;

/// The most bytes that routes take.
pub(crate) const MAX_ROUTES: usize = 1024;

/// The most bytes of a host's name, and of a label.
const MAX_TEXT: usize = 64;

/// A hash of the boot and the network namespace. It is equal at two endpoints that share their
/// loopback addresses, and now and then at two that do not.
pub(crate) type HostTag = [u8; 3];

/// How to dial one rail. A rail can have several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RailAddress<'a> {
    pub driver: u8,
    pub rail: RailId,
    pub address: &'a [u8],
}

/// What routes say besides their addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin<'a> {
    pub tag: HostTag,
    /// The endpoint has more addresses than these.
    pub partial: bool,
    /// So many of the first addresses were found to work, and did not come from the endpoint.
    pub met: u8,
    pub host: &'a [u8],
    pub label: &'a [u8],
}

/// Where a peer is, and its rails. See [`Host::rails_in`](crate::driver::Host::rails_in).
// The bytes are the fields of an `Origin`, and then for each address its driver, its rail and the
// address. Texts and addresses follow their length in one byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes(Box<[u8]>);

/// Takes a length and so many bytes off the front.
fn take_counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = *bytes.split_off_first()?;
    bytes.split_off(..usize::from(len))
}

/// Returns a peer's text in a form that cannot forge a line of a log.
fn printable(text: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(text).replace(char::is_control, "\u{fffd}");
    (!text.is_empty()).then_some(text)
}

impl Routes {
    /// Takes as many of `addresses` as fit, first come first.
    pub(crate) fn new<'a>(
        origin: Origin,
        addresses: impl IntoIterator<Item = RailAddress<'a>>,
    ) -> Self {
        let mut bytes = [&origin.tag[..], &[origin.partial.into(), origin.met]].concat();
        for text in [origin.host, origin.label] {
            let text = &text[..text.len().min(MAX_TEXT)];
            bytes.push(text.len() as u8);
            bytes.extend(text);
        }
        for entry in addresses {
            if bytes.len() + 3 + entry.address.len() <= MAX_ROUTES {
                bytes.extend([entry.driver, entry.rail.0, entry.address.len() as u8]);
                bytes.extend(entry.address);
            }
        }
        Self(bytes.into())
    }

    /// Any bytes will do: the addresses end where they stop making sense.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes[..bytes.len().min(MAX_ROUTES)].into())
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the origin, and the bytes of the addresses.
    fn split(&self) -> (Origin<'_>, &[u8]) {
        let parse = || {
            let (&[a, b, c, partial, met], mut rest) = self.0.split_first_chunk()?;
            let (host, label) = (take_counted(&mut rest)?, take_counted(&mut rest)?);
            Some((Origin { tag: [a, b, c], partial: partial != 0, met, host, label }, rest))
        };
        parse().unwrap_or_default()
    }

    pub(crate) fn origin(&self) -> Origin<'_> {
        self.split().0
    }

    /// Whether the peer has addresses that are not among these, as its card had no room for them.
    /// Its first hello brings the rest.
    pub fn is_partial(&self) -> bool {
        self.origin().partial
    }

    pub(crate) fn same_host(&self, other: &Self) -> bool {
        self.origin().tag == other.origin().tag
    }

    pub(crate) fn host_name(&self) -> Option<String> {
        printable(self.origin().host)
    }

    pub(crate) fn label(&self) -> Option<String> {
        printable(self.origin().label)
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = RailAddress<'_>> {
        let mut rest = self.split().1;
        std::iter::from_fn(move || {
            let (driver, rail) = (*rest.split_off_first()?, RailId(*rest.split_off_first()?));
            Some(RailAddress { driver, rail, address: take_counted(&mut rest)? })
        })
        .fuse()
    }

    /// Returns the addresses at which we have met the endpoint, although it does not list them.
    pub(crate) fn met_at(&self) -> impl Iterator<Item = RailAddress<'_>> {
        self.addresses().take(self.origin().met.into())
    }

    /// Returns these routes with `met` as the addresses at which we have met the endpoint.
    pub(crate) fn with_met(&self, met: &[RailAddress]) -> Self {
        let listed = self.addresses().skip(self.origin().met.into());
        let origin = Origin { met: met.len() as u8, ..self.origin() };
        Self::new(origin, met.iter().copied().chain(listed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: RailAddress = RailAddress { driver: 1, rail: RailId(2), address: &[7; 100] };

    #[test]
    fn texts_are_cut_and_cannot_break_a_line() {
        let origin = Origin { host: &[b'h'; 300], label: b"a\nb\x1b\xff", ..Origin::default() };
        let routes = Routes::new(origin, [ADDRESS; 20]);
        assert_eq!(routes.host_name(), Some("h".repeat(MAX_TEXT)));
        assert_eq!(routes.label().unwrap(), "a\u{fffd}b\u{fffd}\u{fffd}");
        assert_eq!(routes.addresses().collect::<Vec<_>>(), [ADDRESS; 9]);
    }

    #[test]
    fn every_prefix_reads_as_fewer_addresses() {
        let routes = Routes::new(Origin { host: b"host", ..Origin::default() }, [ADDRESS; 2]);
        let count = |len| Routes::from_bytes(&routes.0[..len]).addresses().count();
        assert!((0..=routes.0.len()).all(|len| count(len) == len.saturating_sub(11) / 103));
    }

    #[test]
    fn met_addresses_come_first_and_replace_earlier_ones() {
        let met = |rail| RailAddress { rail: RailId(rail), ..ADDRESS };
        let routes = Routes::new(Origin::default(), [ADDRESS]).with_met(&[met(8)]);
        let routes = routes.with_met(&[met(9)]);
        assert!(routes.met_at().eq([met(9)]) && routes.addresses().eq([met(9), ADDRESS]));
    }
}
