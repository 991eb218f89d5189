//! The messages of the bootstrap, and the use of the card that it yields.

use anyhow::Context;
use rerail_drivers::{Card, Endpoint, JobKey, PeerId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAGIC: [u8; 6] = *b"rerail";
/// This version also covers what the two commands say to each other after the bootstrap.
const VERSION: u8 = 1;

type Challenge = [u8; 16];

/// The command that the two ends run.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Transfer = 1,
    Bench = 2,
}

impl Purpose {
    /// Returns the names of the client and of the server, for messages to the user.
    pub(super) fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Transfer => ("sender", "receiver"),
            Self::Bench => ("calling benchmark", "listening benchmark"),
        }
    }
}

/// The first message of each end.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Greeting {
    magic: [u8; 6],
    version: u8,
    purpose: u8,
    challenge: Challenge,
}

impl Greeting {
    pub fn new(purpose: Purpose) -> std::io::Result<Self> {
        let mut challenge = Challenge::default();
        getrandom::fill(&mut challenge).map_err(std::io::Error::other)?;
        Ok(Self { magic: MAGIC, version: VERSION, purpose: purpose as u8, challenge })
    }

    /// Returns why the end that sent `other` is incompatible, if it is.
    pub fn mismatch(&self, other: &Self) -> Option<&'static str> {
        if other.magic != self.magic {
            Some("is not the port of a rerail command")
        } else if other.version != self.version {
            Some("runs another version of rerail")
        } else if other.purpose != self.purpose {
            Some("runs another rerail command")
        } else {
            None
        }
    }
}

/// The values of [`SignedCard::status`].
pub(super) mod status {
    /// The client always sends this value.
    pub const REQUEST: u8 = 0;
    pub const ACCEPTED: u8 = 1;
    /// This reply has no card and no MAC.
    pub const WRONG_KEY: u8 = 2;
    /// The server has accepted another client.
    pub const BUSY: u8 = 3;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct SignedCard {
    pub status: u8,
    pub card: [u8; 64],
    pub mac: [u8; 32],
}

/// The message that the client sends once it has the server's greeting.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Request {
    pub greeting: Greeting,
    pub signed: SignedCard,
}

/// The two greetings of one connection, which every MAC on it covers.
pub(super) struct Greetings<'a> {
    pub server: &'a Greeting,
    pub client: &'a Greeting,
}

impl Greetings<'_> {
    fn parts<'a>(&'a self, status: &'a u8, card: &'a [u8]) -> [&'a [u8]; 5] {
        [b"card swap", self.server.as_bytes(), self.client.as_bytes(), status.as_bytes(), card]
    }

    pub fn sign(&self, key: &JobKey, status: u8, card: [u8; 64]) -> SignedCard {
        SignedCard { status, card, mac: key.sign(&self.parts(&status, &card)) }
    }

    pub fn verify(&self, key: &JobKey, signed: &SignedCard) -> bool {
        key.verify(&self.parts(&signed.status, &signed.card), &signed.mac)
    }
}

/// Makes the owner of `card` known to `endpoint`.
pub fn add_peer(endpoint: &mut Endpoint, card: &[u8]) -> anyhow::Result<PeerId> {
    Card::from_bytes(card)
        .and_then(|card| endpoint.add_peer(&card))
        .context("cannot use the other end's address card")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signed_card_holds_only_for_its_key_challenges_and_status() {
        let [server, client, later] = [(); 3].map(|()| Greeting::new(Purpose::Transfer).unwrap());
        let (key, greetings) =
            (JobKey::new(b"key"), Greetings { server: &server, client: &client });
        let signed = greetings.sign(&key, status::REQUEST, [7; 64]);
        assert!(greetings.verify(&key, &signed));
        assert!(!greetings.verify(&JobKey::default(), &signed));
        assert!(!Greetings { server: &later, ..greetings }.verify(&key, &signed));
        assert!(!Greetings { client: &later, ..greetings }.verify(&key, &signed));
        assert!(!greetings.verify(&key, &SignedCard { status: status::ACCEPTED, ..signed }));
        assert!(!greetings.verify(&key, &SignedCard { card: [8; 64], ..signed }));
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        let greeting = |purpose, letter| Greeting {
            challenge: [letter; _],
            ..Greeting::new(purpose).unwrap()
        };
        assert_eq!(greeting(Purpose::Bench, b'L').as_bytes(), b"rerail\x01\x02LLLLLLLLLLLLLLLL");
        let [server, client] = [b'L', b'C'].map(|letter| greeting(Purpose::Transfer, letter));
        let greetings = Greetings { server: &server, client: &client };
        let signed = greetings.sign(&JobKey::new(b"key"), status::REQUEST, [7; 64]);
        let sample: [&[u8]; 5] = [
            b"rerail\x01\x01CCCCCCCCCCCCCCCC",
            b"\0",
            &[7; 64],
            b"\x4b\xe0\x37\x71\x77\x5a\x22\x4d\x20\xd3\x3e\x0e\x32\x40\xc9\x0d",
            b"\x48\x7f\x58\xec\xe6\x9e\xd2\x85\x7c\x78\x13\xb8\xff\xcf\xdc\xd1",
        ];
        assert_eq!(Request { greeting: client, signed }.as_bytes(), sample.concat());
        assert_eq!([status::ACCEPTED, status::WRONG_KEY, status::BUSY], [1, 2, 3]);
    }
}
