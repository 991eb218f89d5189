//! A temporary file that takes its final name only when it is whole.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use tempfile::{Builder, TempPath};

use super::destination::{ensure_writable, folder_of};
use super::{attributes, proc_path, sync};

const TEMPORARY_PREFIX: &str = ".rerail-";

/// The move of a temporary file to its place.
pub struct Move {
    /// This is `None` while the file has no name.
    from: Option<PathBuf>,
    to: PathBuf,
}

impl Move {
    /// Creates the temporary file for the absolute path `to`, and fails now if the move is bound to.
    /// If the file has a name, that comes with a guard that removes it.
    pub fn prepare(to: PathBuf) -> io::Result<(File, Self, Option<TempPath>)> {
        let (file, temp_path) = match nameless_file(folder_of(&to)) {
            Some(file) => (file, None),
            None => named_file(folder_of(&to)).map(|(file, path)| (file, Some(path)))?,
        };
        let planned = Self { from: temp_path.as_ref().map(|path| path.to_path_buf()), to };
        planned.succeed_old_file(&file)?;
        Ok((file, planned, temp_path))
    }

    /// Syncs `file`, and gives it its final name.
    pub fn carry_out(self, file: &File) -> io::Result<()> {
        // The old file may have changed meanwhile, and a write can clear the set-user-ID bit.
        self.succeed_old_file(file)?;
        sync(file)?;
        let folder = folder_of(&self.to);
        match self.from {
            Some(from) => fs::rename(from, &self.to)?,
            None => {
                // A link cannot replace a file, so it is made under another name first.
                let (from, follow) = (proc_path(file), AtFlags::SYMLINK_FOLLOW);
                let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &from, CWD, name, follow)?);
                Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, link)?.persist(&self.to)?;
            }
        }
        // A folder that we may write but not read cannot be opened to sync it.
        File::open(folder).map_or(Ok(()), |folder| sync(&folder))
    }

    /// If the final name is taken, checks that its file may be replaced, and has `new` inherit from it.
    fn succeed_old_file(&self, new: &File) -> io::Result<()> {
        let old = match fs::symlink_metadata(&self.to) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            old => old?,
        };
        let marks = rustix::fs::statx(CWD, &self.to, AtFlags::empty(), StatxFlags::empty());
        let is = |mark| marks.is_ok_and(|marks| marks.stx_attributes.contains(mark));
        let obstacles = [
            (!old.is_file(), "it is no longer a regular file"),
            (is(StatxAttributes::APPEND), "it is append-only"),
            (is(StatxAttributes::MOUNT_ROOT), "it is a mount point, which cannot be replaced"),
            (
                may_be_planted(&old, folder_of(&self.to))?,
                "it is another user's, in a shared folder",
            ),
        ];
        if let Some((_, obstacle)) = obstacles.into_iter().find(|obstacle| obstacle.0) {
            return Err(io::Error::other(obstacle));
        }
        ensure_writable(&self.to, &old)?;
        attributes::inherit(new, &self.to, &old)
    }
}

/// Whether someone else could have put a file there so as to own the one that replaces it. This is
/// the test of Linux's `protected_regular`, which a rename escapes.
fn may_be_planted(old: &fs::Metadata, folder: &Path) -> io::Result<bool> {
    let folder = fs::metadata(folder)?;
    let is_shared = folder.mode() & libc::S_ISVTX != 0 && folder.mode() & 0o022 != 0;
    Ok(is_shared && ![rustix::process::geteuid().as_raw(), folder.uid()].contains(&old.uid()))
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

#[cfg(test)]
mod tests {
    use std::io::Write;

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
