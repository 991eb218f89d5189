//! The second message of each end in a [handshake](super::Handshake).
//!
//! A *proof* is a sealed [`Greeting`], and then a MAC of that. The MAC's key is the secret on the
//! acceptor's card, and the seal's key follows from that secret and the job key. So a stranger can
//! neither make one nor read one, and an end can tell a wrong job key from a wrong card. Both
//! challenges enter the seal and the MAC, so a proof is of no use on another connection.

use std::fmt;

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

/// The end that sends a proof.
#[derive(Clone, Copy)]
struct Sender {
    label: &'static [u8],
    own: Challenge,
    far: Challenge,
}

impl Sender {
    /// Returns what an HMAC of its proof covers.
    fn parts<'a>(&'a self, last: &'a [u8]) -> [&'a [u8]; 4] {
        [self.label, &self.own, &self.far, last]
    }
}

/// Makes one end's proof, and opens the other's.
pub(super) struct Prover {
    job: JobKey,
    /// The secret on the acceptor's card.
    secret: Secret,
    us: Sender,
    them: Sender,
}

impl Prover {
    /// `secret` is the one on the acceptor's card.
    pub fn dialler(job: &JobKey, secret: Secret, &own: &Challenge, &far: &Challenge) -> Self {
        let them = Sender { label: ACCEPTOR, own: far, far: own };
        Self { job: job.clone(), secret, us: Sender { label: DIALLER, own, far }, them }
    }

    pub fn acceptor(job: &JobKey, secret: Secret, own: &Challenge, far: &Challenge) -> Self {
        let dialler = Self::dialler(job, secret, far, own);
        Self { us: dialler.them, them: dialler.us, ..dialler }
    }

    fn with_mac(&self, mut sealed: Vec<u8>) -> Vec<u8> {
        sealed.extend(self.secret.key().sign(&self.us.parts(&sealed)));
        sealed
    }

    /// Returns our proof. It must be called at most once.
    pub fn seal(&self, hello: &[u8], secret: Secret, routes: &Routes) -> Vec<u8> {
        let len = (hello.len() as u16).to_le_bytes();
        let greeting = [&secret.0[..], &len, hello, routes.as_bytes()].concat();
        self.with_mac(self.job.seal(&self.us.parts(&self.secret.0), &greeting))
    }

    /// Returns the answer to a proof that does not hold. Only a holder of our card is told anything.
    pub fn refuse(&self, rejection: Rejection) -> Vec<u8> {
        match rejection {
            Rejection::WrongCard => Vec::new(),
            Rejection::WrongKey => self.with_mac(Vec::new()),
        }
    }

    pub fn open(&self, proof: &[u8]) -> Result<Greeting, Rejection> {
        let (sealed, mac) = proof.split_last_chunk::<MAC_LEN>().ok_or(Rejection::WrongCard)?;
        if !self.secret.key().verify(&self.them.parts(sealed), mac) {
            return Err(Rejection::WrongCard);
        }
        let greeting = self.job.open(&self.them.parts(&self.secret.0), sealed);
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
