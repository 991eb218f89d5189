//! Captures what the endpoints of this thread log.

use std::io;
use std::sync::{Arc, Mutex};

use tracing::Level;
use tracing::subscriber::DefaultGuard;

#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        print!("{}", String::from_utf8_lossy(bytes));
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The capture ends when this is dropped.
pub struct Log {
    text: Text,
    _guard: DefaultGuard,
}

impl Log {
    pub fn capture() -> Self {
        let text = Text::default();
        let writer = text.clone();
        let format = tracing_subscriber::fmt().with_ansi(false).with_max_level(Level::DEBUG);
        let subscriber = format.with_writer(move || writer.clone()).finish();
        Self { text, _guard: tracing::subscriber::set_default(subscriber) }
    }

    /// Returns the lines that have all of these parts.
    pub fn lines(&self, parts: &[&str]) -> Vec<String> {
        let text = self.text.0.lock().unwrap();
        let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
        str::from_utf8(&text).unwrap().lines().filter(has_all).map(Into::into).collect()
    }

    pub fn has(&self, parts: &[&str]) -> bool {
        !self.lines(parts).is_empty()
    }
}
