//! Peers that are other processes: killed, forking, another user's, or in another namespace.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rerail_drivers::{Endpoint, Message, PeerEnd, PeerId, RequestError, Selector};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::common::{PATIENCE, config, pattern};
use crate::{alone, connected, counter, open, segments};

const LEN: usize = 8 << 20;

/// A child process, which is killed when dropped.
struct Child(Option<Pid>);

impl Child {
    fn run(work: impl FnOnce()) -> Self {
        // SAFETY: the other threads wait for their turns, and hold no lock.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            let failed = catch_unwind(AssertUnwindSafe(work)).is_err();
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(failed.into()) };
        }
        Self(Some(Pid::from_raw(pid).unwrap()))
    }

    fn succeeds(mut self) {
        let (_, status) = waitpid(self.0.take(), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            kill_process(pid, Signal::KILL).unwrap();
            waitpid(Some(pid), WaitOptions::empty()).unwrap();
        }
    }
}

fn hear(endpoint: &mut Endpoint, tag: u64, len: usize) -> Result<PeerId, RequestError> {
    let receive = endpoint.receive(Selector::any_source(tag), vec![0; len]).unwrap();
    let done = endpoint.wait_timeout(receive, PATIENCE / 2).unwrap();
    assert!(done.result.is_err() || done.buffer == pattern(tag, len));
    done.result.map(|envelope| envelope.source)
}

#[test]
fn e4_a_killed_peer_is_given_up_at_once_and_leaves_nothing() {
    let _turn = alone();
    for (mid_message, forks) in [(false, false), (true, false), (false, true)] {
        let mut endpoint = open();
        let card = endpoint.card();
        let (until_done, done) = std::io::pipe().unwrap();
        let mut done = Some(done);
        let child = Child::run(|| {
            let mut endpoint = open();
            let peer = endpoint.add_peer(&card).unwrap();
            endpoint.send_copy(Message::new(peer, 0), &[]).unwrap();
            endpoint.drain(None);
            drop(done.take());
            let wait = || _ = std::io::Read::read(&mut &until_done, &mut [0]);
            // It outlives its parent.
            let _grandchild = forks.then(|| Child::run(wait));
            endpoint.send_copy(Message::new(peer, 1), &pattern(1, 100)).unwrap();
            endpoint.send_copy(Message::new(peer, 2), &pattern(2, LEN)).unwrap();
            endpoint.flush();
            wait();
        });
        let last = endpoint.wait_probe(Selector::any_source(2), Some(PATIENCE)).unwrap().unwrap();
        let receive = endpoint.receive(Selector::new(last.source, 2), vec![0; LEN]).unwrap();
        let began = std::time::Instant::now();
        while mid_message && counter(&endpoint, "bytes_attached") == 0 {
            assert!(began.elapsed() < PATIENCE, "this system forbids reading even a child");
            endpoint.poll();
        }
        drop(child);
        // Refused dials would take twice as long.
        let ended = endpoint.wait_timeout(receive, PATIENCE / 2).unwrap().result;
        assert_eq!(ended, Err(RequestError::PeerEnded(PeerEnd::Died)));
        assert_eq!(hear(&mut endpoint, 1, 100), Ok(last.source));
        let name = format!("@rerail-{:x}-", endpoint.peer(last.source).unwrap().identity.id);
        assert!(!std::fs::read_to_string("/proc/net/unix").unwrap().contains(&name));
        assert_eq!(segments(), []);
    }
}

#[test]
fn a_child_has_no_segment_and_transfers_go_on() {
    let _turn = alone();
    let mut pair = Some(connected());
    Child::run(|| {
        assert_eq!(segments(), []);
        drop(pair.take());
    })
    .succeeds();
    let mut pair = pair.unwrap();
    pair.pass(1, LEN);
    assert_eq!(pair.a.links(pair.to_b).map(|link| link.counters.restarts).sum::<u64>(), 0);
}

