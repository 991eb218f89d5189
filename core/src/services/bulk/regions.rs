//! Exposing buffers on a link for RDMA, and swapping their keys (rules G1 to G4).

use super::transfer::{Owner, Side, Transfers};
use crate::action::{Access, Post};
use crate::delivery::{Delivery, Header};
use crate::names::{RegionId, RemoteKey};
use crate::report::Detour;
use crate::settings::Methods;
use crate::snapshot::{
    Item, Out, Queue, Stored, Table, restore_table, save_queue, save_table, stored,
};
use crate::storage::Storage;
use crate::table::{Column, Id, Key, LinkColumn, LinkIndex, List, RegionIndex, RequestSlab, Slab};
use crate::wire::{Body, Malformed, Name, Range, ensure};

/// A buffer that is exposed on a link. Hook 0 lists it with its link, or as withdrawn. Hook 1 lists
/// it with its owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Region {
    /// This is `None` once it is withdrawn.
    owner: Option<Owner>,
    link: LinkIndex,
    /// The keys to our buffer and to the peer's.
    local: Option<RemoteKey>,
    remote: Option<RemoteKey>,
}

/// A link's regions, and the requests for keys that are under way on it: one in each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Exposed {
    regions: List<RegionIndex>,
    /// The region that our Want is for.
    want: Option<Id<RegionIndex>>,
    /// The message that the peer's Want is for.
    wanted: Option<(Side, Name)>,
}

/// How far RDMA on one buffer and link has got.
pub(crate) enum Exposure {
    /// The local region, and the key that was asked for.
    Ready(RegionId, RemoteKey),
    /// Post this, if anything, and wait.
    NotYet(Option<Post>),
    /// This message goes without RDMA.
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Regions<S: Storage> {
    regions: RequestSlab<S, RegionIndex, Region>,
    links: LinkColumn<S, Exposed>,
    withdrawn: List<RegionIndex>,
}

impl<S: Storage> Regions<S> {
    pub const EMPTY: Self =
        Self { regions: Slab::EMPTY, links: Column::EMPTY, withdrawn: List::EMPTY };

    pub fn set_limit(&mut self, limit: u32) {
        self.regions.set_limit(limit);
    }

    #[must_use]
    pub fn open_link(&mut self, link: LinkIndex) -> bool {
        self.links.reset(link)
    }

    pub fn len(&self) -> u32 {
        self.regions.len()
    }

    /// Returns the links on which a message's buffer is exposed.
    pub fn links_of(
        &self,
        transfers: &Transfers<S>,
        owner: Owner,
    ) -> impl Iterator<Item = LinkIndex> {
        transfers[owner].regions.iter(&self.regions).map(|region| self.regions[region].link)
    }

    /// Works towards the key of our own buffer on a link.
    pub fn expose(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        link: LinkIndex,
        owner: Owner,
    ) -> Exposure {
        let common = &mut transfers[owner];
        if !common.transfer.rdma {
            return Exposure::Refused;
        }
        let known = common.regions.iter(&self.regions).find(|&it| self.regions[it].link == link);
        if let Some(region) = known {
            let ready = |key| Exposure::Ready(RegionId(self.regions.id(region)), key);
            return self.regions[region].local.map_or(Exposure::NotYet(None), ready);
        }
        let region = Region { owner: Some(owner), link, local: None, remote: None };
        let Some(region) = self.regions.insert(region) else {
            self.refuse(delivery, transfers, owner);
            return Exposure::Refused;
        };
        self.links[link].regions.push_back(&mut self.regions, region.index);
        common.regions.push_back(&mut self.regions, region.index);
        let methods = delivery.capabilities(link).methods;
        let access = match owner.side() {
            Side::Source if methods.contains(Methods::GET) => Access::REMOTE_READ,
            Side::Source => Access::empty(),
            Side::Sink if methods.contains(Methods::PUT) => {
                Access::LOCAL_WRITE | Access::REMOTE_WRITE
            }
            Side::Sink => Access::LOCAL_WRITE,
        };
        let span = common.transfer.span(Range { offset: 0, len: common.transfer.len });
        Exposure::NotYet(Some(Post::Expose { region: RegionId(region), span, access }))
    }

