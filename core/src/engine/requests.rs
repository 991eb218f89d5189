//! Calls that start, find and cancel messages.

use super::Engine;
use crate::action::InlineFrame;
use crate::names::{Buffer, Claim, Connection, ReceiveId, SendId};
use crate::request::{CallError, Envelope, Message, Selector};
use crate::storage::Storage;

/// # Sending
impl<S: Storage> Engine<S> {
    /// Starts to send the first `len` bytes of `buffer`, which must stay unchanged
    /// until [`Action::Sent`](crate::Action::Sent).
    ///
    /// # Errors
    /// If the peer or the context is unknown or gone, the message is too long, or there is no room for the request.
    #[inline]
    pub fn send(
        &mut self,
        message: Message,
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        self.services.send(&mut self.delivery, &message, buffer, len)
    }

    /// Sends a message of `len` bytes at once and with no request, if it can, and says whether it
    /// did. This is the quickest way to send. If it returns `false`, nothing has changed: use
    /// [`send`](Self::send), which also names any error.
    ///
    /// If the message can leave now as one frame, `write` is called with that frame's header. It
    /// either returns `false`, or queues the header and a copy of the payload as the next frame of
    /// the connection. It need not report [`Event::Sent`](crate::Event::Sent) for that frame.
    ///
    /// The engine keeps no record of the message, so the embedder must keep the frame until the peer
    /// has it. Each later [`InlineFrame::acked`] of the link says how far that has got. When the
    /// connection ends, [`Action::Resend`](crate::Action::Resend) asks for the rest. So the buffer
    /// in which a transport queues its frames can also be its retransmit log.
    ///
    /// A message that is [`SYNCHRONOUS`](crate::SendFlags::SYNCHRONOUS) or
    /// [`IN_PLACE`](crate::SendFlags::IN_PLACE) is never sent inline. One that is sent inline is not
    /// [observed](Self::set_observing).
    #[inline]
    pub fn send_inline(
        &mut self,
        message: Message,
        len: u64,
        write: impl FnOnce(&InlineFrame) -> bool,
    ) -> bool {
        self.services.send_inline(&mut self.delivery, &message, len, write)
    }

    /// Takes back an inline frame that [`Action::Resend`](crate::Action::Resend) asks for: its
    /// `header`, and its payload as the first `len` bytes of `buffer`. From now on it is a
    /// [`COPIED`](crate::SendFlags::COPIED) send like any other, and keeps its place in the order.
    ///
    /// # Errors
    /// If the peer is gone, and then the message may or may not have been delivered. Also if the
    /// arguments are not those of an inline frame, or the allocator fails: the table has room.
    pub fn resend(
        &mut self,
        connection: Connection,
        header: &[u8],
        buffer: Buffer,
        len: u64,
    ) -> Result<SendId, CallError> {
        self.services.resend(&mut self.delivery, connection, header, buffer, len)
    }

    /// Cancels a send that has not been posted yet, and says whether it did.
    /// The send then completes with [`Cancelled`](crate::RequestError::Cancelled), and otherwise as it would have.
    pub fn cancel_send(&mut self, id: SendId) -> bool {
        self.services.cancel_send(&mut self.delivery, id)
    }
}

/// # Receiving
impl<S: Storage> Engine<S> {
    /// Starts to receive a message into the first `capacity` bytes of `buffer`,
    /// which must be left alone until [`Action::Received`](crate::Action::Received).
    ///
    /// # Errors
    /// If the context is unknown, the source is unknown or gone with no fitting message left, or there is no room for the request.
    #[inline]
    pub fn receive(
        &mut self,
        selector: Selector,
        buffer: Buffer,
        capacity: u64,
    ) -> Result<ReceiveId, CallError> {
        self.services.receive(&mut self.delivery, &selector, buffer, capacity)
    }

    /// The envelope of the message that a receive with this selector would get now.
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    pub fn probe(&mut self, selector: Selector) -> Result<Option<Envelope>, CallError> {
        self.services.probe(&mut self.delivery, &selector)
    }

    /// As [`probe`](Self::probe), but the message can then be had only by [`receive_claimed`](Self::receive_claimed).
    ///
    /// # Errors
    /// As [`receive`](Self::receive).
    pub fn claim(&mut self, selector: Selector) -> Result<Option<(Claim, Envelope)>, CallError> {
        self.services.claim(&mut self.delivery, &selector)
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
        self.services.receive_claimed(&mut self.delivery, claim, buffer, capacity)
    }

    /// Cancels a receive that has not been matched yet, and says whether it did. The receive then
    /// completes with [`Cancelled`](crate::RequestError::Cancelled) and its buffer untouched, and otherwise as it would have.
    pub fn cancel_receive(&mut self, id: ReceiveId) -> bool {
        self.services.cancel_receive(&mut self.delivery, id)
    }

    /// Lets calls use a context. Messages that came for it earlier have waited, in order.
    /// Context 0 always exists, and adding one that exists changes nothing.
    ///
    /// # Errors
    /// If there are as many contexts as there can be requests.
    pub fn add_context(&mut self, context: u32) -> Result<(), CallError> {
        self.services.contexts_mut().add(context)
    }

    /// Refuses further calls in a context. Its requests go on, and its unmatched messages wait for it to be added again.
    ///
    /// # Errors
    /// If the context was not added.
    pub fn remove_context(&mut self, context: u32) -> Result<(), CallError> {
        self.services.contexts_mut().remove(context)
    }
}
