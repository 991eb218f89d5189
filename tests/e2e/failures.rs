//! Transfers that fail. Each end that survives says why, and no partial file is left.

use std::fs;
use std::io::Read;
use std::net::TcpListener;

use rustix::process::{Resource, Rlimit, Signal, prlimit};

use crate::process::{Process, recv, rerail, rerail_under, send, wait_until};
use crate::stream::{Feeder, Files, MIB};

/// A sender and a receiver that has written some of an endless stream to `files.out`.
fn under_way(files: &Files, options: &str) -> (Process, Process) {
    let receiver = recv(options, &files.out);
    let mut sender = send(&receiver, options, "-");
    let feeder = Feeder::start(sender.stdin());
    // This is more than both ends can hold.
    wait_until("the transfer is under way", || feeder.fed() > 40 * MIB);
    assert!(!files.out.exists());
    (sender, receiver)
}

#[test]
fn a_signal_at_either_end_stops_both() {
    for (signal, name) in [(Signal::INT, "SIGINT"), (Signal::TERM, "SIGTERM")] {
        for role in ["sender", "receiver"] {
            let files = Files::new(0);
            let (sender, receiver) = under_way(&files, "");
            let (hit, other) =
                if role == "sender" { (sender, receiver) } else { (receiver, sender) };
            hit.signal(signal);
            hit.fails(1, &[name]);
            other.fails(1, &[&format!("the {role} failed"), name]);
            assert_eq!(files.stored(), 0);
        }
    }
}

#[test]
fn a_signal_stops_the_wait_for_the_other_end() {
    let files = Files::new(0);
    let receiver = recv("", &files.out);
    receiver.address();
    receiver.signal(Signal::INT);
    receiver.fails(1, &["SIGINT"]);
    assert_eq!(files.stored(), 0);
}

#[test]
fn a_killed_sender_is_given_up() {
    let files = Files::new(0);
    let (sender, receiver) = under_way(&files, "--peer-timeout 5");
    sender.signal(Signal::KILL);
    receiver.fails(1, &["lost the sender"]);
    assert_eq!(files.stored(), 0);
}

#[test]
fn e4_over_shared_memory_a_killed_end_is_given_up_at_once() {
    for role in ["sender", "receiver"] {
        let files = Files::new(0);
        let (sender, receiver) = under_way(&files, "--rail shm");
        let (hit, other) = if role == "sender" { (sender, receiver) } else { (receiver, sender) };
        hit.signal(Signal::KILL);
        other.fails(1, &[&format!("lost the {role}"), "process died"]);
        assert!(!files.out.exists());
    }
}

#[test]
fn a_killed_receiver_is_given_up() {
    let files = Files::new(0);
    let (sender, receiver) = under_way(&files, "--peer-timeout 5");
    receiver.signal(Signal::KILL);
    sender.fails(1, &["lost the receiver"]);
    assert!(!files.out.exists());
}

#[test]
fn a_frozen_receiver_is_given_up_and_learns_of_it() {
    let files = Files::new(0);
    let (sender, receiver) = under_way(&files, "--peer-timeout 5");
    receiver.signal(Signal::STOP);
    sender.fails(1, &["lost the receiver"]);
    receiver.signal(Signal::CONT);
    receiver.fails(1, &["lost the sender"]);
    assert_eq!(files.stored(), 0);
}

fn both_fail_to_store(receiver: Process, len: usize, cause: &str) {
    let files = Files::new(len);
    send(&receiver, "", &files.input).fails(1, &["the receiver failed", cause]);
    receiver.fails(1, &["cannot write", cause]);
}

#[test]
fn a_full_device_fails_both_ends() {
    for len in [1, 50 << 20] {
        // Through standard output, so that no mistake can replace the device.
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let receiver = Process::start(rerail("recv --listen 127.0.0.1:0 -").stdout(full));
        both_fail_to_store(receiver, len, "No space left");
    }
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_fails_both_ends() {
    let folder = tempfile::tempdir().unwrap();
    let mount = r#"mount -t tmpfs -o size=2m tmpfs "$0" && cd "$0" && exec "$@""#;
    let wrapper = ["unshare", "--mount", "sh", "-c", mount, folder.path().to_str().unwrap()];
    let receiver = Process::start(&mut rerail_under(&wrapper, "recv --listen 127.0.0.1:0 out"));
    receiver.address();
    // The mount is the receiver's own, and this keeps it in sight when the receiver has gone.
    let disk = fs::File::open(receiver.proc_path("cwd")).unwrap();
    both_fail_to_store(receiver, 8 << 20, "No space left");
    let entries = rustix::fs::Dir::new(disk).unwrap();
    assert_eq!(entries.count(), ["..", "."].len());
}

#[test]
fn a_failed_write_leaves_the_old_file_alone() {
    let files = Files::new(0);
    fs::write(&files.out, "old").unwrap();
    let receiver = recv("", &files.out);
    let limit = Rlimit { current: Some(MIB), maximum: Some(MIB) };
    prlimit(Some(receiver.pid()), Resource::Fsize, limit).unwrap();
    both_fail_to_store(receiver, 8 << 20, "File too large");
    assert_eq!(fs::read(&files.out).unwrap(), b"old");
    assert_eq!(files.stored(), 1);
}

#[test]
fn a_closed_pipe_fails_both_ends() {
    let mut receiver = recv("", "-");
    let mut sender = send(&receiver, "", "-");
    Feeder::start(sender.stdin());
    receiver.stdout().read_exact(&mut [0; 1000]).unwrap();
    sender.fails(1, &["the receiver failed", "Broken pipe"]);
    receiver.fails(1, &["standard output", "Broken pipe"]);
}

#[test]
fn a_read_error_fails_both_ends_and_its_text_is_made_harmless() {
    let files = Files::new(0);
    let unreadable = files.input.with_file_name("\x1b[2J");
    // This opens, but nothing is mapped at its first byte.
    std::os::unix::fs::symlink("/proc/self/mem", &unreadable).unwrap();
    let receiver = recv("", &files.out);
    send(&receiver, "", unreadable).fails(1, &["cannot read", "Input/output error"]);
    receiver.fails(1, &["the sender failed", r"\u{1b}[2J", "Input/output error"]);
    assert_eq!(files.stored(), 0);
}

#[test]
fn nobody_waits_beyond_the_peer_timeout() {
    let files = Files::new(1);
    recv("--peer-timeout 0.2", &files.out).fails(1, &["no sender appeared"]);
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = format!("send --peer-timeout 0.2 --to {}", mute.local_addr().unwrap());
    Process::start(rerail(&arguments).arg(&files.input)).fails(1, &["no receiver appeared"]);
    assert_eq!(files.stored(), 0);
}
