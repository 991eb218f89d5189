//! Files that change, or only seem to, while they are sent.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use std::{ptr, thread};

use rustix::mm::{MapFlags, ProtFlags};

use crate::process::{Process, recv, rerail, send, wait_until};
use crate::stream::{Files, MIB, pattern};

/// This is more than both ends can hold, so the sender cannot have read it all.
const LEN: u64 = 40 * MIB;

/// Sends a file, and calls `meanwhile` when its first block has arrived and its last is unread.
/// Returns the sender, the receiver and what the receiver wrote.
fn send_while(files: &Files, meanwhile: impl FnOnce(&Path)) -> (Process, Process, Vec<u8>) {
    let mut receiver = recv("", "-");
    let sender = send(&receiver, "", &files.input);
    let (mut output, mut arrived) = (receiver.stdout(), vec![0]);
    output.read_exact(&mut arrived).unwrap();
    meanwhile(&files.input);
    output.read_to_end(&mut arrived).unwrap();
    (sender, receiver, arrived)
}

#[track_caller]
fn both_fail(files: &Files, how: &str, change: impl FnOnce(&Path)) {
    let (sender, receiver, _) = send_while(files, change);
    sender.fails(1, &["input", "changed while it was sent", how]);
    receiver.fails(1, &["the sender failed", how]);
}

fn writable(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

#[test]
fn a_file_that_shrinks_or_grows_fails_both_ends() {
    for (len, how) in [(0, "shrank"), (LEN - 1, "shrank"), (LEN + 1, "grew")] {
        both_fail(&Files::new(LEN as usize), how, |path| writable(path).set_len(len).unwrap());
    }
}

#[test]
fn a_file_that_is_rewritten_fails_both_ends_although_its_time_is_put_back() {
    for offset in [0, LEN - 3] {
        both_fail(&Files::new(LEN as usize), "rewritten", |path| {
            let (file, modified) = (writable(path), path.metadata().unwrap().modified().unwrap());
            file.write_all_at(b"new", offset).unwrap();
            file.set_times(fs::FileTimes::new().set_accessed(modified).set_modified(modified))
                .unwrap();
        });
    }
}

#[test]
fn a_write_through_an_old_mapping_fails_both_ends() {
    let files = Files::new(LEN as usize);
    let (rights, file) = (ProtFlags::READ | ProtFlags::WRITE, writable(&files.input));
    // SAFETY: the kernel chooses the address.
    let page = unsafe { rustix::mm::mmap(ptr::null_mut(), 1, rights, MapFlags::SHARED, file, 0) };
    let first = page.unwrap().cast::<u8>();
    // SAFETY: the byte stays mapped until the process ends, and nothing refers to it.
    let store = |byte| unsafe { first.write_volatile(byte) };
    // Only the first write to a page sets the file's times. The wait lets those grow old.
    store(1);
    thread::sleep(Duration::from_millis(4100));
    both_fail(&files, "rewritten", |_| store(2));
}

#[test]
fn a_changed_file_leaves_nothing_under_the_final_name() {
    // The file is sparse, and far too long to be sent before it is cut short.
    let files = Files::new(0);
    writable(&files.input).set_len(1 << 40).unwrap();
    let receiver = recv("", &files.out);
    let sender = send(&receiver, "", &files.input);
    wait_until("the sender reads", || {
        let counts = fs::read_to_string(sender.proc_path("io")).unwrap();
        counts.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() > 4 * MIB
    });
    writable(&files.input).set_len(0).unwrap();
    sender.fails(1, &["shrank"]);
    receiver.fails(1, &["shrank"]);
    assert_eq!(files.stored(), 0);
}

#[test]
fn a_file_that_is_only_read_linked_renamed_or_removed_arrives() {
    let (sender, receiver, arrived) = send_while(&Files::new(LEN as usize), |path| {
        let [link, renamed] = ["link", "renamed"].map(|name| path.with_file_name(name));
        io::copy(&mut writable(path), &mut io::sink()).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
        fs::hard_link(path, &link).unwrap();
        fs::rename(path, &renamed).unwrap();
        fs::write(path, "another file").unwrap();
        [link, renamed].iter().try_for_each(fs::remove_file).unwrap();
    });
    sender.exits(0);
    receiver.exits(0);
    assert!(arrived == pattern(0, LEN as usize));
}

#[test]
fn files_whose_size_says_nothing_arrive() {
    // The first differs each time that it is read, and the second claims to be a page long.
    for path in ["/proc/sys/kernel/random/uuid", "/sys/devices/system/cpu/online"] {
        let files = Files::new(0);
        let receiver = recv("", &files.out);
        send(&receiver, "", path).exits(0);
        assert_eq!(fs::read(&files.out).unwrap().len(), fs::read(path).unwrap().len());
    }
}

#[test]
fn a_file_on_standard_input_is_sent_from_where_it_stands() {
    let files = Files::new(1000);
    let mut input = writable(&files.input);
    input.seek(SeekFrom::Start(800)).unwrap();
    let receiver = recv("", &files.out);
    Process::start(rerail("send - --to").arg(receiver.address()).stdin(input)).exits(0);
    assert!(fs::read(&files.out).unwrap() == pattern(800, 200));
}
