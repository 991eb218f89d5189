//! The origin of a stream: a file, a device, a FIFO or standard input.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc::Receiver;

use anyhow::Context;
use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::changes::Watch;
use super::{BLOCK_SIZE, Checksum, WINDOW, wait_until};
use crate::command::end::Outbox;
use crate::command::error::usage;

pub struct Source {
    file: File,
    name: String,
    /// Only a regular file has a length.
    len: Option<u64>,
}

/// The next message of the stream.
pub enum Piece {
    Block(Vec<u8>),
    Summary(Vec<u8>),
}

impl Source {
    /// Opens `path`, or standard input for `-`. It does not wait for a FIFO's writer.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (name, file) = if path.as_os_str() == "-" {
            ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
        } else {
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
            (path.display().to_string(), file)
        };
        let bad = |error| usage(format!("cannot read {name}: {error}"));
        let file = file.map_err(bad)?;
        let metadata = file.metadata().map_err(bad)?;
        if metadata.is_dir() {
            return Err(bad(io::ErrorKind::IsADirectory.into()));
        }
        // A larger pipe gives larger blocks. Anything but a pipe refuses, and is as good without.
        let _ = rustix::pipe::fcntl_setpipe_size(&file, BLOCK_SIZE);
        Ok(Self { file, name, len: metadata.is_file().then_some(metadata.len()) })
    }

    /// Returns the length, if the source is a regular file. It only guides the progress bars.
    pub fn expected_len(&self) -> Option<u64> {
        self.len
    }

    /// Fills each buffer from `empties` with what one read brings, up to its capacity. Returns the
    /// summary, unless the source is a regular file that has changed since the first read.
    pub(super) fn read_all(
        self,
        empties: Receiver<Vec<u8>>,
        outbox: &Outbox<anyhow::Result<Piece>>,
    ) -> anyhow::Result<Piece> {
        let unreadable = || format!("cannot read {}", self.name);
        let unfit = || format!("cannot send {}", self.name);
        let watch = self.len.map(|_| Watch::start(&self.file)).transpose();
        let watch = watch.with_context(unreadable)?;
        let mut checksum = Checksum::default();
        loop {
            let mut block = empties.recv().context("the transfer was abandoned")?;
            block.clear();
            if self.read(&mut block).with_context(unreadable)? == 0 {
                break;
            }
            watch.iter().try_for_each(Watch::check).with_context(unfit)?;
            checksum.add(&block);
            outbox.post(Ok(Piece::Block(block)));
        }
        if let Some(watch) = watch {
            // The file is still being sent until the receiver has taken every block.
            empties.iter().take(WINDOW - 1).for_each(drop);
            watch.confirm(&checksum).with_context(unfit)?;
        }
        Ok(Piece::Summary(checksum.summary()))
    }

    fn read(&self, block: &mut Vec<u8>) -> io::Result<usize> {
        loop {
            // The wait comes first, as a FIFO that has had no writer yet reads as empty.
            wait_until(&self.file, PollFlags::IN)?;
            match rustix::io::read(&self.file, spare_capacity(block)) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return Ok(result?),
            }
        }
    }
}
