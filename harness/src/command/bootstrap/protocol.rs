//! The messages of the bootstrap, and the use of the card that it yields.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use rerail_drivers::{Card, Endpoint, JobKey, PeerId};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const MAGIC: [u8; 6] = *b"rerail";
/// This version also covers what the two commands say to each other after the bootstrap.
const VERSION: u8 = 2;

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
    pub fn mismatch(&self, other: &Self) -> Option<String> {
        if other.magic != self.magic {
            Some("is not the port of a rerail command".into())
        } else if other.version != self.version {
            Some(format!(
                "has version {} of rerail's wire, and this end has {VERSION}",
                other.version
            ))
        } else if other.purpose != self.purpose {
            Some("runs another rerail command".into())
        } else {
            None
        }
    }

    /// Whether it is really the start of a link's challenge, which follows its length. A server
    /// gives its port to its rails when it has a client.
    pub fn is_from_a_rail(&self) -> bool {
        self.as_bytes()[size_of::<u32>()..].starts_with(&MAGIC)
    }
}

/// Which end of the bootstrap seals a card.
#[derive(Clone, Copy)]
pub(super) enum Sender {
    Client,
    Server,
}

/// A card, and its sender's own address on the connection that carries it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Contents {
    address: [u8; 16],
    len: U16,
    card: [u8; Card::MAX_LEN],
}

/// [`Contents`] under the job key. A server that refuses a client sends zeros instead.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct SealedCard([u8; size_of::<Contents>() + 16]);

impl SealedCard {
    pub fn is_refusal(&self) -> bool {
        self.0.iter().all(|&byte| byte == 0)
    }
}

/// The server's answer comes twice, as it takes no second call if one is damaged on the way.
pub(super) type Reply = [SealedCard; 2];

/// The message that the client sends once it has the server's greeting.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Request {
    pub greeting: Greeting,
    pub card: SealedCard,
    /// It covers the server's greeting too, so that damage to either is not taken for a wrong key.
    crc: U32,
}

impl Request {
    pub fn new(greetings: &Greetings, card: SealedCard) -> Self {
        let covered = [greetings.server.as_bytes(), greetings.client.as_bytes(), card.as_bytes()];
        Self { greeting: greetings.client, card, crc: crc32fast::hash(&covered.concat()).into() }
    }

    /// Whether it has come unchanged, from a client that has had `server` unchanged.
    pub fn is_intact(&self, server: Greeting) -> bool {
        Self::new(&Greetings { server, client: self.greeting }, self.card).crc == self.crc
    }
}

/// The two greetings of one connection, on which every seal on it depends.
#[derive(Clone, Copy)]
pub(super) struct Greetings {
    pub server: Greeting,
    pub client: Greeting,
}

impl Greetings {
    fn parts(&self, sender: Sender) -> [&[u8]; 3] {
        let label: &[u8] = match sender {
            Sender::Client => b"client's card",
            Sender::Server => b"server's card",
        };
        [label, self.server.as_bytes(), self.client.as_bytes()]
    }

    pub fn seal(&self, key: &JobKey, sender: Sender, card: &[u8], address: IpAddr) -> SealedCard {
        let mut contents = Contents::new_zeroed();
        contents.address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        contents.len = (card.len() as u16).into();
        contents.card[..card.len()].copy_from_slice(card);
        let sealed = key.seal(&self.parts(sender), contents.as_bytes());
        SealedCard::read_from_bytes(&sealed).expect("sealing adds 16 bytes")
    }

    /// Returns the card and its sender's address, if it was sealed with this key.
    pub fn open(
        &self,
        key: &JobKey,
        sender: Sender,
        sealed: &SealedCard,
    ) -> Option<(Vec<u8>, IpAddr)> {
        let contents =
            Contents::read_from_bytes(&key.open(&self.parts(sender), &sealed.0)?).ok()?;
        let card = contents.card.get(..contents.len.into())?;
        Some((card.into(), Ipv6Addr::from(contents.address).to_canonical()))
    }
}

/// Makes the owner of `card` known to `endpoint`. `met` is where we have dialled it, if we have,
/// and the address at which it took that call.
pub fn add_peer(
    endpoint: &mut Endpoint,
    card: &[u8],
    met: Option<(SocketAddr, IpAddr)>,
) -> anyhow::Result<PeerId> {
    Card::from_bytes(card)
        .map(|card| met.map_or(card, |(dialled, called)| card.met_at(dialled, called)))
        .and_then(|card| endpoint.add_peer(&card))
        .context("cannot use the other end's address card")
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));

    #[test]
    fn a_sealed_card_opens_only_for_its_key_challenges_and_sender() {
        let [server, client, later] = [(); 3].map(|()| Greeting::new(Purpose::Transfer).unwrap());
        let (key, greetings) = (JobKey::new(b"key"), Greetings { server, client });
        let sealed = greetings.seal(&key, Sender::Client, b"a card", ADDRESS);
        assert_eq!(
            greetings.open(&key, Sender::Client, &sealed),
            Some((b"a card".into(), ADDRESS))
        );
        assert_eq!(greetings.open(&JobKey::default(), Sender::Client, &sealed), None);
        assert_eq!(greetings.open(&key, Sender::Server, &sealed), None);
        for other in [Greetings { server: later, client }, Greetings { server, client: later }] {
            assert_eq!(other.open(&key, Sender::Client, &sealed), None);
        }
    }

    #[test]
    fn version_2_keeps_its_bytes() {
        let greeting = |purpose, letter| Greeting {
            challenge: [letter; _],
            ..Greeting::new(purpose).unwrap()
        };
        assert_eq!(greeting(Purpose::Bench, b'L').as_bytes(), b"rerail\x02\x02LLLLLLLLLLLLLLLL");
        let [server, client] = [b'L', b'C'].map(|letter| greeting(Purpose::Transfer, letter));
        let card = Greetings { server, client }.seal(
            &JobKey::new(b"key"),
            Sender::Client,
            &[7; 64],
            ADDRESS,
        );
        let request = Request::new(&Greetings { server, client }, card);
        let (sealed, crc) = request.as_bytes().split_at(1120);
        assert_eq!(format!("{:.16x}", Sha256::digest(sealed)), "bd3a8ac8a00e3301");
        assert_eq!(crc, crc32fast::hash(&[server.as_bytes(), sealed].concat()).to_le_bytes());
    }

    #[test]
    fn another_version_is_named() {
        let ours = Greeting::new(Purpose::Bench).unwrap();
        let problem = ours.mismatch(&Greeting { version: 1, ..ours }).unwrap();
        assert_eq!(problem, "has version 1 of rerail's wire, and this end has 2");
    }
}
