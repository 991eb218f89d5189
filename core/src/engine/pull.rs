//! Binding work to a link at the moment that it has room (rule S4).

use super::{Engine, apart};
use crate::action::Post;
use crate::names::{Connection, MAX_HEADER, Span};
use crate::report::Path;
use crate::state::Owes;
use crate::storage::Storage;
use crate::wire::{Body, Flags, Kind, Status, Writer};

pub(super) type Header = [u8; MAX_HEADER];

impl<S: Storage> Engine<S> {
    /// The next piece of work for a connection. The header of its frame, if it has one, is
    /// written to the start of `header`. Pull only what can be posted: it cannot be put back.
    #[inline(always)]
    pub fn pull(&mut self, connection: Connection, header: &mut [u8; MAX_HEADER]) -> Option<Post> {
        let index = self.live(connection)?;
        let link = &self.links[index];
        let session = &self.sessions[link.session];
        if !link.has_credit() {
            self.links[index].out_of_credit = true;
            self.took(Path::NoLinkCredit);
            return None;
        }
        if !link.owes.is_empty() || session.has_side_work() {
            return apart(self.pull_any(index, header));
        }
        self.pull_envelope(index, header)
    }

    #[inline(never)]
    fn pull_any(&mut self, link: u32, header: &mut Header) -> Option<Post> {
        let post = self.pull_owed(link, header).or_else(|| self.pull_carried(link, header));
        let post = post.or_else(|| {
            let owed = self.links[link].owes.contains(Owes::COUNT);
            owed.then(|| self.frame(link, Body::Count, Flags::empty(), header))
        })?;
        // Other links may have left their turn to this one, or waited behind what it took.
        let session = self.links[link].session;
        if self.sessions[session].has_side_work() {
            self.wake(session);
        }
        Some(post)
    }

    /// A frame that this very link owes, other than a bare count.
    fn pull_owed(&mut self, index: u32, header: &mut Header) -> Option<Post> {
        let link = &mut self.links[index];
        let statuses = [
            (Owes::ANSWER, Kind::Answer),
            (Owes::PROBE, Kind::Probe),
            (Owes::CLOSE, Kind::Close),
            (Owes::SUSPEND, Kind::Suspend),
            (Owes::STATUS, Kind::Status),
        ];
        let Some((owed, kind)) = statuses.into_iter().find(|&(owed, _)| link.owes.contains(owed))
        else {
            return if link.owes.contains(Owes::GRANT) {
                self.pull_grant(index, header)
            } else {
                None
            };
        };
        link.owes.remove(owed | Owes::STATUS);
        let mut flags = Flags::empty();
        match kind {
            Kind::Probe => link.probe = Some(self.now),
            Kind::Suspend => (link.suspend_count, flags) = (link.sent + 1, Flags::URGENT),
            Kind::Close => (link.close_count, flags) = (link.sent + 1, Flags::URGENT),
            _ => {}
        }
        let status = self.status(self.links[index].session);
        Some(self.frame(index, Body::Status(kind, Status(&status)), flags, header))
    }

    /// Work that any carrier could take: control frames first, then the three kinds of data in turn.
    fn pull_carried(&mut self, link: u32, header: &mut Header) -> Option<Post> {
        if !self.links[link].carrier {
            return None;
        }
        if let Some(post) = self.pull_reply(link, header) {
            return Some(post);
        }
        let data = (0..3).find_map(|_| {
            let turn = &mut self.links[link].turn;
            *turn = (*turn + 1) % 3;
            self.pull_credit(link, header).or_else(|| match self.links[link].turn {
                0 => self.pull_envelope(link, header),
                1 => self.pull_chunk(link, header),
                _ => self.pull_read(link, header),
            })
        });
        data.or_else(|| self.pull_credit(link, header))
    }

    /// Writes a frame that has no payload.
    pub(super) fn frame(
        &mut self,
        link: u32,
        body: Body,
        flags: Flags,
        header: &mut Header,
    ) -> Post {
        let (number, header) = self.write_header(link, body, flags, header);
        Post::Send { number, header, payload: Span::default() }
    }

    /// Writes any header but an envelope's. Returns the frame's number and the header's length.
    pub(super) fn write_header(
        &mut self,
        index: u32,
        body: Body,
        flags: Flags,
        header: &mut Header,
    ) -> (u64, usize) {
        let link = &mut self.links[index];
        let (number, (kind, parts)) = (link.sent, body.kind());
        let mut out = Writer::new(header);
        out.put(link.stamp(kind, flags | parts));
        body.write(&mut out);
        if kind.is_vital() {
            link.vital = link.sent;
            let session = link.session;
            self.heat(session);
        }
        (number, out.len())
    }
}
