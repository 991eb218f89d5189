//! The delivery layer's items of a snapshot.

use super::member::{LinkNotices, Member};
use super::session::{Life, PeerNotices, Role, Session};
use super::{Client, Delivery};
use crate::snapshot::{
    Item, Out, Queue, Stored, Table, restore_table, save_queue, save_table, stored,
};
use crate::storage::Storage;
use crate::table::{Id, Key, LinkIndex, SessionIndex};

stored!(flags LinkNotices);
stored!(flags PeerNotices);
stored!(enum Role as Role { Dialler, Listener, Loopback });
stored!(struct Member as Member { link, session, notices, share, peer_suspend_generation, observed; .. ready, recorded });
stored!(struct Session as Session {
    peer, role, mapped_out, greeting, order, activity, vigil, silence, race, life, suspension, notices; .. links, events
});

impl<S: Storage> Delivery<S> {
    pub fn save(&self, out: Out) {
        let (identity, settings) = (self.identity, self.settings.clone());
        out(Item::Engine { identity, settings, time: self.clock.now });
        self.journal.save(out);
        self.rails.save(out);
        out(Item::Suspender(self.suspender.save()));
        let Self { hurry_until, frugal_until, shedding_until, .. } = *self;
        out(Item::Pressure { hurry_until, frugal_until, shedding_until });
        self.peers.save(out);
        save_table(Table::Sessions, &self.sessions, out, |id, session| {
            Item::Session(id, session.save())
        });
        self.hosts.save(out);
        for (place, (due, session)) in (0..).zip(self.timers.iter()) {
            out(Item::Timer { place, due, session: session.raw() });
        }
        save_table(Table::Links, &self.links, out, |id, member| Item::Link {
            id,
            member: member.save(),
            carrier: self.is_carrier(Key::new(id.index)),
        });
        self.links.indices().for_each(|link| self.logs.save(link, out));
        for (message, (session, sequence)) in self.reorder.iter() {
            out(Item::Early { message: message.raw(), session: session.raw(), sequence });
        }
        for links in self.sessions().map(|session| &self.sessions[session].links) {
            if links.is_reordered() {
                save_queue(Queue::PreferredLinks, links.by_preference().iter().copied(), out);
            }
        }
        save_queue(Queue::ReadyLinks, self.ready.iter(&self.links), out);
        save_queue(Queue::LinkNotices, self.link_notices.iter(&self.links), out);
        save_queue(Queue::PeerNotices, self.peer_notices.iter(&self.sessions), out);
    }

    /// Restores what an item says of this layer. `None` says that the storage is too small.
    pub fn restore(&mut self, item: &Item, client: &mut impl Client) -> Option<()> {
        self.journal.restore(item);
        self.rails.restore(item)?;
        self.peers.restore(item)?;
        self.logs.restore(item)?;
        self.hosts.restore(item, |session| self.peers[self.sessions[session].peer.index].host)?;
        restore_table(Table::Sessions, &mut self.sessions, item)?;
        restore_table(Table::Links, &mut self.links, item)?;
        match *item {
            Item::Suspender(ref suspender) => self.suspender = Stored::load(suspender),
            Item::Pressure { hurry_until, frugal_until, shedding_until } => {
                self.shedding_until = shedding_until;
                (self.hurry_until, self.frugal_until) = (hurry_until, frugal_until);
            }
            Item::Session(ref id, ref session) => {
                let session = self.sessions.restore(Id::load(id), Session::load(session))?;
                self.unended += u32::from(!matches!(self.sessions[session].life, Life::Ended(_)));
                (self.hosts.open_session(session) && client.open_session(session)).then_some(())?;
            }
            Item::Timer { place, due, session } => {
                self.timers.restore(place, due, SessionIndex::new(session)).then_some(())?;
            }
            Item::Link { ref id, ref member, carrier } => {
                let link = self.links.restore(Id::load(id), Member::load(member))?;
                self.enlist(link, client).then_some(())?;
                self.inline += self.link(link).inline();
                let links = &mut self.sessions[self.links[link].session].links;
                let before = links.clone();
                links.set_carriers(
                    |other| if other == link { carrier } else { before.is_carrier(other) },
                );
            }
            Item::Early { message, session, sequence } => {
                let session = SessionIndex::new(session);
                self.reorder.insert(Key::new(message), (session, sequence)).ok()?;
                self.sessions[session].order.add_early();
            }
            Item::Queued { queue: Queue::PreferredLinks, item } => {
                let link = LinkIndex::new(item);
                self.sessions[self.links[link].session].links.move_to_back(link);
            }
            Item::Queued { queue: Queue::ReadyLinks, item } => {
                self.make_ready(LinkIndex::new(item))
            }
            Item::Queued { queue: Queue::LinkNotices, item } => {
                self.link_notices.push_back(&mut self.links, Key::new(item));
            }
            Item::Queued { queue: Queue::PeerNotices, item } => {
                self.peer_notices.push_back(&mut self.sessions, Key::new(item));
            }
            _ => {}
        }
        Some(())
    }
}
