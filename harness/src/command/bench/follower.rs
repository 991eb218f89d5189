//! The loop of the end that follows a benchmark.

use anyhow::Context;
use rerail_drivers::PeerId;

use super::control::{Command, receive_control, send_control};
use super::cores::{self, Role};
use super::recovery;
use super::speed::{self, Buffers};
use crate::command::end::End;

/// Carries out the leader's commands until it says to finish.
pub fn follow(mut end: End, leader: PeerId) -> anyhow::Result<()> {
    let _pinned = cores::pin(Role::Follower);
    let mut buffers = Buffers::default();
    let endpoint = &mut end.endpoint;
    let mut _traces;
    loop {
        match receive_control(endpoint, leader).context("no order came from the leading end")? {
            Command::Batch(batch) => speed::follow(endpoint, leader, batch, &mut buffers)?,
            Command::Stream => {
                let stall = recovery::follow(endpoint, leader)?;
                send_control(endpoint, leader, &stall)?;
            }
            Command::Record(mode) => _traces = Some(mode.begin(endpoint)?),
            Command::Finish => break,
        }
    }
    end.close();
    Ok(())
}
