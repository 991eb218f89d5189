//! Recording an endpoint, and when its trace is written out.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rerail_core::trace::{Flight, Note};

use super::Endpoint;
use crate::trace::{Tape, TraceFile};
use crate::{Error, TraceConfig};

/// How often a whole trace goes to its file. Also how long a flight recorder waits after a link
/// has failed, so that the file shows the recovery and writing it does not hold that up.
const SOON: Duration = Duration::from_millis(50);
/// How often a flight recorder looks for a request, and at most writes a file unasked.
const SELDOM: Duration = Duration::from_secs(1);
/// The most files that it writes unasked. Each further one replaces the last.
const MOST_FILES: usize = 16;
/// Touching this file in the folder asks every flight recorder there to write one.
const REQUEST: &str = "save";

#[derive(Debug)]
pub(super) struct Recording {
    config: TraceConfig,
    /// When it next needs maintenance.
    pub due: Duration,
    /// When a file is to be written, if something has failed since the last.
    save_at: Option<Duration>,
    /// None is written before these, for a link's failure and for a graver one.
    calm_until: Duration,
    grave_after: Duration,
    /// The files that were written unasked.
    files: Vec<PathBuf>,
    requested_at: Option<SystemTime>,
}

fn requested_at(config: &TraceConfig) -> Option<SystemTime> {
    fs::metadata(config.folder.join(REQUEST)).and_then(|file| file.modified()).ok()
}

impl Endpoint {
    /// Ends the recording, if there is one, and begins another if `config` is given.
    /// [`Config::trace`](crate::Config::trace) does so from the start.
    ///
    /// # Errors
    /// If the folder or the file cannot be made. Nothing is recorded then.
    pub fn set_trace(&mut self, config: Option<TraceConfig>) -> Result<(), Error> {
        self.save_if_failed();
        self.host.engine.stop();
        self.recording = None;
        let Some(config) = config else { return Ok(()) };
        let tape = match config.keep {
            None => config.create().map(|file| Tape::File(TraceFile::new(file))),
            Some(keep) => fs::create_dir_all(&config.folder)
                .map(|()| Tape::Flight(Flight::new([Vec::new(), Vec::new()], keep))),
        };
        let tape = tape.map_err(Error::system(format!("record a trace in {:?}", config.folder)))?;
        self.host.engine.start(tape);
        let (now, files) = (self.host.now, Vec::new());
        let requested_at = requested_at(&config);
        let recording = Recording {
            config,
            due: now,
            save_at: None,
            calm_until: now,
            grave_after: now,
            files,
            requested_at,
        };
        self.recording = Some(Box::new(recording));
        self.note_names();
        Ok(())
    }

    /// Writes out what has been recorded, and returns the file, or `None` if nothing is recorded.
    /// A flight recorder makes a new file each time.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save_trace(&mut self) -> Result<Option<PathBuf>, Error> {
        self.write_trace().map_err(Error::system("write the trace"))
    }

    fn write_trace(&mut self) -> io::Result<Option<PathBuf>> {
        // A flight recorder may have lost the earlier ones.
        if matches!(self.host.engine.sink(), Some(Tape::Flight(_))) {
            self.note_names();
        }
        self.host.engine.flush();
        match (self.host.engine.sink(), &self.recording) {
            (Some(Tape::File(file)), _) => file.flush().map(|()| Some(file.path.clone())),
            (Some(Tape::Flight(flight)), Some(recording)) => {
                let ((mut file, path), mut written) = (recording.config.create()?, Ok(()));
                flight.write_out(|piece| {
                    if written.is_ok() {
                        written = file.write_all(piece);
                    }
                });
                written.map(|()| Some(path))
            }
            _ => Ok(None),
        }
    }

    /// Tells the trace what this end and its rails are called, and what time it is.
    pub(super) fn note_names(&mut self) {
        let Some(recording) = &self.recording else { return };
        let (engine, rails) = (&mut self.host.engine, &self.host.rails);
        engine.note(Note::Name(&recording.config.full_name()));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        engine.note(Note::Origin(now.saturating_sub(self.clock.elapsed()).as_nanos() as u64));
        rails.iter().for_each(|(id, name, _)| engine.note(Note::Rail(id, name)));
    }

    /// Something has failed. If it is `grave`, the process may be about to end.
    #[cold]
    pub(super) fn trace_failure(&mut self, grave: bool) {
        let Some(recording) = &mut self.recording else { return };
        let now = self.host.now;
        let due = if grave {
            now.max(recording.grave_after)
        } else {
            (now + SOON).max(recording.calm_until)
        };
        recording.save_at = Some(recording.save_at.map_or(due, |earlier| earlier.min(due)));
        recording.due = recording.due.min(due);
        if grave && due == now {
            recording.grave_after = now + SELDOM;
        }
    }

    #[inline]
    pub(super) fn maintain_trace(&mut self) {
        if self.recording.as_ref().is_some_and(|recording| recording.due <= self.host.now) {
            self.maintain_trace_now();
        }
    }

    #[cold]
    fn maintain_trace_now(&mut self) {
        let (now, Some(recording)) = (self.host.now, &mut self.recording) else { return };
        if recording.config.keep.is_none() {
            (recording.due, recording.save_at) = (now + SOON, None);
            // The file has logged any error.
            let _ = self.write_trace();
            return;
        }
        let later = recording.save_at.filter(|&at| at > now);
        recording.due = later.unwrap_or(now + SELDOM);
        let request = requested_at(&recording.config);
        if request.is_some() && std::mem::replace(&mut recording.requested_at, request) != request {
            self.save_and_log();
        }
        if later.is_none() {
            self.save_if_failed();
        }
    }

    /// Has a flight recorder write a file, if something has failed since its last.
    pub(super) fn save_if_failed(&mut self) {
        let Some(recording) = &mut self.recording else { return };
        if recording.save_at.take().is_none() || recording.config.keep.is_none() {
            return;
        }
        recording.calm_until = self.host.now + SELDOM;
        if let Some(path) = self.save_and_log()
            && let Some(recording) = &mut self.recording
        {
            if recording.files.len() == MOST_FILES {
                let _ = recording.files.pop().map(fs::remove_file);
            }
            recording.files.push(path);
        }
    }

    fn save_and_log(&mut self) -> Option<PathBuf> {
        let saved = self.save_trace().inspect_err(|error| tracing::error!("{error}"));
        saved.ok()?.inspect(|path| tracing::info!(?path, "wrote the flight recording"))
    }
}
