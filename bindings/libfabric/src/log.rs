//! Logging to standard error. The library has its own copy of `tracing`, so this disturbs no program's.

use std::ffi::CStr;
use std::fmt;
use std::sync::Once;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

/// Begins each line with the time and the process, as a launcher mixes the output of all ranks.
struct Prefix(String);

impl FormatTime for Prefix {
    fn format_time(&self, line: &mut Writer) -> fmt::Result {
        SystemTime.format_time(line)?;
        write!(line, " rerail[{}:{}]", self.0, std::process::id())
    }
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the length given, so it also keeps a NUL.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// Logs what `RERAIL_LOG` selects from now on. A later call does nothing.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let wanted = std::env::var("RERAIL_LOG").ok().filter(|text| !text.trim().is_empty());
        let (filter, problem) = match wanted.map(EnvFilter::try_new).transpose() {
            Ok(filter) => (filter, None),
            Err(problem) => (None, Some(problem)),
        };
        let _ = tracing_subscriber::fmt()
            .with_env_filter(filter.unwrap_or_else(|| EnvFilter::new("info")))
            .with_writer(std::io::stderr)
            .with_timer(Prefix(host_name()))
            .with_ansi(false)
            .with_target(false)
            .log_internal_errors(false)
            .try_init();
        if let Some(problem) = problem {
            tracing::warn!("RERAIL_LOG is ignored: {problem}");
        }
    });
}