    /// Works towards the key of the peer's buffer on a link, with our own exposed too.
    pub fn reach(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        link: LinkIndex,
        owner: Owner,
        header: &mut Header,
    ) -> Exposure {
        let region = match self.expose(delivery, transfers, link, owner) {
            Exposure::Ready(region, _) => region,
            other => return other,
        };
        let transfer = &transfers[owner].transfer;
        let offer = transfer.offer.filter(|offer| offer.connection == delivery.connection(link));
        let remote = &mut self.regions[region.0.index].remote;
        *remote = remote.or(offer.map(|offer| offer.key));
        if let Some(key) = *remote {
            return Exposure::Ready(region, key);
        }
        if self.awaits_grant(link) {
            return Exposure::NotYet(None);
        }
        self.links[link].want = Some(region.0);
        delivery.took(Detour::GrantWanted);
        let body = match owner.side() {
            Side::Source => Body::WantWrite { inbound: transfer.far },
            Side::Sink => Body::WantRead { send: transfer.far },
        };
        Exposure::NotYet(Some(delivery.post_unlogged(link, body, header)))
    }

    pub fn awaits_grant(&self, link: LinkIndex) -> bool {
        self.links[link].want.is_some()
    }

    #[inline]
    pub fn owes_grant(&self, link: LinkIndex) -> bool {
        self.links[link].wanted.is_some()
    }

    /// Has a message go on in frames (rule G4).
    fn refuse(&mut self, delivery: &mut Delivery<S>, transfers: &mut Transfers<S>, owner: Owner) {
        delivery.took(Detour::RdmaRefused);
        transfers[owner].transfer.rdma = false;
        delivery.wake(transfers[owner].transfer.session);
        self.wake_links(delivery, transfers, owner);
    }

    /// Makes the links of a message's regions ready. The message may need them no more, and then a
    /// Grant that waited for one can be a refusal.
    pub fn wake_links(&self, delivery: &mut Delivery<S>, transfers: &Transfers<S>, owner: Owner) {
        self.links_of(transfers, owner).for_each(|link| delivery.make_ready(link));
    }

    /// Takes the driver's answer to a [`Post::Expose`]. `None` says that it is stale.
    pub fn on_exposed(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        id: RegionId,
        key: Option<RemoteKey>,
    ) -> Option<()> {
        let Region { owner, link, .. } =
            *self.regions.find(id.0).filter(|it| it.local.is_none())?;
        let owner = owner?;
        self.regions[id.0.index].local = key;
        if key.is_none() {
            self.refuse(delivery, transfers, owner);
        }
        delivery.make_ready(link);
        Some(())
    }

    /// Takes the peer's request for the key of a source or a sink of ours.
    pub fn on_want(
        &mut self,
        delivery: &mut Delivery<S>,
        link: LinkIndex,
        side: Side,
        name: Name,
    ) -> Result<(), Malformed> {
        let method = if side == Side::Source { Methods::GET } else { Methods::PUT };
        ensure(!self.owes_grant(link) && delivery.capabilities(link).methods.contains(method))?;
        self.links[link].wanted = Some((side, name));
        delivery.make_ready(link);
        Ok(())
    }

    /// Answers the peer's Want. Its message may have finished on other links meanwhile.
    pub fn pull_grant(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        link: LinkIndex,
        header: &mut Header,
    ) -> Option<Post> {
        let (session, (side, name)) = (delivery.session_of(link), self.links[link].wanted?);
        let owner = match side {
            Side::Source => transfers.find_source(session, name).map(Owner::Source),
            Side::Sink => transfers.find_sink(session, name).map(Owner::Sink),
        };
        let key = match owner.map(|owner| self.expose(delivery, transfers, link, owner)) {
            Some(Exposure::Ready(_, key)) => Some(key),
            Some(Exposure::NotYet(post)) => return post,
            Some(Exposure::Refused) | None => None,
        };
        self.links[link].wanted = None;
        Some(delivery.post_unlogged(link, Body::Grant { key }, header))
    }

