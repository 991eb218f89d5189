//! Whom `recv` and `bench --listen` let in, with a key that is given, made or done without.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use crate::process::{Process, RERAIL, recv, rerail, rerail_as_nobody, rerail_under, send};
use crate::stream::{Files, pattern};

/// Starts `rerail` in a network namespace of its own, whose one device leads nowhere.
fn off_loopback(arguments: &str) -> Process {
    let script = r#"ip link set lo up && ip link add near type veth peer name far &&
        ip address add 10.72.0.2/24 dev near && ip address add fd72::2/64 dev near nodad &&
        ip link set near up && ip link set far up && exec "$@""#;
    Process::start(&mut rerail_under(&["unshare", "--net", "sh", "-c", script, "sh"], arguments))
}

fn namespace_of(listener: &Process) -> String {
    listener.address();
    format!("--net={}", listener.proc_path("ns/net"))
}

/// Calls `listener` from its own namespace.
fn call(listener: &Process, arguments: &str) -> Process {
    let arguments = format!("{arguments} --to {}", listener.address());
    Process::start(&mut rerail_under(&["nsenter", &namespace_of(listener)], &arguments))
}

/// Returns the command that `listener` printed for the other end.
fn invitation(listener: &Process) -> String {
    listener.wait_to_say("RERAIL_KEY=");
    listener.stderr().lines().find(|line| line.contains("RERAIL_KEY=")).unwrap().into()
}

/// Gives `line` to a shell in the namespace of `listener`, in a folder where FILE is the input.
fn paste(listener: &Process, line: &str, files: &Files) -> Process {
    let folder = files.input.parent().unwrap();
    symlink(RERAIL, folder.join("rerail")).unwrap();
    symlink(&files.input, folder.join("FILE")).unwrap();
    let mut shell = Command::new("nsenter");
    // With `failglob` bash refuses a bare pattern that matches no file, as zsh does.
    shell.args([&namespace_of(listener), "bash", "-O", "failglob", "-c"]);
    shell.arg(format!("PATH=.; {line}")).current_dir(folder);
    shell.env("RERAIL_RAILS", "tcp:127.0.0.1");
    Process::start(shell.stdout(Stdio::piped()).stderr(Stdio::piped()))
}

#[test]
#[ignore = "needs root and iproute2"]
fn off_loopback_a_receiver_makes_a_key_and_prints_a_command_that_works() {
    let mut keys = HashSet::new();
    for (listen, to) in [
        ("10.72.0.2:7000", "--to 10.72.0.2:7000 "),
        ("0.0.0.0:0", "--to 10.72.0.2:"),
        ("[::]:0", "--to 10.72.0.2:"),
        ("[fd72::2]:0", "--to '[fd72::2]:"),
    ] {
        let files = Files::new(1000);
        let mut receiver = off_loopback(&format!("recv --listen {listen} -"));
        let line = invitation(&receiver);
        let (key, command) = line.trim().split_once(' ').unwrap();
        assert!(command.contains(to) && keys.insert(key.to_owned()), "{line}");
        let (mut output, mut arrived) = (receiver.stdout(), Vec::new());
        paste(&receiver, &line, &files).exits(0);
        receiver.exits(0);
        output.read_to_end(&mut arrived).unwrap();
        assert!(arrived == pattern(0, 1000));
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn off_loopback_a_caller_with_no_key_is_told_what_to_do_and_the_listener_waits() {
    let files = Files::new(1000);
    let receiver = off_loopback("recv --listen 10.72.0.2:0 --json /dev/null");
    call(&receiver, "send -").fails(2, &["the command that the receiver printed", "--no-key"]);
    call(&receiver, "send - --no-key").fails(1, &["the command that the receiver printed"]);
    receiver.wait_to_say("it has no job key; still waiting");
    paste(&receiver, &invitation(&receiver), &files).exits(0);
    assert_eq!(receiver.report()["bytes"], 1000);

    let follower = off_loopback("bench --listen 10.72.0.2:0");
    call(&follower, "bench --no-key").fails(1, &["the listening benchmark printed"]);
    let line = invitation(&follower) + " latency --seconds 0.01";
    paste(&follower, &line, &Files::new(0)).exits(0);
    follower.exits(0);
}

#[test]
#[ignore = "needs root and iproute2"]
fn off_loopback_only_no_key_at_both_ends_does_without() {
    for (listener, caller) in
        [("recv /dev/null", "send /dev/null"), ("bench", "bench latency --seconds 0.01")]
    {
        let listener = off_loopback(&format!("{listener} --listen 10.72.0.2:0 --no-key"));
        call(&listener, caller).fails(2, &["--no-key at both ends"]);
        call(&listener, &format!("{caller} --no-key")).exits(0);
        assert!(!listener.exits(0).stderr.contains("RERAIL_KEY"));
    }
}

#[test]
#[ignore = "needs root, to run as another user"]
fn on_loopback_with_no_key_only_the_same_user_gets_in() {
    let as_nobody = |receiver: &Process, options: &str| {
        let arguments = format!("send /dev/null --to {} {options}", receiver.address());
        Process::start(&mut rerail_as_nobody(&arguments))
    };
    let files = Files::new(1000);
    let receiver = recv("", &files.out);
    as_nobody(&receiver, "").fails(1, &["does not belong to this user", "RERAIL_KEY"]);
    as_nobody(&receiver, "--no-key").fails(1, &["is for one user"]);
    receiver.wait_to_say("it does not belong to this user");
    send(&receiver, "", &files.input).exits(0);
    files.assert_arrived();

    let receiver = recv("--no-key", "/dev/null");
    as_nobody(&receiver, "--no-key").exits(0);
    receiver.exits(0);
}

#[test]
fn no_key_is_refused_beside_a_key() {
    for command in ["recv - --listen", "send - --to", "bench --listen"] {
        let arguments = format!("{command} 127.0.0.1:0 --no-key");
        Process::start(rerail(&arguments).env("RERAIL_KEY", "k")).fails(2, &["--no-key", "KEY"]);
        Process::start(rerail(&arguments).args(["--key-file", "k"])).fails(2, &["--key-file"]);
    }
}

#[test]
fn an_empty_variable_is_no_key() {
    let mut command = rerail("recv --listen 127.0.0.1:0 --no-key /dev/null");
    let receiver = Process::start(command.env("RERAIL_KEY", ""));
    send(&receiver, "--no-key", "/dev/null").exits(0);
    receiver.exits(0);
}

#[test]
fn a_key_file_saved_on_windows_agrees_with_a_clean_key_and_with_its_own_text() {
    let files = Files::new(0);
    fs::write(&files.input, "\u{feff}secret\r\n").unwrap();
    for key in ["secret", "\u{feff}secret\r"] {
        let mut command = rerail("recv --listen 127.0.0.1:0 /dev/null");
        let receiver = Process::start(command.env("RERAIL_KEY", key));
        send(&receiver, "/dev/null --key-file", &files.input).exits(0);
        receiver.exits(0);
    }
}

#[test]
fn a_misspelt_variable_leaves_no_command_without_a_key() {
    let files = Files::new(16);
    for name in ["RERAIL_KEYS", "RERAIL_KEY_FILE"] {
        let mut command = rerail("recv --listen 127.0.0.1:0 /dev/null");
        command.env(name, &files.input).env("RERAIL_LOG", "off");
        Process::start(&mut command).fails(2, &[name, "did you mean RERAIL_KEY?"]);
        // A script may keep the name of its key file in such a variable.
        Process::start(command.arg("--key-file").arg(&files.input)).address();
    }
}
