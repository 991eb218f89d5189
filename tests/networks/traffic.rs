//! Two endpoints, and messages between them whose every byte is checked.

use rerail_drivers::{Endpoint, Message, PeerId, Selector};

use crate::lab::{PATIENCE, wait_until};
use crate::node::Node;
use crate::topology::Hosts;

pub const MIB: usize = 1 << 20;

/// Returns bytes that differ with their place and with `seed`.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let word = |index: u64| (index ^ seed << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    let mut bytes: Vec<u8> = (1..=len.div_ceil(8) as u64).flat_map(word).collect();
    bytes.truncate(len);
    bytes
}

pub fn the_peer(endpoint: &Endpoint) -> PeerId {
    endpoint.peers().next().expect("it has a peer")
}

/// Gives an endpoint work for its peer, and does not wait for that.
pub fn begin_sending(endpoint: &mut Endpoint) {
    endpoint.send_copy(Message::new(the_peer(endpoint), u64::MAX), &[]).unwrap();
}

/// Sends messages of these lengths to the one peer, and waits until it has them.
pub fn send(endpoint: &mut Endpoint, lengths: &[usize]) {
    let peer = the_peer(endpoint);
    let start = |(tag, &len)| endpoint.send(Message::new(peer, tag), pattern(tag, len)).unwrap();
    let requests: Vec<_> = (0..).zip(lengths).map(start).collect();
    for request in requests {
        let sent = endpoint.wait_timeout(request, PATIENCE);
        sent.unwrap_or_else(|_| panic!("a send hangs:\n{}", endpoint.dump())).result.unwrap();
    }
}

/// Receives what [`send`] sends, and checks it.
pub fn receive(endpoint: &mut Endpoint, lengths: &[usize]) {
    let start = |(tag, &len)| endpoint.receive(Selector::any_source(tag), vec![0; len]).unwrap();
    let requests: Vec<_> = (0..).zip(lengths).map(start).collect();
    for ((tag, &len), request) in (0..).zip(lengths).zip(requests) {
        let received = endpoint.wait_timeout(request, PATIENCE);
        let received = received.unwrap_or_else(|_| panic!("a receive hangs:\n{}", endpoint.dump()));
        assert!(received.bytes() == pattern(tag, len), "message {tag} has wrong bytes");
    }
}

#[track_caller]
pub fn pass(from: &Node, to: &Node, lengths: &[usize]) {
    let (sent, expected) = (lengths.to_vec(), lengths.to_vec());
    let receiving = to.start(move |endpoint| receive(endpoint, &expected));
    from.call(move |endpoint| send(endpoint, &sent));
    receiving.recv().expect("all messages arrive intact");
}

pub struct Pair {
    pub a: Node,
    pub b: Node,
}

impl Pair {
    /// Opens an endpoint on each host. They have no card of each other yet.
    pub fn open(hosts: &Hosts) -> Self {
        Self { a: Node::open(&hosts.a), b: Node::open(&hosts.b) }
    }

    /// The same, and they have each other's short cards, as under MPI.
    pub fn introduced(hosts: &Hosts) -> Self {
        Self::open(hosts).swap_short_cards()
    }

    pub fn swap_short_cards(self) -> Self {
        self.a.add(self.b.short_card());
        self.b.add(self.a.short_card());
        self
    }

    /// Passes small and large messages each way.
    #[track_caller]
    pub fn exchange(&self) {
        const LENGTHS: [usize; 5] = [8, 2 * MIB, 3000, 2 * MIB, 0];
        pass(&self.a, &self.b, &LENGTHS);
        pass(&self.b, &self.a, &LENGTHS);
    }

    /// Exchanges messages until each of these devices, at both hosts, has received and sent a good part of one exchange.
    #[track_caller]
    pub fn assert_carried_by(&self, hosts: &Hosts, devices: impl IntoIterator<Item = usize>) {
        let names: Vec<_> = devices.into_iter().map(|device| format!("eth{device}")).collect();
        let all =
            || hosts.both().into_iter().flat_map(|host| names.iter().flat_map(|it| host.bytes(it)));
        let least = (MIB / names.len()) as u64;
        wait_until(&format!("{names:?} carry data"), || {
            let before: Vec<_> = all().collect();
            self.exchange();
            all().zip(before).all(|(after, before)| after >= before + least)
        });
    }

    /// Shows that all devices carry data, that messages pass while any one is cut, and that it then returns.
    #[track_caller]
    pub fn assert_redundant(&self, hosts: &Hosts) {
        self.assert_carried_by(hosts, 0..hosts.devices);
        for port in ["a0", "b0", "a1", "b1"] {
            hosts.cut(&[port]);
            self.exchange();
            hosts.cut(&[]);
            self.assert_carried_by(hosts, 0..hosts.devices);
        }
    }
}
