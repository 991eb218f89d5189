//! Checks on the engines once the faults have healed. Each returns a description of what is wrong, if
//! anything is.

use rerail_core::{Credit, LinkReport, LinkState, PeerId, PeerReport, Storage};

use super::check::Remote;
use super::world::World;

/// Returns the id and the report that the engine of `process` has for `remote`.
fn report_of<S: Storage>(
    world: &World<S>,
    process: usize,
    remote: Remote,
) -> Option<(PeerId, PeerReport)> {
    let engine = world.process(process).engine();
    let matches = |report: &PeerReport| Remote::of(report) == remote;
    engine.peers().find_map(|id| Some((id, engine.peer(id).filter(matches)?)))
}

/// Finds a link between two processes that should be in working order, and is not.
pub(super) fn broken_link<S: Storage>(
    world: &World<S>,
    index: usize,
    remote: Remote,
) -> Option<String> {
    let (process, lives) = (world.process(index), world.env().checker.lives());
    let (engine, (id, report)) = (process.engine(), report_of(world, index, remote)?);
    let works = |link: LinkReport| {
        let connected = process.driver().connections().iter().any(|&(name, end)| {
            (name.link, name.epoch) == (link.link, link.epoch)
                && world.fabric().is_path_alive(world.env(), end)
        });
        connected && matches!(link.state, LinkState::Carrying | LinkState::Standby)
    };
    // One link is enough where another peer has them all (rule N2), or where connections are short (rule N5).
    let is_sentry = |other: PeerId| {
        engine.peer(other).is_some_and(|it| it.host == report.host)
            && engine.links(other).next().is_some()
            && engine.links(other).all(works)
    };
    let is_short =
        |process| world.env().scenario.peers[lives.peer_of(process)].descriptors.is_some();
    let is_covered = report.host.is_some() && engine.peers().any(is_sentry);
    if (is_covered || lives.living().any(is_short)) && engine.links(id).any(works) {
        return None;
    }
    let link = engine.links(id).find(|&link| !works(link))?;
    Some(format!("process {index} still has {link:?}"))
}

/// Finds an engine that has a deadline or a dial, though it has no work.
pub(super) fn busy_engine<S: Storage>(world: &World<S>) -> Option<String> {
    let lives = world.env().checker.lives();
    // A peer that does not listen keeps its links up for good (rule H2).
    let listens = |process: usize| lives.settings(process).listens;
    let may_idle = |&process: &usize| {
        let mut others = lives.partners(process).filter(|remote| remote.process != process);
        others.all(|remote| listens(process) && listens(remote.process))
    };
    // An engine cannot tell a peer that has gone from one that is unable to dial it (rule R11).
    let seeks_lost_peer = |process: usize| {
        let engine = world.process(process).engine();
        engine.peers().any(|id| {
            let has_gone = |peer: PeerReport| {
                let remote = Remote::of(&peer);
                let is_open = peer.end.is_none() && !lives.has_closed(process, remote);
                is_open && !lives.are_partners(process, remote)
            };
            let is_down =
                |link: LinkReport| !matches!(link.state, LinkState::Carrying | LinkState::Standby);
            engine.peer(id).is_some_and(has_gone)
                && engine.links(id).any(|link| link.has_been_up)
                && engine.links(id).all(is_down)
        })
    };
    lives.living().filter(may_idle).filter(|&process| !seeks_lost_peer(process)).find_map(|index| {
        let process = world.process(index);
        let mut connections = process.driver().connections().iter();
        let dial = connections.find(|&&(_, end)| !world.fabric().end(end).socket().is_up());
        let deadline = process.engine().deadline();
        (deadline.is_some() || dial.is_some())
            .then(|| format!("process {index} has the deadline {deadline:?} and the dial {dial:?}"))
    })
}

/// Finds something that an engine or its driver holds, though all requests are complete.
pub(super) fn leak<S: Storage>(world: &World<S>) -> Option<String> {
    world.env().checker.lives().living().find_map(|index| {
        leaked_slot(world, index)
            .or_else(|| leaked_link(world, index))
            .or_else(|| leaked_credit(world, index))
    })
}

fn leaked_slot<S: Storage>(world: &World<S>, index: usize) -> Option<String> {
    let (engine, driver) = (world.process(index).engine(), world.process(index).driver());
    let reports = engine.peers().filter_map(|id| engine.peer(id));
    let reserved = reports.fold(Credit::default(), |mut sum, peer| {
        sum.envelopes += peer.reserved.envelopes;
        sum.bytes += peer.reserved.bytes;
        sum
    });
    let (usage, regions, stashed) =
        (engine.usage(), driver.exposed_regions(), driver.stashed_bytes());
    let is_empty = [usage.sends, usage.messages, usage.chunks, usage.regions] == [0; 4]
        && (usage.inline_frames, usage.inline_bytes) == (0, 0)
        && usage.receives as usize == world.env().checker.posted_count(index)
        && usage.reserved == reserved
        && regions == 0
        && stashed == 0;
    (!is_empty).then(|| format!("process {index}: {usage:?}, {regions} regions, {stashed} bytes"))
}

fn leaked_link<S: Storage>(world: &World<S>, index: usize) -> Option<String> {
    let (engine, lives) = (world.process(index).engine(), world.env().checker.lives());
    let mut links = engine.peers().flat_map(|id| engine.links(id));
    if let Some(link) = links.find(|link| link.bytes_in_flight > 0) {
        return Some(format!("process {index} has {link:?}"));
    }
    let is_removed = |&id: &PeerId| {
        engine.peer(id).is_some_and(|peer| lives.has_removed(index, Remote::of(&peer)))
    };
    let link = engine.peers().filter(is_removed).flat_map(|id| engine.links(id)).next()?;
    Some(format!("process {index} keeps {link:?} of a removed peer"))
}

/// Finds a peer whose credit an engine counts differently from the peer itself.
fn leaked_credit<S: Storage>(world: &World<S>, index: usize) -> Option<String> {
    let (engine, lives) = (world.process(index).engine(), world.env().checker.lives());
    engine.peers().filter_map(|id| engine.peer(id)).find_map(|peer| {
        let (remote, nothing) = (Remote::of(&peer), Credit::default());
        let theirs = report_of(world, remote.process, remote.reversed(index));
        let credit = theirs.as_ref().map_or(nothing, |(_, report)| report.credit);
        let agrees = peer.stored == nothing
            && (peer.end.is_none() || peer.reserved == nothing)
            && (!lives.are_partners(index, remote) || (peer.granted == credit && !peer.suspended));
        (!agrees).then(|| format!("process {index} has {peer:?}, which has {theirs:?}"))
    })
}
