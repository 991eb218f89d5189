//! Whether the kernel vouches that a connection still reaches the far host (rule H5).

use std::os::fd::AsRawFd;

use socket2::Socket;

/// The longest that Linux holds an acknowledgement back, in milliseconds.
const LONGEST_DELAYED_ACK: u32 = 200;

/// Some of `struct tcp_info`, under its names. The times are milliseconds ago.
#[derive(Clone, Copy, Debug, Default)]
struct Info {
    retransmits: u8,
    probes: u8,
    unacked: u32,
    last_data_sent: u32,
    last_ack_recv: u32,
    notsent_bytes: u32,
    snd_wnd: u32,
}

impl Info {
    /// `None` unless the connection is established.
    fn of(socket: &Socket) -> Option<Self> {
        const ESTABLISHED: u8 = 1;
        // A field that an older kernel lacks keeps these bits, and so vouches for nothing.
        let mut bytes = [0xff_u8; 232];
        let mut len = bytes.len() as libc::socklen_t;
        let (socket, to) = (socket.as_raw_fd(), bytes.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `len` bytes to `bytes`.
        let result =
            unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut len) };
        // The offsets are those of `linux/tcp.h`, where the structure only ever grows at its end.
        let word = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_ne_bytes);
        let info = Self {
            retransmits: bytes[2],
            probes: bytes[3],
            unacked: word(24)?,
            last_data_sent: word(44)?,
            last_ack_recv: word(56)?,
            notsent_bytes: word(144)?,
            snd_wnd: word(228)?,
        };
        (result == 0 && bytes[0] == ESTABLISHED).then_some(info)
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
    Info::of(socket).is_some_and(Info::is_acknowledged)
}

#[cfg(test)]
mod tests {
    use super::*;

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
