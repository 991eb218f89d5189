//! Test data in which every position is recognisable, and a live transfer of it.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Process, wait_until};

pub const MIB: u64 = 1 << 20;
const PIECE: usize = 256 << 10;

/// The bytes from `offset`, which is a multiple of 8. No two words of the pattern are alike.
pub fn pattern(offset: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (word, index) in bytes.chunks_exact_mut(8).zip(offset / 8 + 1..) {
        word.copy_from_slice(&index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

/// A file of the pattern, and an empty folder to receive it in.
pub struct Files {
    pub input: PathBuf,
    pub out: PathBuf,
    folders: [TempDir; 2],
}

impl Files {
    pub fn new(len: usize) -> Self {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (input, out) = (folders[0].path().join("input"), folders[1].path().join("out"));
        fs::write(&input, pattern(0, len)).unwrap();
        Self { input, out, folders }
    }

    /// How many entries the receiving folder has.
    pub fn stored(&self) -> usize {
        fs::read_dir(self.folders[1].path()).unwrap().count()
    }

    #[track_caller]
    pub fn assert_arrived(&self) {
        assert_same(&self.input, &self.out);
        assert_eq!(self.stored(), 1, "a temporary file was left");
    }
}

#[track_caller]
pub fn assert_same(original: &Path, copy: &Path) {
    assert!(fs::read(original).unwrap() == fs::read(copy).unwrap(), "the copy differs");
}

/// Writes the pattern to a sender until it is stopped, or the sender ends.
pub struct Feeder {
    stop: Arc<AtomicBool>,
    fed: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

impl Feeder {
    pub fn start(mut pipe: ChildStdin) -> Self {
        let (stop, fed) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let (stopped, count) = (Arc::clone(&stop), Arc::clone(&fed));
        let thread = thread::spawn(move || {
            while !stopped.load(Relaxed)
                && pipe.write_all(&pattern(count.load(Relaxed), PIECE)).is_ok()
            {
                count.fetch_add(PIECE as u64, Relaxed);
            }
        });
        Self { stop, fed, thread }
    }

    pub fn fed(&self) -> u64 {
        self.fed.load(Relaxed)
    }

    /// Ends the stream, and returns its length.
    fn finish(self) -> u64 {
        self.stop.store(true, Relaxed);
        wait_until("the sender takes the last bytes", || self.thread.is_finished());
        self.fed()
    }
}

/// An endless transfer from `send --json -` to `recv -`, whose every byte is checked.
pub struct Stream {
    pub sender: Process,
    pub receiver: Process,
    pub feeder: Feeder,
    arrived: Arc<AtomicU64>,
    checker: JoinHandle<()>,
}

impl Stream {
    pub fn start(mut sender: Process, mut receiver: Process) -> Self {
        let arrived = Arc::new(AtomicU64::new(0));
        let (pipe, count) = (receiver.stdout(), Arc::clone(&arrived));
        let checker = thread::spawn(move || check(pipe, &count));
        Self { feeder: Feeder::start(sender.stdin()), sender, receiver, arrived, checker }
    }

    pub fn arrived(&self) -> u64 {
        self.arrived.load(Relaxed)
    }

    /// Waits for bytes that the sender has not yet been given.
    #[track_caller]
    pub fn assert_flows(&self) {
        let target = self.feeder.fed() + MIB;
        wait_until("new bytes arrive", || {
            assert!(!self.checker.is_finished(), "the stream ended or was damaged");
            self.arrived() >= target
        });
    }

    /// Ends the stream, checks that all of it arrived, and returns the sender's report.
    #[track_caller]
    pub fn finish(self) -> Value {
        let fed = self.feeder.finish();
        let report = self.sender.report();
        self.receiver.exits(0);
        self.checker.join().expect("the stream is intact");
        assert_eq!(self.arrived.load(Relaxed), fed);
        assert_eq!(report["bytes"], fed);
        report
    }
}

fn check(mut pipe: ChildStdout, arrived: &AtomicU64) {
    let mut piece = Vec::with_capacity(PIECE);
    loop {
        piece.clear();
        let len = pipe.by_ref().take(PIECE as u64).read_to_end(&mut piece).unwrap();
        if len == 0 {
            return;
        }
        let offset = arrived.load(Relaxed);
        assert!(piece == pattern(offset, len), "wrong bytes after offset {offset}");
        arrived.store(offset + len as u64, Relaxed);
    }
}
