//! What `recv` does with a target that exists, is read-only, or is a symbolic link.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use rustix::fs::{CWD, Mode, XattrFlags};

use crate::process::{NOBODY, Process, recv, rerail, rerail_as_nobody, rerail_under, send};
use crate::stream::{Files, assert_same, pattern};

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn with_old_target(mode: u32) -> Files {
    let files = Files::new(1000);
    fs::write(&files.out, "old").unwrap();
    chmod(&files.out, mode);
    files
}

#[track_caller]
fn assert_untouched(files: &Files) {
    assert_eq!((&fs::read(&files.out).unwrap()[..], files.stored()), (&b"old"[..], 1));
}

#[test]
fn a_read_only_target_is_refused_at_the_start() {
    let files = with_old_target(0o444);
    let [link, fifo] = ["link", "fifo"].map(|name| files.input.with_file_name(name));
    symlink(&files.out, &link).unwrap();
    rustix::fs::mkfifoat(CWD, &fifo, Mode::RUSR).unwrap();
    for target in [&files.out, &link, &fifo] {
        recv("", target).fails(2, &["cannot write", "read-only"]);
    }
    let for_reading = File::open(&files.out).unwrap();
    Process::start(rerail("recv --listen 127.0.0.1:0 -").stdout(for_reading))
        .fails(2, &["standard output", "read-only"]);
    assert_untouched(&files);
}

#[test]
fn a_target_that_turns_read_only_meanwhile_is_kept() {
    let files = with_old_target(0o644);
    let receiver = recv("", &files.out);
    receiver.address();
    chmod(&files.out, 0o444);
    send(&receiver, "", &files.input).fails(1, &["the receiver failed", "read-only"]);
    receiver.fails(1, &["read-only"]);
    assert_untouched(&files);
}

#[test]
#[ignore = "needs root, to give a file away"]
fn a_replaced_file_keeps_its_owner_group_mode_and_acl() {
    const ACL: &str = "system.posix_acl_access";
    let files = with_old_target(0o600);
    chown(&files.out, Some(NOBODY), Some(1)).unwrap();
    // After the version come the kind, rights and ID of the owner, user 2, the group, the mask and others.
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (kind, rights, id) in [(1, 7, !0), (2, 5, 2), (4, 0, !0), (16, 5, !0), (32, 0, !0u32)] {
        acl.extend([kind, 0, rights, 0].into_iter().chain(id.to_le_bytes()));
    }
    rustix::fs::setxattr(&files.out, ACL, &acl, XattrFlags::empty()).unwrap();
    chmod(&files.out, 0o2750);
    let receiver = recv("", &files.out);
    send(&receiver, "", &files.input).exits(0);
    files.assert_arrived();
    let new = fs::metadata(&files.out).unwrap();
    assert_eq!((new.uid(), new.gid(), new.mode() & 0o7777), (NOBODY, 1, 0o2750));
    let mut kept = vec![0; acl.len()];
    rustix::fs::getxattr(&files.out, ACL, &mut kept[..]).unwrap();
    assert_eq!(kept, acl);
}

#[test]
#[ignore = "needs root, to give a file away"]
fn a_file_that_another_user_puts_in_a_shared_folder_does_not_get_the_data() {
    let files = with_old_target(0o666);
    chmod(files.out.parent().unwrap(), 0o1777);
    let receiver = recv("", &files.out);
    // It has looked at the file by the time that it listens.
    receiver.address();
    chown(&files.out, Some(NOBODY), None).unwrap();
    send(&receiver, "", &files.input).fails(1, &["another user's, in a shared folder"]);
    assert_eq!(fs::read(&files.out).unwrap(), b"old");
}

#[test]
#[ignore = "needs root, to run as another user"]
fn another_users_file_is_refused_at_the_start() {
    for (mode, cause) in [(0o644, "read-only"), (0o666, "could not keep the owner")] {
        let files = with_old_target(mode);
        chmod(files.out.parent().unwrap(), 0o777);
        Process::start(rerail_as_nobody("recv --listen 127.0.0.1:0").arg(&files.out))
            .fails(2, &[cause]);
        assert_untouched(&files);
    }
}

#[test]
#[ignore = "needs root, to mount a file"]
fn a_file_that_is_a_mount_point_is_refused_at_the_start() {
    let files = with_old_target(0o644);
    let mount = r#"mount --bind "$0" "$0" && exec "$@" "$0""#;
    let wrapper = ["unshare", "--mount", "sh", "-c", mount, files.out.to_str().unwrap()];
    Process::start(&mut rerail_under(&wrapper, "recv --listen 127.0.0.1:0"))
        .fails(2, &["mount point"]);
    assert_untouched(&files);
}

#[test]
fn a_chain_of_dangling_links_is_followed_from_the_folder_of_each() {
    let files = Files::new(1000);
    let at = |name| files.out.with_file_name(name);
    fs::create_dir_all(at("deep/er")).unwrap();
    symlink("deep/er", at("shortcut")).unwrap();
    symlink("shortcut/link", &files.out).unwrap();
    symlink("../target", at("deep/er/link")).unwrap();
    let receiver = recv("", &files.out);
    send(&receiver, "", &files.input).exits(0);
    assert_same(&files.input, &at("deep/target"));
    assert!(files.out.is_symlink() && at("deep/er/link").is_symlink());
}

#[test]
fn a_link_that_leads_nowhere_is_refused_at_the_start() {
    for (to, cause) in [("out", "levels"), ("missing/file", "No such"), ("missing/", "No such")] {
        let files = Files::new(0);
        symlink(to, &files.out).unwrap();
        recv("", &files.out).fails(2, &[cause]);
        assert!(files.out.is_symlink() && files.stored() == 1);
    }
}

#[test]
fn a_file_that_a_descriptor_names_is_appended_to_in_place() {
    let files = with_old_target(0o644);
    let appending = File::options().append(true).open(&files.out).unwrap();
    let receiver = Process::start(rerail("recv --listen 127.0.0.1:0 /dev/fd/1").stdout(appending));
    send(&receiver, "", &files.input).exits(0);
    receiver.exits(0);
    assert!(fs::read(&files.out).unwrap() == [b"old", &pattern(0, 1000)[..]].concat());
}
