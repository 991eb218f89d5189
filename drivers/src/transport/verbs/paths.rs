//! Address handles for the ports that we dial or that dial us.
//!
//! On RoCE, making a handle or connecting a queue pair waits for ARP, and for a whole second if the
//! rail is cut. So a handle is made on another thread, and a queue pair is connected only while a
//! recent handle shows that the neighbour is known.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ibverbs_sys as sys;

use super::address::Route;
use super::devices::Source;
use super::objects::{Domain, Handle};
use crate::RdmaSettings;

/// How long a handle is used for new connections, from its first.
const RECENT: Duration = Duration::from_secs(2);

/// How long the event loop waits for the other thread, which is enough if the neighbour is known.
const WAIT: Duration = Duration::from_millis(1);

/// The most handles that are being made at once.
const MOST_THREADS: usize = 32;

#[derive(Clone)]
pub(super) struct Path {
    pub handle: Arc<Handle>,
    pub attributes: sys::ibv_ah_attr,
}

pub(super) struct Paths {
    domain: Arc<Domain>,
    /// All of a path but its two ends.
    blank: sys::ibv_ah_attr,
    known: BTreeMap<Route, (Path, Duration)>,
    sought: BTreeMap<Route, JoinHandle<io::Result<Path>>>,
}

impl Paths {
    pub fn new(domain: &Arc<Domain>, port_num: u8, settings: &RdmaSettings) -> Self {
        let mut blank =
            sys::ibv_ah_attr { port_num, sl: settings.service_level, ..Default::default() };
        (blank.grh.hop_limit, blank.grh.traffic_class) = (64, settings.traffic_class);
        Self { domain: domain.clone(), blank, known: BTreeMap::new(), sought: BTreeMap::new() }
    }

    /// Our own address has changed.
    pub fn forget(&mut self) {
        self.known.clear();
        self.sought.clear();
    }

    /// A recent path, or `None` if there is none yet. Ask again.
    pub fn find(&mut self, now: Duration, source: Source, to: Route) -> Option<Path> {
        self.known.retain(|_, (_, until)| now < *until);
        if let Some((path, _)) = self.known.get(&to) {
            return Some(path.clone());
        }
        let mut attributes = sys::ibv_ah_attr { dlid: to.lid(), ..self.blank };
        if let Some(gid) = to.gid() {
            (attributes.is_global, attributes.grh.dgid.raw) = (1, gid.octets());
            attributes.grh.sgid_index = source.gid_index;
        }
        let domain = self.domain.clone();
        let make =
            move || Ok(Path { handle: Arc::new(Handle::new(&domain, attributes)?), attributes });
        let made = if to.lid() == 0 { self.seek(to, make)? } else { make() };
        let path = made.inspect_err(|error| tracing::debug!(%error, %to, "no path")).ok()?;
        self.known.insert(to, (path.clone(), now + RECENT));
        Some(path)
    }

    fn seek(
        &mut self,
        to: Route,
        make: impl FnOnce() -> io::Result<Path> + Send + 'static,
    ) -> Option<io::Result<Path>> {
        if self.sought.len() >= MOST_THREADS {
            self.sought.retain(|&route, thread| route == to || !thread.is_finished());
        }
        if !self.sought.contains_key(&to) && self.sought.len() < MOST_THREADS {
            let (began, thread) = (
                Instant::now(),
                thread::Builder::new().name("rerail-path".into()).spawn(make).ok()?,
            );
            while !thread.is_finished() && began.elapsed() < WAIT {
                thread::yield_now();
            }
            self.sought.insert(to, thread);
        }
        self.sought.get(&to).filter(|thread| thread.is_finished())?;
        self.sought.remove(&to)?.join().ok()
    }
}
