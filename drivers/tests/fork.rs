//! A process that forks. This is the only test of its file, so that it forks with no other under way.

mod common;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use common::Pair;

#[test]
fn a_child_holds_no_link_open_and_transfers_go_on() {
    let mut pair = Pair::connected();
    let port = common::first_port(&pair.b);
    let (mut parent, mut child) = UnixStream::pair().unwrap();
    // SAFETY: the only other thread waits for this one, and holds no lock.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        drop(parent);
        // Its copy of `a` must say nothing to `b`. Its copy of `b` stays until the parent is done.
        drop(pair.a);
        let _ = child.write_all(&[1]).and_then(|()| child.read(&mut [0]));
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(0) };
    }
    drop(child);
    parent.read_exact(&mut [0]).unwrap();
    pair.pass(1, 4 << 20);
    assert!(pair.a.detours().all(|(path, count)| count == 0 || path != "restart_on_fault"));
    drop(pair.b);
    assert_eq!(TcpStream::connect(port).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    drop(parent);
    // SAFETY: a null status is allowed.
    assert_eq!(unsafe { libc::waitpid(pid, std::ptr::null_mut(), 0) }, pid);
}
