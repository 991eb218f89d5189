//! The secret on a card. Whoever knows it may connect to the card's endpoint.

use std::{fmt, io};

use rerail_core::Identity;

use crate::JobKey;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Secret(pub [u8; 16]);

impl Secret {
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; _];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(bytes))
    }

    /// Returns the key with which an end shows that it knows this secret.
    pub fn key(&self) -> JobKey {
        JobKey::new(&self.0)
    }

    /// Returns a number that follows from the secret, and tells nothing of it.
    fn derive(&self, purpose: &[u8]) -> u128 {
        let [number, _]: [[u8; 16]; 2] = zerocopy::transmute!(self.key().sign(&[purpose]));
        u128::from_le_bytes(number)
    }

    /// Returns the identity of an endpoint that has not chosen one. A short card need not hold it.
    pub fn identity(&self) -> Identity {
        Identity { id: self.derive(b"rerail identity") as u64, incarnation: 1 }
    }

    /// Returns the name under which its endpoint can listen where anyone sees the name.
    pub fn public_name(&self) -> u128 {
        self.derive(b"rerail name")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
