//! The contexts in which this end sends and receives (rule M9).

use super::Engine;
use crate::request::CallError;
use crate::storage::Storage;
use crate::table::hash;

impl<S: Storage> Engine<S> {
    /// Lets calls use a context. Messages that came for it earlier have waited, in order.
    /// Context 0 always exists, and adding one that exists changes nothing.
    ///
    /// # Errors
    /// If there are as many contexts as there can be requests.
    pub fn add_context(&mut self, context: u32) -> Result<(), CallError> {
        if self.has_context(context) {
            return Ok(());
        }
        let slot = self.contexts.insert(context).ok_or(CallError::Full)?.index;
        if !self.context_index.insert(slot, hash(context.into(), 0, 0), |_| false) {
            self.contexts.remove(slot);
            return Err(CallError::Full);
        }
        Ok(())
    }

    /// Refuses further calls in a context. Its requests go on, and its unmatched messages wait for it to be added again.
    ///
    /// # Errors
    /// If the context was not added.
    pub fn remove_context(&mut self, context: u32) -> Result<(), CallError> {
        let slot = self.find_context(context).ok_or(CallError::UnknownContext)?;
        self.context_index.remove(slot);
        self.contexts.remove(slot);
        Ok(())
    }

    fn find_context(&self, context: u32) -> Option<u32> {
        self.context_index.first(hash(context.into(), 0, 0), |slot| self.contexts[slot] == context)
    }

    #[inline]
    pub(super) fn has_context(&self, context: u32) -> bool {
        context == 0 || self.find_context(context).is_some()
    }

    #[inline]
    pub(super) fn check_context(&self, context: u32) -> Result<(), CallError> {
        if self.has_context(context) { Ok(()) } else { Err(CallError::UnknownContext) }
    }
}
