//! The TCP sockets behind a service point of the scm provider, which DAT does not show.

use std::fs;
use std::mem::ManuallyDrop;
use std::net::{Shutdown, SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

use rustix::io::{FdFlags, fcntl_setfd};

use crate::private::Private;

/// A service point's TCP port is its qualifier plus this offset.
pub(super) const PORT_OFFSET: u16 = 1000;

/// Visits each socket of this process that is bound to `address`, with its descriptor and a duplicate.
/// Only the duplicate is safe to use, as the provider's thread may close the original.
fn each_at(address: SocketAddrV4, mut visit: impl FnMut(RawFd, TcpStream)) {
    let is_there = |socket: &TcpStream| socket.local_addr().ok() == Some(SocketAddr::V4(address));
    for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        let Some(number) = entry.file_name().to_str().and_then(|it| it.parse().ok()) else {
            continue;
        };
        // SAFETY: the descriptor is never closed here, only queried and duplicated. That harms no other
        // file that may have got its number.
        let socket = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(number) });
        if is_there(&socket)
            && let Some(copy) = socket.try_clone().ok().filter(is_there)
        {
            visit(number, copy);
        }
    }
}

/// The provider's listening socket. While this value lives, no child process inherits the socket.
/// It must be dropped before the service point is freed.
pub(super) struct Listener {
    address: SocketAddrV4,
    socket: Option<Private<BorrowedFd<'static>>>,
}

impl Listener {
    /// Returns `None` if the socket has been [shut down](Self::shut_down).
    pub fn find(address: SocketAddrV4) -> Option<Self> {
        let (mut private, mut is_bound) = (None, false);
        each_at(address, |number, copy| {
            is_bound = true;
            if rustix::net::sockopt::socket_acceptconn(copy.as_fd()) == Ok(true) {
                // SAFETY: the provider keeps the socket open until the service point is freed.
                let socket = unsafe { BorrowedFd::borrow_raw(number) };
                let _ = fcntl_setfd(socket, FdFlags::CLOEXEC);
                private.get_or_insert_with(|| Private::new(socket));
            }
        });
        (private.is_some() || !is_bound).then_some(Self { address, socket: private })
    }

    /// Shuts down the listener and the sockets that it has accepted. Returns whether those are all closed.
    ///
    /// The provider would hand a request from such a socket to the service point even after that is freed.
    pub fn shut_down(&self) -> bool {
        let (own, mut is_alone) = (self.socket.as_ref().map(|socket| socket.as_raw_fd()), true);
        each_at(self.address, |number, copy| {
            // Were both directions shut, the provider would free a request that is yet to be rejected.
            let _ = copy.shutdown(Shutdown::Read);
            is_alone &= Some(number) == own;
        });
        is_alone
    }
}
