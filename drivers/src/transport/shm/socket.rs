//! The Unix socket of a connection. It carries the handshake and the segment, and is then the doorbell.
//!
//! Its name is abstract, so it leaves no file, and only this network namespace has it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Once;

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::driver::Handshake;
use crate::private::Private;

/// The first byte of each message: the version of the segment's layout.
const VERSION: u8 = 2;

/// What a user namespace calls all users that it has no number for.
const UNMAPPED_USER: u32 = 65534;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Every user of the host can list the name, so it must tell nothing of its `owner`.
fn name(owner: u128, address: &[u8]) -> io::Result<SocketAddrUnix> {
    let suffix: String = address.iter().map(|byte| format!("-{byte:x}")).collect();
    let name = format!("rerail-{owner:x}{suffix}");
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}

fn is_our_user(user: u32) -> bool {
    let all_are_mapped = || {
        let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        map.split_whitespace().eq(["0", "0", "4294967295"])
    };
    user == rustix::process::geteuid().as_raw() && (user != UNMAPPED_USER || all_are_mapped())
}

/// Its bytes, and the file that came with them.
type Message = (Vec<u8>, Option<Private<OwnedFd>>);

#[derive(Debug)]
pub(super) struct Socket(Private<OwnedFd>);

impl Socket {
    fn new() -> io::Result<Self> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        Ok(Self(Private::new(socket)))
    }

    /// Returns its address too. That is empty, unless somebody has taken the plain name.
    pub fn listen(owner: u128) -> io::Result<(Self, Vec<u8>)> {
        let (socket, mut address) = (Self::new()?, Vec::new());
        if net::bind(&socket, &name(owner, &address)?).is_err() {
            address.extend(&getrandom::u32().unwrap_or_default().to_le_bytes()[..2]);
            net::bind(&socket, &name(owner, &address)?)?;
        }
        net::listen(&socket, i32::MAX)?;
        Ok((socket, address))
    }

    pub fn dial(owner: u128, address: &[u8]) -> io::Result<Self> {
        let socket = Self::new()?;
        net::connect(&socket, &name(owner, address)?)?;
        Ok(socket)
    }

    pub fn accept(&self) -> io::Result<Self> {
        Ok(Self(Private::new(net::accept_with(self, FLAGS)?)))
    }

    /// The process at the far end, which is 0 if we cannot see it. It must be our own user's.
    pub fn far_process(&self) -> io::Result<libc::pid_t> {
        let mut far = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        let (socket, mut len) = (self.0.as_raw_fd(), size_of_val(&far) as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes. After a failure the user is nobody's.
        unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut far).cast(),
                &mut len,
            )
        };
        let foreign = || io::Error::new(io::ErrorKind::PermissionDenied, "it is another user's");
        is_our_user(far.uid).then_some(far.pid).ok_or_else(foreign)
    }

    pub fn send(&self, message: &[u8], file: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let parts = [IoSlice::new(&[VERSION]), IoSlice::new(message)];
        net::sendmsg(self, &parts, &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// The next message of the handshake, if it has come.
    pub fn receive(&self) -> io::Result<Option<Message>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let (mut version, mut message) = ([0], vec![0; Handshake::MAX_MESSAGE]);
        let mut parts = [IoSliceMut::new(&mut version), IoSliceMut::new(&mut message)];
        let len = match net::recvmsg(self, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            received => received?.bytes.checked_sub(1).ok_or(io::ErrorKind::UnexpectedEof)?,
        };
        if version != [VERSION] {
            let text = format!(
                "the far end has version {} of shared memory, and this end has {VERSION}",
                version[0]
            );
            static WARNED: Once = Once::new();
            WARNED
                .call_once(|| tracing::warn!("{text}: run one release of rerail in all processes"));
            return Err(io::Error::new(io::ErrorKind::InvalidData, text));
        }
        message.truncate(len);
        let file = control.drain().find_map(|control| match control {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        Ok(Some((message, file.map(Private::new))))
    }

    /// Says whether the far end will wake. It also does if its socket is full, or we hear that it is closed.
    #[cold]
    pub fn ring(&self) -> bool {
        let rung = net::send(self, &[VERSION], SendFlags::NOSIGNAL);
        matches!(rung, Ok(_) | Err(Errno::AGAIN | Errno::PIPE | Errno::CONNRESET))
    }

    /// Takes one ring of the doorbell, and says whether the far end is still open.
    pub fn drain_doorbell(&self) -> bool {
        !matches!(net::recv(self, &mut [0], RecvFlags::empty()), Ok((0, _)) | Err(Errno::CONNRESET))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_taken_gives_way_to_one_with_an_address() {
        let owner = getrandom::u64().unwrap().into();
        let [(first, plain), (second, address)] = [(); 2].map(|()| Socket::listen(owner).unwrap());
        assert_eq!((plain.len(), address.len()), (0, 2));
        let _dialled = Socket::dial(owner, &address).unwrap();
        assert!(first.accept().is_err() && second.accept().is_ok());
    }

    #[test]
    fn version_2_keeps_its_name_and_its_bytes() {
        let named = |address| name(0xab1c, address).unwrap();
        assert_eq!(named(&[]).abstract_name(), Some(&b"rerail-ab1c"[..]));
        assert_eq!(named(&[0xfe, 1]).abstract_name(), Some(&b"rerail-ab1c-fe-1"[..]));
        assert_eq!(crate::transport::shm::DRIVER, 2);

        let owner = getrandom::u64().unwrap().into();
        let (listener, address) = Socket::listen(owner).unwrap();
        let (near, far) = (Socket::dial(owner, &address).unwrap(), listener.accept().unwrap());
        assert_eq!(net::sockopt::socket_type(&near), Ok(SocketType::SEQPACKET));
        near.send(b"abc", None).unwrap();
        assert!(near.ring());
        for sample in [&b"\x02abc"[..], b"\x02"] {
            let mut bytes = [0; 8];
            let (len, _) = net::recv(&far, &mut bytes, RecvFlags::empty()).unwrap();
            assert_eq!(&bytes[..len], sample);
        }
        net::send(&near, b"\x01abc", SendFlags::empty()).unwrap();
        let refusal = far.receive().expect_err("version 1 is refused").to_string();
        assert_eq!(refusal, "the far end has version 1 of shared memory, and this end has 2");
    }
}
