//! Builds a scenario from the tables of a file.

use std::time::Duration;

use rerail_core::{Engine, Growable, Identity, Rail, RailId};
use toml::de::DeTable;

use super::error::{Problem, Read};
use super::form::{Form, Keys};
use super::keys::{self, VERSION};
use super::limits::{Load, MOST_PEERS, MOST_RAILS, check_faults, check_peers};
use super::table::{Node, Table, each};
use super::words::{CALLS, FAULTS, RAILS, SEND};
use crate::sim::expect::{Bound, Expectation, catalogue};
use crate::sim::scenario::{Call, Port, Receive, Request, Scenario, Send, Trigger};
use crate::sim::step::Step;
use crate::sim::time::nanos;

pub(super) fn scenario(text: &str) -> Read<Scenario> {
    let document = DeTable::parse(text).map_err(|error| syntax(text, &error))?;
    let mut top = Table::new(document.get_ref(), 0, [0; 2]);
    check_version(&mut top)?;
    let (mut reader, mut peers) = (Reader::default(), 2);
    keys::top(&mut top, &mut reader.scenario);
    top.number("peers", Form::COUNT.within(2, MOST_PEERS), &mut peers);
    let [rails, settings, each_peer, ports, traffic, calls, faults, expect] =
        ["rail", "settings", "peer", "port", "traffic", "call", "fault", "expect"]
            .map(|name| top.get(name).map(each).unwrap_or_default());
    top.finish()?;

    reader.tables(&rails, Reader::rail)?;
    reader.add_peers(peers);
    reader.tables(&settings, Reader::settings)?;
    reader.tables(&each_peer, Reader::peer)?;
    reader.tables(&ports, Reader::port)?;
    reader.check_settings()?;
    let at = each_peer.first().or(settings.first()).map(|node| node.span().start);
    check_peers(&reader.scenario)
        .map_err(|text| Problem::new(top.offset_of("tables").or(at).unwrap_or(0), text))?;
    reader.load = Load::new(&reader.scenario);
    // Calls for the same time are made in the order of the file.
    let mut work: Vec<_> = traffic
        .iter()
        .map(|node| (node, true))
        .chain(calls.iter().map(|node| (node, false)))
        .collect();
    work.sort_by_key(|(node, _)| node.span().start);
    for (&node, is_traffic) in work {
        reader.tables(&[node], if is_traffic { Reader::traffic } else { Reader::call })?;
    }
    reader.tables(&faults, Reader::fault)?;
    reader.tables(&expect, Reader::expect)?;
    Ok(reader.scenario)
}

fn syntax(text: &str, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or_default();
    let found = text.get(span.clone()).unwrap_or_default();
    let hint = if found.contains(['“', '”', '‘', '’']) {
        "; use straight quotes"
    } else if found.starts_with(|c: char| c.is_ascii_digit()) {
        "; sizes and times go in quotes, as in \"4 MiB\""
    } else {
        ""
    };
    Problem::new(span.start, format!("{}{hint}", error.message().trim_end()))
}

/// The version is checked first, as another version may have other keys.
fn check_version(top: &mut Table) -> Read {
    let Some(node) = top.get("version") else {
        return Err(top.missing(&["version"], "a scenario file begins with `version = 1`"));
    };
    match top.amount(&Table::text(node), Form::COUNT) {
        Ok(version) if version == VERSION.into() => Ok(()),
        _ => Err(Problem::new(node.span().start, "this rerail reads only `version = 1`")),
    }
}

#[derive(Default)]
struct Reader<'a> {
    scenario: Scenario,
    /// Each rail has these capabilities at every peer, unless a `port` table changes them.
    capabilities: Vec<Rail>,
    /// The tables that hold settings are kept with their peers, to locate a setting that is refused.
    sources: Vec<(Option<usize>, Table<'a>)>,
    load: Load,
}

impl<'a> Reader<'a> {
    fn tables(&mut self, nodes: &[Node<'a>], read: fn(&mut Self, Table<'a>) -> Read) -> Read {
        let counts = [self.scenario.peers.len(), self.scenario.rails.len()];
        nodes.iter().try_for_each(|node| read(self, Table::of(node, counts)?))
    }

