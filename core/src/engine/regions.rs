//! Exposing buffers on a link, and swapping their keys (rules G1 to G4).

use super::Engine;
use super::pull::Header;
use crate::action::{Access, Post};
use crate::names::{RegionId, RemoteKey};
use crate::report::Path;
use crate::settings::Methods;
use crate::state::{Owes, Owner, Region, Side};
use crate::storage::Storage;
use crate::table::Id;
use crate::wire::{Body, Flags, Malformed, Range, ensure};

/// How far RDMA on one buffer and link has got.
pub(super) enum Exposure {
    /// The local region, and the key that was asked for.
    Ready(u32, RemoteKey),
    /// Post this, if anything, and wait.
    NotYet(Option<Post>),
    /// This message goes without RDMA.
    Refused,
}

impl<S: Storage> Engine<S> {
    pub(super) fn region_on(&mut self, link: u32, owner: Owner) -> Option<u32> {
        let regions = self.transfer(owner).regions;
        regions.iter(&self.regions).find(|&region| self.regions[region].link == link)
    }

    /// Works towards the key of our own buffer on a link.
    pub(super) fn expose(&mut self, link: u32, owner: Owner) -> Exposure {
        let mut transfer = *self.transfer(owner);
        if !transfer.rdma {
            return Exposure::Refused;
        }
        if let Some(region) = self.region_on(link, owner) {
            return self.regions[region]
                .local
                .map_or(Exposure::NotYet(None), |key| Exposure::Ready(region, key));
        }
        let Some(region) =
            self.regions.insert(Region { owner: Some(owner), link, local: None, remote: None })
        else {
            self.refuse_rdma(owner);
            return Exposure::Refused;
        };
        self.links[link].regions.push_back(&mut self.regions, region.index);
        transfer.regions.push_back(&mut self.regions, region.index);
        self.transfer(owner).regions = transfer.regions;
        let methods = self.links[link].terms.methods;
        let access = match owner.side {
            Side::Sender if methods.contains(Methods::GET) => Access::REMOTE_READ,
            Side::Sender => Access::empty(),
            Side::Receiver if methods.contains(Methods::PUT) => {
                Access::LOCAL_WRITE | Access::REMOTE_WRITE
            }
            Side::Receiver => Access::LOCAL_WRITE,
        };
        let span = transfer.span(Range { offset: 0, len: transfer.len });
        Exposure::NotYet(Some(Post::Expose { region: RegionId(region), span, access }))
    }

    /// Works towards the key of the peer's buffer on a link, with our own exposed too.
    pub(super) fn reach(&mut self, link: u32, owner: Owner, header: &mut Header) -> Exposure {
        let region = match self.expose(link, owner) {
            Exposure::Ready(region, _) => region,
            other => return other,
        };
        let (transfer, epoch) = (*self.transfer(owner), self.links[link].epoch);
        let offered = transfer
            .offer
            .filter(|offer| (offer.link, offer.epoch) == (link, epoch))
            .map(|offer| offer.key);
        let remote = &mut self.regions[region].remote;
        *remote = remote.or(offered);
        if let Some(key) = *remote {
            return Exposure::Ready(region, key);
        }
        if self.links[link].want.is_some() {
            return Exposure::NotYet(None);
        }
        self.links[link].want = Some(self.regions.id(region));
        self.took(Path::GrantWanted);
        let body = match owner.side {
            Side::Sender => Body::WantWrite { inbound: transfer.far },
            Side::Receiver => Body::WantRead { send: transfer.far },
        };
        Exposure::NotYet(Some(self.frame(link, body, Flags::empty(), header)))
    }

    fn refuse_rdma(&mut self, owner: Owner) {
        self.took(Path::RdmaRefused);
        let transfer = self.transfer(owner);
        transfer.rdma = false;
        let session = transfer.session;
        self.wake(session);
        self.wake_regions(owner);
    }

    /// A message may need its regions no more, so a Grant that waited for one can now be a refusal.
    pub(super) fn wake_regions(&mut self, owner: Owner) {
        let regions = self.transfer(owner).regions;
        let mut next = regions.front();
        while let Some(region) = next {
            next = regions.after(&self.regions, region);
            self.make_ready(self.regions[region].link);
        }
    }

    /// The send that a region belongs to, if it is a send's.
    pub(super) fn send_of(&self, region: u32) -> Option<u32> {
        self.regions[region]
            .owner
            .filter(|owner| owner.side == Side::Sender)
            .map(|owner| owner.index)
    }

    pub(super) fn exposed(&mut self, id: RegionId, key: Option<RemoteKey>) -> Option<()> {
        let Region { owner, link, .. } =
            *self.regions.find(id.0).filter(|region| region.local.is_none())?;
        let owner = owner?;
        self.regions[id.0.index].local = key;
        if key.is_none() {
            self.refuse_rdma(owner);
        }
        self.make_ready(link);
        Some(())
    }

    pub(super) fn hear_want(
        &mut self,
        index: u32,
        side: Side,
        request: Id,
    ) -> Result<(), Malformed> {
        let link = &mut self.links[index];
        let method = if side == Side::Sender { Methods::GET } else { Methods::PUT };
        ensure(link.wanted.is_none() && link.terms.methods.contains(method))?;
        link.wanted = Some((side, request));
        self.owe(index, Owes::GRANT);
        Ok(())
    }

    /// Answers the peer's Want. Its message may have finished on other links meanwhile.
    pub(super) fn pull_grant(&mut self, link: u32, header: &mut Header) -> Option<Post> {
        let (session, (side, request)) = (self.links[link].session, self.links[link].wanted?);
        let found = match side {
            Side::Sender => self.awaiting_done(session, request),
            Side::Receiver => self.in_transfer(session, request),
        };
        let key = match found
            .map_or(Exposure::Refused, |index| self.expose(link, Owner { side, index }))
        {
            Exposure::Ready(_, key) => Some(key),
            Exposure::NotYet(post) => return post,
            Exposure::Refused => None,
        };
        self.links[link].wanted = None;
        self.links[link].owes.remove(Owes::GRANT);
        Some(self.frame(link, Body::Grant { key }, Flags::empty(), header))
    }

    pub(super) fn hear_grant(
        &mut self,
        link: u32,
        key: Option<RemoteKey>,
    ) -> Result<(), Malformed> {
        let region = self.links[link].want.take().ok_or(Malformed)?;
        if let Some(owner) = self.regions.find(region).and_then(|region| region.owner) {
            self.regions[region.index].remote = key;
            if key.is_none() {
                self.refuse_rdma(owner);
            }
        }
        self.wake(self.links[link].session);
        Ok(())
    }

    pub(super) fn withdraw_all(&mut self, owner: Owner) {
        while let Some(region) = self.transfer(owner).regions.front() {
            self.withdraw(region);
        }
    }

    pub(super) fn withdraw(&mut self, region: u32) {
        let link = self.regions[region].link;
        let Some(owner) = self.regions[region].owner.take() else { return };
        let mut regions = self.transfer(owner).regions;
        regions.remove(&mut self.regions, region);
        self.transfer(owner).regions = regions;
        self.links[link].regions.remove(&mut self.regions, region);
        self.withdrawals.push_back(&mut self.regions, region);
        // The link may have been waiting for this region.
        self.make_ready(link);
    }
}
