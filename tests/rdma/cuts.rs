//! Traffic through faults.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rerail_drivers::{Endpoint, LinkState, Message, Methods, PeerEnd, RequestError, Selector};

use crate::guest::{self, Kind};
use crate::hooks;
use crate::job::{Job, pattern};

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The guest's commands for it, and for its repair.
    Rail(&'static str, &'static str),
    ForcedError(&'static str),
}

/// One way of setting the driver up.
#[derive(Clone, Copy, Debug)]
struct Setting {
    methods: Methods,
    ring: bool,
    shared: bool,
}

/// Each end is struck in some setting.
fn faults(kind: Kind, methods: Methods) -> Vec<Fault> {
    use Fault::{ForcedError, Rail};
    let [down, drop, error, unplug] = match methods {
        Methods::PUT => [
            Rail("down a0", "up a0"),
            Rail("drop a0 b0", "pass a0 b0"),
            ForcedError("b0"),
            Rail("unplug b0", "plug b0"),
        ],
        // With a drop at one end, some sends that fail have arrived.
        _ => [
            Rail("down b0", "up b0"),
            Rail("drop a0", "pass a0"),
            ForcedError("a0"),
            Rail("unplug a0", "plug a0"),
        ],
    };
    [down, drop, error].into_iter().chain((kind == Kind::Verbs).then_some(unplug)).collect()
}

pub fn traffic_survives_every_fault(kind: Kind) {
    for methods in [Methods::PUT, Methods::GET] {
        for (ring, shared) in [(true, true), (false, false), (true, false), (false, true)] {
            // The short form has each value of each setting. libdapl has no shared receive queues.
            let short = ring == shared && ring == (methods == Methods::GET);
            if short || (guest::is_full() && (kind == Kind::Verbs || ring == shared)) {
                survive(kind, Setting { methods, ring, shared });
            }
        }
    }
}

fn survive(kind: Kind, setting: Setting) {
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = kind.config(side);
        (config.rdma.methods, config.rdma.shared_receives) = (setting.methods, setting.shared);
        config.rdma.rings = setting.ring.into();
        config
    });
    let (moved, unused) = if setting.methods == Methods::PUT {
        ("bytes_put", "bytes_got")
    } else {
        ("bytes_got", "bytes_put")
    };
    let mut job = Job::new(hub, &[peer]);
    for fault in faults(kind, setting.methods) {
        println!("{setting:?}, {fault:?}");
        carries_by_rdma(&mut job, moved);
        let epoch = job.links("a0")[0].epoch;
        match fault {
            Fault::Rail(cut, mend) => {
                job.rail(cut);
                job.until("the link is given up", |job| {
                    matches!(
                        job.links("a0")[0].state,
                        LinkState::Down | LinkState::Dialling | LinkState::MappedOut
                    )
                });
                let before = (job.bytes("a0"), job.counter(moved));
                job.deliver(22);
                assert_eq!(job.bytes("a0"), before.0, "the rail is not cut");
                assert!(job.counter(moved) > before.1);
                job.rail(mend);
            }
            Fault::ForcedError(end) => hooks::force_error(end),
        }
        job.until("the link is made anew", |job| job.links("a0")[0].epoch > epoch);
        job.until_all_links_work();
    }
    carries_by_rdma(&mut job, moved);
    if setting.ring {
        job.until("a ring is used", |job| job.counter("ring_packets") > 0);
    }
    job.settle();
    assert_eq!((job.counter(unused), job.counter("ring_packets") > 0), (0, setting.ring));
    assert_eq!(job.counter("shared_queues") > 0, setting.shared && kind == Kind::Verbs);
}

/// With the other rail out of use, so that the count of RDMA is the first one's.
fn carries_by_rdma(job: &mut Job, moved: &str) {
    let other = job.links("a1")[0].local;
    job.ends[0].map_out(other, None).unwrap();
    job.deliver(1);
    let before = (job.bytes("a0"), job.counter(moved));
    job.until("the rail carries by RDMA", |job| {
        job.bytes("a0") > before.0 + 300_000 && job.counter(moved) > before.1 + 200_000
    });
    job.ends[0].map_in(other, None).unwrap();
    job.until_all_links_work();
}

