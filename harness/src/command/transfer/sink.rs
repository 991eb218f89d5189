//! The destination of a stream: a file that appears only when whole, a device, a FIFO or standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use anyhow::{Context, bail, ensure};
use rustix::event::PollFlags;
use rustix::fs::OFlags;
use tempfile::TempPath;

use super::destination::Destination;
use super::staging::Move;
use super::{Checksum, sync, wait_until};
use crate::command::end::Outbox;
use crate::command::error::usage;

pub struct Sink {
    name: String,
    target: Target,
    /// On a file system that has no nameless files, this is the temporary file's name.
    temp_path: Option<TempPath>,
}

enum Target {
    /// The file is written in place.
    Direct(File),
    /// A FIFO is opened later, as opening it waits for a reader.
    Fifo(PathBuf),
    /// A temporary file is written, and then moved to its place.
    Staged(File, Move),
}

/// A message of the stream: the first `len` bytes of `buffer`.
pub struct Arrived {
    pub buffer: Vec<u8>,
    pub len: usize,
    pub is_summary: bool,
}

pub enum Written {
    /// A block has been written, and its buffer is free again.
    Block(Vec<u8>),
    /// The whole stream is stored durably, under its final name.
    All,
}

impl Sink {
    /// Prepares to write `path`, or standard output for `-`.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let (name, made) = if path.as_os_str() == "-" {
            ("standard output".into(), Target::standard_output().map(|target| (target, None)))
        } else {
            (path.display().to_string(), Target::at(path))
        };
        let (target, temp_path) =
            made.map_err(|error| usage(format!("cannot write {name}: {error}")))?;
        Ok(Self { name, target, temp_path })
    }

    /// Returns whether the stream goes where standard output does, by whatever name.
    pub fn is_standard_output(&self) -> bool {
        let stream = match &self.target {
            Target::Direct(file) => rustix::fs::fstat(file),
            Target::Fifo(path) => rustix::fs::stat(path),
            Target::Staged(..) => return false,
        };
        let [stream, stdout] = [stream, rustix::fs::fstat(io::stdout())]
            .map(|stat| stat.map(|stat| (stat.st_dev, stat.st_ino)));
        stream == stdout
    }

    /// Takes the guard that removes the temporary file when it is dropped. It must stay with the main
    /// thread, as the process can end while the writing thread still runs.
    pub(super) fn take_temp_path(&mut self) -> Option<TempPath> {
        self.temp_path.take()
    }

    /// Writes the blocks of `stream`, and stores the result if the summary agrees with them.
    pub(super) fn write_all(
        self,
        stream: Receiver<Arrived>,
        outbox: &Outbox<anyhow::Result<Written>>,
    ) -> anyhow::Result<Written> {
        let failed = || format!("cannot write {}", self.name);
        let (mut file, planned) = match self.target {
            Target::Direct(file) => (file, None),
            Target::Fifo(path) => (open_in_place(&path).with_context(failed)?, None),
            Target::Staged(file, planned) => (file, Some(planned)),
        };
        let mut checksum = Checksum::default();
        for Arrived { buffer, len, is_summary } in stream {
            if is_summary {
                let intact = buffer[..len] == checksum.summary();
                ensure!(intact, "the stream's length or checksum is not what the sender read");
                let stored = planned.map_or_else(|| sync(&file), |it| it.carry_out(&file));
                stored.with_context(failed)?;
                return Ok(Written::All);
            }
            checksum.add(&buffer[..len]);
            BlockingWriter(&mut file).write_all(&buffer[..len]).with_context(failed)?;
            outbox.post(Ok(Written::Block(buffer)));
        }
        bail!("the transfer was abandoned")
    }
}

impl Target {
    fn at(path: &Path) -> io::Result<(Self, Option<TempPath>)> {
        Ok(match Destination::of(path)? {
            Destination::Fifo => (Self::Fifo(path.into()), None),
            Destination::Device => (Self::Direct(open_in_place(path)?), None),
            // What a shell's `>>` or an earlier command has left there stays.
            Destination::OpenFile => (Self::Direct(File::options().append(true).open(path)?), None),
            Destination::File(to) => {
                let (file, planned, temp_path) = Move::prepare(to)?;
                (Self::Staged(file, planned), temp_path)
            }
        })
    }

    fn standard_output() -> io::Result<Self> {
        if rustix::fs::fcntl_getfl(io::stdout())? & OFlags::RWMODE == OFlags::RDONLY {
            return Err(io::Error::other("it is read-only"));
        }
        Ok(Self::Direct(io::stdout().as_fd().try_clone_to_owned()?.into()))
    }
}

fn open_in_place(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path)
}

/// A writer that blocks even if its file is non-blocking.
struct BlockingWriter<'a>(&'a mut File);

impl Write for BlockingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    wait_until(&*self.0, PollFlags::OUT)?;
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
