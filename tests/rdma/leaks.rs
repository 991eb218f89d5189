//! What repeated faults, and children, leave behind.

use std::io::{Read, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use rerail_drivers::LinkState;

use crate::guest::{self, Kind, kernel_objects};
use crate::hooks;
use crate::job::Job;

const OBJECTS: [&str; 4] = ["qp", "mr", "srq", "pd"];

/// A stream frees its buffers at the second sweep after its last use, and sweeps are a second apart.
const UNTIL_SWEPT: Duration = Duration::from_secs(3);

/// The kernel's objects, descriptors, and [`memory`].
type Held = ([u64; 4], usize, (usize, usize));

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Bytes of the heap in use, and KiB that are pinned.
fn memory() -> (usize, usize) {
    // SAFETY: it takes no pointer.
    let heap = unsafe { libc::mallinfo2() };
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let pinned = status
        .lines()
        .find_map(|line| line.strip_prefix("VmPin:")?.trim().strip_suffix(" kB")?.parse().ok());
    (heap.uordblks + heap.hblkhd, pinned.unwrap())
}

/// Sets an interface up or down at once, where the guest's command takes a second.
fn set_link(name: &str, up: bool) {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    // SAFETY: zeros are a request, and the kernel reads and writes only that.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as _);
        let socket = std::os::fd::AsRawFd::as_raw_fd(&socket);
        assert_eq!(libc::ioctl(socket, libc::SIOCGIFFLAGS, &mut request), 0);
        request.ifr_ifru.ifru_flags =
            request.ifr_ifru.ifru_flags & !(libc::IFF_UP as i16) | i16::from(up);
        assert_eq!(libc::ioctl(socket, libc::SIOCSIFFLAGS, &mut request), 0);
    }
}

fn cut_and_mend(job: &mut Job, cycle: u32) {
    let (epoch, end) = (job.links("a0")[0].epoch, ["a0", "b0"][cycle as usize / 2 % 2]);
    if cycle.is_multiple_of(2) {
        hooks::force_error(end);
    } else {
        set_link(&format!("sw_{end}"), false);
        job.until("the link is given up", |job| {
            matches!(job.links("a0")[0].state, LinkState::Down | LinkState::Dialling)
        });
        set_link(&format!("sw_{end}"), true);
    }
    job.until("the link is made anew", |job| job.links("a0")[0].epoch > epoch);
    job.until_all_links_work();
}

/// What the job holds at rest, when every link has its one queue.
fn at_rest(job: &mut Job) -> Held {
    // A new connection keeps the staging buffer that it has outgrown until its next completion. A leak would be in every sample.
    let samples = [(); 3].map(|()| sample(job));
    let (objects, open, (_, pinned)) = samples.into_iter().min_by_key(|held| held.0).unwrap();
    job.settle();
    let settled = Instant::now();
    job.until("the streams are swept", |_| settled.elapsed() >= UNTIL_SWEPT);
    job.flowing = true;
    (objects, open, (memory().0, pinned))
}

fn sample(job: &mut Job) -> Held {
    job.deliver(11);
    job.settle();
    job.until("nothing but the links is left", |job| {
        job.until_all_links_work();
        (job.counter("queues"), job.counter("exposed")) == (4, 0)
    });
    let mut objects = kernel_objects(OBJECTS);
    // These come and go, within their limits.
    objects[1] -= job.counter("cached") + job.counter("rings");
    job.flowing = true;
    (objects, descriptors(), memory())
}

pub fn cuts_leak_nothing(kind: Kind) {
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = kind.config(side);
        config.rdma.cache_limit = 256 << 10;
        // Short probation, and a short wait for a caller whose last word was lost.
        config.settings.silence_timeout = Duration::from_millis(100);
        config.settings.dial_timeout = Duration::from_millis(200);
        config.settings.patience = Duration::from_secs(2);
        config.settings.idle_timeout = Duration::from_secs(60);
        config
    });
    let unused = kernel_objects(OBJECTS);
    let mut job = Job::new(hub, &[peer]);
    (0..4).for_each(|cycle| cut_and_mend(&mut job, cycle));
    let (objects, open, (heap, pinned)) = at_rest(&mut job);
    let cycles = if guest::is_full() { 100 } else { 12 };
    (0..cycles).for_each(|cycle| cut_and_mend(&mut job, cycle));
    let after = at_rest(&mut job);
    println!(
        "{OBJECTS:?}, descriptors, heap and pinned KiB: {objects:?}, {open}, {heap}, {pinned}; after {cycles} cycles {after:?}"
    );
    assert_eq!((after.0, after.1), (objects, open));
    // The caches, rings and staging buffers of four connections may be fuller than they were.
    assert!(after.2.0 < heap + (256 << 10) && after.2.1 < pinned + 4 * (256 + 16 + 256));
    drop(job);
    assert_eq!((kernel_objects(OBJECTS), memory().1), (unused, 0));
}

/// The child, forked or spawned, outlives the transfers.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_child_holds_no_link_and_disturbs_none() {
    let _guest = guest::enter();
    let unused = kernel_objects(OBJECTS);
    let mut job = Job::new(Kind::Verbs.config("a"), &[Kind::Verbs.config("b")]);
    job.deliver(22);
    let (mut parent, mut child) = std::os::unix::net::UnixStream::pair().unwrap();
    // SAFETY: the child has only this thread's locks to take, and glibc's, which a fork leaves free.
    let forked = unsafe { libc::fork() };
    if forked == 0 {
        drop((job, parent));
        let _ = child.write(&[0]).and_then(|_| child.read(&mut [0]));
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(0) };
    }
    parent.read_exact(&mut [0]).unwrap();
    let mut spawned = Command::new("sleep").arg("600").spawn().unwrap();
    let before = job.counter("bytes_got");
    job.deliver(44);
    job.settle();
    assert!(job.counter("bytes_got") > before);
    drop(job);
    assert_eq!(kernel_objects(OBJECTS), unused);
    for id in [forked as u32, spawned.id()] {
        for entry in std::fs::read_dir(format!("/proc/{id}/fd")).unwrap() {
            let target = std::fs::read_link(entry.unwrap().path()).unwrap_or_default();
            assert!(
                !["infiniband", "userfaultfd"]
                    .iter()
                    .any(|kind| target.to_string_lossy().contains(kind)),
                "{target:?}"
            );
        }
    }
    spawned.kill().and_then(|()| spawned.wait()).unwrap();
    parent.write_all(&[0]).unwrap();
    let mut status = -1;
    // SAFETY: it writes one number.
    assert_eq!((unsafe { libc::waitpid(forked, &mut status, 0) }, status), (forked, 0));
}
