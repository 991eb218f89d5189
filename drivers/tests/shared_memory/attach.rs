//! Get by cross-memory attach, and copying where that is forbidden or slower.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use rerail_drivers::conformance::{self, Options};
use rerail_drivers::{Endpoint, Message, Selector};

use crate::common::{PATIENCE, Pair, config, pattern};
use crate::{alone, connected, counter};

const LEN: usize = 4 << 20;
const LEADING: usize = 4 << 10;

/// Makes `process_vm_readv` fail in this thread and those that it starts, as a container or Yama does.
fn forbid_attaching() {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_process_vm_readv as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the filter.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter), 0);
    }
}

fn restarts(pair: &Pair) -> u64 {
    pair.b.links(pair.to_a).map(|link| link.counters.restarts).sum()
}

#[test]
fn a_message_arrives_while_its_sender_computes() {
    let _turn = alone();
    let mut pair = connected();
    let send = pair.a.send(Message::new(pair.to_b, 1), pattern(1, LEN)).unwrap();
    pair.a.flush();
    let receive = pair.b.receive(Selector::new(pair.to_a, 1), vec![0; LEN]).unwrap();
    assert!(pair.b.wait_timeout(receive, PATIENCE).unwrap().buffer == pattern(1, LEN));
    assert_eq!(counter(&pair.b, "bytes_attached"), (LEN - LEADING) as u64);
    assert_eq!(pair.finish_a(send).result, Ok(()));
}

#[test]
fn a_sender_that_polls_shares_the_copying() {
    let _turn = alone();
    if thread::available_parallelism().unwrap().get() < 2 {
        return eprintln!("skipped: the two ends cannot run at once");
    }
    let Pair { mut a, mut b, to_b, to_a } = connected();
    let (seen, began) = (AtomicBool::new(false), Instant::now());
    let goes_on = || !seen.load(Ordering::Relaxed) && began.elapsed() < PATIENCE;
    thread::scope(|scope| {
        scope.spawn(|| {
            while goes_on() {
                let send = a.send(Message::new(to_b, 1), pattern(1, LEN / 16)).unwrap();
                while !a.is_complete(&send) && goes_on() {
                    a.poll();
                }
            }
        });
        while goes_on() {
            let before = counter(&b, "bytes_attached");
            let receive = b.receive(Selector::new(to_a, 1), vec![0; LEN / 16]).unwrap();
            assert!(b.wait_timeout(receive, PATIENCE).unwrap().buffer == pattern(1, LEN / 16));
            seen.store(counter(&b, "bytes_attached") == before, Ordering::Relaxed);
        }
    });
    assert!(seen.into_inner());
}

#[test]
fn where_attaching_is_forbidden_everything_is_copied() {
    let _turn = alone();
    let forbidden = || {
        forbid_attaching();
        let mut pair = connected();
        pair.pass(1, LEN);
        assert_eq!((counter(&pair.b, "bytes_attached"), restarts(&pair)), (0, 0));
        let report = conformance::run(&Options::default(), |_, mut settings| {
            settings.rails = config(&["shm"]).rails;
            Endpoint::open(settings)
        });
        assert!(report.passed(), "{report}");
    };
    thread::spawn(forbidden).join().unwrap();
}

#[test]
fn a_ban_that_comes_later_costs_one_restart() {
    let _turn = alone();
    let banned_later = || {
        let mut pair = connected();
        pair.pass(1, LEN);
        forbid_attaching();
        (2..5).for_each(|tag| pair.pass(tag, LEN));
        assert_eq!(
            (counter(&pair.b, "bytes_attached"), restarts(&pair)),
            ((LEN - LEADING) as _, 1)
        );
    };
    thread::spawn(banned_later).join().unwrap();
}