#[test]
fn a_low_limit_on_file_size_makes_the_rail_unusable_and_raises_no_signal() {
    let _turn = alone();
    Child::run(|| {
        let limit = rustix::process::Rlimit { current: Some(4096), maximum: Some(4096) };
        rustix::process::setrlimit(rustix::process::Resource::Fsize, limit).unwrap();
        let found = rerail_drivers::find_rails(&config(&["shm"])).unwrap();
        assert!(found[0].problem.as_ref().unwrap().contains("ulimit -f"));
        assert!(Endpoint::open(config(&["shm"])).unwrap_err().to_string().contains("ulimit -f"));
    })
    .succeeds();
}

/// Returns the name of the one socket on which this process listens.
fn own_listener() -> rustix::net::SocketAddrAny {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let mut numbers = descriptors.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let name = numbers.find_map(|number| {
        // SAFETY: the descriptor is only queried, and no other test runs that could close it.
        let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        let listens = rustix::net::sockopt::socket_acceptconn(socket) == Ok(true);
        listens.then(|| rustix::net::getsockname(socket).unwrap())
    });
    name.unwrap()
}

#[test]
#[ignore = "needs root"]
fn another_user_cannot_attach() {
    let _turn = alone();
    // The other user dials, and then knocks.
    for (our_id, their_id) in [(2, 1), (1, 2)] {
        let open_as = |id| {
            let mut config = config(&["shm"]);
            (config.id, config.settings.peer_timeout) = (Some(id), Some(Duration::from_secs(1)));
            Endpoint::open(config).unwrap()
        };
        let mut endpoint = open_as(our_id);
        let (card, name) = (endpoint.card(), own_listener());
        let (over, alive) = std::io::pipe().unwrap();
        let child = Child::run(|| {
            // SAFETY: it takes no pointer.
            assert_eq!(unsafe { libc::setuid(12345) }, 0);
            let mut endpoint = open_as(their_id);
            let peer = endpoint.add_peer(&card).unwrap();
            let send = endpoint.send(Message::new(peer, 0), vec![0; LEN]).unwrap();
            let refused = Err(RequestError::PeerEnded(PeerEnd::Refused));
            assert_eq!(endpoint.wait_timeout(send, PATIENCE).unwrap().result, refused);

            // A caller that makes no check of its own is not even sent a challenge.
            use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
            let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
            net::connect(&socket, &name).unwrap();
            assert_eq!(net::recv(&socket, &mut [0; 64], RecvFlags::empty()).unwrap().0, 0);
        });
        drop(alive);
        while rustix::io::ioctl_fionbio(&over, true)
            .and_then(|()| rustix::io::read(&over, &mut [0]))
            .is_err()
        {
            endpoint.sleep(Some(Duration::from_millis(10)));
        }
        child.succeeds();
        assert_eq!(endpoint.peers().count(), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_receiver_in_another_pid_namespace_gets_copies() {
    let _turn = alone();
    let mut endpoint = open();
    let card = endpoint.card();
    let child = Child::run(|| {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWPID) }, 0);
        Child::run(|| {
            let mut endpoint = open();
            let peer = endpoint.add_peer(&card).unwrap();
            endpoint.send_copy(Message::new(peer, 0), &[]).unwrap();
            hear(&mut endpoint, 1, LEN).unwrap();
            assert_eq!(counter(&endpoint, "bytes_attached"), 0);
            assert!(endpoint.links(peer).all(|link| link.counters.restarts == 0));
            endpoint.close(PATIENCE).unwrap();
        })
        .succeeds();
    });
    let peer = hear(&mut endpoint, 0, 0).unwrap();
    let send = endpoint.send(Message::new(peer, 1), pattern(1, LEN)).unwrap();
    endpoint.flush();
    // While the sender computes, the receiver would read if it could.
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(endpoint.wait_timeout(send, PATIENCE).unwrap().result, Ok(()));
    endpoint.close(PATIENCE).unwrap();
    child.succeeds();
}
