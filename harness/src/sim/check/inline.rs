//! Checks what becomes of inline sends, which have no completion. Each is named by the buffer that
//! its send would have had.

use rerail_core::{Buffer, CallError, SendId};

use super::Checker;
use super::records::index_of;
use crate::sim::violation::{Checked, Rule, Violation, ensure};

impl Checker<'_> {
    /// Checks an engine's word that an inline frame needs no keeping.
    pub fn on_inline_acked(&mut self, buffer: Buffer) -> Checked {
        let message = &mut self.sends[index_of(buffer)];
        ensure!(message.arrived, Delivered, "the inline frame of {message:?} is let go");
        message.request.result = Some(true);
        Ok(())
    }

    /// Checks the result of handing an inline frame back. If that succeeds, the send is a request
    /// from now on.
    pub fn on_resend(&mut self, buffer: Buffer, result: Result<SendId, CallError>) -> Checked {
        let message = &mut self.sends[index_of(buffer)];
        ensure!(message.request.result.is_none(), Once, "{message:?} is asked for after its ack");
        match result {
            Ok(id) => {
                ensure!(!message.arrived, Once, "{message:?} has arrived, and is sent again");
                message.id = Some(id);
                Ok(())
            }
            Err(CallError::PeerEnded(end)) => {
                message.request.result = Some(false);
                self.lives.check_cause(message.request.process, message.to, end)
            }
            Err(error) => {
                let detail = format!("{message:?} is not taken back: {error}");
                Err(Violation::new(Rule::Delivered, detail))
            }
        }
    }
}
