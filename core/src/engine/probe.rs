//! Probe, claim and cancel (rules M7 and M8).

use super::Engine;
use crate::names::{Buffer, Claim, ReceiveId, SendId};
use crate::observe::Step;
use crate::request::{CallError, Envelope, RequestError, Selector};
use crate::state::{Pattern, Progress, Stage};
use crate::storage::Storage;

impl<S: Storage> Engine<S> {
    /// The envelope of the message that a receive with this selector would get now.
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    pub fn probe(&mut self, selector: Selector) -> Result<Option<Envelope>, CallError> {
        Ok(self.look_for(selector)?.map(|message| self.envelope_of(message)))
    }

    /// As [`probe`](Self::probe), but the message can then be had only by [`receive_claimed`](Self::receive_claimed).
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    pub fn claim(&mut self, selector: Selector) -> Result<Option<(Claim, Envelope)>, CallError> {
        let Some(message) = self.look_for(selector)? else { return Ok(None) };
        self.unmatched.remove(&mut self.messages, message);
        self.messages[message].stage = Stage::Claimed;
        self.messages[message].transfer.rdma &= selector.rdma;
        let envelope = self.envelope_of(message);
        self.observe(|_| Step::Claimed(envelope));
        Ok(Some((Claim(self.messages.id(message)), envelope)))
    }

    /// Starts to receive a claimed message. A `capacity` of 0 discards it.
    ///
    /// # Errors
    /// If it has been received already, or there is no room for the request. The claim then stands as it was.
    pub fn receive_claimed(
        &mut self,
        claim: Claim,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        let message = self.messages.find(claim.0).filter(|message| message.stage == Stage::Claimed);
        let label = message.ok_or(CallError::UnknownClaim)?.label;
        let pattern = Pattern::new(Some(label.source), label.context, label.tag, 0);
        let receive = self.start_receive(pattern, buffer, capacity, true)?;
        self.copy_out(claim.0.index, receive.0.index);
        Ok(receive)
    }

    fn look_for(&mut self, selector: Selector) -> Result<Option<u32>, CallError> {
        let pattern = self.pattern(selector)?;
        let found = self.oldest_unmatched(&pattern)?;
        if found.is_none() {
            // Rule P5: for a while, this counts as a receive that waits.
            let until = self.now + 2 * self.timeouts.probe;
            match pattern.source() {
                Some(session) => {
                    if core::mem::replace(&mut self.sessions[session].probed_until, until)
                        <= self.now
                    {
                        self.engage(session);
                    }
                }
                None => self.probed_until = until,
            }
            self.press(pattern.source());
        }
        Ok(found)
    }

    /// Cancels a send that has not been posted yet, and says whether it did.
    /// The send then completes with [`RequestError::Cancelled`], and otherwise as it would have.
    pub fn cancel_send(&mut self, id: SendId) -> bool {
        let begun = Progress::SEQUENCED | Progress::COMPLETE;
        let Some(send) = self.sends.find(id.0).filter(|send| !send.progress.intersects(begun))
        else {
            return false;
        };
        let session = send.transfer.session;
        self.sessions[session].envelopes.remove(&mut self.sends, id.0.index);
        self.sends[id.0.index].progress.insert(Progress::CANCELLED);
        self.complete_send(id.0.index);
        self.wake(session);
        true
    }

    /// Cancels a receive that has not been matched yet, and says whether it did. The receive then
    /// completes with [`RequestError::Cancelled`] and its buffer untouched, and otherwise as it would have.
    pub fn cancel_receive(&mut self, id: ReceiveId) -> bool {
        let posted = self.receives.find(id.0).is_some_and(|receive| receive.posted);
        if posted {
            self.unpost(id.0.index);
            self.end_receive(id.0.index, Err(RequestError::Cancelled));
        }
        posted
    }
}