pub fn tcp_stands_in(kind: Kind) {
    const LONG: usize = 16 << 20;
    let [hub, peer] = ["a", "b"].map(|side| guest::with_tcp(kind.config(side)));
    let (mut job, by_rdma) = (Job::new(hub, &[peer]), |job: &Job| job.counter("bytes_got"));
    job.settle();
    job.until_all_links_work();
    let ((to_peer, to_hub), before) = (job.names(), (by_rdma(&job), job.bytes("tcp")));
    let receive = job.ends[1].receive(Selector::new(to_hub, 0), vec![0; LONG]).unwrap();
    let send = job.ends[0].send(Message::new(to_peer, 0), pattern(0, LONG).to_vec()).unwrap();
    job.until("the message is under way", |job| by_rdma(job) > before.0 + (1 << 20));
    guest::rail("drop a0 b0 a1 b1");
    assert!(job.finish(1, receive).bytes() == pattern(0, LONG));
    assert_eq!(job.finish(0, send).result, Ok(()));
    assert!(job.bytes("tcp") - before.1 > LONG as u64 / 4, "TCP carried {}", job.bytes("tcp"));

    job.flowing = true;
    job.rail("pass a0 b0 a1 b1");
    job.until_all_links_work();
    job.deliver(11);
    // A false alarm in this slow guest can send TCP a little, but not for ever.
    job.until("messages go by RDMA alone", |job| {
        let before = (by_rdma(job), job.bytes("tcp"));
        job.deliver(22);
        by_rdma(job) > before.0 && job.bytes("tcp") == before.1
    });
    job.settle();
}

pub fn three_peers_leave_a_dead_port(kind: Kind) {
    // With these, only the port's event can tell of the fault.
    hooks::PERSISTENT.store(true, Relaxed);
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = kind.config(side);
        config.settings.stall_timeout = Duration::from_secs(600);
        config.settings.silence_timeout = Duration::from_secs(600);
        config
    });
    let mut job = Job::new(hub, &[peer.clone(), peer.clone(), peer]);
    job.deliver(5);
    let down =
        |job: &Job| job.links("a0").iter().filter(|link| link.state != LinkState::Carrying).count();
    assert_eq!((job.links("a0").len(), down(&job)), (3, 0));
    guest::rail("down a0");
    job.until("all three links are down", |job| down(job) == 3);
    job.deliver(11);
    job.settle();
    guest::rail("up a0");
}

