//! Registrations that are kept for buffers that are used again.
//!
//! A registration holds on to pages, not to addresses. So one is kept only while [`Unmaps`] would
//! tell us that its addresses lead to other pages. All other memory is registered anew each time.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rerail_core::Access;

use super::unmaps::{Cursor, Unmaps};

const MOST_ENTRIES: usize = 4096;

struct Entry<R> {
    end: usize,
    access: Access,
    registration: Arc<R>,
    /// Its key in `by_age`.
    used: u64,
}

pub(super) struct Cache<R> {
    /// By their first address. They do not overlap.
    entries: BTreeMap<usize, Entry<R>>,
    by_age: BTreeMap<u64, usize>,
    clock: u64,
    bytes: u64,
    limit: u64,
    /// It is started on first use. `Some(None)` if the system does not allow it.
    unmaps: Option<Option<Arc<Unmaps>>>,
    cursor: Cursor,
}

impl<R> Cache<R> {
    /// With a `limit` of 0 bytes it keeps nothing.
    pub fn new(limit: u64) -> Self {
        let (entries, by_age) = Default::default();
        Self { entries, by_age, clock: 0, bytes: 0, limit, unmaps: None, cursor: Cursor::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    fn covering(&self, range: &Range<usize>) -> Option<(usize, Access)> {
        let (&start, entry) = self.entries.range(..=range.start).next_back()?;
        (range.end <= entry.end).then_some((start, entry.access))
    }

    pub fn find(&mut self, range: Range<usize>, access: Access) -> Option<Arc<R>> {
        self.covering(&range)?;
        if !self.unmaps.as_ref()?.as_ref()?.is_settled() {
            return None;
        }
        self.catch_up();
        let (start, _) = self.covering(&range).filter(|(_, held)| held.contains(access))?;
        let entry = self.entries.get_mut(&start)?;
        self.clock += 1;
        self.by_age.remove(&std::mem::replace(&mut entry.used, self.clock));
        self.by_age.insert(self.clock, start);
        Some(entry.registration.clone())
    }

    /// Registers a buffer, and keeps the registration if it can never be stale.
    pub fn add(
        &mut self,
        range: Range<usize>,
        access: Access,
        register: impl Fn(Access) -> io::Result<R>,
    ) -> io::Result<Arc<R>> {
        let fits = range.len() as u64 <= self.limit;
        let unmaps = fits.then(|| self.unmaps.get_or_insert_with(Unmaps::get).clone()).flatten();
        if let Some(unmaps) = unmaps.filter(|unmaps| unmaps.watch(&range)) {
            self.catch_up();
            // Pages that are not pinned for writing would be replaced by the first write to them.
            // A buffer that is both sent and received into needs both kinds of access.
            let held = self.covering(&range).map_or(Access::empty(), |(_, held)| held);
            let access = access | held | Access::LOCAL_WRITE;
            self.remove_within(&range);
            if let Ok(registration) = register(access).map(Arc::new) {
                if unmaps.is_private(&range) {
                    self.keep(range, access, registration.clone());
                }
                return Ok(registration);
            }
        }
        // What we keep may be what fills the limit on locked memory.
        let registered = register(access).or_else(|error| match self.entries.is_empty() {
            true => Err(error),
            false => {
                self.clear();
                register(access)
            }
        });
        registered.map(Arc::new)
    }

    pub fn clear(&mut self) {
        self.remove_within(&(0..usize::MAX));
    }

    fn keep(&mut self, range: Range<usize>, access: Access, registration: Arc<R>) {
        self.clock += 1;
        self.bytes += range.len() as u64;
        self.by_age.insert(self.clock, range.start);
        self.entries
            .insert(range.start, Entry { end: range.end, access, registration, used: self.clock });
        while (self.bytes > self.limit || self.entries.len() > MOST_ENTRIES)
            && let Some((_, &oldest)) = self.by_age.first_key_value()
        {
            self.remove_within(&(oldest..oldest + 1));
        }
    }

    /// Forgets every registration that overlaps `range`. One that is in use ends with its request.
    fn remove_within(&mut self, range: &Range<usize>) {
        while let Some((&start, entry)) = self.entries.range(..range.end).next_back()
            && entry.end > range.start
        {
            self.bytes -= (entry.end - start) as u64;
            self.by_age.remove(&entry.used);
            self.entries.remove(&start);
        }
    }

    fn catch_up(&mut self) {
        if let Some(Some(unmaps)) = &self.unmaps {
            for range in unmaps.since(&mut self.cursor) {
                self.remove_within(&range);
            }
        }
    }

    /// Lets go of the pages of memory that has been freed. It costs next to nothing if none has.
    #[inline]
    pub fn forget_unmapped(&mut self) {
        if matches!(&self.unmaps, Some(Some(unmaps)) if unmaps.has_changes(self.cursor)) {
            self.catch_up();
        }
    }
}

#[cfg(test)]
mod tests;
