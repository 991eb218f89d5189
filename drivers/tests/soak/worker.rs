//! One of the four processes. Its standard input is a socket, on which it takes orders and answers them.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rerail_drivers::{CallError, Card, Config, Endpoint, Error, LinkState, PeerEnd, RailId};

use crate::footprint;
use crate::job::RAILS;
use crate::report::Report;
use crate::traffic::Traffic;

/// How often it sends, and looks for orders.
const TICK: Duration = Duration::from_millis(10);

#[derive(PartialEq)]
enum Mode {
    Sending,
    Receiving,
    Still,
    Closed,
}

struct Worker {
    traffic: Traffic,
    mode: Mode,
}

pub fn run(rank: u64) {
    let mut config = Config::from_env().unwrap();
    config.id = Some(rank);
    config.rails = ["shm", "tcp", "^tcp:lo"].map(|rail| rail.parse().unwrap()).into();
    // A dial that was cut holds a descriptor at the far end for this long, and each audit waits for those.
    config.settings.patience = Duration::from_secs(3);
    let traffic = Traffic::new(Endpoint::open(config).unwrap());
    let mut worker = Worker { traffic, mode: Mode::Sending };

    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    socket.set_nonblocking(true).unwrap();
    let (mut orders, mut order) = (BufReader::new(&socket), String::new());
    while worker.mode != Mode::Closed {
        worker.tick();
        match orders.read_line(&mut order) {
            Ok(_) => {
                let answer = worker.obey(std::mem::take(&mut order).trim_end());
                answer.inspect(|answer| (&socket).write_all(answer.as_bytes()).unwrap());
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }
    }
}

impl Worker {
    fn tick(&mut self) {
        let end = Instant::now() + TICK;
        if self.mode == Mode::Sending {
            self.traffic.send();
        }
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.traffic.endpoint.sleep(Some(left));
            self.traffic.collect();
            if self.mode != Mode::Still {
                self.traffic.post();
            }
        }
    }

    fn obey(&mut self, order: &str) -> Option<String> {
        let (verb, object) = order.split_once(' ').unwrap_or((order, ""));
        match verb {
            "report" => return Some(self.report()),
            "meet" => object.split(' ').for_each(|card| self.meet(card)),
            "map_out" | "map_in" => self.map(object, verb == "map_out"),
            "send" => self.mode = Mode::Sending,
            "receive" => self.mode = Mode::Receiving,
            "be_still" => {
                self.traffic.cancel_receives();
                self.mode = Mode::Still;
            }
            "dump" => return Some(self.traffic.endpoint.dump().replace('\n', "\t") + "\n"),
            "close" => {
                // Copies for peers that were killed have failed, and a close says so.
                let closed = self.traffic.endpoint.close(crate::job::PATIENCE);
                assert_ne!(closed, Err(PeerEnd::CloseTimedOut));
                self.mode = Mode::Closed;
            }
            _ => panic!("unknown order {order:?}"),
        }
        None
    }

    fn meet(&mut self, card: &str) {
        let bytes: Vec<u8> = card.split(',').map(|byte| byte.parse().unwrap()).collect();
        match self.traffic.endpoint.add_peer(&Card::from_bytes(&bytes).unwrap()) {
            // An end began while its rails were down, or a later incarnation has dialled. Other cards follow.
            Err(
                Error::Unreachable { .. } | Error::Call(CallError::PeerEnded(PeerEnd::Replaced)),
            ) => {}
            added => drop(added.unwrap()),
        }
    }

    /// Its name in [`RAILS`].
    fn rail_name(&self, rail: RailId) -> &'static str {
        let name = self.traffic.endpoint.rail_name(rail).unwrap();
        let place = ["tcp:10.72.0.", "tcp:10.72.1.", "shm"].map(|start| name.starts_with(start));
        RAILS[place.iter().position(|&fits| fits).unwrap()]
    }

    /// A process that began while a rail was down may not have it yet.
    fn map(&mut self, name: &str, out: bool) {
        let mut rails = self.traffic.endpoint.rails().map(|(rail, _)| rail);
        let rail = rails.find(|&rail| self.rail_name(rail) == name);
        drop(rails);
        let map = if out { Endpoint::map_out } else { Endpoint::map_in };
        rail.inspect(|&rail| map(&mut self.traffic.endpoint, rail, None).unwrap());
    }

    /// Its card, and then a [`Report`].
    fn report(&mut self) -> String {
        let mut report = Report::default();
        if self.mode == Mode::Still {
            footprint::measure(&mut report);
        }
        self.traffic.report(&mut report);
        let endpoint = &self.traffic.endpoint;
        for link in endpoint.peers().flat_map(|peer| endpoint.links(peer)) {
            let state = match link.state {
                LinkState::Carrying | LinkState::Standby | LinkState::Stalled => "up",
                LinkState::Probation => continue,
                _ => "down",
            };
            let peer = endpoint.peer(link.peer).unwrap().identity.incarnation;
            report.add(format!("{state}.{}.{peer}", self.rail_name(link.local)), 1);
        }
        endpoint.detours().for_each(|(name, count)| report.add(format!("path.{name}"), count));
        let usage = endpoint.usage();
        let entries = usage.sends + usage.receives + usage.messages + usage.chunks + usage.regions;
        report
            .add("held", u64::from(entries + usage.inline_frames) + endpoint.buffers_held() as u64);
        report.add("peers", endpoint.peers().count() as u64);
        report.add("incarnation", endpoint.card().identity().incarnation);
        let card = endpoint.card().to_bytes().map(|byte| byte.to_string()).join(",");
        format!("{card} {report}\n")
    }
}
