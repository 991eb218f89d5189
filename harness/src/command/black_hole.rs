//! Cuts a TCP rail of this process, with no privilege and no help from the library.
//!
//! A socket can ask the kernel to drop, in silence, each packet whose time to live is below a
//! minimum. Packets leave with 64, so a minimum of 255 drops them all. A listener drops new
//! connections as well, so a rail is dead once both of its ends have done this.

use std::net::IpAddr;
use std::os::fd::RawFd;
use std::{fs, io};

use anyhow::Context;
use socket2::SockAddr;

/// Drops every packet that comes to this process's sockets at `address`.
pub fn cut(address: IpAddr) -> anyhow::Result<()> {
    set_minimum_ttl(address, 255).with_context(|| format!("cannot cut the rail at {address}"))
}

/// Undoes [`cut`].
pub fn mend(address: IpAddr) -> anyhow::Result<()> {
    set_minimum_ttl(address, 0).with_context(|| format!("cannot mend the rail at {address}"))
}

fn set_minimum_ttl(address: IpAddr, ttl: libc::c_int) -> io::Result<()> {
    let (level, option) = match address {
        IpAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_MINTTL),
        IpAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT),
    };
    let size = size_of_val(&ttl) as libc::socklen_t;
    for entry in fs::read_dir("/proc/self/fd")? {
        let fd = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        let Some(fd) = fd.filter(|&fd| bound_address(fd) == Some(address)) else { continue };
        // SAFETY: the kernel reads `size` bytes from `ttl`, and checks the descriptor itself.
        let failed = unsafe { libc::setsockopt(fd, level, option, (&raw const ttl).cast(), size) };
        let error = io::Error::last_os_error();
        // Another thread may have closed the socket since it was listed.
        if failed != 0 && bound_address(fd) == Some(address) {
            return Err(error);
        }
    }
    Ok(())
}

/// Returns a socket's local address. The descriptor belongs to other code and may be closed at any
/// time, so it cannot be borrowed.
fn bound_address(fd: RawFd) -> Option<IpAddr> {
    // SAFETY: `getsockname` writes at most `len` bytes, and sets the family and length to match.
    let ((), address) = unsafe {
        SockAddr::try_init(|storage, len| match libc::getsockname(fd, storage.cast(), len) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    }
    .ok()?;
    Some(address.as_socket()?.ip())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_cut_drops_data_and_dials_in_silence_until_it_is_mended() {
        let listener = TcpListener::bind("127.0.0.77:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut near = TcpStream::connect(address).unwrap();
        let (mut far, _) = listener.accept().unwrap();
        let moment = Duration::from_millis(100);

        cut(address.ip()).unwrap();
        near.write_all(b"x").unwrap();
        far.set_read_timeout(Some(moment)).unwrap();
        assert_eq!(far.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        let dial = TcpStream::connect_timeout(&address, moment);
        assert_eq!(dial.unwrap_err().kind(), io::ErrorKind::TimedOut);

        mend(address.ip()).unwrap();
        far.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(far.read(&mut [0]).unwrap(), 1);
        TcpStream::connect(address).unwrap();
    }
}
