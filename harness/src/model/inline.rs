//! Sends frames inline, keeps them, and hands back those that a connection has lost.

use rerail_core::{Connection, Message, Span};

use super::marks::Marks;
use super::packet::Packet;
use super::process::{Kept, Process};
use super::turn::Turn;
use crate::sim::{Checked, ensure};

impl Turn<'_> {
    /// Sends a message inline if the engine allows that, and returns whether it did.
    pub fn send_inline(&mut self, message: Message, payload: Span) -> Checked<bool> {
        let mut offered = None;
        self.process.engine.send_inline(message, payload.len, |frame| {
            offered = Some(*frame);
            true
        });
        let Some(frame) = offered else { return Ok(false) };
        let (connection, number) = (frame.connection, frame.number);
        let index = self.begin_post(connection)?;
        let mut header = vec![0; frame.header_len()];
        frame.write_header(&mut header);
        let bytes = header.iter().copied().chain(self.process.requests.read(payload)?).collect();
        self.emit(self.process.sockets[index].name, Packet::Frame(bytes));
        self.process.drop_acked(|kept| kept.connection == connection && kept.number < frame.acked);
        self.process.kept.push(Kept { connection, number, header, payload });
        self.output.marks |= Marks::INLINE_SENT;
        Ok(true)
    }

    /// Carries out [`Action::Resend`](rerail_core::Action::Resend).
    pub fn hand_back(&mut self, connection: Connection, acked: u64) -> Checked {
        let process = &mut *self.process;
        let is_fenced = process.sockets.iter().all(|socket| socket.connection != connection);
        ensure!(is_fenced, Memory, "{connection:?} is asked for inline frames before its fence");
        if process.drop_acked(|kept| kept.connection == connection && kept.number < acked) {
            self.output.marks |= Marks::INLINE_KEPT_AFTER_ACK;
        }
        while let Some(index) = process.kept.iter().rposition(|kept| kept.connection == connection)
        {
            let Kept { number, header, payload, .. } = process.kept.remove(index);
            let result = process.engine.resend(connection, &header, payload.buffer, payload.len);
            ensure!(
                result.is_ok(),
                Delivered,
                "inline frame {number} is not taken back: {result:?}"
            );
            self.output.marks |= Marks::INLINE_RESENT;
        }
        Ok(())
    }
}

impl Process {
    /// Drops the frames that the engine calls delivered, and returns whether there were any. Their
    /// sends are complete from now on, so the world checks that they have arrived.
    fn drop_acked(&mut self, is_acked: impl Fn(&Kept) -> bool) -> bool {
        let before = self.kept.len();
        for kept in self.kept.extract_if(.., |kept| is_acked(kept)) {
            self.requests.on_inline_acked(kept.payload.buffer);
        }
        self.kept.len() < before
    }

    /// Drops all inline frames if the engine counts none.
    pub fn drop_if_drained(&mut self) {
        if !self.kept.is_empty() && self.engine.usage().inline_frames == 0 {
            self.drop_acked(|_| true);
        }
    }
}
