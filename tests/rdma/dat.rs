//! What is special to DAT: its registry, its dispatchers, and the ways of libdapl.

use std::collections::HashSet;
use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use rerail_drivers::{Config, Endpoint, LinkState, Message, RailId, Selector, find_rails};
use serde_json::Value;

use crate::guest::{self, Kind, kernel_objects};
use crate::hooks;
use crate::job::{Job, pattern};
use crate::process::{Process, rerail, wait_until};

/// The ports of 127.0.0.1 on which anything listens.
fn listening() -> HashSet<u16> {
    let port = |row: &str| {
        let words: Vec<_> = row.split_whitespace().collect();
        let port = words[1].strip_prefix("0100007F:").filter(|_| words[3] == "0A")?;
        u16::from_str_radix(port, 16).ok()
    };
    fs::read_to_string("/proc/net/tcp").unwrap().lines().filter_map(port).collect()
}

/// An endpoint on scm, and the TCP port of its service point.
fn open_scm() -> (Endpoint, u16) {
    let before = listening();
    let endpoint = Endpoint::open(Kind::UdaplScm.on("a0")).unwrap();
    (endpoint, *listening().difference(&before).next().unwrap())
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn the_registry_is_listed_with_reasons_and_in_silence() {
    let _guest = guest::enter();
    let entry = |name: &str, library: &str, device: &str| {
        format!("{name} u2.0 nonthreadsafe default {library} dapl.2.0 \"{device}\" \"\"\n")
    };
    let mut text: String =
        (0..200).map(|it| entry(&format!("x{it}"), "libdaploscm.so.2", "mlx4_0 1")).collect();
    text += &entry("loopback", "libdaplofa.so.2", "lo 0");
    text += &entry("vendor", "libnone.so", "card 0");
    text += &entry("first", "libdaplofa.so.2", "a0 0");
    text += &entry("twin", "libdaploscm.so.2", "rxe_a0 1");
    text += &entry("other", "libdaploscm.so.2", "rxe_a1 1");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();

    let list = |rails: &str| {
        let mut command = rerail("rails --json");
        command.env("DAT_OVERRIDE", file.path()).env("RERAIL_RAILS", rails);
        let printed = Process::start(&mut command).exits(0);
        assert_eq!(printed.stderr, "");
        let report: Value = serde_json::from_str(&printed.stdout).unwrap();
        move |name: &str| {
            let mut rails = report["rails"].as_array().unwrap().iter();
            let rail = rails.find(|rail| rail["name"] == format!("udapl:{name}"));
            rail.map_or("unlisted", |rail| rail["problem"].as_str().unwrap_or("usable")).to_owned()
        }
    };
    let state = list("udapl");
    assert_eq!(state("x199"), "its device is absent");
    assert_eq!(state("loopback"), "it cannot be opened: dat_ia_open gave DAT_INVALID_ADDRESS");
    assert!(state("vendor").starts_with("it cannot be opened: dat_ia_open gave DAT_"));
    let names = ["first", "twin", "other"];
    assert_eq!(names.map(state), ["usable", "udapl:first has the same port", "usable"]);
    assert_eq!(names.map(list("udapl,^udapl:first")), ["unlisted", "usable", "usable"]);
    assert!(list("^tcp")("first").starts_with("the verbs driver serves its port"));

    let mut config = Config::default();
    (config.rails, config.rdma.max_rails) = (vec!["udapl".parse().unwrap()], 1);
    let endpoint = Endpoint::open(config).unwrap();
    assert_eq!([0, 1].map(|rail| endpoint.rail_name(RailId(rail))), [Some("udapl:cma_a0"), None]);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn dispatchers_grow_with_the_peers_and_wake_a_sleeper() {
    const PEERS: usize = 14;
    let _guest = guest::enter();
    let mut hub = Endpoint::open(Kind::UdaplScm.on("a0")).unwrap();
    let mut peers = Vec::new();
    let [before] = kernel_objects(["cq"]);
    for _ in 0..PEERS {
        let mut peer = Endpoint::open(Kind::UdaplScm.on("b0")).unwrap();
        let to_hub = peer.add_peer(&hub.card()).unwrap();
        peer.send_copy(Message::new(to_hub, 0), b"hello").unwrap();
        let receive = hub.receive(Selector::any_source(0), vec![0; 8]).unwrap();
        peers.push((peer, to_hub));
        wait_until("it arrives", || {
            peers.iter_mut().for_each(|(peer, _)| peer.poll());
            hub.poll();
            hub.is_complete(&receive)
        });
    }
    // Each peer has one, and the hub more than one.
    assert!(kernel_objects(["cq"])[0] >= before + PEERS as u64 + 2);
    for (tag, (peer, to_hub)) in (1..).zip(&mut peers) {
        let receive = hub.receive(Selector::any_source(tag), vec![0; 8]).unwrap();
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| hub.wait_timeout(receive, Duration::from_secs(40)));
            peer.send_copy(Message::new(*to_hub, tag), b"again").unwrap();
            wait_until("it arrives", || {
                peer.poll();
                sleeper.is_finished()
            });
            assert_eq!(sleeper.join().unwrap().ok().unwrap().bytes(), b"again");
        });
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn dials_to_a_peer_that_computes_do_not_pile_up() {
    let _guest = guest::enter();
    for kind in [Kind::UdaplScm, Kind::UdaplCma] {
        let unused = kernel_objects(["qp", "pd"]);
        let [mut caller, mut busy] = ["a0", "b0"].map(|end| Endpoint::open(kind.on(end)).unwrap());
        let peer = caller.add_peer(&busy.card()).unwrap();
        let mut send = caller.send(Message::new(peer, 0), vec![7; 100_000]).unwrap();
        while caller.links(peer).all(|link| link.counters.dials < 8) {
            send = caller.wait_timeout(send, Duration::from_millis(100)).unwrap_err();
        }
        let receive = busy.receive(Selector::any_source(0), vec![0; 100_000]).unwrap();
        wait_until("it arrives, and only its link is left", || {
            let queues = [&mut caller, &mut busy].map(|end| {
                end.poll();
                end.driver_counters().find(|counter| counter.1 == "queues").unwrap().2
            });
            caller.is_complete(&send) && busy.is_complete(&receive) && queues == [1, 1]
        });
        assert_eq!(busy.wait(receive).bytes(), [7; 100_000]);
        drop((caller, busy));
        assert_eq!(kernel_objects(["qp", "pd"]), unused, "{kind:?}");
    }
}

/// Opens two endpoints on cma. The first has dialled the second, which has not polled.
fn with_a_waiting_dial() -> (Endpoint, Endpoint) {
    let [mut caller, called] = [("a0", 1), ("b0", 2)].map(|(end, id)| {
        let mut config = Kind::UdaplCma.on(end);
        config.id = Some(id);
        Endpoint::open(config).unwrap()
    });
    let peer = caller.add_peer(&called.card()).unwrap();
    let send = caller.send(Message::new(peer, 0), vec![7; 100_000]).unwrap();
    caller.wait_timeout(send, Duration::from_millis(300)).unwrap_err();
    (caller, called)
}

/// The cma provider would lose a queue pair, and with it a completion queue.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_endpoint_that_is_dropped_accepts_no_withdrawn_dial() {
    let _guest = guest::enter();
    let unused = kernel_objects(["qp", "cq"]);
    let (caller, called) = with_a_waiting_dial();
    drop(caller);
    // The withdrawal takes a moment to cross the rail.
    thread::sleep(Duration::from_millis(100));
    drop(called);
    assert_eq!(kernel_objects(["qp", "cq"]), unused);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_endpoint_that_is_dropped_delivers_to_a_caller_that_has_waited() {
    let _guest = guest::enter();
    let (mut caller, mut called) = with_a_waiting_dial();
    let peer = called.add_peer(&caller.card()).unwrap();
    called.send_copy(Message::new(peer, 1), b"last").unwrap();
    let receive = caller.receive(Selector::any_source(1), vec![0; 4]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| drop(called));
        let received = caller.wait_timeout(receive, Duration::from_secs(10));
        assert_eq!(received.ok().unwrap().bytes(), b"last");
    });
}

