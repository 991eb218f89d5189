//! What can go wrong between an adapter and the memory of a request, on verbs.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rerail_drivers::{Config, Message, Methods, PeerEnd, RequestError, Selector, Step};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::guest::{self, Kind};
use crate::hooks;
use crate::job::{Job, pattern};
use crate::log::Log;

const RIGHTS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Two ends at rest, on one rail.
fn pair(adjust: impl Fn(&mut Config)) -> Job {
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = Kind::Verbs.config(side);
        config.rails.truncate(1);
        adjust(&mut config);
        config
    });
    let mut job = Job::new(hub, &[peer]);
    job.settle();
    job
}

struct Mapping(*mut c_void, usize);

impl Mapping {
    fn new(len: usize) -> Self {
        // SAFETY: the kernel chooses the address.
        Self(
            unsafe {
                mmap_anonymous(
                    std::ptr::null_mut(),
                    len,
                    RIGHTS,
                    MapFlags::PRIVATE | MapFlags::NORESERVE,
                )
            }
            .unwrap(),
            len,
        )
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are mapped, and the tests look only between requests.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast(), self.1) }
    }

    /// Frees it, and maps other pages at its address.
    fn replace(&mut self) {
        // SAFETY: the range is ours, and is taken again only if it is still free.
        unsafe {
            munmap(self.0, self.1).unwrap();
            mmap_anonymous(self.0, self.1, RIGHTS, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE)
                .unwrap();
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { munmap(self.0, self.1) }.unwrap();
    }
}

fn pass_raw(job: &mut Job, from: &Mapping, to: &Mapping) {
    let (to_peer, to_hub) = job.names();
    // SAFETY: both are borrowed until the requests are complete.
    let (receive, send) = unsafe {
        (
            job.ends[1].receive_raw(Selector::new(to_hub, 0), to.0.cast(), to.1),
            job.ends[0].send_raw(Message::new(to_peer, 0), from.0.cast(), from.1),
        )
    };
    let receive = receive.unwrap();
    // However long it is, it only has to keep moving.
    while !job.ends[1].is_complete(&receive) {
        let moved = job.bytes("a0") + job.counter("bytes_got");
        job.until("the message moves", |job| {
            job.ends[1].is_complete(&receive) || job.bytes("a0") + job.counter("bytes_got") > moved
        });
    }
    assert_eq!(job.finish(1, receive).result.map(|envelope| envelope.len), Ok(from.1 as u64));
    assert_eq!(job.finish(0, send.unwrap()).result, Ok(()));
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_write_on_its_way_cannot_land_after_its_request_has_failed() {
    const LEN: usize = 1 << 20;
    let _guest = guest::enter();
    hooks::PERSISTENT.store(true, Relaxed);
    // The first round shows that the write does land if the request is left alone.
    for fails in [false, true] {
        let mut job = pair(|config| {
            config.rdma.methods = Methods::PUT;
            config.settings.silence_timeout = Duration::from_secs(600);
        });
        let ((to_peer, to_hub), mut buffer) = (job.names(), Mapping::new(LEN));
        // The sender is not polled between the receiver's asking and the cut, nor after its one write.
        let _send = job.ends[0].send(Message::new(to_peer, 0), vec![7; LEN]).unwrap();
        job.until("the envelope comes", |job| {
            job.ends[1].probe(Selector::new(to_hub, 0)).unwrap().is_some()
        });
        // SAFETY: the endpoints are dropped first. We only peek while the request is under way.
        let receive =
            unsafe { job.ends[1].receive_raw(Selector::new(to_hub, 0), buffer.0.cast(), LEN) }
                .unwrap();
        job.ends[1].poll();
        guest::rail("drop b0");
        let (posted, began) = (job.bytes("a0"), Instant::now());
        while job.bytes("a0") == posted {
            assert!(began.elapsed() < Duration::from_secs(60), "no write is posted");
            job.ends[0].poll();
        }
        if fails {
            job.ends[1].remove_peer(to_hub, Duration::ZERO).unwrap();
            let ended = job.ends[1].wait(receive).result;
            assert!(
                matches!(
                    ended,
                    Err(RequestError::PeerEnded(PeerEnd::ClosedHere | PeerEnd::CloseTimedOut))
                ),
                "{ended:?}"
            );
        }
        buffer.bytes().fill(0);
        guest::rail("pass b0");
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!(buffer.bytes().contains(&7), !fails);
        drop(job);
    }
}

/// The adapter's longest operation is shorter than a chunk.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn no_operation_is_longer_than_the_adapter_allows() {
    let _guest = guest::enter();
    hooks::LONGEST.store(4096, Relaxed);
    for methods in [Methods::PUT, Methods::GET] {
        let (mut job, longest) =
            (pair(|config| config.rdma.methods = methods), Arc::new(AtomicU64::new(0)));
        let (seen, mut from, mut to) =
            (longest.clone(), Mapping::new(1 << 20), Mapping::new(1 << 20));
        job.ends[1].set_observer(Some(Box::new(move |observation| {
            if let Step::ChunkArrived(_, _, len) = observation.step {
                seen.fetch_max(len, Relaxed);
            }
        })));
        from.bytes().copy_from_slice(pattern(1, 1 << 20));
        pass_raw(&mut job, &from, &to);
        assert!(to.bytes() == from.bytes());
        assert_eq!(longest.load(Relaxed), 4096);
    }
}

