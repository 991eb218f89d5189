//! The private data of a dial, of its acceptance and of its rejection.
//!
//! On some adapters, and on all through DAT, the far end of a connected queue can read and write
//! any registered memory whose key it guesses. The handshake needs a connected queue, so it comes too
//! late to prevent that. Each end therefore proves here first that it knows the callee's card and the
//! job key.

use std::{fmt, io};

use rerail_core::{Fault, PeerId};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::adapter::{Introduction, MAX_PRIVATE};
use super::packet::Parameters;
use crate::JobKey;
use crate::driver::Host;

/// Private data of every version begins with these bytes and then its version, which is that of
/// the packets too.
const MAGIC: &[u8] = b"rrl";
pub(super) const VERSION: u8 = 2;

/// Returns what follows the magic and the version. A transport may have padded it.
fn body(private: &[u8]) -> Result<&[u8], Rejection> {
    match private.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
        Some((&VERSION, body)) => Ok(body),
        Some((&version, _)) => Err(Rejection::Version(version)),
        None => Err(Rejection::Stranger),
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    parameters: Parameters,
    /// The dialler chooses this at random, and the acceptance repeats it.
    nonce: U64,
    card_mac: U64,
    key_mac: U64,
}

const _: () = assert!(MAGIC.len() + 1 + size_of::<Body>() <= MAX_PRIVATE);

/// The MACs of the two directions have different labels, so that a dial cannot be reflected.
const DIAL: &[u8] = b"rerail rdma dial";
const ACCEPTANCE: &[u8] = b"rerail rdma acceptance";

/// The secrets that both ends of a dial must know.
pub(super) struct Secrets {
    card: JobKey,
    job: JobKey,
}

/// The secrets and the nonce of one dial, as either end holds them.
pub(super) struct Exchange {
    secrets: Secrets,
    nonce: u64,
}

impl Secrets {
    /// Returns the secrets of dials to this endpoint.
    pub fn own(host: &Host, job: &JobKey) -> Self {
        Self { card: host.card_key(), job: job.clone() }
    }

    /// Returns the secrets of dials to a peer, unless that has been removed.
    pub fn of_peer(host: &Host, peer: PeerId, job: &JobKey) -> Option<Self> {
        Some(Self { card: host.card_key_of(peer)?, job: job.clone() })
    }

    /// Begins a dial.
    pub fn dial(self) -> io::Result<Exchange> {
        let nonce = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Exchange { secrets: self, nonce })
    }

    /// Checks a caller's dial, and returns what the caller can receive.
    pub fn check_dial(self, dial: &Introduction) -> Result<(Exchange, Parameters), Rejection> {
        let nonce = Body::parse(&dial.private)?.nonce.get();
        let exchange = Exchange { secrets: self, nonce };
        exchange.check(DIAL, dial).map(|parameters| (exchange, parameters))
    }
}

impl Body {
    fn parse(private: &[u8]) -> Result<Self, Rejection> {
        Ok(Self::read_from_prefix(body(private)?).map_err(|_| Rejection::Stranger)?.0)
    }
}

impl Exchange {
    /// Returns the private data of our dial from `origin`.
    pub fn sign_dial(&self, parameters: Parameters, origin: &[u8]) -> Vec<u8> {
        [MAGIC, &[VERSION], self.sign(DIAL, parameters, origin).as_bytes()].concat()
    }

    /// Returns the private data of our acceptance from `origin`.
    pub fn sign_acceptance(&self, parameters: Parameters, origin: &[u8]) -> Vec<u8> {
        [MAGIC, &[VERSION], self.sign(ACCEPTANCE, parameters, origin).as_bytes()].concat()
    }

    /// Checks the acceptance of our dial, and returns what the callee can receive.
    pub fn check_acceptance(&self, acceptance: &Introduction) -> Result<Parameters, Rejection> {
        self.check(ACCEPTANCE, acceptance)
    }

    fn sign(&self, label: &[u8], parameters: Parameters, origin: &[u8]) -> Body {
        let nonce = U64::new(self.nonce);
        let card =
            self.secrets.card.sign(&[label, parameters.as_bytes(), nonce.as_bytes(), origin]);
        // Most of the first MAC is never sent, so only a holder of the card can guess at the job key.
        let key = self.secrets.job.sign(&[&card]);
        let [card_mac, key_mac] =
            [card, key].map(|mac| U64::from_bytes(std::array::from_fn(|at| mac[at])));
        Body { parameters, nonce, card_mac, key_mac }
    }

    fn check(&self, label: &[u8], theirs: &Introduction) -> Result<Parameters, Rejection> {
        let found = Body::parse(&theirs.private)?;
        let right = self.sign(label, found.parameters, &theirs.origin);
        // Whole words are compared, so the time taken does not tell how much of a guess is right.
        if found.card_mac.get() != right.card_mac.get() || !found.parameters.is_sane() {
            Err(Rejection::Stranger)
        } else if found.key_mac.get() != right.key_mac.get() {
            Err(Rejection::WrongKey)
        } else {
            Ok(found.parameters)
        }
    }
}

/// Why a dial is turned down. It is displayed from the dialler's point of view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    /// The other end speaks this version.
    Version(u8),
    /// The other end has not proved that it knows the callee's card.
    Stranger,
    WrongKey,
    TooManyCallers,
    NoResources,
    /// The callee's adapter or its library has given no reason.
    Unexplained,
}

impl Rejection {
    /// The code of each of these is its place, from 1 up. All others have the code 0.
    const CODED: [Self; 4] =
        [Self::Stranger, Self::WrongKey, Self::TooManyCallers, Self::NoResources];

