//! Values that many states share, and that are hashed only once.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

/// The seeds are fixed, so that state counts repeat from run to run.
const HASHER: ahash::RandomState = ahash::RandomState::with_seeds(1, 2, 3, 4);

pub(super) fn fingerprint(value: &impl Hash) -> u64 {
    HASHER.hash_one(value)
}

/// A value that is copied only when it is changed.
#[derive(Clone, Debug)]
pub(super) struct Shared<T>(Arc<(T, OnceLock<u64>)>);

impl<T: Clone> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new((value, OnceLock::new())))
    }

    pub fn edit(&mut self) -> &mut T {
        let (value, print) = Arc::make_mut(&mut self.0);
        print.take();
        value
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Hash> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(*self.0.1.get_or_init(|| fingerprint(&self.0.0)));
    }
}
