//! Wrong keys, junk and other visitors that must disturb nothing.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use crate::process::{Process, recv, rerail, send};
use crate::stream::{Files, Stream, pattern};

fn send_with_key(receiver: &Process, key: &str, files: &Files) -> Process {
    let mut command = rerail(&format!("send --to {}", receiver.address()));
    Process::start(command.arg(&files.input).env("RERAIL_KEY", key))
}

#[test]
fn a_wrong_key_is_refused_and_the_right_one_still_gets_in() {
    let files = Files::new(1000);
    let key_file = files.input.with_file_name("key");
    fs::write(&key_file, "right\n").unwrap();
    let mut command = rerail("recv --listen 127.0.0.1:0 --key-file");
    let receiver = Process::start(command.arg(key_file).arg(&files.out));

    send_with_key(&receiver, "wrong", &files).fails(1, &["another job key"]);
    send(&receiver, "", &files.input).fails(1, &["another job key"]);
    receiver.wait_to_say("another job key");
    assert!(!files.out.exists());
    send_with_key(&receiver, "right", &files).exits(0);
    receiver.exits(0);
    files.assert_arrived();
}

#[test]
fn a_receiver_that_met_only_a_wrong_key_names_it() {
    let files = Files::new(1000);
    let receiver = recv("--peer-timeout 5", &files.out);
    send_with_key(&receiver, "wrong", &files).fails(1, &["another job key"]);
    receiver.fails(1, &["another job key"]);
    assert_eq!(files.stored(), 0);
}

/// The IPv4 addresses that `process` listens at.
fn ports_of(process: &Process) -> Vec<SocketAddr> {
    let descriptors = fs::read_dir(process.proc_path("fd")).unwrap();
    let open: Vec<_> = descriptors.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok()).collect();
    let table = fs::read_to_string(process.proc_path("net/tcp")).unwrap();
    let listening = table.lines().filter_map(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let (ip, port) = columns[1].split_once(':')?;
        let ip = Ipv4Addr::from(u32::from_str_radix(ip, 16).ok()?.to_ne_bytes());
        let socket = format!("socket:[{}]", columns[9]);
        let is_its_own = columns[3] == "0A" && open.iter().any(|it| it.as_os_str() == &*socket);
        is_its_own.then_some(SocketAddr::from((ip, u16::from_str_radix(port, 16).ok()?)))
    });
    // The table repeats a row if it changes while it is read.
    listening.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Sends junk to each port of `process`, and returns connections that stay open and say no more.
fn pester(process: &Process, ports: usize) -> Vec<TcpStream> {
    let addresses = ports_of(process);
    assert_eq!(addresses.len(), ports);
    let junk: [&[u8]; 6] = [
        b"",
        b"r",
        b"GET / HTTP/1.1\r\n\r\n",
        &[0xff; 4096],
        &[b"rerail\x02\x01".as_slice(), &[0; 2000]].concat(),
        &pattern(0, 20_000),
    ];
    let mut lingering = Vec::new();
    for address in addresses {
        for (index, junk) in junk.iter().cycle().take(junk.len() * 5).enumerate() {
            let mut stream = TcpStream::connect(address).unwrap();
            // The other side may hang up at the first byte.
            let _ = stream.write_all(junk);
            lingering.extend((index % 5 != 0).then_some(stream));
        }
    }
    lingering
}

#[test]
fn junk_at_every_port_disturbs_nothing() {
    let receiver = recv("", "-");
    receiver.address();
    let _before = pester(&receiver, 3);
    let stream = Stream::start(send(&receiver, "--json", "-"), receiver);
    stream.assert_flows();
    let _during = [pester(&stream.receiver, 2), pester(&stream.sender, 2)];
    stream.assert_flows();
    stream.finish();
}

#[test]
fn silent_connections_cannot_fill_the_listening_port() {
    let files = Files::new(1000);
    let receiver = recv("", &files.out);
    let address = receiver.address();
    let _silent: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    send(&receiver, "", &files.input).exits(0);
    files.assert_arrived();
}

#[test]
fn a_second_sender_is_turned_away() {
    let receiver = recv("", "-");
    let stream = Stream::start(send(&receiver, "--json", "-"), receiver);
    stream.assert_flows();
    send(&stream.receiver, "--peer-timeout 3", "-").fails(1, &["busy with another sender"]);
    stream.assert_flows();
    stream.finish();
}

#[test]
fn a_sender_says_when_something_else_listens() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let sender =
        Process::start(&mut rerail(&format!("send - --to {}", other.local_addr().unwrap())));
    let (mut stream, _) = other.accept().unwrap();
    stream.write_all(b"220 some other service is ready\r\n").unwrap();
    sender.fails(1, &["is not the port of a rerail command"]);

    let benchmark = Process::start(&mut rerail("bench --listen 127.0.0.1:0"));
    send(&benchmark, "", "-").fails(1, &["runs another rerail command"]);
}
