//! Two hosts: network namespaces joined by the veth pairs `rail0` and `rail1`. They have no names,
//! so they go with the last process, however the test ends.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// On rail N, host H is 10.72.N.(H + 1).
pub struct Hosts([File; 2]);

fn new_namespace() -> File {
    let make = || {
        // SAFETY: it takes no pointer, and moves only this thread, which ends here.
        let made = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
        assert!(made, "cannot make a network namespace: {}", io::Error::last_os_error());
        File::open("/proc/thread-self/ns/net").unwrap()
    };
    std::thread::spawn(make).join().unwrap()
}

impl Hosts {
    pub fn create() -> Self {
        let hosts = Self([new_namespace(), new_namespace()]);
        let far = format!("/proc/{}/fd/{}", std::process::id(), hosts.0[1].as_raw_fd());
        for rail in ["rail0", "rail1"] {
            hosts.run(0, &format!("ip link add {rail} type veth peer name {rail} netns {far}"));
        }
        for (host, rail) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let device = format!("dev rail{rail}");
            hosts.run(host, &format!("ip address add 10.72.{rail}.{}/24 {device}", host + 1));
            // A message then spends long enough on a rail to be cut in two.
            hosts.run(
                host,
                &format!("tc qdisc add {device} root tbf rate 400mbit burst 64k limit 4m"),
            );
            hosts.run(host, &format!("ip link set {device} up"));
        }
        (0..2).for_each(|host| hosts.run(host, "ip link set lo up"));
        hosts
    }

    /// A command that will run on `host`, and not outlive this thread.
    pub fn command(&self, host: usize, program: impl AsRef<Path>) -> Command {
        let namespace = self.0[host].try_clone().unwrap();
        let enter = move || {
            // SAFETY: neither takes a pointer, and the descriptor is open.
            let entered = unsafe {
                libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) == 0
                    && libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) == 0
            };
            if entered { Ok(()) } else { Err(io::Error::last_os_error()) }
        };
        let mut command = Command::new(program.as_ref());
        // SAFETY: it only makes system calls, as the child of a fork may.
        unsafe { command.pre_exec(enter) };
        command
    }

    /// Runs a line of words, with no shell.
    pub fn run(&self, host: usize, line: &str) {
        let mut words = line.split_whitespace();
        let mut command = self.command(host, words.next().unwrap());
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
        let status = command.args(words).env("PATH", path).status();
        assert!(status.as_ref().is_ok_and(|status| status.success()), "{line}: {status:?}");
    }
}
