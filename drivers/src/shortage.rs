//! Telling the user that the process has run out of descriptors.

use std::io;
use std::sync::Once;

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// A dial or an accept that fails is tried again with no word, so this cause would look like a cut rail.
#[cold]
pub(crate) fn warn_if_out_of_descriptors(error: &io::Error) {
    static WARNED: Once = Once::new();
    if is_out_of_descriptors(error) {
        WARNED.call_once(|| {
            tracing::warn!(
                "links wait for descriptors, as each needs one; see `ulimit -n`: {error}"
            )
        });
    }
}