    fn rail(&mut self, mut table: Table<'a>) -> Read {
        let (mut stream, mut count) = (true, 1);
        table.word("kind", RAILS, &mut stream);
        table.number("count", Form::COUNT.within(1, MOST_RAILS as u64), &mut count);
        let mut rail = keys::default_rail(stream);
        keys::rail(&mut table, &mut rail);
        if self.capabilities.len() + count > MOST_RAILS {
            table
                .complain(table.start(), format!("a scenario can have at most {MOST_RAILS} rails"));
        }
        table.finish()?;
        self.scenario.rails.extend(vec![rail.0; count]);
        self.capabilities.extend(vec![rail.1; count]);
        self.sources.push((None, table));
        Ok(())
    }

    fn add_peers(&mut self, peers: usize) {
        if self.capabilities.is_empty() {
            (self.scenario.rails, self.capabilities) =
                [keys::default_rail(true); 2].into_iter().unzip();
        }
        self.scenario.peers = Scenario::new(peers, &self.scenario.rails, Rail::default()).peers;
        let ports = self.scenario.peers.iter_mut().flat_map(|peer| &mut peer.ports);
        ports.for_each(|port| port.capabilities = self.capabilities[port.rail]);
    }

    fn settings(&mut self, mut table: Table<'a>) -> Read {
        let mut peer = self.scenario.peers[0].clone();
        keys::settings(&mut table, &mut peer);
        table.finish()?;
        self.scenario.peers.fill(peer);
        self.sources.push((None, table));
        Ok(())
    }

    fn needed(table: &mut Table<'a>, key: &'static str, form: Form) -> usize {
        let mut number = 0;
        table.number(key, form, &mut number);
        if table.offset_of(key).is_none() {
            table.complain(table.start(), format!("this table needs a `{key}`"));
        }
        number
    }

    fn peer(&mut self, mut table: Table<'a>) -> Read {
        let id = Self::needed(&mut table, "id", Form::PEER);
        let peer = &mut self.scenario.peers[id];
        if let Some(rails) = table.list::<usize>("rails", Form::RAIL) {
            if (1..rails.len()).any(|later| rails[..later].contains(&rails[later])) {
                table.complain(
                    table.offset_of("rails").unwrap_or(0),
                    "`rails`: a rail is named twice",
                );
            }
            peer.ports = rails
                .into_iter()
                .map(|rail| Port { rail, capabilities: self.capabilities[rail] })
                .collect();
        }
        keys::settings(&mut table, peer);
        table.finish()?;
        self.sources.push((Some(id), table));
        Ok(())
    }

    fn port(&mut self, mut table: Table<'a>) -> Read {
        let peer = Self::needed(&mut table, "peer", Form::PEER);
        let rail = Self::needed(&mut table, "rail", Form::RAIL);
        let mut capabilities = self.scenario.capabilities(peer, rail);
        keys::capabilities(&mut table, &mut capabilities);
        table.finish()?;
        let port = self.scenario.peers[peer].ports.iter_mut().find(|port| port.rail == rail);
        port.ok_or_else(|| {
            Problem::new(table.start(), format!("peer {peer} is not on rail {rail}"))
        })?
        .capabilities = capabilities;
        self.sources.push((Some(peer), table));
        Ok(())
    }

    /// Has an engine check the settings, as it knows their ranges.
    fn check_settings(&self) -> Read {
        for (id, peer) in self.scenario.peers.iter().enumerate() {
            let identity = Identity { id: 0, incarnation: 0 };
            let checked =
                Engine::<Growable>::new(identity, peer.settings.clone()).and_then(|mut engine| {
                    peer.ports
                        .iter()
                        .try_for_each(|port| engine.set_rail(RailId(0), port.capabilities))
                });
            if let Err(error) = checked {
                let mut tables = self
                    .sources
                    .iter()
                    .rev()
                    .filter(|source| source.0.is_none_or(|other| other == id));
                let at = tables.clone().find_map(|(_, table)| table.offset_of(error.name));
                let at = at.or(tables.next().map(|(_, table)| table.start()));
                return Err(Problem::new(at.unwrap_or(0), format!("at peer {id}, {error}")));
            }
        }
        Ok(())
    }

    fn add_call(&mut self, table: &Table, call: Call) -> Read {
        self.load
            .add(call.times, &call.request)
            .map_err(|text| Problem::new(table.start(), text))?;
        if nanos(call.at) > Form::TIME.most {
            return Err(Problem::new(table.start(), "the last call must come within 24 h"));
        }
        self.scenario.calls.push(call);
        Ok(())
    }

