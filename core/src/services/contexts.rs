//! The contexts in which this end sends and receives (rule M9).

use crate::limit::Limit;
use crate::request::CallError;
use crate::snapshot::{Item, Out, Stored, Table, restore_table, save_table};
use crate::storage::Storage;
use crate::table::{Bucket, ContextIndex, HashIndex, RequestSlab, Slab, hash};

fn hash_of(context: u32) -> u32 {
    hash(context.into(), 0, 0)
}

/// A set of contexts that always has context 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Contexts<S: Storage> {
    contexts: RequestSlab<S, ContextIndex, u32>,
    index: HashIndex<ContextIndex, S::Requests<Bucket>>,
}

impl<S: Storage> Contexts<S> {
    pub const EMPTY: Self = Self { contexts: Slab::EMPTY, index: HashIndex::EMPTY };

    pub fn set_limit(&mut self, limit: u32) {
        self.contexts.set_limit(limit);
    }

    pub fn add(&mut self, context: u32) -> Result<(), CallError> {
        if self.check(context).is_ok() {
            return Ok(());
        }
        let slot = self.contexts.insert(context).ok_or(CallError::Full(Limit::Contexts))?.index;
        if !self.index.insert(slot, hash_of(context), |_| false) {
            self.contexts.remove(slot);
            return Err(CallError::Full(Limit::Contexts));
        }
        Ok(())
    }

    pub fn remove(&mut self, context: u32) -> Result<(), CallError> {
        let slot = self.find(context).ok_or(CallError::UnknownContext)?;
        self.index.remove(slot);
        self.contexts.remove(slot);
        Ok(())
    }

    fn find(&self, context: u32) -> Option<ContextIndex> {
        self.index.first(hash_of(context), |slot| self.contexts[slot] == context)
    }

    #[inline]
    pub fn check(&self, context: u32) -> Result<(), CallError> {
        match context == 0 || self.find(context).is_some() {
            true => Ok(()),
            false => Err(CallError::UnknownContext),
        }
    }
}

/// Snapshots.
impl<S: Storage> Contexts<S> {
    pub fn save(&self, out: Out) {
        save_table(Table::Contexts, &self.contexts, out, |id, &context| Item::Context(id, context));
    }

    pub fn restore(&mut self, item: &Item) -> Option<()> {
        let Item::Context(ref id, context) = *item else {
            return restore_table(Table::Contexts, &mut self.contexts, item);
        };
        let slot = self.contexts.restore(Stored::load(id), context)?;
        self.index.insert(slot, hash_of(context), |_| false).then_some(())
    }
}