    pub fn on_grant(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        link: LinkIndex,
        key: Option<RemoteKey>,
    ) -> Result<(), Malformed> {
        let region = self.links[link].want.take().ok_or(Malformed)?;
        if let Some(owner) = self.regions.find(region).and_then(|region| region.owner) {
            self.regions[region.index].remote = key;
            if key.is_none() {
                self.refuse(delivery, transfers, owner);
            }
        }
        delivery.wake(delivery.session_of(link));
        Ok(())
    }

    /// Withdraws one region of a link that has been fenced, and returns whose it was (rule G3).
    pub fn void_next(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        link: LinkIndex,
    ) -> Option<Owner> {
        let exposed = &mut self.links[link];
        (exposed.want, exposed.wanted) = (None, None);
        let region = exposed.regions.front()?;
        delivery.took(Detour::GrantVoided);
        self.withdraw(delivery, transfers, region)
    }

    pub fn withdraw_all(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        owner: Owner,
    ) {
        while let Some(region) = transfers[owner].regions.front() {
            self.withdraw(delivery, transfers, region);
        }
    }

    fn withdraw(
        &mut self,
        delivery: &mut Delivery<S>,
        transfers: &mut Transfers<S>,
        region: RegionIndex,
    ) -> Option<Owner> {
        let (link, owner) = (self.regions[region].link, self.regions[region].owner.take()?);
        transfers[owner].regions.remove(&mut self.regions, region);
        self.links[link].regions.remove(&mut self.regions, region);
        self.withdrawn.push_back(&mut self.regions, region);
        // The link may have been waiting for this region's key.
        delivery.make_ready(link);
        Some(owner)
    }

    #[inline]
    pub fn has_withdrawn(&self) -> bool {
        !self.withdrawn.is_empty()
    }

    pub fn poll_withdrawn(&mut self) -> Option<RegionId> {
        let region = self.withdrawn.pop_front(&mut self.regions)?;
        Some(RegionId(self.regions.take(region).0))
    }
}

stored!(struct Region as Region { owner, link, local, remote });

/// Snapshots.
impl<S: Storage> Regions<S> {
    pub fn save(&self, transfers: &Transfers<S>, out: Out) {
        save_table(Table::Regions, &self.regions, out, |id, region| {
            Item::Region(id, region.save())
        });
        for (link, Exposed { regions, want, wanted }) in self.links.iter() {
            if want.is_some() || wanted.is_some() {
                let wanted = wanted.map(|(side, name)| (side.save(), name.save()));
                out(Item::Wants { link: link.raw(), want: want.save(), wanted });
            }
            save_queue(Queue::RegionsOfLink, regions.iter(&self.regions), out);
        }
        for region in self.regions.indices() {
            let owned = self.regions[region].owner.map(|owner| transfers[owner].regions);
            if let Some(owned) = owned.filter(|owned| owned.front() == Some(region)) {
                save_queue(Queue::RegionsOfOwner, owned.iter(&self.regions), out);
            }
        }
        save_queue(Queue::WithdrawnRegions, self.withdrawn.iter(&self.regions), out);
    }

    pub fn restore(&mut self, transfers: &mut Transfers<S>, item: &Item) -> Option<()> {
        match *item {
            Item::Region(ref id, ref region) => {
                self.regions.restore(Id::load(id), Region::load(region))?;
            }
            Item::Wants { link, ref want, wanted } => {
                let exposed = &mut self.links[Key::new(link)];
                exposed.want = Stored::load(want);
                exposed.wanted = wanted.map(|(side, name)| (Side::load(&side), Name(name)));
            }
            Item::Queued { queue: Queue::RegionsOfLink, item } => {
                let link = self.regions[Key::new(item)].link;
                self.links[link].regions.push_back(&mut self.regions, Key::new(item));
            }
            Item::Queued { queue: Queue::RegionsOfOwner, item } => {
                let owner = self.regions[Key::new(item)].owner?;
                transfers[owner].regions.push_back(&mut self.regions, Key::new(item));
            }
            Item::Queued { queue: Queue::WithdrawnRegions, item } => {
                self.withdrawn.push_back(&mut self.regions, Key::new(item));
            }
            _ => restore_table(Table::Regions, &mut self.regions, item)?,
        }
        Some(())
    }
}
