//! Verbs on the ports and adapters that Soft-RoCE is made to stand in for.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use rerail_drivers::{Config, Endpoint, FoundRail, LinkState, find_rails};

use crate::fabric::{self, End, InfiniBand, Model};
use crate::guest::{self, Kind};
use crate::hooks;
use crate::job::Job;
use crate::log::Log;

fn infiniband(ends: &[&str], model: InfiniBand) {
    fabric::set(ends, Model::InfiniBand(model));
}

/// Returns the configurations of `a0` and `b0`.
fn first_rail(adjust: impl Fn(&mut Config)) -> [Config; 2] {
    ["a0", "b0"].map(|end| {
        let mut config = Kind::Verbs.on(end);
        adjust(&mut config);
        config
    })
}

fn only_rail(config: &Config) -> FoundRail {
    let [rail] = find_rails(config).unwrap().try_into().unwrap();
    rail
}

/// Moves messages of all sizes, the large ones by RDMA.
#[track_caller]
fn carries(job: &mut Job) {
    let before = job.counter("bytes_got");
    job.deliver(11);
    job.until("a message goes by RDMA", |job| job.counter("bytes_got") > before);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn eight_ports_on_separate_planes_leave_room_for_tcp() {
    let _guest = guest::enter();
    let four = InfiniBand { ports: 4, ..InfiniBand::default() };
    infiniband(&["a0", "a1", "b1"], four.clone());
    infiniband(&["b0"], InfiniBand { inactive: Some(4), ..four.clone() });
    let [hub, peer] = ["a", "b"].map(|side| Kind::Verbs.config(side)).map(guest::with_tcp);
    let usable = |config| {
        let rails = find_rails(config).unwrap().into_iter();
        rails.filter(|rail| rail.problem.is_none() && rail.address.starts_with("LID")).count()
    };
    assert_eq!([usable(&hub), usable(&peer)], [8, 7]);

    let mut job = Job::start(hub, &[peer]);
    let count =
        |job: &Job, rail, state| job.links(rail).iter().filter(|it| it.state == state).count();
    job.until("each plane has a link, and TCP stands by", |job| {
        (count(job, "verbs", LinkState::Carrying), count(job, "tcp", LinkState::Standby)) == (7, 1)
    });
    let [a0, b0] = ["a0", "b0"].map(End::named);
    assert_eq!([1, 2].map(|plane| a0.reaches_lid(1, b0.lid(plane))), [true, false]);

    infiniband(&["b0"], four);
    job.until("the last plane has a link", |job| count(job, "verbs", LinkState::Carrying) == 8);
    job.rail("drop a0 b0 a1 b1");
    let before = job.bytes("tcp");
    job.deliver(11);
    assert!(job.bytes("tcp") > before);
    job.settle();
    guest::rail("pass a0 b0 a1 b1");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_port_passes_over_partitions_in_which_it_is_limited() {
    let (_guest, log) = (guest::enter(), Log::capture());
    let with_keys = |end, pkeys: &[u16]| {
        infiniband(&[end], InfiniBand { pkeys: pkeys.into(), ..InfiniBand::default() })
    };
    with_keys("a0", &[0x7fff, 0x8012, 0x8034]);
    with_keys("b0", &[0x7fff, 0, 0x0034, 0x8012]);

    let [hub, peer] = first_rail(|config| config.rdma.pkey = Some(0x7fff));
    let mut job = Job::start(hub, &[peer]);
    job.until("two limited members hear nothing of each other", |_| {
        log.has(&["no answer to the datagrams sent to LID", "limited member of partition 0x7fff"])
    });
    drop(job);

    let [hub, peer] = first_rail(|config| config.rdma.pkey = Some(0x34));
    carries(&mut Job::new(hub, &[peer]));
    let [lacking, _] = first_rail(|config| config.rdma.pkey = Some(0x8056));
    assert_eq!(
        only_rail(&lacking).problem.unwrap(),
        "its port is not a member of partition 0x8056"
    );

    let [hub, peer] = first_rail(|_| ());
    let mut job = Job::new(hub, &[peer]);
    carries(&mut job);
    // A subnet manager may fill the table in another order when a port comes back.
    job.rail("down a0");
    with_keys("a0", &[0x7fff, 0x0034, 0x8012]);
    job.rail("up a0");
    carries(&mut job);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_port_that_needs_a_global_header_pairs_with_one_that_does_not() {
    let _guest = guest::enter();
    // The end that dials is the same in both rounds, so each kind of port dials once.
    for [needy, plain] in [["a0", "b0"], ["b0", "a0"]] {
        infiniband(&[needy], InfiniBand { needs_global_header: true, ..InfiniBand::default() });
        infiniband(&[plain], InfiniBand::default());
        let [mut hub, mut peer] = first_rail(|_| ());
        (hub.id, peer.id) = (Some(1), Some(2));
        let mut job = Job::new(hub, &[peer]);
        assert!(!End::named(plain).reaches_lid(1, End::named(needy).lid(1)));
        carries(&mut job);
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_gid_index_for_roce_leaves_infiniband_ports_usable() {
    let _guest = guest::enter();
    infiniband(&["a0", "b0"], InfiniBand::default());
    let [hub, peer] = ["a", "b"].map(|side| {
        let mut config = Kind::Verbs.config(side);
        config.rdma.gid_index = Some(hooks::ipv4_gid_index(End::named(&format!("{side}1"))));
        assert_ne!(config.rdma.gid_index, Some(0), "the InfiniBand port has a GID there");
        config
    });
    let addresses: Vec<_> =
        find_rails(&hub).unwrap().into_iter().map(|rail| rail.address).collect();
    assert_eq!(addresses, ["LID 1, GUID 0x0002c90300000001", "10.77.1.1 (RoCE v2)"]);
    let mut job = Job::new(hub, &[peer]);
    job.deliver_over("a0");
    job.deliver_over("a1");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn with_ipv6_off_no_link_local_v2_gid_is_used() {
    let _guest = guest::enter();
    guest::rail("no-ipv6 a0 b0");
    let listed = fs::read_to_string("/sys/class/infiniband/rxe_a0/ports/1/gids/0").unwrap();
    assert_eq!(listed.trim().parse(), Ok(End::named("a0").link_local_gid()));
    assert!(!fs::read_to_string("/proc/net/if_inet6").unwrap().contains(" a0"));

    assert!(only_rail(&Kind::UdaplScm.on("a0")).problem.unwrap().contains("needs IPv6"));

    fabric::set(&["a0", "b0"], Model::LinkLocal { has_v1: true });
    let [hub, peer] = first_rail(|_| ());
    carries(&mut Job::new(hub.clone(), &[peer]));

    fabric::set(&["a0"], Model::LinkLocal { has_v1: false });
    assert!(only_rail(&hub).problem.unwrap().ends_with("its interface needs an IP address"));
    guest::rail("ipv6 a0 b0");
    assert_eq!(only_rail(&hub).address, "fe80::ff:fe77:1 (RoCE v2)");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn udapl_takes_a_port_that_has_no_datagrams() {
    let _guest = guest::enter();
    *hooks::WITHOUT_DATAGRAMS.lock().unwrap() = ["a0", "b0"].map(End::named).into();
    let problem = only_rail(&Kind::Verbs.on("a0")).problem.unwrap();
    assert_eq!(problem, "its adapter has no datagram queue pairs, so it works only through udapl");

    // A list that only excludes leaves the choice of driver to the defaults.
    let [hub, peer] = ["b", "a"].map(|other| {
        let mut config = Config::default();
        let prefixes = ["verbs:rxe_", "udapl:cma_", "udapl:scm_"].into_iter();
        let others =
            prefixes.flat_map(|prefix| [0, 1].map(|rail| format!("^{prefix}{other}{rail}")));
        config.rails =
            others.chain(["^shm".into(), "^tcp".into()]).map(|it| it.parse().unwrap()).collect();
        config
    });
    let mut job = Job::new(hub, &[peer]);
    let rails: Vec<_> = job.ends[0].rails().map(|(_, name)| name).collect();
    assert_eq!(rails, ["verbs:rxe_a1:1", "udapl:cma_a0"]);
    job.deliver_over("udapl");
    job.deliver_over("verbs");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn all_but_the_ring_is_registered_with_relaxed_ordering() {
    const RING: usize = 16 << 10;
    const MESSAGE: usize = 200_000;
    let _guest = guest::enter();
    for is_refused in [false, true] {
        hooks::REFUSES_RELAXED_ORDERING.store(is_refused, Relaxed);
        let [hub, peer] = first_rail(|_| ());
        let mut job = Job::new(hub, &[peer]);
        carries(&mut job);
        job.until("a ring is used", |job| job.counter("ring_packets") > 0);
        assert_eq!(job.counter("registrations_failed"), 0);
        let regions = std::mem::take(&mut *hooks::REGIONS.lock().unwrap());
        let relaxed =
            |len| regions.iter().filter(|it| it.0 == len).map(|it| it.1).collect::<Vec<_>>();
        assert_eq!([relaxed(RING), relaxed(MESSAGE)], [[false], [!is_refused]]);
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_rail_lists_its_interface_or_else_its_own_port() {
    let _guest = guest::enter();
    for kind in [Kind::Verbs, Kind::UdaplScm, Kind::UdaplCma] {
        assert_eq!(only_rail(&kind.on("a1")).ports, ["a1"]);
    }
    // Sysfs knows no interface for a port that only the model has, as for any InfiniBand port.
    infiniband(&["a0"], InfiniBand { ports: 2, ..InfiniBand::default() });
    assert_eq!(only_rail(&Kind::Verbs.on("a0:2")).ports, ["rxe_a0:2"]);

    let far = Endpoint::open(Kind::Verbs.on("a0:2")).unwrap();
    let error = Endpoint::open(Kind::Verbs.on("b1")).unwrap().add_peer(&far.card()).unwrap_err();
    assert!(error.to_string().contains("verbs at LID 2, GUID 0x0002c90300000002"), "{error}");
}
