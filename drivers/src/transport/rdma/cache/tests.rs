//! The cache on real mappings, with numbers for registrations.

use std::cell::Cell;
use std::ptr;

use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags, madvise, mmap_anonymous, mremap_fixed};

use super::super::block::Pages;
use super::*;

const LEN: usize = 64 << 10;
const RIGHTS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

struct Trial {
    cache: Cache<u32>,
    registrations: Cell<u32>,
}

impl Trial {
    fn new(limit: usize) -> Self {
        assert!(Unmaps::get().is_some(), "this test needs userfaultfd with write protection");
        Self { cache: Cache::new(limit as u64), registrations: Cell::new(0) }
    }

    /// The number of the registration that a use of `len` bytes gets.
    fn expose(&mut self, pages: &Pages, len: usize, access: Access) -> u32 {
        let range = pages.start.addr().get()..pages.start.addr().get() + len;
        // Another test's unmapping may be under way, and the cache then rightly misses.
        let found = (0..10_000).find_map(|_| {
            std::thread::yield_now();
            self.cache.find(range.clone(), access)
        });
        let register = |_| {
            // SAFETY: the pages are the test's. An adapter's pinning makes them present too.
            unsafe { pages.start.write_bytes(1, len) };
            Ok(self.registrations.replace(self.registrations.get() + 1))
        };
        *found.unwrap_or_else(|| self.cache.add(range, access, register).unwrap())
    }

    fn send(&mut self, pages: &Pages) -> u32 {
        self.expose(pages, LEN, Access::REMOTE_READ)
    }
}

fn map_over(pages: &Pages, flags: MapFlags) {
    // SAFETY: the pages are the test's, and nothing borrows them.
    unsafe { mmap_anonymous(pages.start.as_ptr().cast(), LEN, RIGHTS, flags | MapFlags::FIXED) }
        .unwrap();
}

#[test]
#[ignore = "needs userfaultfd"]
fn a_buffer_hits_until_its_pages_change() {
    let (mut trial, pages, other) =
        (Trial::new(1 << 30), Pages::new(LEN).unwrap(), Pages::new(LEN).unwrap());
    let at = |pages: &Pages| pages.start.as_ptr().cast();
    assert_eq!(
        [trial.send(&pages), trial.send(&pages), trial.expose(&pages, 9, Access::empty())],
        [0; 3]
    );
    map_over(&pages, MapFlags::PRIVATE);
    assert_eq!([trial.send(&pages), trial.send(&pages)], [1; 2]);
    // SAFETY: as in `map_over`.
    unsafe { madvise(at(&pages), 4096, Advice::LinuxDontNeed) }.unwrap();
    assert_eq!([trial.send(&pages), trial.send(&other), trial.send(&pages)], [2, 3, 2]);
    // SAFETY: the same, and the old range stays mapped.
    let moved = unsafe {
        let flags = MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP;
        mremap_fixed(at(&pages), LEN, LEN, flags, at(&other))
    };
    assert_ne!(moved.unwrap(), ptr::null_mut());
    assert_eq!([trial.send(&pages), trial.send(&other)], [4, 5]);
    drop((pages, other));
    trial.cache.catch_up();
    assert_eq!((trial.cache.len(), trial.cache.bytes), (0, 0));
}

#[test]
#[ignore = "needs userfaultfd"]
fn shared_memory_is_registered_anew() {
    let (mut trial, pages) = (Trial::new(1 << 30), Pages::new(LEN).unwrap());
    map_over(&pages, MapFlags::SHARED);
    assert_eq!([trial.send(&pages), trial.send(&pages)], [0, 1]);
}

#[test]
#[ignore = "needs userfaultfd"]
fn access_adds_up_and_the_least_used_goes() {
    let (mut trial, all) = (Trial::new(2 * LEN), [0; 3].map(|_| Pages::new(LEN).unwrap()));
    assert_eq!([trial.send(&all[0]), trial.expose(&all[0], LEN, Access::REMOTE_WRITE)], [0, 1]);
    assert_eq!([0, 1, 0, 2, 0, 1].map(|place| trial.send(&all[place])), [1, 2, 1, 3, 1, 4]);
}

#[test]
#[ignore = "needs userfaultfd"]
fn a_mapping_can_still_be_moved_after_a_part_of_it_was_sent() {
    const WHOLE: usize = 16 << 20;
    let (mut trial, [from, to]) = (Trial::new(1 << 30), [0; 2].map(|_| Pages::new(WHOLE).unwrap()));
    assert_eq!([trial.send(&from), trial.send(&from)], [0; 2]);
    let flags = MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP;
    // SAFETY: the pages are the test's, and both ranges stay mapped.
    unsafe {
        mremap_fixed(from.start.as_ptr().cast(), WHOLE, WHOLE, flags, to.start.as_ptr().cast())
    }
    .unwrap();
}

#[test]
fn a_limit_of_nothing_keeps_nothing() {
    let mut cache = Cache::new(0);
    assert_eq!(*cache.add(4096..8192, Access::empty(), |_| Ok(7)).unwrap(), 7);
    assert_eq!((cache.find(4096..8192, Access::empty()), cache.unmaps.is_none()), (None, true));
}
