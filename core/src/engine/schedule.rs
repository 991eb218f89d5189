//! Which links carry data, and which have something to pull (rules S1 and S3).

use super::Engine;
use crate::names::Connection;
use crate::report::Path;
use crate::settings::Methods;
use crate::state::{Link, Owes, Rest};
use crate::storage::Storage;

impl<S: Storage> Engine<S> {
    /// The next connection that may have something to [`pull`](Self::pull).
    ///
    /// It need not be named again until a pull on it has returned `None`. After that, do not pull
    /// from it until it is named again: it may have left its turn to a link that has no room yet.
    #[inline]
    pub fn poll_ready(&mut self) -> Option<Connection> {
        loop {
            let index = self.ready.pop_front(&mut self.links)?;
            let link = &mut self.links[index];
            link.ready = false;
            if link.is_up() {
                let epoch = link.epoch;
                return Some(self.connection(index, epoch));
            }
        }
    }

    /// Whether [`Self::poll_ready`] has anything to look at.
    #[inline]
    pub(crate) fn may_be_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn make_ready(&mut self, link: u32) {
        if !core::mem::replace(&mut self.links[link].ready, true) {
            self.ready.push_back(&mut self.links, link);
        }
    }

    #[inline]
    pub(super) fn owe(&mut self, link: u32, frame: Owes) {
        self.links[link].owes.insert(frame);
        self.make_ready(link);
    }

    /// Offers a peer's work to each link that carries data.
    #[inline]
    pub(super) fn wake(&mut self, session: u32) {
        for link in self.sessions[session].carriers() {
            if !core::mem::replace(&mut self.links[link].ready, true) {
                self.ready.push_back(&mut self.links, link);
            }
        }
    }

    /// Chooses the carriers anew: all links of the best rank (rule S1).
    pub(super) fn elect(&mut self, session: u32) {
        let rank = |link: &Link| {
            link.is_up()
                .then(|| (link.probation.is_none(), link.terms.class, link.stalled.is_none()))
        };
        let links = self.links_of(session);
        let awake = self.sessions[session].rest == Rest::Awake;
        let best = links.iter().filter_map(|&link| rank(&self.links[link])).max().filter(|_| awake);
        let mut carriers = 0;
        for (place, &index) in links.iter().enumerate() {
            let link = &self.links[index];
            let carrier = best.is_some() && rank(link) == best;
            let outclassed = |&other: &u32| self.links[other].terms.class > link.terms.class;
            if carrier && !link.carrier && links.iter().any(outclassed) {
                self.took(Path::StandbyUsed);
            }
            (self.links[index].carrier, self.links[index].share) = (carrier, 0);
            carriers |= u16::from(carrier) << place;
        }
        self.sessions[session].carriers = carriers;
        self.observe_links(session);
        self.wake(session);
    }

    /// Whether this link should take a chunk now. If a less loaded carrier
    /// that can do `needs` should, that one is made ready instead (rule S3).
    pub(super) fn takes_chunk(&mut self, index: u32, needs: Methods) -> bool {
        let depth = self.settings.pipeline_depth;
        if self.links[index].pace.is_full() || self.links[index].depth >= depth {
            return false;
        }
        let link = &self.links[index];
        let session = &self.sessions[link.session];
        let better = session.carriers().filter(|&other| other != index).find(|&other| {
            let other = &self.links[other];
            let load = other.pace.compare_load(other.terms.weight, &link.pace, link.terms.weight);
            load.then(other.share.cmp(&link.share)).is_lt()
                && !other.pace.is_full()
                && other.depth < depth
                && other.has_credit()
                && other.want.is_none()
                && other.terms.methods.contains(needs)
        });
        better.inspect(|&other| self.make_ready(other)).is_none()
    }
}
