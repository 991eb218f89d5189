//! What an endpoint does when the process is short of descriptors, as each link needs one.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;

use rustix::process::{Resource, getrlimit};

use super::Host;

/// Spare links leave this part of the limit to first links, and to the program.
const PART_LEFT_FREE: u64 = 4;

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

impl Host {
    /// Notes a descriptor that a link has just been given. The system gives out the lowest that is
    /// free, so its number shows how many are in use.
    pub(crate) fn note_descriptor(&mut self, source: impl AsFd) {
        let in_use = source.as_fd().as_raw_fd() as u64;
        let limit = getrlimit(Resource::Nofile).current;
        if limit.is_some_and(|limit| in_use >= limit - limit / PART_LEFT_FREE) {
            self.engine.economise(false);
        }
    }

    /// Notes why a dial or an accept has failed. Either is tried again with no word, so a lack of
    /// descriptors would look like a cut rail.
    #[cold]
    pub(crate) fn note_shortage(&mut self, error: &io::Error) {
        if !is_out_of_descriptors(error) {
            return;
        }
        self.engine.economise(true);
        // The limit is the process's, however many endpoints that has.
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            tracing::warn!(
                "links wait for descriptors, as each needs one; see `ulimit -n`: {error}"
            );
        });
    }
}
