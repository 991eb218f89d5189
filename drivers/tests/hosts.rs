//! Several peers on one host, which here is loopback.

mod common;

use std::time::{Duration, Instant};

use common::{PATIENCE, TWO_RAILS, config, pattern};
use rerail_drivers::{Endpoint, LinkState, Message, PeerId, Selector};

const PEERS: usize = 6;

struct Star {
    hub: Endpoint,
    /// Each with what the hub calls it, and what it calls the hub.
    leaves: Vec<(Endpoint, PeerId, PeerId)>,
}

impl Star {
    fn new() -> Self {
        let mut hub = Endpoint::open(config(TWO_RAILS)).unwrap();
        let mut leaves: Vec<_> =
            (0..PEERS).map(|_| Endpoint::open(config(TWO_RAILS)).unwrap()).collect();
        let cards: Vec<_> = leaves.iter().map(Endpoint::card).collect();
        // Each knows all, as a rank does.
        for leaf in &mut leaves {
            cards.iter().for_each(|card| _ = leaf.add_peer(card).unwrap());
        }
        let introduce = |mut leaf: Endpoint| {
            let (to_leaf, to_hub) = (hub.add_peer(&leaf.card()), leaf.add_peer(&hub.card()));
            (leaf, to_leaf.unwrap(), to_hub.unwrap())
        };
        let leaves = leaves.into_iter().map(introduce).collect();
        Self { hub, leaves }
    }

    #[track_caller]
    fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert!(began.elapsed() < PATIENCE, "stuck: {}", self.hub.dump());
            self.hub.poll();
            self.leaves.iter_mut().for_each(|leaf| leaf.0.poll());
        }
    }

    /// Passes a message from the hub to a leaf, which takes it from any source.
    fn pass(&mut self, leaf: usize, len: usize) {
        let receive = self.leaves[leaf].0.receive(Selector::any_source(1), vec![0; len]).unwrap();
        let send = self.hub.send(Message::new(self.leaves[leaf].1, 1), pattern(1, len)).unwrap();
        self.until(|star| star.hub.is_complete(&send) && star.leaves[leaf].0.is_complete(&receive));
        assert!(self.leaves[leaf].0.wait(receive).bytes() == self.hub.wait(send).buffer);
    }

    /// Returns how many links to each leaf carry data.
    fn carriers(&self) -> Vec<usize> {
        let carriers =
            |peer| self.hub.links(peer).filter(|link| link.state == LinkState::Carrying).count();
        self.leaves.iter().map(|leaf| carriers(leaf.1)).collect()
    }
}

#[test]
fn n2_one_peer_has_all_links_up_and_the_others_a_second_only_for_large_messages() {
    let mut star = Star::new();
    let wait_for = |&(_, peer, _): &_| star.hub.receive(Selector::new(peer, 2), vec![0]).unwrap();
    let _waiting: Vec<_> = star.leaves.iter().map(wait_for).collect();
    star.until(|star| star.carriers().contains(&2) && !star.carriers().contains(&0));
    (0..PEERS).for_each(|leaf| star.pass(leaf, 100));
    // A leaf that made the hub its sentry would bring all its links up within this time.
    let passed = Instant::now();
    star.until(|_| passed.elapsed() > Duration::from_millis(600));
    assert_eq!(star.carriers().iter().sum::<usize>(), PEERS + 1, "{}", star.hub.dump());

    let covered = star.carriers().iter().position(|&links| links == 1).unwrap();
    star.pass(covered, 1 << 20);
    star.until(|star| star.carriers()[covered] == 2);
}

#[test]
fn peers_with_other_devices_under_the_same_numbers_share_no_host() {
    let mut hub = Endpoint::open(config(TWO_RAILS)).unwrap();
    let other = &["tcp:127.0.0.2", "tcp:127.0.0.1"];
    let peers = [TWO_RAILS, other, TWO_RAILS, other, &["tcp:127.0.0.3"]]
        .map(|rails| hub.add_peer(&Endpoint::open(config(rails)).unwrap().card()).unwrap());
    let hosts = peers.map(|peer| hub.peer(peer).unwrap().host.map(|host| host.0));
    assert_eq!(hosts, [Some(0), Some(1), Some(0), Some(1), None]);
}

#[test]
fn the_first_peer_on_a_host_shares_it_only_where_many_are_expected() {
    let card = Endpoint::open(config(TWO_RAILS)).unwrap().card();
    let is_shared = [1, 2, 3].map(|processes| {
        let mut config = config(TWO_RAILS);
        config.processes_per_host = processes;
        let mut hub = Endpoint::open(config).unwrap();
        let peer = hub.add_peer(&card).unwrap();
        hub.peer(peer).unwrap().host.is_some()
    });
    assert_eq!(is_shared, [false, false, true]);
}

#[test]
fn an_endpoint_that_is_dropped_delivers_the_sends_that_were_complete() {
    const MESSAGES: u64 = 2000;
    let [mut sender, mut receiver] = [(); 2].map(|()| Endpoint::open(config(TWO_RAILS)).unwrap());
    let peer = sender.add_peer(&receiver.card()).unwrap();
    let receiving = std::thread::spawn(move || {
        (0..MESSAGES).all(|number| {
            let receive = receiver.receive(Selector::any_source(1), vec![0; 1000]).unwrap();
            let received = receiver.wait_timeout(receive, Duration::from_secs(10));
            received.is_ok_and(|received| received.bytes() == pattern(number, 1000))
        })
    });
    (0..MESSAGES).for_each(|number| {
        sender.send_copy(Message::new(peer, 1), &pattern(number, 1000)).unwrap()
    });
    drop(sender);
    assert!(receiving.join().unwrap());
}
