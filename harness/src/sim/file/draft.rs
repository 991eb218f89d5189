//! A scenario as the entries of a file. Printing shows these entries, and shrinking edits them.

use std::fmt;
use std::mem::discriminant;
use std::time::Duration;

use rerail_core::Rail;

use super::form::{Form, Keys, NONE, Number, Words};
use super::keys::{self, VERSION};
use super::words::{CALLS, FAULTS, RAILS};
use crate::sim::expect::Expectation;
use crate::sim::scenario::{Scenario, Trigger};
use crate::sim::units::Unit;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::sim) enum Value {
    Number(Unit, u64),
    List(Unit, Vec<u64>),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::sim) struct Item {
    pub key: &'static str,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::sim) struct Entry {
    /// The name is empty for the keys at the top of the file.
    pub section: &'static str,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::sim) struct Draft(pub Vec<Entry>);

impl Keys for Vec<Item> {
    fn number<T: Number>(&mut self, key: &'static str, form: Form, field: &mut T) {
        let value = match (form.word, field.get()) {
            (Some((word, stands_for)), value) if value == stands_for => Value::Text(word.into()),
            (_, NONE) => return,
            (_, value) => Value::Number(form.unit, value as u64),
        };
        self.push(Item { key, value });
    }

    fn word<T: Copy + PartialEq>(&mut self, key: &'static str, words: Words<T>, field: &mut T) {
        let word = words.iter().find(|word| word.1 == *field);
        self.extend(word.map(|word| text(key, word.0)));
    }
}

fn text(key: &'static str, text: &str) -> Item {
    Item { key, value: Value::Text(text.into()) }
}

fn number(key: &'static str, unit: Unit, number: usize) -> Item {
    Item { key, value: Value::Number(unit, number as u64) }
}

/// Returns the keys whose values differ from those of `default`. Keys that name a peer or a rail are
/// always included, so that shrinking can renumber them.
fn changes<T: Clone>(keys: fn(&mut Vec<Item>, &mut T), thing: &T, mut default: T) -> Vec<Item> {
    let (mut items, mut defaults) = (Vec::new(), Vec::new());
    keys(&mut items, &mut thing.clone());
    keys(&mut defaults, &mut default);
    items.retain(|item| {
        matches!(item.value, Value::Number(Unit::Peer | Unit::Rail, _)) || !defaults.contains(item)
    });
    items
}

/// Returns the word for the kind of a call or a fault, and that kind's defaults.
fn kind<T: Copy>(words: Words<T>, thing: &T) -> (Item, T) {
    let found = words.iter().find(|word| discriminant(&word.1) == discriminant(thing));
    let (word, default) = found.expect("every kind has a word");
    (text("kind", word), *default)
}

impl Draft {
    pub fn of(scenario: &Scenario) -> Self {
        let mut draft = Self(Vec::new());
        let top = [
            number("version", Unit::Count, VERSION as usize),
            number("peers", Unit::Count, scenario.peers.len()),
        ];
        draft.add("", top, changes(keys::top, scenario, Scenario::default()));
        draft.add_rails_and_peers(scenario);
        for call in scenario.calls.iter().filter(|call| call.times > 0) {
            let (kind, request) = kind(CALLS, &call.request);
            draft.add("call", [kind], changes(keys::call, call, keys::default_call(request)));
        }
        for fault in &scenario.faults {
            let (kind, default) = kind(FAULTS, &fault.kind);
            let mut items = Vec::new();
            keys::fault(&mut items, &mut fault.clone());
            let trigger = match fault.trigger {
                Trigger::Step { step, .. } => {
                    Trigger::Step { step, skip: 0, delay: Duration::ZERO }
                }
                Trigger::Bytes { bytes, .. } => Trigger::Bytes { bytes, delay: Duration::ZERO },
                timed => timed,
            };
            let changed = changes(keys::fault, fault, keys::default_fault(default, trigger));
            items.retain(|item| item.key == keys::trigger_key(trigger) || changed.contains(item));
            draft.add("fault", [kind], items);
        }
        for expectation in &scenario.expectations {
            let mut items = Vec::new();
            match *expectation {
                Expectation::Tags(ref tags) => {
                    items.push(Item { key: "tags", value: Value::List(Unit::Count, tags.clone()) })
                }
                Expectation::Measure { measure, mut peer, mut rail, bound } => {
                    items.number("peer", Form::PEER, &mut peer);
                    items.number("rail", Form::RAIL, &mut rail);
                    items.push(text(measure.name(), &bound.show(measure.unit())));
                }
            }
            draft.add("expect", [], items);
        }
        draft
    }

    fn add(&mut self, section: &'static str, first: impl Into<Vec<Item>>, rest: Vec<Item>) {
        self.0.push(Entry { section, items: [first.into(), rest].concat() });
    }

    fn add_rails_and_peers(&mut self, scenario: &Scenario) {
        // A rail has the capabilities of the first port on it.
        let capabilities = |rail| {
            let mut ports = scenario.peers.iter().flat_map(|peer| &peer.ports);
            ports.find(|port| port.rail == rail).map(|port| port.capabilities).unwrap_or_default()
        };
        for (rail, &network) in scenario.rails.iter().enumerate() {
            let mut kind = Vec::new();
            kind.word("kind", RAILS, &mut network.stream.clone());
            self.add(
                "rail",
                kind,
                changes(
                    keys::rail,
                    &(network, capabilities(rail)),
                    keys::default_rail(network.stream),
                ),
            );
        }
        let default = Scenario::new(1, &[], Rail::default()).peers.remove(0);
        for (id, peer) in scenario.peers.iter().enumerate() {
            let mut items = changes(keys::settings, peer, default.clone());
            let rails = peer.ports.iter().map(|port| port.rail as u64);
            if !rails.clone().eq(0..scenario.rails.len() as u64) {
                items.insert(
                    0,
                    Item { key: "rails", value: Value::List(Unit::Rail, rails.collect()) },
                );
            }
            if !items.is_empty() {
                self.add("peer", [number("id", Unit::Peer, id)], items);
            }
        }
        for (id, peer) in scenario.peers.iter().enumerate() {
            for port in
                peer.ports.iter().filter(|port| port.capabilities != capabilities(port.rail))
            {
                let names = [number("peer", Unit::Peer, id), number("rail", Unit::Rail, port.rail)];
                self.add(
                    "port",
                    names,
                    changes(keys::capabilities, &port.capabilities, capabilities(port.rail)),
                );
            }
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let show = |unit: Unit, value: u64| match unit {
            Unit::Size if value < 1000 || !unit.show(value).ends_with("iB") && value < 1 << 63 => {
                value.to_string()
            }
            Unit::Size | Unit::Time | Unit::Rate => format!("\"{}\"", unit.show(value)),
            // TOML's integers are signed.
            _ if value >= 1 << 63 => format!("\"{value:#x}\""),
            _ => unit.show(value),
        };
        write!(out, "{} = ", self.key)?;
        match &self.value {
            &Value::Number(unit, value) => out.write_str(&show(unit, value)),
            Value::List(unit, values) => {
                let values: Vec<_> = values.iter().map(|&value| show(*unit, value)).collect();
                write!(out, "[{}]", values.join(", "))
            }
            Value::Text(text) => write!(out, "\"{text}\""),
        }
    }
}

/// Writes one line for each entry.
impl fmt::Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let inline = |entry: &Entry| {
            let items: Vec<_> = entry.items.iter().map(Item::to_string).collect();
            format!("{{ {} }}", items.join(", "))
        };
        for entries in self.0.chunk_by(|one, other| one.section == other.section) {
            match (entries[0].section, entries) {
                ("", _) => entries[0].items.iter().try_for_each(|item| writeln!(out, "{item}"))?,
                (section, [entry]) => writeln!(out, "{section} = {}", inline(entry))?,
                (section, _) => {
                    writeln!(out, "{section} = [")?;
                    entries.iter().try_for_each(|entry| writeln!(out, "    {},", inline(entry)))?;
                    writeln!(out, "]")?;
                }
            }
        }
        Ok(())
    }
}