/// The rounds of silence are made short.
pub fn a_busy_peer_keeps_its_links(kind: Kind) {
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = kind.config(side);
        config.settings.silence_timeout = Duration::from_millis(600);
        config
    });
    let mut job = Job::new(hub, &[peer]);
    job.settle();
    let (to_peer, to_hub) = job.names();
    let send = job.ends[0].send(Message::new(to_peer, 0), pattern(0, 1 << 20).to_vec()).unwrap();
    let send = job.ends[0].wait_timeout(send, Duration::from_secs(3)).unwrap_err();
    let taken = |name| job.ends[0].detours().find(|path| path.0 == name).unwrap().1;
    assert_eq!((taken("silence_excused") > 0, taken("restart_on_silence")), (true, 0));
    let receive = job.ends[1].receive(Selector::new(to_hub, 0), vec![0; 1 << 20]).unwrap();
    assert!(job.finish(1, receive).bytes() == pattern(0, 1 << 20));
    assert_eq!(job.finish(0, send).result, Ok(()));
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_peer_that_refuses_on_tcp_is_given_up_though_verbs_is_only_silent() {
    let _guest = guest::enter();
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = guest::with_tcp(Kind::Verbs.config(side));
        config.settings.refusal_timeout = Duration::from_secs(2);
        config
    });
    let mut job = Job::new(hub, &[peer]);
    job.settle();
    // With no link, it cannot say that it goes.
    let (to_peer, mut peer) = (job.names().0, job.ends.pop().unwrap());
    let rails: Vec<_> = peer.rails().map(|(rail, _)| rail).collect();
    rails.into_iter().for_each(|rail| peer.map_out(rail, None).unwrap());
    drop(peer);
    let receive = job.ends[0].receive(Selector::new(to_peer, 0), Vec::new()).unwrap();
    let ended = job.ends[0].wait_timeout(receive, Duration::from_secs(60)).unwrap();
    assert_eq!(ended.result, Err(RequestError::PeerEnded(PeerEnd::Refused)));
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_peer_can_be_added_while_the_only_adapter_is_away() {
    let _guest = guest::enter();
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = Kind::Verbs.config(side);
        config.rails.truncate(1);
        config
    });
    let mut job = Job::new(hub, std::slice::from_ref(&peer));
    job.settle();
    job.ends.push(Endpoint::open(peer).unwrap());
    job.rail("unplug a0");
    job.until("the adapter is closed", |job| job.ends[0].rails().count() == 0);
    let card = job.ends[2].card();
    let late = job.ends[0].add_peer(&card).unwrap();
    job.ends[0].send_copy(Message::new(late, 9), b"late").unwrap();
    job.rail("plug a0");
    let receive = job.ends[2].receive(Selector::any_source(9), vec![0; 4]).unwrap();
    assert_eq!(job.finish(2, receive).bytes(), b"late");
    // The first peer hears of the new address too, on that same rail.
    job.flowing = true;
    job.deliver(2);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_ring_is_polled_where_writes_land_in_order() {
    let _guest = guest::enter();
    hooks::IN_ORDER.store(true, Relaxed);
    let mut job = Job::new(Kind::Verbs.config("a"), &[Kind::Verbs.config("b")]);
    for _ in 0..2 {
        let early = job.counter("ring_packets_early");
        job.until("packets are found before their completions", |job| {
            job.counter("ring_packets_early") > early + 50
        });
        hooks::force_error("a0");
    }
    job.deliver(11);
    job.settle();
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn only_so_many_peers_get_a_ring_and_small_frames_share_packets() {
    let _guest = guest::enter();
    let (mut hub, mut peer) = (Kind::Verbs.config("a"), Kind::Verbs.config("b"));
    (hub.rdma.rings, peer.rdma.rings) = (2, 0);
    hub.rails.truncate(1);
    let mut job = Job::new(hub, &[peer.clone(), peer.clone(), peer]);
    job.until("two rings", |job| job.counter("rings") == 2);
    job.deliver(33);
    job.settle();
    assert_eq!(job.counter("rings"), 2);

    let ((to_peer, to_hub), before) =
        (job.names(), ["packets", "posts"].map(|name| job.counter(name)));
    let receives: Vec<_> = (0..2000)
        .map(|tag| job.ends[1].receive(Selector::new(to_hub, tag), vec![0; 64]).unwrap())
        .collect();
    (0..2000).for_each(|tag| {
        job.ends[0].send_copy(Message::new(to_peer, tag), pattern(tag, 64)).unwrap()
    });
    (0..)
        .zip(receives)
        .for_each(|(tag, receive)| assert_eq!(job.finish(1, receive).bytes(), pattern(tag, 64)));
    let (packets, posts) = (job.counter("packets") - before[0], job.counter("posts") - before[1]);
    assert!(packets < 400 && posts < packets, "{packets} packets in {posts} posts");
}

/// The adapter says that the read has succeeded. The job checks every byte that it receives.
pub fn a_read_that_broke_off_is_repeated(kind: Kind) {
    hooks::READS_TO_BREAK.store(3, Relaxed);
    let mut job = Job::start(kind.config("a"), &[kind.config("b")]);
    job.until("three reads have broken off", |_| hooks::READS_TO_BREAK.load(Relaxed) == 0);
    job.settle();
}
