//! Starts `rerail`, watches it, and makes sure that it ends.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;

pub const RERAIL: &str = env!("CARGO_BIN_EXE_rerail-under-test");

/// Only a hang takes this long. It is below the default peer timeout, so an end that learns of a
/// failure only by that timeout counts as hung.
const PATIENCE: Duration = Duration::from_secs(50);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// `rerail` with the words of `arguments`, on two loopback rails.
pub fn rerail(arguments: &str) -> Command {
    rerail_under(&[], arguments)
}

/// The same, started by the command line `wrapper`, which must end by executing it.
pub fn rerail_under(wrapper: &[&str], arguments: &str) -> Command {
    let mut words = wrapper.iter().copied().chain([RERAIL]).chain(arguments.split_whitespace());
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env_remove("RERAIL_KEY").env_remove("RERAIL_LOG");
    command.env("RERAIL_RAILS", "tcp:127.0.0.1,tcp:127.0.0.2");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The user and group that [`rerail_as_nobody`] runs as.
pub const NOBODY: u32 = 65534;

/// `rerail` as a user with no rights, which only root can start.
pub fn rerail_as_nobody(arguments: &str) -> Command {
    // That user may have no way into the build's folder, so the shell opens the executable first.
    let script = format!(
        r#"exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups /proc/self/fd/9 "$@" 9<"$0""#
    );
    rerail_under(&["sh", "-c", &script], arguments)
}

/// A receiver on a free loopback port.
pub fn recv(options: &str, out: impl AsRef<Path>) -> Process {
    Process::start(rerail(&format!("recv --listen 127.0.0.1:0 {options}")).arg(out.as_ref()))
}

pub fn send(receiver: &Process, options: &str, file: impl AsRef<Path>) -> Process {
    Process::start(
        rerail(&format!("send --to {} {options}", receiver.address())).arg(file.as_ref()),
    )
}

/// Killed when dropped. What it says on standard error is shown if the test fails.
pub struct Process {
    child: Child,
    stderr: Arc<Mutex<String>>,
    listener: Option<JoinHandle<()>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stderr = Arc::<Mutex<String>>::default();
        let (pipe, text, id) = (child.stderr.take().unwrap(), Arc::clone(&stderr), child.id());
        let listener = thread::spawn(move || {
            for line in BufReader::new(pipe).lines().map(Result::unwrap) {
                println!("[{id}] {line}");
                *text.lock().unwrap() += &(line + "\n");
            }
        });
        Self { child, stderr, listener: Some(listener) }
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn stdout(&mut self) -> ChildStdout {
        self.child.stdout.take().unwrap()
    }

    /// What it has said so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_to_say(&self, text: &str) {
        wait_until(&format!("it says {text:?}"), || self.stderr().contains(text));
    }

    /// Where it waits for the other end.
    pub fn address(&self) -> String {
        const LEAD: &str = "listening at ";
        self.wait_to_say(LEAD);
        self.stderr().lines().find_map(|line| line.strip_prefix(LEAD)).unwrap().into()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The path of `entry` in its folder of `/proc`.
    pub fn proc_path(&self, entry: &str) -> String {
        format!("/proc/{}/{entry}", self.child.id())
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for it to exit with `status`, and returns what it printed.
    #[track_caller]
    pub fn exits(mut self, status: i32) -> Printed {
        wait_until("it exits", || self.child.try_wait().unwrap().is_some());
        self.listener.take().unwrap().join().unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(status));
        let mut stdout = String::new();
        if let Some(mut pipe) = self.child.stdout.take() {
            pipe.read_to_string(&mut stdout).unwrap();
        }
        Printed { stdout, stderr: self.stderr() }
    }

    /// Waits for it to exit with `status`, with an error that mentions each of `causes`.
    #[track_caller]
    pub fn fails(self, status: i32, causes: &[&str]) {
        let Printed { stdout, stderr } = self.exits(status);
        let error = &stderr[stderr.find("error: ").expect("it prints an error")..];
        for cause in causes {
            assert!(error.contains(cause), "{error:?} does not mention {cause:?}");
        }
        assert_eq!(stdout, "");
    }

    /// Waits for it to succeed, and returns its JSON report.
    #[track_caller]
    pub fn report(self) -> Value {
        let stdout = self.exits(0).stdout;
        println!("{stdout}");
        serde_json::from_str(&stdout).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// A number in a report.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().expect("the report has this number")
}
