//! Notices whether a regular file changes while it is sent.
//!
//! No one sign is enough. Times are coarse, can be put back, and also move when a file is only
//! renamed. `inotify` sees neither another host's writes nor those through a mapping. So a new size,
//! a new modification time or a reported write is a change, and any other doubt is settled by reading
//! the file again.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{AtFlags, StatxFlags};

use super::{BLOCK_SIZE, Checksum, proc_path};

/// Two writes this close together can leave the same times. FAT rounds them to 2 s.
const COARSEST_TICK: Duration = Duration::from_secs(3);

/// What is known of a file from just before its first read.
pub struct Watch<'a> {
    file: &'a File,
    /// Reading begins here. Standard input need not stand at its start.
    start: u64,
    before: Stamp,
    writes: Option<Events>,
    /// These are the closes of descriptors that could write, and so could have been mapped.
    closes: Option<Events>,
    /// The file could change from the start without a new time.
    doubtful: bool,
}

impl<'a> Watch<'a> {
    pub fn start(mut file: &'a File) -> io::Result<Self> {
        let [writes, closes] =
            [WatchFlags::MODIFY, WatchFlags::CLOSE_WRITE].map(|kind| Events::of(file, kind));
        let before = Stamp::fresh(file)?;
        let doubtful = closes.is_none() || before.is_recent() || may_have_writer(file);
        // A few files of the kernel cannot seek.
        let start = file.stream_position().unwrap_or(0);
        Ok(Self { file, start, before, writes, closes, doubtful })
    }

    /// Fails if the file is known to have changed. It is cheap enough to call for each block.
    pub fn check(&self) -> io::Result<()> {
        self.compare(Stamp::of(self.file)?)
    }

    /// Fails unless the file still holds what was `read` from it, up to its end.
    pub fn confirm(&self, read: &Checksum) -> io::Result<()> {
        let has_writer = may_have_writer(self.file);
        let now = Stamp::fresh(self.file)?;
        self.compare(now)?;
        let untouched = now == self.before;
        // A file whose size says nothing, as in /proc, is made up anew for each reader.
        if untouched && read.len != now.len.saturating_sub(self.start) {
            return Ok(());
        }
        if untouched && !self.doubtful && !has_writer && !Events::any(&self.closes) {
            return Ok(());
        }
        if self.read_again()?.summary() != read.summary() {
            return Err(changed("was rewritten"));
        }
        self.check()
    }

    fn compare(&self, now: Stamp) -> io::Result<()> {
        if now.len != self.before.len {
            Err(changed(if now.len < self.before.len { "shrank" } else { "grew" }))
        } else if now.modified != self.before.modified || Events::any(&self.writes) {
            Err(changed("was rewritten"))
        } else {
            Ok(())
        }
    }

    fn read_again(&self) -> io::Result<Checksum> {
        let (mut checksum, mut block) = (Checksum::default(), vec![0; BLOCK_SIZE]);
        loop {
            match self.file.read_at(&mut block, self.start + checksum.len) {
                Ok(0) => return Ok(checksum),
                Ok(len) => checksum.add(&block[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            self.check()?;
        }
    }
}

fn changed(how: &str) -> io::Error {
    io::Error::other(format!("it changed while it was sent: it {how}"))
}

/// A file's size and times. The times are in seconds and nanoseconds.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    len: u64,
    modified: (i64, i64),
    status_changed: (i64, i64),
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            status_changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }

    /// Has a network file system ask its server first, if the kernel offers that.
    fn fresh(file: &File) -> io::Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        let _ = rustix::fs::statx(file, "", flags, StatxFlags::BASIC_STATS);
        Self::of(file)
    }

    fn is_recent(&self) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.status_changed.0 >= now.saturating_sub(COARSEST_TICK).as_secs() as i64
    }
}

/// The queue in which `inotify` reports one kind of event on a file.
struct Events(OwnedFd);

impl Events {
    /// Returns `None` if the system refuses, as it does when the user has too many such queues.
    fn of(file: &File, kind: WatchFlags) -> Option<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC).ok()?;
        inotify::add_watch(&queue, proc_path(file), kind).ok()?;
        Some(Self(queue))
    }

    fn any(events: &Option<Self>) -> bool {
        let queued = events.as_ref().map(|events| rustix::io::ioctl_fionread(&events.0));
        matches!(queued, Some(Ok(1..)))
    }
}

/// Returns false only if no process has `file` open or mapped for writing. The kernel grants a read
/// lease only then, and only to the file's owner or to root.
fn may_have_writer(file: &File) -> bool {
    // SAFETY: this command takes an integer, and the descriptor is open.
    let lease = |kind: i32| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
    // A writer that comes during the lease raises SIGIO, which by default ends the process.
    let is_safe = signal_hook::flag::register(libc::SIGIO, Arc::default()).is_ok();
    !(is_safe && lease(libc::F_RDLCK) && lease(libc::F_UNLCK))
}
