//! The envelopes that overtook an earlier one on another link, and wait for their turn (rule M1).

use crate::action::Cause;
use crate::storage::Storage;
use crate::table::{
    Bucket, Column, HashIndex, InboundColumn, InboundIndex, Key, SessionIndex, hash,
};

/// A message's place in its peer's order.
pub(super) type Place = (SessionIndex, u64);

fn hash_of((session, sequence): Place) -> u32 {
    hash(sequence, session.raw().into(), 0)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reorder<S: Storage> {
    places: InboundColumn<S, Option<Place>>,
    index: HashIndex<InboundIndex, S::Messages<Bucket>>,
}

impl<S: Storage> Reorder<S> {
    pub const EMPTY: Self = Self { places: Column::EMPTY, index: HashIndex::EMPTY };

    pub fn find(&self, place: Place) -> Option<InboundIndex> {
        self.index.first(hash_of(place), |message| self.places[message] == Some(place))
    }

    pub fn iter(&self) -> impl Iterator<Item = (InboundIndex, Place)> {
        self.places.iter().filter_map(|(message, place)| Some((message, (*place)?)))
    }

    pub fn insert(&mut self, message: InboundIndex, place: Place) -> Result<(), Cause> {
        if self.find(place).is_some() {
            return Err(Cause::Malformed);
        }
        if !(self.places.reserve(message) && self.index.insert(message, hash_of(place), |_| false))
        {
            return Err(Cause::NoMemory);
        }
        self.places[message] = Some(place);
        Ok(())
    }

    pub fn remove(&mut self, message: InboundIndex) {
        self.index.remove(message);
        self.places[message] = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Fixed;

    #[test]
    fn m1_a_place_is_taken_once_for_each_peer() {
        let mut reorder = Reorder::<Fixed<2, 1, 2, 4>>::EMPTY;
        let ([a, b], [first, second]) = ([0, 1].map(Key::new), [0, 1].map(Key::new));
        assert_eq!(reorder.insert(first, (a, 5)), Ok(()));
        assert_eq!(reorder.insert(second, (a, 5)), Err(Cause::Malformed));
        assert_eq!(reorder.insert(second, (b, 5)), Ok(()));
        reorder.remove(first);
        assert_eq!([a, b].map(|session| reorder.find((session, 5))), [None, Some(second)]);
    }
}
