//! The destination of a stream: a file that appears only when whole, a device, a FIFO or standard output.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use anyhow::{Context, bail, ensure};
use rustix::event::PollFlags;
use rustix::fs::{AtFlags, CWD};
use tempfile::{Builder, TempPath};

use super::{Checksum, wait_until};
use crate::command::end::Outbox;
use crate::command::error::usage;

const TEMPORARY_PREFIX: &str = ".rerail-";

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

struct Move {
    /// This is `None` while the file has no name.
    from: Option<PathBuf>,
    to: PathBuf,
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
            let stdout = io::stdout().as_fd().try_clone_to_owned();
            ("standard output".into(), stdout.map(|fd| (Target::Direct(fd.into()), None)))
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
        let (mut file, destination) = match self.target {
            Target::Direct(file) => (file, None),
            Target::Fifo(path) => (open_in_place(&path).with_context(failed)?, None),
            Target::Staged(file, destination) => (file, Some(destination)),
        };
        let mut checksum = Checksum::default();
        for Arrived { buffer, len, is_summary } in stream {
            if is_summary {
                let intact = buffer[..len] == checksum.summary();
                ensure!(intact, "the stream's length or checksum is not what the sender read");
                sync(&file).with_context(failed)?;
                destination.map_or(Ok(()), |it| it.carry_out(&file)).with_context(failed)?;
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
        let (to, permissions) = match fs::metadata(path) {
            Ok(old) if old.file_type().is_fifo() => return Ok((Self::Fifo(path.into()), None)),
            Ok(old) if !old.is_file() => return Ok((Self::Direct(open_in_place(path)?), None)),
            // A symbolic link stays, and the file that it names is replaced.
            Ok(old) => (fs::canonicalize(path)?, Some(old.permissions().mode() & 0o777)),
            Err(error) if error.kind() == io::ErrorKind::NotFound && names_a_file(path) => {
                (std::path::absolute(path)?, None)
            }
            Err(error) => return Err(error),
        };
        let (file, temp_path) = match nameless_file(folder_of(&to)) {
            Some(file) => (file, None),
            None => named_file(folder_of(&to)).map(|(file, path)| (file, Some(path)))?,
        };
        if let Some(mode) = permissions {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        let from = temp_path.as_ref().map(|path| path.to_path_buf());
        Ok((Self::Staged(file, Move { from, to }), temp_path))
    }
}

impl Move {
    fn carry_out(self, file: &File) -> io::Result<()> {
        let folder = folder_of(&self.to);
        match self.from {
            Some(from) => fs::rename(from, &self.to)?,
            None => {
                // A link cannot replace a file, so it is made under another name first.
                let link = |name: &Path| {
                    Ok(rustix::fs::linkat(
                        CWD,
                        proc_path(file),
                        CWD,
                        name,
                        AtFlags::SYMLINK_FOLLOW,
                    )?)
                };
                Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, link)?.persist(&self.to)?;
            }
        }
        // A folder that we may write but not read cannot be opened to sync it.
        File::open(folder).map_or(Ok(()), |folder| sync(&folder))
    }
}

fn open_in_place(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path)
}

fn names_a_file(path: &Path) -> bool {
    let whole = path.as_os_str().as_bytes();
    path.file_name().is_some_and(|name| whole.ends_with(name.as_bytes()))
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Creates a file that vanishes with the process, however that ends, unless it is given a name.
fn nameless_file(folder: &Path) -> Option<File> {
    let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
    proc_path(&file).exists().then_some(file)
}

fn named_file(folder: &Path) -> io::Result<(File, TempPath)> {
    let made =
        Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, |name| File::create_new(name));
    Ok(made?.into_parts())
}

/// Syncs a file. Pipes, terminals and most devices have nothing to sync, which is no error.
fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result,
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_temporary_file_is_moved_or_else_removed() {
        let folder = tempfile::tempdir().unwrap();
        let to = folder.path().join("out");
        drop(named_file(folder.path()).unwrap());
        let (mut file, temp_path) = named_file(folder.path()).unwrap();
        file.write_all(b"whole").unwrap();
        Move { from: Some(temp_path.to_path_buf()), to: to.clone() }.carry_out(&file).unwrap();
        drop(temp_path);
        assert_eq!(fs::read(to).unwrap(), b"whole");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
