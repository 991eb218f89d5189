//! What the log says of a fault, and that it says nothing of one lost packet.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rerail_drivers::{Message, Selector};

use crate::guest::{self, Kind};
use crate::hooks;
use crate::job::{Job, pattern};
use crate::log::Log;

pub fn a_lost_packet_restarts_no_link(kind: Kind) {
    // That is 2 s, so the adapter's own timeout cannot be what saves a link.
    hooks::MIN_TIMEOUT.store(19, Relaxed);
    let mut job = Job::new(kind.config("a"), &[kind.config("b")]);
    job.settle();
    job.rail("lose b0");
    job.until_all_links_work();
    assert!(hooks::shortest_timeout() >= 19);
    let (log, (to_peer, to_hub)) = (Log::capture(), job.names());
    let epochs = |job: &Job| job.links("").iter().map(|link| link.epoch).collect::<Vec<_>>();
    let (before, gaps) = (epochs(&job), || guest::counter("b0", "out_of_seq_request"));

    // While a receive waits, only keepalives flow, and nothing else follows one that is lost.
    let waiting = job.ends[1].receive(Selector::new(to_hub, 1), Vec::new()).unwrap();
    let enough = gaps() + 3;
    job.until("keepalives are lost", |job| gaps() >= enough || epochs(job) != before);
    for round in 0..12 {
        let bytes = pattern(round, [8, 40_000][round as usize % 2]);
        let receive = job.ends[1].receive(Selector::new(to_hub, 0), vec![0; bytes.len()]).unwrap();
        let send = job.ends[0].send(Message::new(to_peer, 0), bytes.to_vec()).unwrap();
        assert!(job.finish(1, receive).bytes() == bytes);
        assert_eq!(job.finish(0, send).result, Ok(()));
    }
    assert_eq!((epochs(&job), log.lines(&["link down"])), (before, Vec::new()));
    drop((waiting, job));
    assert!(guest::packets_dropped("b0") >= 3);
    guest::rail("pass b0");
}

pub fn the_log_gives_the_cause(kind: Kind) {
    let log = Log::capture();
    let mut job = Job::new(kind.config("a"), &[kind.config("b")]);
    job.rail("drop a0 b0");
    job.until("the stall is explained", |_| log.has(&["the far adapter does not acknowledge"]));
    let unanswered = match kind {
        Kind::Verbs => &["no answer to the datagrams sent to 10.77.0.", "(RoCE v2)"][..],
        Kind::UdaplCma => &["no answer to the connection request"],
        // The dial takes another network, and it is the handshake that does not get through.
        Kind::UdaplScm => &["the far adapter does not acknowledge"],
    };
    job.until("the dial is explained", |_| log.has(unanswered));
    job.rail("pass a0 b0");
    job.until_all_links_work();
    assert!(!log.has(&["its port is down"]));
    job.rail("down a0 b0");
    job.until("the port is blamed", |_| log.has(&["its port is down"]));
    guest::rail("up a0 b0");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn the_log_gives_the_status_of_failed_work() {
    let (_guest, log) = (guest::enter(), Log::capture());
    let [hub, peer] = ["a0", "b0"].map(|end| {
        let mut config = Kind::Verbs.on(end);
        // The adapter must be the first to give the link up.
        config.settings.silence_timeout = Duration::from_secs(600);
        config
    });
    let mut job = Job::new(hub, &[peer]);
    job.rail("drop b0");
    job.until("the status is logged", |_| {
        log.has(&["transport retry counter exceeded (status 12"])
    });
    guest::rail("pass b0");
}
