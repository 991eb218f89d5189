//! The second message of each end in a [handshake](super::Handshake).
//!
//! A *proof* is a sealed [`Greeting`], and then a MAC of that. The MAC's key is the secret on the
//! acceptor's card, and the seal's key follows from that secret and the job key. So a stranger can
//! neither make one nor read one, and an end can tell a wrong job key from a wrong card. Both
//! challenges enter both keys, so a proof is of no use on another connection.

use std::fmt;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit, Nonce};
use rerail_core::{Fault, MAX_HELLO};

use crate::JobKey;
use crate::card::{MAX_ROUTES, Routes, Secret};

pub(super) type Challenge = [u8; 24];

const MAC_LEN: usize = 32;

/// Sealing adds so many bytes.
const SEAL_LEN: usize = 16;

pub(super) const MAX_LEN: usize =
    size_of::<Secret>() + size_of::<u16>() + MAX_HELLO + MAX_ROUTES + SEAL_LEN + MAC_LEN;

/// The two ends' keys differ by these, so that a proof cannot be reflected.
const DIALLER: &[u8] = b"rerail link dialler";
const ACCEPTOR: &[u8] = b"rerail link acceptor";

/// What a proof holds: its sender's secret, the length of its hello in 2 bytes, the hello and its
/// routes. With the secret the far end can dial back, although it was given no card.
pub(super) struct Greeting {
    pub secret: Secret,
    pub hello: Vec<u8>,
    pub routes: Routes,
}

impl Greeting {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (secret, rest) = bytes.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let (hello, routes) = rest.split_at_checked(u16::from_le_bytes(*len).into())?;
        Some(Self {
            secret: Secret(*secret),
            hello: hello.into(),
            routes: Routes::from_bytes(routes),
        })
    }
}

/// Why a proof does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    WrongCard,
    WrongKey,
}

impl Rejection {
    pub fn fault(self) -> Fault {
        match self {
            Self::WrongCard => Fault::Refused,
            Self::WrongKey => Fault::WrongKey,
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::WrongCard => "another endpoint listens there than the one on the card",
            Self::WrongKey => "it has another job key",
        })
    }
}

/// The keys of the proof that one end sends.
struct Keys {
    mac: JobKey,
    seal: [u8; 32],
}

/// Makes one end's proof, and opens the other's.
pub(super) struct Prover {
    ours: Keys,
    theirs: Keys,
}

impl Keys {
    fn new(job: &JobKey, secret: Secret, label: &[u8], own: &Challenge, far: &Challenge) -> Self {
        let mac = JobKey::new(&secret.key().sign(&[label, own, far]));
        Self { mac, seal: job.sign(&[label, own, far, &secret.0]) }
    }

    /// A key seals just one message, so the nonce can be zero.
    fn cipher(&self) -> (ChaCha20Poly1305, Nonce) {
        (ChaCha20Poly1305::new(&self.seal.into()), Nonce::default())
    }

    fn with_mac(&self, mut sealed: Vec<u8>) -> Vec<u8> {
        sealed.extend(self.mac.sign(&[&sealed]));
        sealed
    }
}

impl Prover {
    /// `secret` is the one on the acceptor's card.
    pub fn dialler(job: &JobKey, secret: Secret, own: &Challenge, far: &Challenge) -> Self {
        let ours = Keys::new(job, secret, DIALLER, own, far);
        Self { ours, theirs: Keys::new(job, secret, ACCEPTOR, far, own) }
    }

    pub fn acceptor(job: &JobKey, secret: Secret, own: &Challenge, far: &Challenge) -> Self {
        let Self { ours, theirs } = Self::dialler(job, secret, far, own);
        Self { ours: theirs, theirs: ours }
    }

    /// Returns our proof. It must be called at most once.
    pub fn seal(&self, hello: &[u8], secret: Secret, routes: &Routes) -> Vec<u8> {
        let len = (hello.len() as u16).to_le_bytes();
        let greeting = [&secret.0[..], &len, hello, routes.as_bytes()].concat();
        let (cipher, nonce) = self.ours.cipher();
        self.ours.with_mac(cipher.encrypt(&nonce, &*greeting).expect("a greeting is short"))
    }

    /// Returns the answer to a proof that does not hold. Only a holder of our card is told anything.
    pub fn refuse(&self, rejection: Rejection) -> Vec<u8> {
        match rejection {
            Rejection::WrongCard => Vec::new(),
            Rejection::WrongKey => self.ours.with_mac(Vec::new()),
        }
    }

    pub fn open(&self, proof: &[u8]) -> Result<Greeting, Rejection> {
        let holds =
            |(sealed, mac): &(&[u8], &[u8; MAC_LEN])| self.theirs.mac.verify(&[sealed], *mac);
        let (sealed, _) = proof.split_last_chunk().filter(holds).ok_or(Rejection::WrongCard)?;
        let (cipher, nonce) = self.theirs.cipher();
        let greeting = cipher.decrypt(&nonce, sealed).ok();
        greeting.as_deref().and_then(Greeting::parse).ok_or(Rejection::WrongKey)
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Prover(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARD: Secret = Secret([1; 16]);
    const OWN: Secret = Secret([2; 16]);

    fn dialler(key: &[u8], card: Secret) -> Prover {
        Prover::dialler(&JobKey::new(key), card, &[3; 24], &[4; 24])
    }

    fn acceptor(challenge: u8) -> Prover {
        Prover::acceptor(&JobKey::new(b"key"), CARD, &[challenge; 24], &[3; 24])
    }

    fn proof(prover: &Prover) -> Vec<u8> {
        prover.seal(b"a plain hello", OWN, &Routes::from_bytes(b"plain routes"))
    }

    #[test]
    fn a_proof_opens_only_at_its_acceptor_and_shows_nothing() {
        let proof = proof(&dialler(b"key", CARD));
        let Greeting { secret, hello, routes } = acceptor(4).open(&proof).unwrap();
        assert_eq!(
            (secret, &hello[..], routes.as_bytes()),
            (OWN, &b"a plain hello"[..], &b"plain routes"[..])
        );
        assert!(
            !proof.windows(5).any(|part| [b"plain", &[1; 5], &[2; 5]].iter().any(|it| part == *it))
        );
        for other in [acceptor(5), dialler(b"key", CARD)] {
            assert_eq!(other.open(&proof).err(), Some(Rejection::WrongCard));
        }
    }

    #[test]
    fn both_ends_tell_a_wrong_key_from_a_wrong_card() {
        for (dialler, rejection, told) in [
            (dialler(b"key", OWN), Rejection::WrongCard, 0),
            (dialler(b"other", CARD), Rejection::WrongKey, MAC_LEN),
        ] {
            assert_eq!(acceptor(4).open(&proof(&dialler)).err(), Some(rejection));
            let refusal = acceptor(4).refuse(rejection);
            assert_eq!((dialler.open(&refusal).err(), refusal.len()), (Some(rejection), told));
        }
    }

    #[test]
    fn damage_is_never_taken_for_a_wrong_key() {
        let proof = proof(&dialler(b"key", CARD));
        for at in 0..proof.len() {
            let mut damaged = proof.clone();
            damaged[at] ^= 1;
            assert_eq!(acceptor(4).open(&damaged).err(), Some(Rejection::WrongCard));
        }
    }
}
