//! Memory barriers that one thread issues on behalf of others (`membarrier(2)`).
//!
//! Two threads that each store a flag and then load the other's both need a full fence. If one does
//! that often and the other seldom, the first can make do with a [`compiler_fence`], provided that
//! the second calls [`Scope::fence`] in place of its own.
//!
//! [`compiler_fence`]: std::sync::atomic::compiler_fence

use std::sync::OnceLock;

use rustix::thread::{MembarrierCommand, membarrier};

/// Whose threads a barrier reaches.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope {
    #[cfg_attr(all(test, loom), expect(dead_code, reason = "the model has fences of its own"))]
    Process,
    /// Those of every process in which this scope [is available](Self::is_available).
    Host,
}

impl Scope {
    /// Returns the commands that register a process, and that issue a barrier.
    fn commands(self) -> [MembarrierCommand; 2] {
        use MembarrierCommand::*;
        match self {
            Self::Process => [RegisterPrivateExpedited, PrivateExpedited],
            Self::Host => [RegisterGlobalExpedited, GlobalExpedited],
        }
    }

    /// Whether this process can issue such barriers, and is reached by them. The first call
    /// registers it, which takes some milliseconds if it has other threads.
    pub fn is_available(self) -> bool {
        static AVAILABLE: [OnceLock<bool>; 2] = [OnceLock::new(), OnceLock::new()];
        // The model checker knows only ordinary fences.
        !cfg!(loom)
            && *AVAILABLE[self as usize].get_or_init(|| {
                self.commands().into_iter().all(|command| membarrier(command).is_ok())
            })
    }

    /// Acts as a full fence on every thread in the scope, which must be available.
    pub fn fence(self) {
        // The kernel may lack memory for a moment. Anything else would mean that the process has
        // locked itself out of the call, and no thread could then be sure of another's stores.
        loop {
            match membarrier(self.commands()[1]) {
                Err(rustix::io::Errno::NOMEM) => std::thread::yield_now(),
                result => return result.expect("`membarrier` has worked in this process before"),
            }
        }
    }
}
