//! What the leader of a benchmark tells the follower, and the follower's loop.

use anyhow::Context;
use rerail_drivers::{Endpoint, Message, PeerId, Selector, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cores::{self, Role};
use super::speed::{self, Batch, Buffers};
use super::{recording, recovery};
use crate::command::end::End;

/// The tag of orders and of the answers to them. The measured traffic has others.
const ORDERS: u64 = 0;
const LONGEST_ORDER: usize = 256;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Answered with `()` when the follower is ready for it.
    Batch(Batch),
    /// Answered at the stream's end with its longest stall.
    Stream,
    /// Not answered.
    Record(recording::Mode),
    Finish,
}

pub fn tell(endpoint: &mut Endpoint, peer: PeerId, what: &impl Serialize) -> anyhow::Result<()> {
    endpoint.send_copy(Message::new(peer, ORDERS), &serde_json::to_vec(what)?)?;
    endpoint.flush();
    Ok(())
}

pub fn hear<T: DeserializeOwned>(endpoint: &mut Endpoint, peer: PeerId) -> anyhow::Result<T> {
    let request = endpoint.receive(Selector::new(peer, ORDERS), vec![0; LONGEST_ORDER]);
    let heard = endpoint.wait(request?);
    // The parser's error is left out, as it would quote the peer.
    serde_json::from_slice(&heard.buffer[..heard.result?.len as usize])
        .ok()
        .context("the other end does not follow the benchmark's protocol")
}

/// Ends the follower, and closes.
pub fn dismiss(end: &mut End, peer: PeerId) -> anyhow::Result<()> {
    let message = Message::new(peer, ORDERS).flags(SendFlags::SYNCHRONOUS);
    let request = end.endpoint.send(message, serde_json::to_vec(&Order::Finish)?);
    end.endpoint.wait(request?).result?;
    end.close();
    Ok(())
}

/// Obeys the leader until it says to finish.
pub fn follow(mut end: End, leader: PeerId) -> anyhow::Result<()> {
    let _pinned = cores::pin(Role::Follower);
    let mut buffers = Buffers::default();
    let endpoint = &mut end.endpoint;
    let mut _traces;
    loop {
        match hear(endpoint, leader).context("no order came from the leading end")? {
            Order::Batch(batch) => speed::follow(endpoint, leader, batch, &mut buffers)?,
            Order::Stream => {
                let stall = recovery::follow(endpoint, leader)?;
                tell(endpoint, leader, &stall)?;
            }
            Order::Record(mode) => _traces = Some(mode.begin(endpoint)?),
            Order::Finish => break,
        }
    }
    end.close();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_orders() {
        use {recording::Mode, speed::Speed};
        let batch = |speed| Order::Batch(Batch { speed, size: 8, rounds: 2 });
        for (order, text) in [
            (batch(Speed::Latency), r#"{"Batch":{"speed":"latency","size":8,"rounds":2}}"#),
            (batch(Speed::Rate), r#"{"Batch":{"speed":"rate","size":8,"rounds":2}}"#),
            (batch(Speed::Bandwidth), r#"{"Batch":{"speed":"bandwidth","size":8,"rounds":2}}"#),
            (Order::Stream, r#""Stream""#),
            (Order::Record(Mode::Off), r#"{"Record":"off"}"#),
            (Order::Record(Mode::Whole), r#"{"Record":"whole"}"#),
            (Order::Record(Mode::Flight), r#"{"Record":"flight"}"#),
            (Order::Finish, r#""Finish""#),
        ] {
            assert_eq!(serde_json::to_string(&order).unwrap(), text);
        }
        assert_eq!(ORDERS, 0);
    }
}
