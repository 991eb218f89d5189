//! The buffers of requests that a port has exposed for RDMA.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rerail_core::{Access, RegionId, RemoteKey, Span};

use super::adapter::{Adapter, Order, Piece, Registration};
use super::cache::Cache;
use super::counters::Counters;
use super::sizes::lock_limit;
use crate::driver::Host;

pub(super) struct Regions<A: Adapter> {
    /// By [`RegionId`].
    exposed: Vec<Option<(RegionId, Arc<A::Registration>)>>,
    cache: Cache<A::Registration>,
}

impl<A: Adapter> Regions<A> {
    pub fn new(cache_limit: u64) -> Self {
        Self { exposed: Vec::new(), cache: Cache::new(cache_limit) }
    }

    /// Without a key, the message goes in frames.
    pub fn expose(
        &mut self,
        host: &mut Host,
        adapter: &A,
        region: RegionId,
        span: Span,
        access: Access,
        counters: &mut Counters,
    ) -> Option<RemoteKey> {
        let start =
            host.locate(span, access.contains(Access::LOCAL_WRITE)).filter(|_| span.len > 0)?;
        let (address, len) = (start.as_ptr().expose_provenance(), span.len as usize);
        let registration = match self.cache.find(address..address + len, access) {
            Some(registration) => {
                counters.cache_hits += 1;
                registration
            }
            None => {
                let register = |access| adapter.register(start, len, access, Order::Relaxed);
                let registered = self.cache.add(address..address + len, access, register);
                counters.registrations += u64::from(registered.is_ok());
                counters.registrations_failed += u64::from(registered.is_err());
                registered.inspect_err(|error| self.warn(error)).ok()?
            }
        };
        let key = RemoteKey { address: address as u64, key: registration.remote_key().into() };
        self.exposed.resize_with(self.exposed.len().max(region.index() + 1), || None);
        self.exposed[region.index()] = Some((region, registration));
        Some(key)
    }

    pub fn withdraw(&mut self, region: RegionId) {
        self.exposed.get_mut(region.index()).map(|slot| slot.take_if(|(id, _)| *id == region));
    }

    /// A span of an exposed buffer, as work names it.
    pub fn piece(
        &self,
        host: &mut Host,
        region: RegionId,
        span: Span,
        written: bool,
    ) -> io::Result<Piece> {
        let exposed = self
            .exposed
            .get(region.index())
            .and_then(Option::as_ref)
            .filter(|(id, _)| *id == region);
        let ((_, registration), start) =
            exposed.zip(host.locate(span, written)).ok_or(io::ErrorKind::NotFound)?;
        Ok(Piece {
            address: start.as_ptr().expose_provenance() as u64,
            len: span.len as u32,
            key: registration.local_key(),
        })
    }

    #[inline]
    pub fn forget_unmapped(&mut self) {
        self.cache.forget_unmapped();
    }

    /// Gives back the locked memory that only the cache holds.
    pub fn forget_all(&mut self) {
        self.cache.clear();
    }

    /// Ends the registration of every request's buffer, whether or not it is in use.
    pub fn revoke_all(&mut self) {
        self.exposed.clear();
        self.cache.clear();
    }

    /// How many buffers are exposed, and how many registrations are kept.
    pub fn held(&self) -> (usize, usize) {
        (self.exposed.iter().flatten().count(), self.cache.len())
    }

    /// Says once in a process that memory cannot be registered.
    pub fn warn(&self, error: &io::Error) {
        static WARNED: AtomicBool = AtomicBool::new(false);
        if !WARNED.swap(true, Ordering::Relaxed) {
            let limit =
                lock_limit().map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10));
            tracing::warn!(
                "cannot register memory for RDMA ({error}), so messages are copied or take other rails; the limit on locked memory (ulimit -l) is {limit}"
            );
        }
    }
}
