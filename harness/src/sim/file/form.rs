//! The values that a key can hold, and the visitor through which one list of keys reads and writes files.

use std::time::Duration;

use super::limits::{LARGEST_MESSAGE, LONGEST_TIME};
use crate::sim::scenario::Rails;
use crate::sim::time::nanos;
use crate::sim::units::Unit;

/// These two lie outside the range of 64-bit values, and stand for words such as "never" and "all".
pub(super) const NONE: u128 = u128::MAX;
pub(super) const ALL: u128 = NONE - 1;

/// The unit and the range of a numeric key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub unit: Unit,
    pub least: u64,
    pub most: u64,
    /// The key also takes this word in place of a number, and gives it this value.
    pub word: Option<(&'static str, u128)>,
}

impl Form {
    pub const COUNT: Self = Self::of(Unit::Count);
    pub const SIZE: Self = Self::of(Unit::Size);
    pub const LENGTH: Self = Self::SIZE.within(0, LARGEST_MESSAGE);
    pub const TIME: Self = Self::of(Unit::Time).within(0, LONGEST_TIME);
    pub const FLAG: Self = Self::of(Unit::Flag);
    pub const PEER: Self = Self::of(Unit::Peer);
    pub const RAIL: Self = Self::of(Unit::Rail);

    pub const fn of(unit: Unit) -> Self {
        Self { unit, least: 0, most: u64::MAX, word: None }
    }

    pub const fn within(self, least: u64, most: u64) -> Self {
        Self { least, most, ..self }
    }

    /// Adds a word that stands for `None`.
    pub const fn or(self, word: &'static str) -> Self {
        Self { word: Some((word, NONE)), ..self }
    }
}

/// The type of a field that a numeric key fills.
pub(super) trait Number: Copy {
    const MOST: u64 = u64::MAX;
    fn get(self) -> u128;
    fn of(value: u128) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            const MOST: u64 = Self::MAX as u64;
            fn get(self) -> u128 {
                self as u128
            }
            fn of(value: u128) -> Self {
                value as Self
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize);

impl Number for bool {
    fn get(self) -> u128 {
        self.into()
    }
    fn of(value: u128) -> Self {
        value != 0
    }
}

impl Number for Duration {
    fn get(self) -> u128 {
        nanos(self).into()
    }
    fn of(value: u128) -> Self {
        Self::from_nanos(value as u64)
    }
}

impl<T: Number> Number for Option<T> {
    const MOST: u64 = T::MOST;
    fn get(self) -> u128 {
        self.map_or(NONE, T::get)
    }
    fn of(value: u128) -> Self {
        (value != NONE).then(|| T::of(value))
    }
}

impl Number for Rails {
    fn get(self) -> u128 {
        match self {
            Self::All => ALL,
            Self::Triggering => NONE,
            Self::One(rail) => rail.get(),
        }
    }
    fn of(value: u128) -> Self {
        match value {
            ALL => Self::All,
            NONE => Self::Triggering,
            rail => Self::One(rail as usize),
        }
    }
}

pub(super) type Words<T> = &'static [(&'static str, T)];

/// A visitor for the keys of a table. It either reads or writes the field of each key.
pub(super) trait Keys {
    fn number<T: Number>(&mut self, key: &'static str, form: Form, field: &mut T);

    fn word<T: Copy + PartialEq>(&mut self, key: &'static str, words: Words<T>, field: &mut T);
}
