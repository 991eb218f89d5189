//! The job key.

use std::fmt;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use hmac::{Hmac, Mac};
use sha2::Sha256;

/// A secret that all processes of a job share. Only an end that proves to know it, and has the
/// other end's [`Card`](crate::Card), can connect. No message is encrypted.
///
/// The default is the empty key, which anyone knows.
#[derive(Clone)]
pub struct JobKey(Hmac<Sha256>);

impl JobKey {
    /// The key with these bytes. There should be at least 16 random ones.
    pub fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        parts.iter().fold(self.0.clone(), |mac, part| {
            mac.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
        })
    }

    /// The HMAC-SHA-256 of `parts`, each after its length in 8 little-endian bytes.
    pub(crate) fn sign(&self, parts: &[&[u8]]) -> [u8; 32] {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// Whether `mac` is what [`sign`](Self::sign) gives. It compares in constant time.
    pub(crate) fn verify(&self, parts: &[&[u8]], mac: &[u8]) -> bool {
        self.mac(parts).verify_slice(mac).is_ok()
    }

    fn cipher(&self, parts: &[&[u8]]) -> ChaCha20Poly1305 {
        chacha20poly1305::KeyInit::new(&self.sign(parts).into())
    }

    /// Encrypts and authenticates a short message, which makes it 16 bytes longer. The cipher's key
    /// is the HMAC of `parts` and its nonce is zero, so no other message may have the same `parts`.
    /// For the `rerail` command. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn seal(&self, parts: &[&[u8]], message: &[u8]) -> Vec<u8> {
        self.cipher(parts).encrypt(&Nonce::default(), message).expect("the message is short")
    }

    /// Undoes [`seal`](Self::seal), unless the key or the parts differ or the bytes were changed.
    /// For the `rerail` command. It is outside the compatibility promise.
    #[doc(hidden)]
    pub fn open(&self, parts: &[&[u8]], sealed: &[u8]) -> Option<Vec<u8>> {
        self.cipher(parts).decrypt(&Nonce::default(), sealed).ok()
    }
}

impl Default for JobKey {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JobKey(..)")
    }
}
