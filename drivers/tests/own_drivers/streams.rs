//! Callers that never prove themselves cost a `Streams` little. The example `unix_sockets` tests the rest.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rerail_drivers::RailId;
use rerail_drivers::driver::{Handshake, Host, Interest, Streams};

use crate::alone;
use crate::misuse::{Errand, open};

/// Returns the caller's end.
fn call(streams: &mut Streams<UnixStream>, host: &mut Host) -> UnixStream {
    let (caller, called) = UnixStream::pair().unwrap();
    caller.set_nonblocking(true).unwrap();
    streams.accepted(host, RailId(0), called);
    caller
}

fn is_closed(mut caller: &UnixStream) -> bool {
    caller.read_to_end(&mut Vec::new()).is_ok()
}

#[test]
fn silent_callers_are_bounded_and_make_way() {
    let _turn = alone();
    let (mut endpoint, errands) = open("x-mine", 128).unwrap();
    let (keep, kept) = std::sync::mpsc::channel();
    let crowd: Errand = Box::new(move |host| {
        let mut streams = Streams::default();
        let callers: Vec<_> = (0..129).map(|_| call(&mut streams, host)).collect();
        assert_eq!(callers.iter().position(is_closed), Some(128));
        keep.send((streams, callers)).unwrap();
    });
    errands.send(crowd).unwrap();
    endpoint.poll();
    let (mut streams, callers) = kept.try_recv().unwrap();
    std::thread::sleep(Duration::from_millis(200));
    let latecomer: Errand = Box::new(move |host| {
        let caller = call(&mut streams, host);
        assert_eq!([&callers[0], &callers[1], &caller].map(is_closed), [true, false, false]);
        streams.release(host);
        assert!(is_closed(&callers[1]));
    });
    errands.send(latecomer).unwrap();
    endpoint.poll();
}

#[test]
fn a_caller_cannot_have_more_than_a_handshake_held() {
    let _turn = alone();
    let (mut endpoint, errands) = open("x-mine", 128).unwrap();
    let errand: Errand = Box::new(|host| {
        for (len, closed) in [(Handshake::MAX_MESSAGE, false), (Handshake::MAX_MESSAGE + 1, true)] {
            let mut streams = Streams::default();
            let mut caller = call(&mut streams, host);
            caller.write_all(&(len as u32).to_le_bytes()).unwrap();
            streams.ready(host, 1 << 32, Interest::READ);
            assert_eq!(is_closed(&caller), closed);
        }
    });
    errands.send(errand).unwrap();
    endpoint.poll();
}

#[test]
fn version_2_keeps_its_framing() {
    let _turn = alone();
    let (mut endpoint, errands) = open("x-mine", 128).unwrap();
    let errand: Errand = Box::new(|host| {
        let mut challenge = [0; 44];
        call(&mut Streams::default(), host).read_exact(&mut challenge).unwrap();
        assert_eq!(challenge[..12], *b"\x18\0\0\0rerail\0\x02");
        assert_eq!(challenge[28..], *b"\x77\x32\x44\x0e\x08\0\0\0\xa5\xa5\xa5\xa5\xa5\xa5\xa5\xa5");
    });
    errands.send(errand).unwrap();
    endpoint.poll();
}
