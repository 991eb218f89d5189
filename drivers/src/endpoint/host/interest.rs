//! What a descriptor is watched for, or is ready for.

use std::ops::BitOr;

use rustix::event::epoll::EventFlags;

/// What a descriptor is [watched](super::Host::watch) for, or is ready for. Join them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest(pub(in crate::endpoint) EventFlags);

impl Interest {
    /// Nothing but failure.
    pub const NONE: Self = Self(EventFlags::empty());
    /// Reading.
    pub const READ: Self = Self(EventFlags::IN);
    /// Writing.
    pub const WRITE: Self = Self(EventFlags::OUT);

    /// Whether a read would give bytes, an end or an error.
    pub fn can_read(self) -> bool {
        self != Self::WRITE
    }

    /// Whether a write would find room.
    pub fn can_write(self) -> bool {
        self.0.contains(EventFlags::OUT)
    }
}

impl BitOr for Interest {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
