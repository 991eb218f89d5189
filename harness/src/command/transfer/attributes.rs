//! What a new file takes over from the one that it replaces.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::XattrFlags;

const ACL: &[u8] = b"system.posix_acl_access";
/// The kernel allows no longer list of extended attributes, and no longer value of one.
const LONGEST_XATTR: usize = 64 << 10;

/// Gives `new` the owner, group, mode and ACL of the file at `path`, which `old` describes, or fails.
/// Its user attributes and its SELinux label are copied as far as that is allowed.
pub fn inherit(new: &File, path: &Path, old: &Metadata) -> io::Result<()> {
    let owner = (old.uid(), old.gid());
    let has_owner = || new.metadata().map(|new| (new.uid(), new.gid()) == owner);
    if !has_owner()? {
        // The result is looked at instead, as some file systems ignore the call without an error.
        let _ = fchown(new, Some(owner.0), Some(owner.1));
    }
    if !has_owner()? {
        return Err(io::Error::other(format!(
            "its replacement could not keep the owner and group {}:{}; \
             remove it first, or run as that user",
            owner.0, owner.1
        )));
    }
    copy_extended(new, path)
        .map_err(|error| io::Error::other(format!("its ACL cannot be kept: {error}")))?;
    // The mode comes last, as a change of owner clears the set-user-ID bit.
    if new.metadata()?.mode() != old.mode() {
        new.set_permissions(Permissions::from_mode(old.mode()))?;
    }
    Ok(())
}

fn copy_extended(new: &File, path: &Path) -> io::Result<()> {
    // The folder may have given the new file an ACL that the old one lacks.
    let _ = rustix::fs::fremovexattr(new, ACL);
    let mut names = Vec::with_capacity(LONGEST_XATTR);
    // This fails on a file system that has no extended attributes, and the list then stays empty.
    let _ = rustix::fs::listxattr(path, spare_capacity(&mut names));
    let copy = |name: &[u8]| {
        let mut value = Vec::with_capacity(LONGEST_XATTR);
        rustix::fs::getxattr(path, name, spare_capacity(&mut value))?;
        rustix::fs::fsetxattr(new, name, &value, XattrFlags::empty())
    };
    for name in names.split(|&byte| byte == 0) {
        if name == ACL {
            // The mode's group bits are the ACL's mask, so without it the group would gain rights.
            copy(name)?;
        } else if name.starts_with(b"user.") || name == b"security.selinux" {
            let _ = copy(name);
        }
    }
    Ok(())
}