    pub fn to_bytes(self) -> Vec<u8> {
        let code = Self::CODED.iter().position(|&coded| coded == self).map_or(0, |place| place + 1);
        [MAGIC, &[VERSION, code as u8]].concat()
    }

    pub fn from_bytes(private: &[u8]) -> Self {
        let coded = |code: u8| Self::CODED.get(usize::from(code.checked_sub(1)?)).copied();
        match body(private) {
            Ok(&[code, ..]) => coded(code).unwrap_or(Self::Unexplained),
            Err(version @ Self::Version(_)) => version,
            _ => Self::Unexplained,
        }
    }

    /// Returns what the engine is told of a dial that is rejected so.
    pub fn fault(self) -> Fault {
        match self {
            Self::Version(_) | Self::Stranger => Fault::Refused,
            Self::WrongKey => Fault::WrongKey,
            Self::TooManyCallers | Self::NoResources | Self::Unexplained => Fault::Broken,
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Version(theirs) => {
                return write!(f, "the far end speaks version {theirs} of rerail's RDMA protocol, and this end version {VERSION}");
            }
            Self::Stranger => "the process at that address is not the one whose card we have",
            Self::WrongKey => "the far end has another job key",
            Self::TooManyCallers => "the far end has rejected the dial, as too many others wait",
            Self::NoResources => "the far end has rejected the dial, as it cannot create a queue pair; see its log and its `ulimit -l`",
            Self::Unexplained => "the far end has rejected the dial, perhaps as it has not polled for a while",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(card: u64, key: &str) -> Secrets {
        let card = JobKey::new([7, card].map(u64::to_le_bytes).as_flattened());
        Secrets { card, job: JobKey::new(key.as_bytes()) }
    }

    fn ours() -> Exchange {
        Exchange { secrets: secrets(9, "key"), nonce: 5 }
    }

    fn from(origin: &str, private: &[u8]) -> Introduction {
        Introduction { private: private.into(), origin: origin.into() }
    }

    fn check_dial(secrets: Secrets, dial: Introduction) -> Result<Parameters, Rejection> {
        secrets.check_dial(&dial).map(|(_, parameters)| parameters)
    }

    #[test]
    fn version_2_keeps_its_bytes() {
        let (parameters, head) =
            (Parameters::new(32, 8192), b"rrl\x02\x20\0\0\x20\x05\0\0\0\0\0\0\0");
        let macs = b"\x15\x33\xf7\x6e\xbd\xad\xa3\x22\xb1\xca\x94\x5f\xe4\xcc\xe1\x16";
        assert_eq!(ours().sign_dial(parameters, b"here"), [*head, *macs].concat());
        let macs = b"\x15\x57\x49\xab\x03\x4a\xde\x84\x13\x21\x17\x75\xb1\x6c\x10\xa1";
        assert_eq!(ours().sign_acceptance(parameters, b"here"), [*head, *macs].concat());
        for (code, rejection) in [
            (0, Rejection::Unexplained),
            (1, Rejection::Stranger),
            (2, Rejection::WrongKey),
            (3, Rejection::TooManyCallers),
            (4, Rejection::NoResources),
        ] {
            let bytes = [b'r', b'r', b'l', 2, code];
            assert_eq!(
                (rejection.to_bytes(), Rejection::from_bytes(&bytes)),
                (bytes.into(), rejection)
            );
        }
    }

    #[test]
    fn a_dial_needs_the_card_the_key_and_its_own_origin() {
        let parameters = Parameters::new(32, 8192);
        let dial = ours().sign_dial(parameters, b"here");
        let padded = [&dial[..], &[0; 9]].concat();
        assert_eq!(check_dial(secrets(9, "key"), from("here", &padded)), Ok(parameters));
        assert_eq!(check_dial(secrets(8, "key"), from("here", &dial)), Err(Rejection::Stranger));
        assert_eq!(check_dial(secrets(9, "other"), from("here", &dial)), Err(Rejection::WrongKey));
        assert_eq!(check_dial(secrets(9, "key"), from("there", &dial)), Err(Rejection::Stranger));
        for at in 0..dial.len() {
            let mut changed = dial.clone();
            changed[at] ^= 1;
            assert!(check_dial(secrets(9, "key"), from("here", &changed)).is_err(), "{at}");
            assert!(check_dial(secrets(9, "key"), from("here", &dial[..at])).is_err(), "{at}");
        }
        for (window, slot) in [(3, 8192), (32, 16)] {
            let dial = ours().sign_dial(Parameters::new(window, slot), b"here");
            assert!(check_dial(secrets(9, "key"), from("here", &dial)).is_err());
        }
    }

    #[test]
    fn an_acceptance_answers_only_its_own_dial() {
        let parameters = Parameters::new(32, 8192);
        let dial = from("here", &ours().sign_dial(parameters, b"here"));
        let (theirs, _) = secrets(9, "key").check_dial(&dial).unwrap();
        let acceptance = from("there", &theirs.sign_acceptance(parameters, b"there"));
        assert_eq!(ours().check_acceptance(&acceptance), Ok(parameters));
        assert_eq!(ours().check_acceptance(&dial), Err(Rejection::Stranger));
        let later = Exchange { nonce: 6, ..ours() };
        assert_eq!(later.check_acceptance(&acceptance), Err(Rejection::Stranger));
    }

    #[test]
    fn another_version_is_named_beside_ours() {
        let met = check_dial(secrets(9, "key"), from("", b"rrl\x01\x20\0\0\x20"));
        assert_eq!(met, Err(Rejection::Version(1)));
        let told = Rejection::from_bytes(b"rrl\x03\x01").to_string();
        assert!(told.contains("version 3") && told.contains("version 2"), "{told}");
    }
}
