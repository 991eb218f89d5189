//! The frames and the events that concern only links and peers. A function here that returns
//! `None` has found its event to be stale.

use super::member::LinkNotices;
use super::{Client, Delivery};
use crate::action::Cause;
use crate::event::{Fault, Transit};
use crate::link::Phase;
use crate::names::Connection;
use crate::report::Detour;
use crate::request::PeerEnd;
use crate::storage::Storage;
use crate::table::LinkIndex;
use crate::wire::{Advice, Kind, Malformed, Status};

/// What a driver has fenced.
pub(crate) enum Fenced {
    /// A knock, which held nothing.
    Knock,
    /// A link's connection. The services must let go of it before [`Delivery::after_fence`].
    Link(LinkIndex),
}

impl<S: Storage> Delivery<S> {
    /// Takes a frame that carries a Status, and says whether that has left its link up.
    pub fn on_status_frame(
        &mut self,
        link: LinkIndex,
        (kind, advice): (Kind, Advice),
        status: Status,
        client: &mut impl Client,
    ) -> Result<bool, Malformed> {
        let session = self.session_of(link);
        self.on_status(session, status, client)?;
        if !self.link(link).is_up() {
            return Ok(false);
        }
        self.take_advice(link, advice);
        let hurried = self.link_mut(link).window_mut().set_peer_lazy(advice.contains(Advice::LAZY));
        let watched = advice.contains(Advice::WATCHING);
        if hurried | (self.sessions[session].vigil.set_watched(watched) && watched) {
            self.arm_timer(session);
        }
        match kind {
            Kind::Keepalive => self.on_keepalive(link),
            Kind::KeepaliveAck => self.on_keepalive_ack(link, status, advice)?,
            Kind::Close => self.on_close(session),
            Kind::Suspend => self.on_suspend(link),
            _ => {}
        }
        Ok(true)
    }

    pub fn on_checked(&mut self, connection: Connection, transit: Transit) -> Option<()> {
        let link = self.live(connection).or(self.dialling(connection))?;
        let was_connected = self.link(link).is_connected();
        let is_news = self.link_mut(link).on_checked(connection.epoch, transit);
        // The timer of a lazy link has been set in case of doubt, and can now rest.
        let settles = transit == Transit::Delivered && self.link(link).is_lazy();
        if is_news && (settles || matches!(transit, Transit::Due | Transit::Stuck)) {
            self.fire_timer_now(self.session_of(link));
        }
        if !was_connected && self.link(link).is_connected() {
            self.spread_news(link);
        }
        Some(())
    }

    pub fn on_failed(&mut self, connection: Connection, fault: Fault) -> Option<()> {
        match (self.live(connection), fault) {
            (Some(link), Fault::Died) => self.give_up(self.session_of(link), PeerEnd::Died),
            (Some(link), Fault::Damaged) => self.restart(link, Cause::Damaged),
            (Some(link), _) => self.restart(link, Cause::Fault),
            (None, _) => {
                let link = self.dialling(connection)?;
                self.took(Detour::DialFailed);
                // Only an answer of the far host's is a refusal. These two are the path's doing (rule W4).
                let refused = !matches!(fault, Fault::Broken | Fault::Damaged);
                // A dial for which there was no connection has not left, so it changes nothing.
                let earlier =
                    self.link(link).dialer().refusal().filter(|_| self.has_just_run_out());
                self.end_dial(link, refused.then_some(fault).or(earlier));
            }
        }
        Some(())
    }

    pub fn on_fenced(&mut self, connection: Connection) -> Option<Fenced> {
        let link = self.find_link(connection.link)?;
        if connection.is_knock() {
            return Some(Fenced::Knock);
        }
        let asked = matches!(self.link(link).epochs().phase(), Phase::Fencing(_))
            && !self.links[link].notices.contains(LinkNotices::RESTART);
        (asked && self.connection(link) == connection).then(|| {
            self.link_mut(link).on_fenced();
            Fenced::Link(link)
        })
    }

    /// Tells the peer of a fence, and goes on with whatever waited for it.
    pub fn after_fence(&mut self, link: LinkIndex) {
        let session = self.session_of(link);
        self.raise_floor(link);
        self.fire_timer_now(session);
        self.end_if_fenced(session);
    }
}
