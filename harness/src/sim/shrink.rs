//! Makes a scenario that fails as small as it can be. Each edit is made to the scenario's file, and
//! is kept only if that file fails the same check.

use super::file::{Draft, Entry, Item, Value};
use super::scenario::Scenario;
use super::units::Unit;
use super::violation::Violation;

/// A smaller scenario, and how it fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shrunk {
    /// The scenario.
    pub scenario: Scenario,
    /// Its violation, which comes from the same check as the original one.
    pub violation: Violation,
    /// Whether no single edit is left that keeps the failure. If not, shrinking was stopped early.
    pub minimal: bool,
}

impl Scenario {
    /// Removes peers, rails, calls, faults and keys, and lowers numbers, for as long as the run still
    /// ends in `violation`. Before each run it asks whether to `go_on`.
    pub fn shrink(&self, violation: &Violation, go_on: impl FnMut() -> bool) -> Shrunk {
        let scenario = Self { expectations: Vec::new(), ..self.clone() };
        let draft = Draft::of(&scenario);
        let best = Shrunk { scenario, violation: violation.clone(), minimal: true };
        let mut shrinker = Shrinker { draft, best, go_on };
        loop {
            let before = shrinker.draft.clone();
            shrinker.remove_entries();
            shrinker.remove_each(Unit::Peer);
            shrinker.remove_each(Unit::Rail);
            shrinker.simplify_items();
            if shrinker.draft == before || !shrinker.best.minimal {
                return shrinker.best;
            }
        }
    }
}

struct Shrinker<F> {
    draft: Draft,
    best: Shrunk,
    go_on: F,
}

impl<F: FnMut() -> bool> Shrinker<F> {
    /// Tries an edit, and returns whether it was kept.
    fn attempt(&mut self, edit: impl FnOnce(&mut Vec<Entry>)) -> bool {
        if !self.best.minimal {
            return false;
        }
        let mut draft = self.draft.clone();
        edit(&mut draft.0);
        let Ok(scenario) = Scenario::from_toml(draft.to_string().as_bytes()) else { return false };
        if scenario != self.best.scenario {
            self.best.minimal = (self.go_on)();
            let failure = self.best.minimal.then(|| scenario.run().err()).flatten();
            let Some(violation) = failure.filter(|new| new.is_like(&self.best.violation)) else {
                return false;
            };
            self.best = Shrunk { scenario, violation, minimal: true };
        }
        self.draft = draft;
        true
    }

    /// Tries to remove runs of entries: half of them at a time, then a quarter, down to one.
    /// Rails are left to `remove_each`, which renumbers them.
    fn remove_entries(&mut self) {
        let first = self.draft.0.iter().rposition(|entry| entry.section == "rail").unwrap_or(0) + 1;
        let mut run = (self.draft.0.len() - first).div_ceil(2);
        while run > 0 {
            let mut end = self.draft.0.len();
            while end > first {
                let start = end.saturating_sub(run).max(first);
                self.attempt(|entries| drop(entries.drain(start..end)));
                end = start;
            }
            // A send and its receive can often be removed only together.
            run = if run == 3 { 2 } else { run / 2 };
        }
    }

    /// Tries to remove each peer or each rail. The entries that name it are removed too, or else
    /// are moved to one that stays.
    fn remove_each(&mut self, unit: Unit) {
        let count = |scenario: &Scenario| match unit {
            Unit::Peer => scenario.peers.len() as u64,
            _ => scenario.rails.len() as u64,
        };
        for gone in (0..count(&self.best.scenario)).rev() {
            let left = count(&self.best.scenario) - 1;
            let mut replacements = [None].into_iter().chain((0..left).map(Some));
            let _ = left > 0
                && replacements.any(|replacement| {
                    self.attempt(|entries| remove(entries, unit, gone, replacement))
                });
        }
    }

    fn simplify_items(&mut self) {
        for entry in 0..self.draft.0.len() {
            for item in (0..self.draft.0[entry].items.len()).rev() {
                // A key that names a peer stays even at its default, or it could not be renumbered.
                let Item { key, ref value } = self.draft.0[entry].items[item];
                let names = matches!(value, Value::Number(Unit::Peer | Unit::Rail, _));
                let optional = key == "from" || self.draft.0[entry].section == "fault";
                let stays = key == "peers" || names && !optional;
                if stays || self.attempt(|entries| drop(entries[entry].items.remove(item))) {
                    continue;
                }
                // With too few descriptors any run is stuck.
                while let Value::Number(unit, value) = self.draft.0[entry].items[item].value
                    && !names
                    && key != "descriptors"
                    && lower(unit, value).any(|value| {
                        self.attempt(|entries| {
                            entries[entry].items[item].value = Value::Number(unit, value)
                        })
                    })
                {}
            }
        }
    }
}

/// Returns lower values to try, the lowest first. All are round, so the minimum is reached in few steps.
fn lower(unit: Unit, value: u64) -> impl Iterator<Item = u64> {
    let round = |value: u64| value - value % 10u64.pow(value.max(1).ilog10());
    let mut values =
        vec![0, 1, round(value / 10), round(value / 2), round(value.saturating_sub(1))];
    if unit == Unit::Size && value.is_power_of_two() {
        values.insert(3, value / 2);
    }
    values.sort_unstable();
    values.dedup();
    values.into_iter().filter(move |&lower| lower < value && unit != Unit::Flag)
}

/// Removes the peer or rail `gone`, and renumbers the others. Its calls and faults move to
/// `replacement`, which is a number from after the removal, or are removed if there is none.
fn remove(entries: &mut Vec<Entry>, unit: Unit, gone: u64, replacement: Option<u64>) {
    if unit == Unit::Rail {
        entries.remove(1 + gone as usize);
    }
    entries.retain_mut(|entry| {
        let replacement = replacement.filter(|_| matches!(entry.section, "call" | "fault"));
        entry.items.iter_mut().all(|item| {
            match &mut item.value {
                Value::Number(_, peers) if item.key == "peers" && unit == Unit::Peer => *peers -= 1,
                Value::Number(of, number) if *of == unit && *number == gone => match replacement {
                    Some(replacement) => *number = replacement,
                    None => return false,
                },
                Value::Number(of, number) if *of == unit => *number -= u64::from(*number > gone),
                Value::List(of, numbers) if *of == unit => {
                    numbers.retain(|&number| number != gone);
                    numbers.iter_mut().for_each(|number| *number -= u64::from(*number > gone));
                }
                _ => {}
            }
            true
        })
    });
}
