//! A peer of wire version 2, in literal bytes, meets an endpoint on TCP. These bytes change only with the version.

mod common;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use common::checked;
use hmac::{Hmac, Mac};
use rerail_drivers::{Config, Endpoint, JobKey, Message, Selector};
use sha2::{Digest, Sha256};

const KEY: &[u8] = b"the job's key";
const CHALLENGE: &[u8] = b"rerail\0\x020123456789abcdef";
/// It wants no checksums, as an endpoint on loopback does not.
const PREFACE: &[u8] = b"\x77\x32\x44\x0e\x08\0\0\0\0\0\0\0\0\0\0\0";

fn bytes(fields: &[&str]) -> Vec<u8> {
    let digits = fields.concat().replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn mac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
    for part in parts {
        mac.update(&(part.len() as u64).to_le_bytes());
        mac.update(part);
    }
    mac.finalize().into_bytes().to_vec()
}

/// Returns the cipher for one end's proof, and what makes its MAC.
fn keys<'a>(
    secret: &'a [u8],
    label: &'a [u8],
    own: &'a [u8],
    far: &'a [u8],
) -> (ChaCha20Poly1305, impl Fn(&[u8]) -> Vec<u8>) {
    let cipher = chacha20poly1305::KeyInit::new_from_slice(&mac(KEY, &[label, own, far, secret]));
    (cipher.unwrap(), move |sealed| mac(secret, &[label, own, far, sealed]))
}

fn host_hash() -> Vec<u8> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap();
    let namespace = std::fs::read_link("/proc/thread-self/ns/net").unwrap();
    Sha256::digest([&boot, namespace.as_os_str().as_bytes()].concat())[..3].to_vec()
}

/// The endpoint, and a socket to it.
struct Wire {
    endpoint: Endpoint,
    socket: TcpStream,
    deadline: Instant,
}

impl Wire {
    fn open() -> Self {
        let mut config = Config::default();
        (config.id, config.key) = (Some(2), Some(JobKey::new(KEY)));
        config.label = Some("two".into());
        config.rails = vec!["tcp:127.0.0.1".parse().unwrap()];
        // This peer counts nothing, which must not restart its link.
        config.settings.silence_timeout = config.settings.patience;
        let endpoint = Endpoint::open(config).unwrap();
        let socket = TcpStream::connect(common::first_port(&endpoint)).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self { endpoint, socket, deadline: Instant::now() + Duration::from_secs(50) }
    }

    fn turn(&mut self) {
        assert!(Instant::now() < self.deadline, "the endpoint does not go on");
        self.endpoint.sleep(Some(Duration::from_millis(1)));
    }

    fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    fn say(&mut self, message: &[u8]) {
        self.write(&[&(message.len() as u32).to_le_bytes(), message].concat());
    }

    fn read(&mut self, len: usize) -> Vec<u8> {
        let mut read = Vec::new();
        while let Err(error) = (&self.socket).take((len - read.len()) as u64).read_to_end(&mut read)
        {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
            self.turn();
        }
        assert_eq!(read.len(), len, "the endpoint has closed the connection");
        read
    }

    fn hear(&mut self) -> Vec<u8> {
        let len = u32::from_le_bytes(self.read(4).try_into().unwrap());
        self.read(len as usize)
    }

    fn hear_proof(&mut self) -> Vec<u8> {
        let prefix = self.read(12);
        let proof = self.read(u32::from_le_bytes(*prefix.last_chunk().unwrap()) as usize);
        assert_eq!([prefix, proof.clone()].concat(), checked(&proof));
        proof
    }

    /// The next frame of this kind, after its prefix.
    fn hear_frame(&mut self, kind: u8) -> Vec<u8> {
        loop {
            let frame = self.hear();
            if frame[0] == kind {
                return frame[6..].to_vec();
            }
        }
    }
}