/// libdapl would write to freed memory. In another job, a caller hangs up as early as it can.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn no_caller_hangs_up_while_it_is_being_accepted() {
    let _guest = guest::enter();
    hooks::SLOW_ACCEPT.store(true, Relaxed);
    let [mut caller, mut called] = [("a0", 1), ("b0", 2)].map(|(end, job)| {
        let mut config = Kind::UdaplCma.on(end);
        config.settings.job = job;
        Endpoint::open(config).unwrap()
    });
    let peer = caller.add_peer(&called.card()).unwrap();
    caller.send_copy(Message::new(peer, 0), &[]).unwrap();
    let ended = || hooks::ENDED_WHILE_ACCEPTING.lock().unwrap().clone();
    wait_until("three dials are accepted", || {
        caller.poll();
        called.poll();
        ended().len() >= 3
    });
    assert_eq!(ended()[..3], [false; 3]);
}

/// On a cut rail, libdapl waits for the far end before it destroys a queue pair.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn the_event_loop_frees_no_endpoint() {
    let _guest = guest::enter();
    let mut job = Job::new(Kind::UdaplCma.config("a"), &[Kind::UdaplCma.config("b")]);
    let (before, here) = (hooks::DESTROYED.load(Relaxed), hooks::DESTROYED_HERE.get());
    job.rail("drop a0 b0");
    job.until("both ends are freed", |_| hooks::DESTROYED.load(Relaxed) >= before + 2);
    job.deliver(11);
    assert_eq!(hooks::DESTROYED_HERE.get(), here);
    guest::rail("pass a0 b0");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_adapter_that_vanishes_is_opened_again() {
    let _guest = guest::enter();
    let mut job = Job::new(Kind::UdaplScm.config("a"), &[Kind::UdaplScm.config("b")]);
    job.rail("unplug b0");
    job.until("the link is given up", |job| job.links("a0")[0].state != LinkState::Carrying);
    job.deliver(11);
    // This fails while the old device is open.
    job.rail("plug b0");
    job.deliver_over("a0");
    job.settle();
}

