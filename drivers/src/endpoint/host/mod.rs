//! What an endpoint asks of a driver, and what it lends one. [`crate::driver`] exports it.
//!
//! The fields of [`Host`] are the endpoint's alone, so rerail's own drivers use the same calls as
//! anyone's. A driver may be wrong, and may have kept a name for too long. So each call checks that
//! a connection is the caller's, and that a buffer's operation has not ended.

mod attempts;
mod calls;
mod connections;
mod directory;
mod driver;
mod handshake;
mod input;
mod interest;
mod proof;
mod rails;
mod shortage;

use std::time::Duration;

use rerail_core::Connection;

pub(super) use self::attempts::Attempt;
use self::attempts::Attempts;
pub(crate) use self::attempts::HangUp;
use self::connections::Connections;
use self::directory::Directory;
pub use self::driver::{Driver, Inlined};
pub use self::handshake::{Handshake, Next, Role};
pub use self::input::{Inlet, Intake};
pub use self::interest::Interest;
use self::rails::Rails;
pub use self::rails::{RailOffer, Reach};
pub(crate) use self::shortage::is_out_of_descriptors;
use crate::card::Secret;
use crate::memory::Memory;
use crate::poller::Poller;
use crate::trace::Core;
use crate::{JobKey, RailTuning};

/// The parts of an endpoint that are not a driver's own: its engine, its buffers and its poller.
///
/// It knows which [`Driver`] it is lent to. Rails, addresses and tokens are that driver's alone.
#[derive(Debug)]
pub struct Host {
    pub(super) engine: Core,
    pub(super) memory: Memory,
    pub(super) poller: Poller,
    pub(super) directory: Directory,
    pub(super) rails: Rails,
    pub(super) connections: Connections,
    pub(super) attempts: Attempts,
    /// The secret on our card.
    pub(super) secret: Secret,
    /// The time of this turn, since the endpoint was opened.
    pub(super) now: Duration,
    /// Something has completed since the last poll.
    pub(super) completed: bool,
    /// The endpoint is about to end, and polls without a pause until its last sends are delivered.
    pub(crate) is_lingering: bool,
    /// The place of the driver that is running.
    pub(super) running: u8,
    /// By place: the name and the number of each driver.
    drivers: Vec<(&'static str, u8)>,
    key: JobKey,
    /// What strangers can cause any number of times is logged once.
    logged: Vec<&'static str>,
}

impl Host {
    pub(super) fn new(
        engine: Core,
        poller: Poller,
        drivers: Vec<(&'static str, u8)>,
        (key, secret): (JobKey, Secret),
        tuning: Vec<RailTuning>,
    ) -> Self {
        let (memory, directory, connections, attempts) = Default::default();
        let (rails, now) = (Rails::new(tuning), Duration::ZERO);
        Self {
            engine,
            memory,
            poller,
            directory,
            rails,
            connections,
            attempts,
            secret,
            now,
            completed: false,
            is_lingering: false,
            running: 0,
            drivers,
            key,
            logged: Vec::new(),
        }
    }

    /// Says whether a topic has yet to be logged, which the caller then does.
    pub(crate) fn is_news(&mut self, topic: &'static str) -> bool {
        let is_news = !self.logged.contains(&topic);
        self.logged.extend(is_news.then_some(topic));
        is_news
    }

    /// Makes a connection the running driver's.
    pub(super) fn adopt(&mut self, connection: Connection) {
        self.connections.set_owner(connection, self.running);
    }

    #[inline]
    fn is_ours(&self, connection: Connection) -> bool {
        self.connections.owner(connection) == self.running
    }

    /// Returns the name and the number of the driver that is running.
    fn driver(&self) -> (&'static str, u8) {
        self.drivers[usize::from(self.running)]
    }
}
