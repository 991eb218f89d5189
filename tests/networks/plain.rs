//! Plain TCP between two hosts, by which a test shows that its network is what it claims.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::lab::Host;

/// What has not crossed a virtual cable by then is taken to be dropped.
const TIMEOUT: Duration = Duration::from_millis(700);

/// Connects to a listener that is made for the purpose at `to`, which is `IP` or `IP:PORT`. Returns both ends.
pub fn connect(from: &Host, far: &Host, to: &str) -> io::Result<[TcpStream; 2]> {
    let to = to.parse().unwrap_or_else(|_| SocketAddr::new(to.parse::<IpAddr>().unwrap(), 0));
    let listener = far.run(move || TcpListener::bind(to)).unwrap();
    let to = listener.local_addr().unwrap();
    let socket =
        from.run(move || Socket::new(Domain::for_address(to), Type::STREAM, None)).unwrap();
    socket.connect_timeout(&to.into(), TIMEOUT)?;
    Ok([socket.into(), listener.accept().unwrap().0])
}

pub fn connects(from: &Host, far: &Host, to: &str) -> bool {
    connect(from, far, to).is_ok()
}

/// Sends so many zeros, and returns what arrives before the connection stalls.
pub fn deliver(from: &Host, far: &Host, to: &str, len: usize) -> Vec<u8> {
    let [mut near, far] = connect(from, far, to).unwrap();
    near.set_write_timeout(Some(TIMEOUT)).unwrap();
    far.set_read_timeout(Some(TIMEOUT)).unwrap();
    let sending = thread::spawn(move || near.write_all(&vec![0; len]));
    let mut arrived = Vec::new();
    let _ = far.take(len as u64).read_to_end(&mut arrived);
    let _ = sending.join().unwrap();
    arrived
}
