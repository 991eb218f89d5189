//! A peer of wire version 1, in literal bytes, meets an endpoint on TCP. These bytes never change.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use hmac::{Hmac, Mac};
use rerail_drivers::{Config, Endpoint, JobKey, Message, Selector};
use sha2::{Digest, Sha256};

const KEY: &[u8] = b"the job's key";
const CHALLENGE: &[u8] = b"rerail\0\x010123456789abcdef";

fn bytes(fields: &[&str]) -> Vec<u8> {
    let digits = fields.concat().replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn mac(parts: [&[u8]; 4]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(KEY).unwrap();
    for part in parts {
        mac.update(&(part.len() as u64).to_le_bytes());
        mac.update(part);
    }
    mac.finalize().into_bytes().to_vec()
}

fn host_hash() -> Vec<u8> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap();
    let namespace = std::fs::read_link("/proc/thread-self/ns/net").unwrap();
    Sha256::digest([&boot, namespace.as_os_str().as_bytes()].concat())[..4].to_vec()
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
        config.rails = vec!["tcp:127.0.0.1".parse().unwrap()];
        // This peer counts nothing, which must not restart its link.
        config.settings.silence_timeout = config.settings.patience;
        let endpoint = Endpoint::open(config).unwrap();
        let card = endpoint.card().to_bytes();
        let port = u16::from_le_bytes([card[28], card[29]]);
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self { endpoint, socket, deadline: Instant::now() + Duration::from_secs(50) }
    }

    fn turn(&mut self) {
        assert!(Instant::now() < self.deadline, "the endpoint does not go on");
        self.endpoint.sleep(Some(Duration::from_millis(1)));
    }

    fn say(&mut self, message: &[u8]) {
        self.socket.write_all(&[&(message.len() as u32).to_le_bytes(), message].concat()).unwrap();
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
    let card = wire.endpoint.card().to_bytes();
    let (identity, port) = (&card[1..17], &card[28..30]);

    wire.say(CHALLENGE);
    let challenge = wire.hear();
    assert_eq!((&challenge[..8], challenge.len()), (&b"rerail\0\x01"[..], 24));

    let hello = [
        &bytes(&["0100 00 00", features, "0000000000000000 0100000000000000 0100000000000000"]),
        identity,
        &bytes(&[
            "00000000 00000000 0200000000000000 00 00 00 00 0010 00001000 00001000 00800000",
            "01 00 00 0000 0200000000000000 0000000000000000",
            after_status,
        ]),
    ]
    .concat();
    let proof =
        [&(hello.len() as u16).to_le_bytes(), &hello[..], b"host", &bytes(&[ways])].concat();
    let signature = mac([b"rerail link dialler", CHALLENGE, &challenge, &proof]);
    wire.say(&[proof, signature].concat());

    let reply = wire.hear();
    let (proof, signature) = reply.split_at(reply.len() - 32);
    assert_eq!(signature, mac([b"rerail link acceptor", &challenge, CHALLENGE, proof]));
    let (hello, routes) = proof[2..].split_at(u16::from_le_bytes([proof[0], proof[1]]).into());
    assert_eq!(hello[..4], bytes(&["0100 01 01"]), "accepted, by an end that listens");
    assert_eq!(routes, [&host_hash(), &bytes(&["01 00 06 7f000001"]), port].concat());

    // Credit: 32 envelopes and 64 KiB are granted, and one envelope is wanted.
    let none = "0000000000000000 0000000000000000";
    let granted = "2000000000000000 0000010000000000";
    wire.say(&bytes(&["09 00 0000 0000", granted, granted, none, "0100000000000000"]));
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
fn a_peer_of_version_1_is_understood() {
    meet("00000000", "", "");
}

#[test]
fn c1_what_a_later_release_may_add_is_ignored() {
    meet("00000080", "abcdef", "7f 01 02 abcd");
}
