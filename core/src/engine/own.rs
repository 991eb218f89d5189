//! Messages to this end itself. They use no link, and their bytes stay in the send's buffer until the match (rule M10).

use super::{ENVELOPES, Engine};
use crate::action::Action;
use crate::names::{SendId, Span};
use crate::observe::Step;
use crate::request::CallError;
use crate::state::{Inbound, Label, Progress, Transfer};
use crate::storage::Storage;
use crate::table::{Id, some};

impl<S: Storage> Engine<S> {
    /// Makes the inbound message for a new send, and matches it. If this fails, the send is gone.
    #[inline(never)]
    pub(super) fn send_own(&mut self, id: Id) -> Result<(), CallError> {
        let send = &self.sends[id.index];
        let label = Label { source: send.transfer.session, context: send.context, tag: send.tag };
        let transfer = Transfer { session: label.source, far: id, ..Transfer::default() };
        let (len, data) = (send.transfer.len, send.data);
        let message = || Inbound::new(transfer, label, len, data);
        let found = self.posted.find(&mut self.receives, label);
        let (session, pool) = (&mut self.sessions[label.source], &mut self.pools[ENVELOPES]);
        // The share of any other peer, by rules P3 and P5.
        let held = if found.is_some() { 0 } else { session.granting[ENVELOPES].stored };
        let Some(message) =
            (pool.free() > held).then(|| self.messages.insert_with(message)).flatten()
        else {
            self.sends.remove(id.index);
            return Err(CallError::Full);
        };
        session.granting[ENVELOPES].stored += 1;
        session.granting[ENVELOPES].settle(pool);
        session.sends += 1;
        session.next_sequence += 1;
        session.expected_sequence += 1;
        self.sends[id.index].progress.insert(Progress::SEQUENCED);
        self.observe(|engine| Step::SendStarted(SendId(id), engine.peer_id(label.source), len));
        self.match_kept(message.index, found);
        Ok(())
    }

    /// The send behind a message of our own, unless closing has ended it.
    fn own_send(&self, message: u32) -> Option<u32> {
        let send = self.messages[message].transfer.far;
        self.sends
            .find(send)
            .filter(|found| !found.progress.contains(Progress::COMPLETE))
            .map(|_| send.index)
    }

    /// The copy that delivers a matched message of our own.
    pub(super) fn move_own(&mut self, index: u32) -> Action {
        let (send, message) = (self.own_send(index), &self.messages[index]);
        let (mut from, mut to) = (Span::default(), Span::default());
        if let Some(send) = send {
            if let Some(receive) = some(message.receive).map(|receive| &self.receives[receive]) {
                to = Span {
                    buffer: receive.buffer,
                    offset: 0,
                    len: receive.capacity.min(message.len),
                };
                from = Span { buffer: self.sends[send].transfer.buffer, ..to };
            }
            self.release_send(send);
        }
        self.sessions[self.messages[index].label.source].transfers -= 1;
        self.begin_transfer(index, to.len);
        Action::Move { from, to }
    }
}
