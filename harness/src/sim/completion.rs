//! The completion of a receive, which comes as an action or from an inlet.

use rerail_core::{Completion, Envelope, ReceiveId, RequestError, Storage};

use super::host::Host;
use super::outcome::Mark;
use super::peers::Peers;
use super::violation::Checked;

/// Counts and checks the completion of a receive.
pub(super) fn on_received<S: Storage>(
    host: &mut Host<S>,
    peers: &mut Peers,
    done: Completion<ReceiveId, Envelope>,
) -> Checked {
    let mut source = None;
    if let Ok(envelope) | Err(RequestError::Truncated(envelope)) = done.result {
        let remote = *source.insert(peers.remote(host, envelope.source));
        let stats = &mut host.env.stats;
        stats.on_received(host.env.clock.elapsed(), envelope.tag);
        stats.mark_if(done.result.is_err(), Mark::Truncated);
        stats.mark_if(remote.process == host.process, Mark::SentToSelf);
        stats.mark_if(remote.generation > 0, Mark::NewSession);
    }
    let (env, ended) = (&mut *host.env, matches!(done.result, Err(RequestError::PeerEnded(_))));
    env.stats.mark_if(ended && env.checker.waits_for_anyone(done.buffer), Mark::WildcardEnded);
    env.checker.on_received(env.now(), host.process, source, done)
}
