//! One end of a command: its endpoint, and the signals that stop it.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use rerail_drivers::{Config, Endpoint, Waker};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::requirements;

/// The engine puts off acknowledgements, redials and the end of a close by a fifth of its stall timeout.
const LONGEST_STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A command that has its outcome goes on trying to tell the other end for this long.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct End {
    pub endpoint: Endpoint,
    /// The command waits this long for the other end to appear.
    pub peer_timeout: Duration,
    pub eager_limit: usize,
    signal: Arc<OnceLock<i32>>,
}

impl End {
    pub fn open(mut config: Config) -> anyhow::Result<Self> {
        let stall = config.settings.stall_timeout;
        requirements::at_most(
            "RERAIL_STALL_TIMEOUT",
            stall,
            LONGEST_STALL_TIMEOUT,
            "for a command",
        )?;
        if let Some(trace) = &mut config.trace {
            // The trace is named after the subcommand, so that a folder shows which end is which.
            let words =
                || std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
            let role = if words().any(|word| word == "--partner") { "-partner" } else { "" };
            trace.name = words().next().map(|command| command + role);
        }
        Ok(Self {
            peer_timeout: config.settings.refusal_timeout,
            eager_limit: config.settings.eager_limit as usize,
            endpoint: Endpoint::open(config).map_err(requirements::name_variable)?,
            signal: Arc::default(),
        })
    }

    /// Has SIGINT and SIGTERM make [`Self::sleep`] fail from now on. A write beyond the limit on
    /// file size then is an error like any other.
    pub fn catch_signals(self) -> anyhow::Result<Self> {
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGXFSZ]).context("cannot catch signals")?;
        let (caught, waker) = (Arc::clone(&self.signal), self.endpoint.waker());
        spawn("signals", move || {
            for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
                caught.get_or_init(|| signal);
                waker.wake();
            }
        })?;
        Ok(self)
    }

    /// Sleeps until there is work or the time is up, and takes one turn.
    pub fn sleep(&mut self, limit: Option<Duration>) -> anyhow::Result<()> {
        if self.signal.get().is_some()
            && let Err(error) = self.endpoint.save_trace()
        {
            tracing::error!("{error}");
        }
        match self.signal.get() {
            Some(&SIGINT) => bail!("interrupted by SIGINT"),
            Some(_) => bail!("terminated by SIGTERM"),
            None => self.endpoint.sleep(limit),
        }
        Ok(())
    }

    /// Runs blocking work on a thread of its own, as the endpoint must keep polling.
    /// The thread is never joined: it may be stuck in a read when the command ends.
    pub fn spawn_worker<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Outbox<T>) + Send + 'static,
    ) -> anyhow::Result<Receiver<T>> {
        let (sender, receiver) = mpsc::channel();
        let outbox = Outbox { sender, waker: self.endpoint.waker() };
        spawn(name, move || work(&outbox))?;
        Ok(receiver)
    }

    pub fn close(&mut self) {
        if let Err(end) = self.endpoint.close(CLOSE_TIMEOUT) {
            tracing::debug!("the last messages may not have arrived: {end}");
        }
    }
}

/// The channel from a thread started by [`End::spawn_worker`] back to the endpoint's.
pub struct Outbox<T> {
    sender: mpsc::Sender<T>,
    waker: Waker,
}

impl<T> Outbox<T> {
    /// Hands `item` over, if it is still wanted, and ends the endpoint's sleep.
    pub fn post(&self, item: T) {
        if self.sender.send(item).is_ok() {
            self.waker.wake();
        }
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    thread::Builder::new().name(name.into()).spawn(work).context("cannot start a thread")?;
    Ok(())
}
