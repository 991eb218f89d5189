//! What the kernel knows of a connection's path: whether it still reaches the far host (rules H5 and H13), and if not, why.

use std::mem;
use std::os::fd::AsRawFd;
use std::time::Duration;

use linux_raw_sys::net::tcp_info;
use rerail_core::Transit;
use socket2::Socket;

/// The longest that Linux holds an acknowledgement back, in milliseconds.
const LONGEST_DELAYED_ACK: u32 = 200;

/// The most that the kernel sends at a time, and so the most that pacing waits for.
const LONGEST_BURST: u64 = 64 << 10;

/// The kernel's times may be late by so many milliseconds.
const LONGEST_JIFFY: u32 = 10;

const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;

/// Some of `struct tcp_info`, under its names. The times of the last packets are
/// milliseconds ago, and round trips are microseconds.
#[derive(Clone, Copy, Debug, Default)]
struct Info {
    state: u8,
    ca_state: u8,
    retransmits: u8,
    probes: u8,
    unacked: u32,
    sacked: u32,
    snd_mss: u32,
    rtt: u32,
    rttvar: u32,
    pacing_rate: u64,
    bytes_sent: u64,
    bytes_retrans: u64,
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
            ca_state: info.tcpi_ca_state,
            retransmits: info.tcpi_retransmits,
            probes: info.tcpi_probes,
            unacked: info.tcpi_unacked,
            sacked: info.tcpi_sacked,
            snd_mss: info.tcpi_snd_mss,
            rtt: info.tcpi_rtt,
            rttvar: info.tcpi_rttvar,
            pacing_rate: info.tcpi_pacing_rate,
            bytes_sent: info.tcpi_bytes_sent,
            bytes_retrans: info.tcpi_bytes_retrans,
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

    /// Whether the far host has acknowledged all that it has had room for.
    fn is_delivered(self) -> bool {
        // A host that is short of memory drops what it had room for, and answers with no window.
        let was_refused = self.snd_wnd == 0 && self.last_ack_recv <= self.last_data_sent;
        (self.unacked == 0 || was_refused) && (self.notsent_bytes == 0 || self.waits_for_reader())
    }

    /// While the far window is too small our kernel probes it, and counts the probes that go
    /// unanswered. A live host leaves one so if it comes soon after the last.
    fn waits_for_reader(self) -> bool {
        self.snd_wnd < self.notsent_bytes && self.probes <= 1
    }

    /// Whether the pause that follows a burst may be what holds the rest back, for `least` or longer.
    fn may_be_paced(self, least: Duration) -> bool {
        let pause = Duration::from_micros(LONGEST_BURST * 1_000_000 / self.pacing_rate.max(1));
        let since = Duration::from_millis(self.last_data_sent.saturating_sub(LONGEST_JIFFY).into());
        self.notsent_bytes > 0 && self.unacked <= 1 && pause >= least && since <= pause
    }

    /// Whether bytes should have been acknowledged within `limit` of their leaving. A host
    /// acknowledges more than one segment at once, and bytes that a device refuses count as unsent.
    fn is_due_within(self, limit: Duration) -> bool {
        let in_flight =
            self.bytes_sent.saturating_sub(self.bytes_retrans).saturating_sub(self.bytes_acked);
        let round_trip = Duration::from_micros(u64::from(self.rtt) + 4 * u64::from(self.rttvar));
        (in_flight > self.snd_mss.into() || (self.notsent_bytes > 0 && !self.waits_for_reader()))
            && (self.ca_state, self.sacked) == (0, 0)
            && round_trip <= limit
    }

    /// `paces` says whether its congestion control does.
    fn transit(self, tick: Duration, paces: impl FnOnce() -> bool) -> Transit {
        if self.state != ESTABLISHED || self.has_lost_its_first_packet() {
            Transit::Stuck
        } else if self.is_delivered() {
            Transit::Delivered
        } else if self.retransmits > 0 || self.probes > 1 {
            Transit::Stuck
        } else if self.may_be_paced(tick) && paces() {
            Transit::Paced
        } else if self.last_data_sent >= LONGEST_DELAYED_ACK {
            Transit::Stuck
        } else if self.is_due_within(2 * tick) {
            Transit::Due
        } else {
            Transit::Underway
        }
    }
}

/// Returns what has become of the bytes that a socket was given. `tick` is the engine's.
pub(super) fn transit(socket: &Socket, tick: Duration) -> Transit {
    let paces = || socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr"));
    Info::of(socket).map_or(Transit::Stuck, |info| info.transit(tick, paces))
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

    const TICK: Duration = Duration::from_millis(1);

    #[test]
    fn the_kernel_reports_only_an_established_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let info = Info::of(&stream.into()).unwrap();
        assert_eq!((info.retransmits, info.unacked, info.notsent_bytes), (0, 0, 0));
        assert!(info.snd_wnd > 0 && transit(&listener.into(), TICK) == Transit::Stuck);
    }

    fn idle() -> Info {
        let info =
            Info { last_data_sent: 500, last_ack_recv: 500, snd_wnd: 9216, ..Info::default() };
        let info = Info { bytes_sent: 9000, bytes_acked: 9001, bytes_received: 9000, ..info };
        Info { state: ESTABLISHED, snd_mss: 1448, rtt: 50, pacing_rate: 1 << 30, ..info }
    }

    #[test]
    fn h5_a_full_window_is_told_from_a_cut() {
        let full = Info { notsent_bytes: 1 << 20, ..idle() };
        let just_sent = Info { unacked: 1, last_data_sent: 30, ..full };
        let refused = Info { unacked: 1, snd_wnd: 0, ..full };
        for info in [idle(), full, Info { probes: 1, ..full }, refused] {
            assert_eq!(info.transit(TICK, || true), Transit::Delivered, "{info:?}");
        }
        assert_eq!(just_sent.transit(TICK, || true), Transit::Underway);
        for info in [
            Info { unacked: 1, ..idle() },
            Info { notsent_bytes: 10, ..idle() },
            Info { probes: 2, ..full },
            Info { retransmits: 1, ..just_sent },
            Info { last_data_sent: 300, ..refused },
        ] {
            assert_eq!(info.transit(TICK, || true), Transit::Stuck, "{info:?}");
        }
    }

    #[test]
    fn h13_only_a_quick_and_clean_connection_that_must_be_acknowledged_at_once_is_due() {
        let burst = Info { unacked: 3, bytes_sent: 13_000, last_data_sent: 2, ..idle() };
        let unsent = Info { notsent_bytes: 10, last_data_sent: 2, ..idle() };
        assert_eq!([burst, unsent].map(|it| it.transit(TICK, || true)), [Transit::Due; 2]);
        for info in [
            Info { bytes_sent: 9100, ..burst },
            Info { rttvar: 500, ..burst },
            Info { sacked: 1, ..burst },
            Info { ca_state: 1, ..burst },
        ] {
            assert_eq!(info.transit(TICK, || true), Transit::Underway, "{info:?}");
        }
    }

    #[test]
    fn h13_bytes_are_paced_only_for_as_long_as_a_burst_takes_at_the_pacing_rate() {
        let held =
            Info { notsent_bytes: 4000, pacing_rate: 200_000, last_data_sent: 300, ..idle() };
        assert_eq!(
            [true, false].map(|paces| held.transit(TICK, || paces)),
            [Transit::Paced, Transit::Stuck]
        );
        assert_eq!(Info { last_data_sent: 400, ..held }.transit(TICK, || true), Transit::Stuck);
    }
}
