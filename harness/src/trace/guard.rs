//! Runs an engine whose state came from a file, and stops it if it panics, loops or grows without end.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use rerail_core::Engine;
use rerail_core::trace::read::{Meter, Metered};

/// The engine of a replay.
pub type Replayed = Engine<Metered<Allowance>>;

thread_local! {
    /// What is left for the guarded call. Outside one, there is no limit.
    static LOOKS: Cell<u64> = const { Cell::new(u64::MAX) };
    static ITEMS: Cell<u64> = const { Cell::new(u64::MAX) };
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Unwinds once a guarded call has used up what it is allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Allowance;

#[cold]
fn stop(why: &'static str) -> u64 {
    panic::resume_unwind(Box::new(why))
}

impl Meter for Allowance {
    #[inline]
    fn look() {
        LOOKS.set(LOOKS.get().checked_sub(1).unwrap_or_else(|| stop("it does not return")));
    }

    fn grow() {
        ITEMS.set(ITEMS.get().checked_sub(1).unwrap_or_else(|| stop("it grows without end")));
    }
}

/// What one engine may do. No honest one comes near it.
#[derive(Debug)]
pub(super) struct Guard {
    /// At least as many items as its tables have.
    items: u64,
    /// How many more they may get.
    credit: u64,
}

impl Guard {
    pub fn new(snapshot_len: usize) -> Self {
        static QUIET: Once = Once::new();
        // The caller reports a guarded panic, so the hook need not.
        QUIET.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !GUARDED.get() {
                    usual(panic);
                }
            }));
        });
        let items = snapshot_len as u64;
        Self { items, credit: 8 * items }
    }

    /// Makes a call, or says why it did not end well. The engine must not be used after that.
    pub fn run<T>(&mut self, call: impl FnOnce() -> T) -> Result<T, String> {
        // A call adds a few items, but an index may catch up with many earlier ones.
        self.credit += 64;
        LOOKS.set(100_000 + 1000 * self.items);
        ITEMS.set(self.credit);
        GUARDED.set(true);
        let result = panic::catch_unwind(AssertUnwindSafe(call));
        GUARDED.set(false);
        LOOKS.set(u64::MAX);
        let left = ITEMS.replace(u64::MAX);
        self.items += std::mem::replace(&mut self.credit, left) - left;
        result.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").to_owned()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_loops_grows_or_panics_is_stopped() {
        let stopped =
            |step: fn()| Guard::new(100).run(|| (0..1_000_000).for_each(|_| step())).unwrap_err();
        assert_eq!(stopped(Allowance::look), "it does not return");
        assert_eq!(stopped(Allowance::grow), "it grows without end");
        assert_eq!(stopped(|| panic!("no")), "no");
    }
}
