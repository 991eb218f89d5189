//! A cache of address handles for the remote ports that this one dials or is dialled by.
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
use super::objects::{AddressHandle, Domain};
use super::port_state::Source;
use crate::RdmaSettings;

/// A handle serves new connections for this long after its first use.
const LIFETIME: Duration = Duration::from_secs(2);

/// The event loop waits this long for the other thread, which is enough if the neighbour is known.
const WAIT: Duration = Duration::from_millis(1);

/// At most this many handles are being created at once.
const MAX_THREADS: usize = 32;

#[derive(Clone)]
pub(super) struct Path {
    pub handle: Arc<AddressHandle>,
    pub attributes: sys::ibv_ah_attr,
}

pub(super) struct Paths {
    domain: Arc<Domain>,
    /// These attributes are the same for every path.
    template: sys::ibv_ah_attr,
    known: BTreeMap<Route, (Path, Duration)>,
    resolving: BTreeMap<Route, JoinHandle<io::Result<Path>>>,
    /// This is the last route to which no handle could be made, and the error.
    failure: Option<(Route, io::Error)>,
}

impl Paths {
    pub fn new(domain: &Arc<Domain>, port_num: u8, settings: &RdmaSettings) -> Self {
        let mut template =
            sys::ibv_ah_attr { port_num, sl: settings.service_level, ..Default::default() };
        (template.grh.hop_limit, template.grh.traffic_class) = (64, settings.traffic_class);
        Self {
            domain: domain.clone(),
            template,
            known: BTreeMap::new(),
            resolving: BTreeMap::new(),
            failure: None,
        }
    }

    pub fn clear(&mut self) {
        self.known.clear();
        self.resolving.clear();
    }

    /// Returns a recent path. `None` means that there is none yet, and the caller should ask again.
    pub fn find(&mut self, now: Duration, source: Source, to: Route) -> Option<Path> {
        self.known.retain(|_, (_, until)| now < *until);
        if let Some((path, _)) = self.known.get(&to) {
            return Some(path.clone());
        }
        let mut attributes = sys::ibv_ah_attr { dlid: to.lid(), ..self.template };
        if let Some(gid) = source.route.gid_of(to) {
            (attributes.is_global, attributes.grh.dgid.raw) = (1, gid.octets());
            attributes.grh.sgid_index = source.gid_index;
        }
        let domain = self.domain.clone();
        let make = move || {
            Ok(Path { handle: Arc::new(AddressHandle::new(&domain, attributes)?), attributes })
        };
        let made = if to.lid() == 0 { self.resolve(to, make)? } else { make() };
        let path = made.map_err(|error| self.failure = Some((to, error))).ok()?;
        self.known.insert(to, (path.clone(), now + LIFETIME));
        Some(path)
    }

    /// Says why [`find`](Self::find) has given no path.
    pub fn why_none(&self, to: Route) -> String {
        match &self.failure {
            Some((route, error)) if *route == to => error.to_string(),
            _ => "it has not answered ARP or neighbour discovery".into(),
        }
    }

    /// Runs `make` in a thread, unless one is running for `to` already. Returns its result once it has one.
    fn resolve(
        &mut self,
        to: Route,
        make: impl FnOnce() -> io::Result<Path> + Send + 'static,
    ) -> Option<io::Result<Path>> {
        if self.resolving.len() >= MAX_THREADS {
            self.resolving.retain(|&route, thread| route == to || !thread.is_finished());
        }
        if !self.resolving.contains_key(&to) && self.resolving.len() < MAX_THREADS {
            let (began, thread) = (
                Instant::now(),
                thread::Builder::new().name("rerail-path".into()).spawn(make).ok()?,
            );
            while !thread.is_finished() && began.elapsed() < WAIT {
                thread::yield_now();
            }
            self.resolving.insert(to, thread);
        }
        self.resolving.get(&to).filter(|thread| thread.is_finished())?;
        self.resolving.remove(&to)?.join().ok()
    }
}