/// To fit the guest, each buffer is one file mapped many times, at a
/// period that does not divide 2^32, and then a tail of its own.
#[test]
#[ignore = "needs the Soft-RoCE guest, and minutes"]
fn full_a_message_above_4_gib_arrives() {
    const PERIOD: usize = (15 << 20) + 4096;
    const TAIL: usize = 1 << 20;
    let _guest = guest::enter();
    let periods = (4usize << 30).div_ceil(PERIOD);
    let [mut from, mut to] = [(); 2].map(|()| {
        let (whole, file) = (
            Mapping::new(periods * PERIOD + TAIL),
            rustix::fs::memfd_create("period", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
        );
        rustix::fs::ftruncate(&file, PERIOD as u64).unwrap();
        for period in 0..periods {
            // SAFETY: the range is within our own mapping.
            unsafe {
                mmap(
                    whole.0.byte_add(period * PERIOD),
                    PERIOD,
                    RIGHTS,
                    MapFlags::SHARED | MapFlags::FIXED,
                    &file,
                    0,
                )
            }
            .unwrap();
        }
        whole
    });
    from.bytes()[..PERIOD].copy_from_slice(pattern(1, PERIOD));
    from.bytes()[periods * PERIOD..].copy_from_slice(pattern(2, TAIL));
    // Registering so much takes the guest long enough to look like silence.
    let mut job = pair(|config| config.settings.silence_timeout = Duration::from_secs(60));
    pass_raw(&mut job, &from, &to);
    assert!(
        &to.bytes()[..PERIOD] == pattern(1, PERIOD)
            && &to.bytes()[periods * PERIOD..] == pattern(2, TAIL)
    );
    assert!(job.counter("bytes_got") > 4 << 30);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_buffer_used_again_hits_and_one_mapped_anew_misses() {
    const LEN: usize = 256 << 10;
    let _guest = guest::enter();
    for methods in [Methods::PUT, Methods::GET] {
        let mut job = pair(|config| config.rdma.methods = methods);
        let (mut buffers, mut seed) = ([(); 2].map(|()| Mapping::new(LEN)), 0);
        // Which buffer is replaced first, and then how many of the two are registered.
        for (replaced, registered) in
            [(None, 2), (None, 0), (Some(0), 1), (None, 0), (Some(1), 1), (None, 0)]
        {
            replaced.inspect(|&place: &usize| buffers[place].replace());
            seed += 1;
            buffers[0].bytes().copy_from_slice(pattern(seed, LEN));
            let before = ["registrations", "cache_hits"].map(|name| job.counter(name));
            pass_raw(&mut job, &buffers[0], &buffers[1]);
            assert!(buffers[1].bytes() == pattern(seed, LEN), "round {seed} has old contents");
            assert_eq!(
                [job.counter("registrations") - before[0], job.counter("cache_hits") - before[1]],
                [registered, 2 - registered]
            );
        }
    }
}

/// So it is on arm64 before Linux 6.10.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn without_write_protection_every_buffer_is_registered_anew() {
    const LEN: usize = 256 << 10;
    let (_guest, log) = (guest::enter(), Log::capture());
    hooks::LACKS_WRITE_PROTECTION.store(true, Relaxed);
    let (mut job, mut from, mut to) = (pair(|_| ()), Mapping::new(LEN), Mapping::new(LEN));
    let before = job.counter("registrations");
    for seed in 0..4 {
        if seed == 2 {
            from.replace();
        }
        from.bytes().copy_from_slice(pattern(seed, LEN));
        pass_raw(&mut job, &from, &to);
        assert!(to.bytes() == pattern(seed, LEN), "round {seed} has old contents");
    }
    assert_eq!((job.counter("registrations") - before, job.counter("cache_hits")), (8, 0));
    assert!(log.has(&["no registration cache", "arm64 has only from Linux 6.10"]));
}

/// The limit on locked memory as it was.
struct Unlocked(Rlimit);

impl Drop for Unlocked {
    fn drop(&mut self) {
        setrlimit(Resource::Memlock, self.0).unwrap();
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn without_locked_memory_messages_are_copied_with_one_warning() {
    let (_guest, unlocked) = (guest::enter(), Unlocked(getrlimit(Resource::Memlock)));
    let limit = unlocked.0;
    // Capabilities are a thread's own.
    let limited = move || {
        let mut held = capabilities(None).unwrap();
        held.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, held).unwrap();
        let log = Log::capture();
        for (bytes, len) in [(64 << 10, 256 << 10), (8 << 20, 9 << 20)] {
            setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), ..limit }).unwrap();
            let (mut job, mut from, mut to) = (pair(|_| ()), Mapping::new(len), Mapping::new(len));
            from.bytes().copy_from_slice(pattern(3, len));
            let before = ["registrations_failed", "bytes_got"].map(|name| job.counter(name));
            pass_raw(&mut job, &from, &to);
            assert!(to.bytes() == from.bytes());
            assert!(
                job.counter("registrations_failed") > before[0]
                    && job.counter("bytes_got") == before[1]
            );
        }
        log.lines(&["cannot register"])
    };
    let warnings = std::thread::spawn(limited).join().unwrap();
    assert!(
        matches!(&warnings[..], [only] if only.contains("(ulimit -l) is 64 KiB")),
        "{warnings:?}"
    );
}
