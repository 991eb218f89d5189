//! The four processes, as the test sees them. Ranks 0 and 1 are on one host, and 2 and 3 on the other.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::faults::Kind;
use crate::hosts::Hosts;
use crate::report::Report;

/// The variable that makes this executable a worker.
pub const RANK: &str = "SOAK_RANK";

/// The lower rank dials. So each survivor both dials a mortal and is dialled by one.
pub const SURVIVORS: [usize; 2] = [1, 2];
pub const MORTALS: [usize; 2] = [0, 3];

/// This one is given no cards, and knows its peers only by their dials and knocks.
const UNTOLD: usize = 1;

pub const RAILS: [&str; 3] = ["rail0", "rail1", "shm"];

/// Only a run that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn host_of(rank: usize) -> usize {
    rank / 2
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Stopped,
    Killed,
}

pub struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
    card: String,
    pub state: State,
    /// Its latest.
    pub report: Report,
}

impl Process {
    fn start(hosts: &Hosts, rank: usize) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = hosts.command(host_of(rank), "/proc/self/exe");
        command.args(["--ignored", "--nocapture"]).env(RANK, rank.to_string());
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        let (socket, report) = (BufReader::new(ours), Report::default());
        Self { child, socket, card: String::new(), state: State::Running, report }
    }

    pub fn incarnation(&self) -> u64 {
        self.report.get("incarnation")
    }

    /// One that is stopped obeys when it goes on.
    pub fn tell(&self, order: &str) {
        if self.state != State::Killed {
            let told = self.socket.get_ref().write_all(format!("{order}\n").as_bytes());
            told.expect("a process has ended by itself");
        }
    }

    fn hear(&mut self) -> String {
        let mut answer = String::new();
        self.socket.read_line(&mut answer).expect("a process has ended by itself, or hangs");
        assert!(answer.ends_with('\n'), "a process has ended by itself");
        answer
    }

    /// Stops it, or lets it go on.
    pub fn set_stopped(&mut self, stopped: bool) {
        if self.state != State::Killed {
            let signal = if stopped { Signal::STOP } else { Signal::CONT };
            kill_process(Pid::from_child(&self.child), signal).unwrap();
            self.state = if stopped { State::Stopped } else { State::Running };
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Job {
    pub processes: [Process; 4],
    pub hosts: Hosts,
    /// How many faults of each kind there have been.
    pub struck: BTreeMap<Kind, u32>,
    killed: Vec<u64>,
    began: Instant,
}

impl Job {
    pub fn start() -> Self {
        let hosts = Hosts::create();
        let processes = std::array::from_fn(|rank| Process::start(&hosts, rank));
        let (struck, killed) = Default::default();
        Self { processes, hosts, struck, killed, began: Instant::now() }
    }

    pub fn log(&self, what: std::fmt::Arguments) {
        println!("{:9.3} {what}", self.began.elapsed().as_secs_f64());
    }

    pub fn kill(&mut self, rank: usize) {
        let process = &mut self.processes[rank];
        if std::mem::replace(&mut process.state, State::Killed) != State::Killed {
            assert_eq!(process.child.try_wait().unwrap(), None, "rank {rank} has ended by itself");
            process.child.kill().and_then(|()| process.child.wait()).unwrap();
            self.killed.push(process.incarnation());
        }
    }

    pub fn revive(&mut self, rank: usize) {
        if self.processes[rank].state == State::Killed {
            self.processes[rank] = Process::start(&self.hosts, rank);
            self.refresh();
        }
    }

    pub fn running(&self) -> Vec<usize> {
        (0..4).filter(|&rank| self.processes[rank].state == State::Running).collect()
    }

    /// Each two ranks that run, both ways round.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        let all = self
            .running()
            .into_iter()
            .flat_map(|a| self.running().into_iter().map(move |b| (a, b)));
        all.filter(|(a, b)| a != b).collect()
    }

    /// What `rank` last reported under `name` about the present incarnation of `peer`.
    pub fn says(&self, rank: usize, name: &str, peer: usize) -> u64 {
        let name = format!("{name}.{}", self.processes[peer].incarnation());
        self.processes[rank].report.get(&name)
    }

    /// The sum of the survivors' counts.
    pub fn total(&self, name: &str) -> u64 {
        SURVIVORS.iter().map(|&rank| self.processes[rank].report.get(name)).sum()
    }

    pub fn tell_all(&self, order: &str) {
        self.processes.iter().for_each(|process| process.tell(order));
    }

    /// Has a new report from each that runs, and passes the cards round if any has changed.
    fn refresh(&mut self) {
        let mut changed = false;
        self.running().into_iter().for_each(|rank| self.processes[rank].tell("report"));
        for rank in self.running() {
            let process = &mut self.processes[rank];
            let answer = process.hear();
            let (card, report) = answer.split_once(' ').unwrap();
            changed |= std::mem::replace(&mut process.card, card.into()) != card;
            process.report = Report::parse(report);
            for ended in process.report.under("ended.") {
                let was_killed = self.killed.contains(&ended.parse().unwrap());
                assert!(was_killed, "rank {rank} has given up a peer that lives");
            }
        }
        if changed {
            let cards = self.processes.each_ref().map(|process| &*process.card).join(" ");
            let told = (0..4).filter(|&rank| rank != UNTOLD);
            told.for_each(|rank| self.processes[rank].tell(&format!("meet {cards}")));
        }
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        let began = Instant::now();
        self.refresh();
        while !holds(self) {
            if began.elapsed() > PATIENCE {
                self.dump();
                panic!("waited in vain until {what}");
            }
            std::thread::sleep(Duration::from_millis(30));
            self.refresh();
        }
    }

    fn dump(&mut self) {
        for rank in self.running() {
            let process = &mut self.processes[rank];
            process.tell("dump");
            let dump = process.hear().replace('\t', "\n");
            println!("rank {rank}: {}\n{dump}", process.report);
        }
    }

    pub fn close(mut self) {
        self.tell_all("close");
        for process in &mut self.processes {
            assert!(process.child.wait().unwrap().success(), "a process could not close");
        }
    }
}
