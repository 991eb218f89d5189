//! One stream of bytes from one process to another: the work of `send`, `recv` and `demo`.
//!
//! The stream is a run of *blocks* and then a *summary*. In the other direction, and in a context
//! of its own, each end may send one *verdict*: that all is stored, or why it has failed.

mod attributes;
mod changes;
mod destination;
mod receiver;
mod sender;
mod sink;
mod source;
mod staging;
mod verdict;

use std::fmt;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::time::Instant;

use indicatif::{HumanBytes, ProgressBar};
use rerail_drivers::{Endpoint, PeerId};
use rustix::event::{PollFd, PollFlags};
use serde::Serialize;

use super::links::{Links, Stall, milliseconds};
use super::terminal::progress_bar;
pub use receiver::receive;
pub use sender::{Sender, send};
pub use sink::Sink;
pub use source::Source;

/// These are the tags of the stream's messages. A block's immediate data holds the stream's length, if it is known.
const BLOCK: u64 = 0;
const SUMMARY: u64 = 1;

/// No block is longer than this.
pub const BLOCK_SIZE: usize = 1 << 20;
/// An end holds this many blocks. Blocks are synchronous sends, so this bounds its memory, and it
/// leaves the peer credit (rule P3) for a verdict to pass blocks that nobody receives.
const WINDOW: usize = 16;
/// An end has a request for each block, and one for a verdict.
pub const MOST_REQUESTS: usize = WINDOW + 1;

/// The length and CRC-32 of the stream so far.
#[derive(Default)]
struct Checksum {
    len: u64,
    crc: crc32fast::Hasher,
}

impl Checksum {
    fn add(&mut self, block: &[u8]) {
        self.len += block.len() as u64;
        self.crc.update(block);
    }

    fn summary(&self) -> Vec<u8> {
        [&self.len.to_le_bytes()[..], &self.crc.clone().finalize().to_le_bytes()].concat()
    }
}

/// Waits until `file` is ready, in case whoever opened it made it non-blocking.
fn wait_until(file: impl AsFd, ready: PollFlags) -> io::Result<()> {
    let mut watched = [PollFd::new(&file, ready)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None))?;
    Ok(())
}

/// Returns a path that leads to `file`, whatever its name is by now.
fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Syncs a file. Pipes, terminals and most devices have nothing to sync, which is no error.
fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result,
    }
}

/// The progress of a transfer.
struct Progress {
    start: Instant,
    bytes: u64,
    stall: Stall,
    bar: ProgressBar,
}

impl Progress {
    fn new() -> Self {
        let bar = progress_bar("{bar:30} {bytes} at {bytes_per_sec}");
        Self { start: Instant::now(), bytes: 0, stall: Stall::default(), bar }
    }

    fn moved(&mut self, bytes: usize, total: Option<u64>) {
        self.bytes += bytes as u64;
        self.stall.progress();
        self.bar.update(|bar| {
            bar.set_pos(self.bytes);
            total.into_iter().for_each(|total| bar.set_len(total));
        });
    }

    fn report(&self, endpoint: &Endpoint, peer: PeerId) -> Report {
        Report {
            bytes: self.bytes,
            seconds: self.start.elapsed().as_secs_f64(),
            longest_stall_ms: milliseconds(self.stall.longest()),
            links: Links::to(peer, endpoint),
        }
    }
}

/// One end's report of a transfer that succeeded.
#[derive(Debug, Serialize)]
pub struct Report {
    bytes: u64,
    seconds: f64,
    /// This is the longest time that this end waited for the other to move a block.
    longest_stall_ms: f64,
    links: Links,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, seconds, longest_stall_ms, links } = self;
        let (size, rate) = (HumanBytes(*bytes), HumanBytes((*bytes as f64 / seconds) as u64));
        write!(f, "{size} in {seconds:.2} s ({rate}/s); ")?;
        writeln!(f, "longest stall {longest_stall_ms:.1} ms")?;
        links.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_tags_its_largest_block_and_its_summary() {
        assert_eq!((BLOCK, SUMMARY, BLOCK_SIZE), (0, 1, 1 << 20));
        let mut checksum = Checksum::default();
        checksum.add(b"1234");
        checksum.add(b"56789");
        assert_eq!(checksum.summary(), b"\x09\0\0\0\0\0\0\0\x26\x39\xf4\xcb");
    }
}
