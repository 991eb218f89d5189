//! The final message of each end of a transfer, which says that all is stored or why it has failed.

use anyhow::{Context, anyhow};
use rerail_drivers::{Endpoint, Envelope, Message, PeerId, Request, Selector, SendFlags};

use crate::command::end::End;
use crate::command::terminal::sanitised;

const CONTEXT: u32 = 1;
const STORED: u64 = 0;
/// The payload of a message with this tag is the cause of the failure, as text.
const FAILED: u64 = 1;
const LONGEST_CAUSE: usize = 2048;

/// The posted receive for the other end's verdict. It also makes the engine watch that peer while
/// nothing moves.
pub struct Verdict {
    peer: PeerId,
    /// Errors call the other end by this name, "sender" or "receiver".
    other: &'static str,
    request: Option<Request<Envelope>>,
}

impl Verdict {
    pub fn expect(
        endpoint: &mut Endpoint,
        peer: PeerId,
        other: &'static str,
    ) -> anyhow::Result<Self> {
        endpoint.add_context(CONTEXT)?;
        let selector = Selector::new(peer, 0).context(CONTEXT).ignore(u64::MAX);
        let request = endpoint.receive(selector, vec![0; LONGEST_CAUSE]);
        Ok(Self { peer, other, request: Some(request?) })
    }

    /// Returns whether the other end now says that all is stored. Its failure or loss is an error.
    pub fn says_stored(&mut self, endpoint: &mut Endpoint) -> anyhow::Result<bool> {
        let Some(request) = self.request.take_if(|request| endpoint.is_complete(request)) else {
            return Ok(false);
        };
        let heard = endpoint.wait(request);
        let Envelope { tag, len, .. } = self.or_lost(heard.result)?;
        if tag == STORED {
            return Ok(true);
        }
        Err(anyhow!("the {} failed: {}", self.other, sanitised(&heard.buffer[..len as usize])))
    }

    /// Names the other end in the error of a call or request.
    pub fn or_lost<T>(
        &self,
        result: Result<T, impl std::error::Error + Send + Sync + 'static>,
    ) -> anyhow::Result<T> {
        result.with_context(|| format!("lost the {}", self.other))
    }

    /// Tells the other end that all is stored. The request completes when it has heard.
    pub fn announce_stored(&self, endpoint: &mut Endpoint) -> anyhow::Result<Request<()>> {
        let message = Message::new(self.peer, STORED).context(CONTEXT);
        let request = endpoint.send(message.flags(SendFlags::SYNCHRONOUS), Vec::new());
        self.or_lost(request)
    }

    /// Closes the endpoint. If this end has failed first, it tells the other why.
    pub fn conclude<T>(&self, end: &mut End, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        if let (Err(error), Some(_)) = (&outcome, &self.request) {
            let cause = format!("{error:#}");
            let cause = &cause.as_bytes()[..cause.len().min(LONGEST_CAUSE)];
            // This fails only if there is nobody left to tell.
            let _ = end.endpoint.send_copy(Message::new(self.peer, FAILED).context(CONTEXT), cause);
        }
        end.close();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_envelopes() {
        assert_eq!((CONTEXT, STORED, FAILED, LONGEST_CAUSE), (1, 0, 1, 2048));
    }
}
