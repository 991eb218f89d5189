//! Following each message through one end, by its snapshot and its records alone. No engine runs
//! here, so the result is whole even where this release's core would have chosen otherwise.

mod incoming;
mod matching;
mod outgoing;
mod peers;
mod request;

use rerail_core::Identity;
use rerail_core::trace::read::LinkName;

use self::incoming::Incoming;
use self::outgoing::Outgoing;
use self::peers::Peers;
use super::builder::Pen;
use crate::trace::{Snapshot, Step};

#[derive(Debug)]
pub(super) struct Messages {
    peers: Peers,
    outgoing: Outgoing,
    incoming: Incoming,
}

impl Messages {
    pub fn new(end: usize, identity: Identity) -> Self {
        let (outgoing, incoming) = Default::default();
        Self { peers: Peers::new(end, identity), outgoing, incoming }
    }

    /// Learns of what was under way when the trace began. `None` says that the snapshot cannot be read.
    pub fn on_snapshot(&mut self, snapshot: &Snapshot) -> Option<()> {
        snapshot.read(|item| {
            self.peers.on_item(&item);
            self.outgoing.on_item(&item, &mut self.peers);
            self.incoming.on_item(&item, &mut self.peers);
            Some(())
        })
    }

    pub fn on_link(&mut self, name: &LinkName) {
        self.peers.on_link(name);
    }

    pub fn on_step(&mut self, step: &Step, pen: &mut Pen) {
        self.peers.on_step(step);
        if let Some((peer, own)) = self.outgoing.on_step(step, &mut self.peers, pen) {
            self.incoming.on_loopback(peer, own, pen);
        }
        self.incoming.on_step(step, &mut self.peers, pen);
    }

    /// Shows the requests that never got as far as a message.
    pub fn finish(self, pen: &mut Pen) {
        self.outgoing.finish(pen);
        self.incoming.finish(pen);
    }
}
