//! The control messages between the leader of a benchmark and its follower.

use anyhow::Context;
use rerail_drivers::{CallError, Endpoint, Message, PeerId, Selector, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::trace_mode::Mode;
use crate::command::end::End;

/// Commands and their replies have this tag. The measured traffic has other tags.
const CONTROL_TAG: u64 = 0;
const LONGEST_MESSAGE: usize = 256;

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// The follower replies with `()` when it is ready for the batch.
    Batch(Batch),
    /// The follower replies at the end of the stream, with its longest stall.
    Stream,
    /// The follower does not reply.
    Record(Mode),
    Finish,
}

/// Sends a copy of `bytes`, once earlier sends have left room for it.
#[inline]
pub fn send_copy(endpoint: &mut Endpoint, message: Message, bytes: &[u8]) -> Result<(), CallError> {
    loop {
        match endpoint.send_copy(message, bytes) {
            Err(CallError::Full(_)) => endpoint.poll(),
            result => return result,
        }
    }
}

pub fn send_control(
    endpoint: &mut Endpoint,
    peer: PeerId,
    what: &impl Serialize,
) -> anyhow::Result<()> {
    send_copy(endpoint, Message::new(peer, CONTROL_TAG), &serde_json::to_vec(what)?)?;
    endpoint.flush();
    Ok(())
}

pub fn receive_control<T: DeserializeOwned>(
    endpoint: &mut Endpoint,
    peer: PeerId,
) -> anyhow::Result<T> {
    let request = endpoint.receive(Selector::new(peer, CONTROL_TAG), vec![0; LONGEST_MESSAGE]);
    let received = endpoint.wait(request?);
    // The parser's error is left out, as it would quote the peer.
    serde_json::from_slice(&received.buffer[..received.result?.len as usize])
        .ok()
        .context("the other end does not follow the benchmark's protocol")
}

/// Tells the follower to finish, and closes.
pub fn dismiss(end: &mut End, peer: PeerId) -> anyhow::Result<()> {
    let message = Message::new(peer, CONTROL_TAG).flags(SendFlags::SYNCHRONOUS);
    let request = end.endpoint.send(message, serde_json::to_vec(&Command::Finish)?);
    end.endpoint.wait(request?).result?;
    end.close();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::bench::batch::Speed;

    #[test]
    fn version_1_keeps_its_commands() {
        let batch = |speed| Command::Batch(Batch { speed, size: 8, rounds: 2 });
        for (command, text) in [
            (batch(Speed::Latency), r#"{"Batch":{"speed":"latency","size":8,"rounds":2}}"#),
            (batch(Speed::Rate), r#"{"Batch":{"speed":"rate","size":8,"rounds":2}}"#),
            (batch(Speed::Bandwidth), r#"{"Batch":{"speed":"bandwidth","size":8,"rounds":2}}"#),
            (Command::Stream, r#""Stream""#),
            (Command::Record(Mode::Off), r#"{"Record":"off"}"#),
            (Command::Record(Mode::Whole), r#"{"Record":"whole"}"#),
            (Command::Record(Mode::Flight), r#"{"Record":"flight"}"#),
            (Command::Finish, r#""Finish""#),
        ] {
            assert_eq!(serde_json::to_string(&command).unwrap(), text);
        }
        assert_eq!(CONTROL_TAG, 0);
    }
}
