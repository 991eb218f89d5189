//! What the path that `recv` is given leads to, and whether that may be written.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, PROC_SUPER_MAGIC};
use rustix::io::Errno;

/// The kernel follows no longer chain of symbolic links either.
const MOST_LINKS: usize = 40;

pub enum Destination {
    Fifo,
    Device,
    /// This is a regular file that a descriptor names, as `/dev/stdout` can. To replace it would cut
    /// it off from that descriptor.
    OpenFile,
    /// A regular file is, or is to be, at this absolute path, whose last part is no symbolic link.
    File(PathBuf),
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        match fs::metadata(path) {
            Ok(old) if old.is_dir() => Err(Errno::ISDIR.into()),
            Ok(old) if old.is_file() => follow_links(path),
            Ok(old) => {
                ensure_writable(path, &old)?;
                Ok(if old.file_type().is_fifo() { Self::Fifo } else { Self::Device })
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => follow_links(path),
            Err(error) => Err(error),
        }
    }
}

/// Follows a chain of symbolic links to its end, which need not exist.
fn follow_links(path: &Path) -> io::Result<Destination> {
    let mut path = path.to_owned();
    for _ in 0..=MOST_LINKS {
        // A path that ends in `/` or `/.` can only be that of a folder.
        let whole = path.as_os_str().as_bytes();
        let name = path.file_name().filter(|name| whole.ends_with(name.as_bytes()));
        let name = name.ok_or(Errno::NOENT)?;
        let folder = fs::canonicalize(folder_of(&std::path::absolute(&path)?))?;
        if !path.is_symlink() {
            return Ok(Destination::File(folder.join(name)));
        }
        if rustix::fs::statfs(&folder)?.f_type == PROC_SUPER_MAGIC {
            return Ok(Destination::OpenFile);
        }
        path = folder.join(fs::read_link(&path)?);
    }
    Err(Errno::LOOP.into())
}

/// Fails if the file at `path` is read-only. One that nobody may write is so for root too.
pub fn ensure_writable(path: &Path, metadata: &Metadata) -> io::Result<()> {
    let read_only = |cause: Errno| io::Error::other(format!("it is read-only: {cause}"));
    if metadata.permissions().readonly() {
        return Err(read_only(Errno::ACCESS));
    }
    rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::empty()).map_err(read_only)
}

pub fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}
