//! The credit's items of a snapshot.

use super::{Account, Credits, Demand, Pair};
use crate::snapshot::schema::ReceiveStage;
use crate::snapshot::{Item, Out, Queue, Stored, save_queue, stored};
use crate::storage::Storage;
use crate::table::{Key, SessionIndex};

stored!(struct Demand as Demand { probed_until; .. posted });
stored!(struct Account as Account {
    spending, granting, demand, wish, peer_wish, is_elastic, changed, granted_at, exhausted_since, exhaustion_reported; .. starved
});

impl<T: Stored> Stored for Pair<T> {
    type Form = [T::Form; 2];

    fn save(&self) -> Self::Form {
        self.map(T::save)
    }

    fn load([envelopes, bytes]: &Self::Form) -> Self {
        Self { envelopes: T::load(envelopes), bytes: T::load(bytes) }
    }
}

impl<S: Storage> Credits<S> {
    pub fn save(&self, sessions: impl Iterator<Item = SessionIndex>, out: Out) {
        let (pools, any_source) = (self.pools.save(), self.any_source.save());
        out(Item::Credits {
            pools,
            any_source,
            recall_at: self.recall_at,
            starved_here_until: self.starved_here_until,
        });
        sessions
            .for_each(|session| out(Item::Account(session.raw(), self.accounts[session].save())));
        save_queue(Queue::StarvedPeers, self.starved.iter(&self.accounts), out);
    }

    pub fn restore(&mut self, item: &Item) {
        match *item {
            Item::Credits { ref pools, ref any_source, recall_at, starved_here_until } => {
                (self.pools, self.any_source) = (Pair::load(pools), Demand::load(any_source));
                (self.recall_at, self.starved_here_until) = (recall_at, starved_here_until);
            }
            Item::Account(session, ref account) => {
                self.accounts[Key::new(session)] = Account::load(account)
            }
            Item::Queued { queue: Queue::StarvedPeers, item } => {
                self.accounts[Key::new(item)].starved = true;
                self.starved.push_back(&mut self.accounts, Key::new(item));
            }
            Item::Receive(_, ref receive, ReceiveStage::Posted) => {
                self.demand(Stored::load(&receive.pattern.source)).posted += 1;
            }
            _ => {}
        }
    }
}
