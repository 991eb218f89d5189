//! What the kernel knows of a connection's path: whether it still reaches the far host (rule H5), and if not, why.

use std::mem;
use std::os::fd::AsRawFd;

use linux_raw_sys::net::tcp_info;
use socket2::Socket;

/// The longest that Linux holds an acknowledgement back, in milliseconds.
const LONGEST_DELAYED_ACK: u32 = 200;

const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;

/// Some of `struct tcp_info`, under its names. The times are milliseconds ago.
#[derive(Clone, Copy, Debug, Default)]
struct Info {
    state: u8,
    retransmits: u8,
    probes: u8,
    unacked: u32,
    last_data_sent: u32,
    last_ack_recv: u32,
    notsent_bytes: u32,
    snd_wnd: u32,
    bytes_acked: u64,
    bytes_received: u64,
    rcv_ooopack: u32,
}

impl Info {
    fn of(socket: &Socket) -> Option<Self> {
        // An older kernel fills only the start. The fields that it lacks keep these bits, which
        // never count as a sign of life.
        // SAFETY: the structure holds only integers, so any bytes are a valid value.
        let mut info: tcp_info = unsafe { mem::transmute([0xff_u8; size_of::<tcp_info>()]) };
        let mut len = size_of::<tcp_info>() as libc::socklen_t;
        let (socket, to) = (socket.as_raw_fd(), (&raw mut info).cast());
        // SAFETY: the kernel writes at most `len` bytes to `info`.
        let result =
            unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut len) };
        (result == 0).then_some(Self {
            state: info.tcpi_state,
            retransmits: info.tcpi_retransmits,
            probes: info.tcpi_probes,
            unacked: info.tcpi_unacked,
            last_data_sent: info.tcpi_last_data_sent,
            last_ack_recv: info.tcpi_last_ack_recv,
            notsent_bytes: info.tcpi_notsent_bytes,
            snd_wnd: info.tcpi_snd_wnd,
            bytes_acked: info.tcpi_bytes_acked,
            bytes_received: info.tcpi_bytes_received,
            rcv_ooopack: info.tcpi_rcv_ooopack,
        })
    }

    /// Whether the first packet in either direction, which is full-sized, fails to cross.
    fn has_lost_its_first_packet(self) -> bool {
        // The SYN counts as one byte. A small packet follows the first, and so comes out of order.
        (self.bytes_acked <= 1 && self.retransmits > 0)
            || (self.bytes_received == 0 && (1..u32::MAX).contains(&self.rcv_ooopack))
    }

    fn is_acknowledged(self) -> bool {
        // The kernel fills the last of a small window by itself, at any moment.
        let may_be_delayed = self.retransmits == 0 && self.last_data_sent < LONGEST_DELAYED_ACK;
        // A host that is short of memory drops what it had room for, and answers with no window.
        let was_refused = self.snd_wnd == 0 && self.last_ack_recv <= self.last_data_sent;
        // While the far window is too small our kernel probes it, and counts the probes that go
        // unanswered. A live host leaves one so if it comes soon after the last.
        let waits_for_reader = self.snd_wnd < self.notsent_bytes && self.probes <= 1;
        (self.unacked == 0 || may_be_delayed || was_refused)
            && (self.notsent_bytes == 0 || waits_for_reader)
    }
}

/// Whether the far host has acknowledged all that it has had room and time for.
pub(super) fn is_acknowledged(socket: &Socket) -> bool {
    Info::of(socket).is_some_and(|info| {
        info.state == ESTABLISHED && info.is_acknowledged() && !info.has_lost_its_first_packet()
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    /// The far host has not answered the dial.
    NoAnswer,
    /// It has, but no full-sized packet has crossed since.
    LargePacketsLost,
}

pub(super) fn trouble(socket: &Socket) -> Option<Trouble> {
    let info = Info::of(socket)?;
    match info.state {
        SYN_SENT => Some(Trouble::NoAnswer),
        ESTABLISHED if info.has_lost_its_first_packet() => Some(Trouble::LargePacketsLost),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_kernel_reports_only_an_established_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let info = Info::of(&stream.into()).unwrap();
        assert_eq!((info.retransmits, info.unacked, info.notsent_bytes), (0, 0, 0));
        assert!(info.snd_wnd > 0 && !is_acknowledged(&listener.into()));
    }

    #[test]
    fn h5_a_full_window_is_told_from_a_cut() {
        let idle =
            Info { last_data_sent: 500, last_ack_recv: 500, snd_wnd: 9216, ..Info::default() };
        let full = Info { notsent_bytes: 1 << 20, ..idle };
        let just_sent = Info { unacked: 1, last_data_sent: 30, ..full };
        let refused = Info { unacked: 1, snd_wnd: 0, ..full };
        for info in [idle, full, Info { probes: 1, ..full }, just_sent, refused] {
            assert!(info.is_acknowledged(), "{info:?}");
        }
        for info in [
            Info { unacked: 1, ..idle },
            Info { notsent_bytes: 10, ..idle },
            Info { probes: 2, ..full },
            Info { retransmits: 1, ..just_sent },
            Info { last_data_sent: 300, ..refused },
        ] {
            assert!(!info.is_acknowledged(), "{info:?}");
        }
    }
}
