//! Where an endpoint's trace goes: to a file as it comes, or to memory until it is wanted.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rerail_core::Growable;
use rerail_core::trace::{Flight, Recorder, Sink};

use crate::private;

/// The engine of an endpoint.
pub(crate) type Core = Recorder<Growable, Tape>;

/// How much of a trace waits in memory for one write.
const BATCH: usize = 64 << 10;

/// Where and how an endpoint records its trace, for `rerail replay` and `rerail view`.
///
/// ```
/// # use rerail_drivers::*;
/// # let mut config = Config::default();
/// # config.rails = vec!["tcp:127.0.0.1".parse()?];
/// # let mut endpoint = Endpoint::open(config)?;
/// # let peer = endpoint.add_peer(&endpoint.card())?;
/// # let folder = std::env::temp_dir().join(format!("rerail-{:x}", endpoint.card().identity().id));
/// let mut trace = TraceConfig::new(&folder);
/// trace.keep = Some(1 << 20);
/// endpoint.set_trace(Some(trace))?;
/// let file = endpoint.save_trace()?.expect("it records");
/// assert!(file.starts_with(&folder));
/// # std::fs::remove_dir_all(folder)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceConfig {
    /// The folder for the files. It is made if need be, and many processes can share it.
    pub folder: PathBuf,
    /// With this it is a flight recorder. It keeps at least so many bytes of the latest records in
    /// memory, and writes a file only on a failure or on request. Default: all goes to one file.
    pub keep: Option<usize>,
    /// What to call this end. Its files' names begin with it. Default: the program's name.
    pub name: Option<String>,
}

impl TraceConfig {
    /// A whole trace in `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), keep: None, name: None }
    }

    /// The name, the host and the process.
    pub(crate) fn full_name(&self) -> String {
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim_end().to_owned();
        let name = self.name.clone().unwrap_or_else(|| read("/proc/self/comm"));
        let name = format!("{name}-{}-{}", read("/proc/sys/kernel/hostname"), std::process::id());
        name.replace(|letter: char| !letter.is_alphanumeric() && letter != '.', "-")
    }

    /// Makes a new file, that only its owner can read.
    pub(crate) fn create(&self) -> io::Result<(File, PathBuf)> {
        fs::create_dir_all(&self.folder)?;
        let (name, mut number) = (self.full_name(), 0u32);
        loop {
            number += 1;
            let path = self.folder.join(format!("{name}.{number}.trace"));
            match File::options().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => return Ok((file?, path)),
            }
        }
    }
}

#[derive(Debug)]
pub(crate) enum Tape {
    File(TraceFile),
    Flight(Flight<Vec<u8>>),
}

impl Sink for Tape {
    fn write(&mut self, block: &[u8]) {
        match self {
            Self::File(file) => file.append(block),
            Self::Flight(flight) => flight.write(block),
        }
    }

    fn wants_snapshot(&self) -> bool {
        matches!(self, Self::Flight(flight) if flight.wants_snapshot())
    }
}

/// A trace that is written as it comes. If that fails, the job goes on without it.
#[derive(Debug)]
pub(crate) struct TraceFile {
    file: File,
    pub path: PathBuf,
    pending: Vec<u8>,
    failure: Option<ErrorKind>,
    /// The [`private::generation`] of the process that may write to it.
    generation: usize,
}

impl TraceFile {
    pub fn new((file, path): (File, PathBuf)) -> Self {
        let (pending, generation) = (Vec::with_capacity(2 * BATCH), private::generation());
        Self { file, path, pending, failure: None, generation }
    }

    fn append(&mut self, block: &[u8]) {
        self.pending.extend_from_slice(block);
        if self.pending.len() >= BATCH {
            let _ = self.flush();
        }
    }

    /// A failure is logged when it first happens.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.failure.is_none()
            && self.generation == private::generation()
            && let Err(error) = self.file.write_all(&self.pending)
        {
            tracing::error!(path = ?self.path, "the trace ends here: {error}");
            self.failure = Some(error.kind());
        }
        self.pending.clear();
        self.failure.map_or(Ok(()), |kind| Err(kind.into()))
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}