    fn call(&mut self, mut table: Table<'a>) -> Read {
        let mut call = keys::default_call(table.kind(CALLS)?);
        keys::call(&mut table, &mut call);
        table.finish()?;
        self.add_call(&table, call)
    }

    /// Reads a `traffic` table, which stands for sends and their receives.
    fn traffic(&mut self, mut table: Table<'a>) -> Read {
        let (mut from, mut send, mut count) = (0, SEND, 1);
        let [mut at, mut every, mut receive_at] = [Duration::ZERO; 3];
        let mut capacity: Option<u64> = None;
        table.number("from", Form::PEER, &mut from);
        send.to = usize::from(from == 0);
        keys::send(&mut table, &mut send);
        let sizes = table.list("size", Form::LENGTH).unwrap_or(vec![0]);
        table.number("count", keys::TIMES, &mut count);
        table.number("at", Form::TIME, &mut at);
        table.number("every", Form::TIME, &mut every);
        table.number("receive_at", Form::TIME, &mut receive_at);
        table.number("receive_size", Form::LENGTH, &mut capacity);
        table.finish()?;
        let (rounds, times) = if every.is_zero() { (1, count) } else { (count, 1) };
        for len in sizes {
            let Send { to, context, tag, .. } = send;
            let receive = Receive {
                from: Some(from),
                context,
                tag,
                capacity: capacity.unwrap_or(len),
                ..Receive::default()
            };
            self.add_call(
                &table,
                Call { at: receive_at, peer: to, times: count, request: Request::Receive(receive) },
            )?;
            for _ in 0..rounds {
                self.add_call(
                    &table,
                    Call { at, peer: from, times, request: Request::Send(Send { len, ..send }) },
                )?;
                at += every;
            }
        }
        Ok(())
    }

    fn fault(&mut self, mut table: Table<'a>) -> Read {
        let (kind, delay) = (table.kind(FAULTS)?, Duration::ZERO);
        let sorts = [
            Trigger::At(delay),
            Trigger::Bytes { bytes: 1, delay },
            Trigger::Step { step: Step::Any, skip: 0, delay },
        ];
        let given: Vec<_> = sorts
            .into_iter()
            .filter(|&sort| table.offset_of(keys::trigger_key(sort)).is_some())
            .collect();
        let mut fault = keys::default_fault(kind, given.first().copied().unwrap_or(sorts[2]));
        keys::fault(&mut table, &mut fault);
        let one = "a fault needs just one of `at` (a time), `after` (a size) and `on` (a step)";
        match given.len() {
            0 => return Err(table.missing(&["at", "after", "on"], one)),
            1 => table.finish()?,
            _ => return Err(Problem::new(table.start(), one)),
        }
        self.scenario.faults.push(fault);
        check_faults(&self.scenario).map_err(|text| Problem::new(table.start(), text))
    }

    fn expect(&mut self, mut table: Table<'a>) -> Read {
        let (mut peer, mut rail, mut found) = (None, None, Vec::new());
        table.number("peer", Form::PEER, &mut peer);
        table.number("rail", Form::RAIL, &mut rail);
        if let (Some(tags), Some(at)) = (table.list("tags", Form::COUNT), table.offset_of("tags")) {
            found.push((at, false, Expectation::Tags(tags)));
        }
        for measure in catalogue() {
            let Some(node) = table.get(measure.name()) else { continue };
            let amount =
                |text: &str| table.amount(text, Form::of(measure.unit())).map(|value| value as u64);
            let at = node.span().start;
            match Bound::parse(&Table::text(node), amount) {
                Ok(bound) => found.push((
                    at,
                    measure.is_per_link(),
                    Expectation::Measure { measure, peer, rail, bound },
                )),
                Err(problem) => table.complain(at, format!("`{}`: {problem}", measure.name())),
            }
        }
        found.sort_by_key(|expectation| expectation.0);
        if let Some((at, ..)) = found.iter().find(|found| !found.1 && peer.or(rail).is_some()) {
            table.complain(
                *at,
                "`peer` and `rail` go only with carried, resent, restarts and dials",
            );
        }
        self.scenario.expectations.extend(found.into_iter().map(|found| found.2));
        table.finish()
    }
}