/// libdapl would give its request to a service point that has been freed.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn closing_hangs_up_on_a_silent_caller() {
    let _guest = guest::enter();
    let _keeps_the_adapter_open = open_scm();
    let (endpoint, port) = open_scm();
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    let mut caller = TcpStream::connect(("127.0.0.1", port)).unwrap();
    wait_until("the provider lets it in", || descriptors() == before + 2);
    drop(endpoint);
    caller.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    assert_eq!(caller.read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_child_disturbs_no_link_and_is_told_why_it_gets_none() {
    let _guest = guest::enter();
    let mut job = Job::new(Kind::UdaplCma.config("a"), &[Kind::UdaplCma.config("b")]);
    let (scm, port) = open_scm();
    let is_listener = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: it is only asked for its address.
        let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        let address = socket2::SockRef::from(&socket).local_addr().ok();
        address.and_then(|it| it.as_socket()).is_some_and(|it| it.port() == port)
    };
    let has_listener = || fs::read_dir("/proc/self/fd").unwrap().flatten().any(is_listener);
    assert!(has_listener());
    // SAFETY: the child must take no lock that another thread may hold, which is what is tested.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let is_private = !has_listener();
        drop((job, scm));
        let config = Kind::UdaplCma.on("a0");
        let problem = find_rails(&config).ok().and_then(|mut rails| rails.pop()?.problem);
        let is_told = problem.is_some_and(|problem| problem.contains("after a fork"))
            && Endpoint::open(config).is_err();
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(i32::from(!is_private) | i32::from(!is_told) << 1) };
    }
    let mut status = -1;
    // SAFETY: it writes one number.
    job.until(
        "the child ends",
        |_| unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == child,
    );
    assert_eq!(status, 0);
    job.settle();
    // The job's own messages can each fit in one chunk, and then the second rail may get none.
    let long = pattern(0, 8 << 20);
    let ((to_peer, to_hub), before) = (job.names(), [job.bytes("a0"), job.bytes("a1")]);
    job.until("both rails carry", |job| {
        let receive = job.ends[0].receive(Selector::new(to_peer, 0), vec![0; long.len()]).unwrap();
        let send = job.ends[1].send(Message::new(to_hub, 0), long.to_vec()).unwrap();
        assert!(job.finish(0, receive).bytes() == long);
        assert_eq!(job.finish(1, send).result, Ok(()));
        job.bytes("a0") > before[0] && job.bytes("a1") > before[1]
    });
}