/// Dials as peer 1, which does not listen, and swaps a message each way.
fn meet(features: &str, after_status: &str, ways: &str) {
    let mut wire = Wire::open();
    let card = wire.endpoint.card().to_vec();
    let (secret, identity) = (&card[2..18], &card[18..34]);
    let port = common::first_port(&wire.endpoint).port().to_le_bytes();

    wire.say(CHALLENGE);
    wire.write(PREFACE);
    let challenge = wire.hear();
    assert_eq!((&challenge[..8], challenge.len()), (&b"rerail\0\x02"[..], 24));
    assert_eq!(wire.read(PREFACE.len()), PREFACE);

    let hello = [
        &bytes(&["0200 00 00", features, "0000000000000000 0100000000000000 0100000000000000"]),
        identity,
        &bytes(&[
            "00000000 00000000 0200000000000000 00 00 00 00 0010 00001000 00001000 00800000",
            "01 00 00 0000 0200000000000000 0000000000000000",
            after_status,
        ]),
    ]
    .concat();
    let routes = [b"tag\0\0\x04host\x03one", &bytes(&[ways])[..]].concat();
    let greeting = [&[9; 16][..], &(hello.len() as u16).to_le_bytes(), &hello, &routes].concat();
    let (cipher, sign) = keys(secret, b"rerail link dialler", CHALLENGE, &challenge);
    let sealed = cipher.encrypt(&Nonce::default(), &*greeting).unwrap();
    wire.write(&checked(&[&sealed[..], &sign(&sealed)].concat()));

    let reply = wire.hear_proof();
    let (sealed, signature) = reply.split_at(reply.len() - 32);
    let (cipher, sign) = keys(secret, b"rerail link acceptor", &challenge, CHALLENGE);
    assert_eq!(signature, sign(sealed));
    let greeting = cipher.decrypt(&Nonce::default(), sealed).unwrap();
    let (hello, routes) =
        greeting[18..].split_at(u16::from_le_bytes([greeting[16], greeting[17]]).into());
    assert_eq!(greeting[..16], *secret);
    assert_eq!(hello[..4], bytes(&["0200 01 01"]), "accepted, by an end that listens");
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let name = [&[0, 0, name.trim_end().len() as u8], name.trim_end().as_bytes()].concat();
    let rest = [&b"\x03two"[..], &bytes(&["01 00 06 7f000001"]), &port].concat();
    assert_eq!(routes, [host_hash(), name, rest].concat());

    // Credit: 32 envelopes and 64 KiB are granted, and one envelope is wanted.
    let none = "0000000000000000 0000000000000000";
    let granted = "2000000000000000 0000010000000000";
    let first_wish = "0100000000000000 0000000000000000 0100000000000000";
    wire.say(&bytes(&["09 00 0000 0000", granted, granted, none, first_wish]));
    while wire.hear_frame(9)[..8] == [0; 8] {}

    let request = wire.endpoint.receive(Selector::any_source(7), vec![0; 8]).unwrap();
    wire.say(&[&bytes(&["01 00 0100 0000 0000 00000000 0700000000000000"])[..], b"ping"].concat());
    while !wire.endpoint.is_complete(&request) {
        wire.turn();
    }
    let ping = wire.endpoint.wait(request);
    assert_eq!(ping.bytes(), b"ping");

    wire.endpoint.send_copy(Message::new(ping.result.unwrap().source, 8), b"pong").unwrap();
    let pong = [&bytes(&["0000 00000000 0800000000000000"])[..], b"pong"].concat();
    assert_eq!(wire.hear_frame(1), pong);
}

#[test]
fn a_peer_of_version_2_is_understood() {
    meet("00000000", "", "");
}

#[test]
fn c1_what_a_later_release_may_add_is_ignored() {
    meet("00000080", "abcdef", "7f 01 02 abcd");
}

/// Returns all that an endpoint sends, after its challenge and its preface, before it hangs up.
fn answer_to(challenge: &[u8], rest: &[u8]) -> Vec<u8> {
    let mut wire = Wire::open();
    assert_eq!((wire.hear().len(), wire.read(PREFACE.len())), (24, PREFACE.to_vec()));
    wire.say(challenge);
    wire.write(rest);
    let mut answer = Vec::new();
    while let Err(error) = wire.socket.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        wire.turn();
    }
    assert_eq!(wire.endpoint.peers().count(), 0);
    answer
}

#[test]
fn a_peer_of_version_1_is_refused_at_its_challenge() {
    assert_eq!(answer_to(b"rerail\0\x010123456789abcdef", &[]), []);
}

#[test]
fn a_caller_without_the_card_is_told_nothing() {
    for proof in [&[][..], &[7; 32], &[7; 200]] {
        assert_eq!(answer_to(CHALLENGE, &[PREFACE, &checked(proof)].concat()), checked(&[]));
    }
}
