//! Reads the keys of one table, and reports its mistakes.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{Problem, Read};
use super::form::{Form, Keys, Number, Words};
use crate::sim::units::Unit;

pub(super) type Node<'a> = &'a Spanned<DeValue<'a>>;

/// A table is read to its end, and then its first problem is reported. An unknown key goes before
/// all other problems, as a misspelling is their likely cause.
pub(super) struct Table<'a> {
    table: &'a DeTable<'a>,
    start: usize,
    /// These are the numbers of peers and of rails.
    counts: [usize; 2],
    known: Vec<&'a str>,
    problem: Option<Problem>,
}

/// Quotes the start of a text from the file, with any control characters escaped.
fn quoted(text: &str) -> String {
    let start: String = text.chars().take(40).flat_map(char::escape_debug).collect();
    format!("`{start}{}`", if text.chars().nth(40).is_some() { "..." } else { "" })
}

fn similarity(text: &str, known: &str) -> f64 {
    if text.len() > 80 {
        return 0.0;
    }
    let text = text.to_lowercase().replace(['-', ' '], "_");
    let part = text.len() > 2 && known.len() > 2 && (known.contains(&text) || text.contains(known));
    let edits = strsim::normalized_damerau_levenshtein(&text, known);
    if part { edits.max(0.5 + edits / 4.0) } else { edits }
}

fn unknown<'a>(what: &str, text: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let scored = known.clone().map(|name| (similarity(text, name), name));
    let hint = match scored.max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((0.5.., name)) => format!("did you mean `{name}`?"),
        _ if known.clone().count() > 30 => "docs/scenarios.md lists them".into(),
        _ => format!("here there is: {}", known.collect::<Vec<_>>().join(", ")),
    };
    format!("unknown {what} {}; {hint}", quoted(text))
}

/// Returns the elements of an array, or else the one value.
pub(super) fn each(node: Node<'_>) -> Vec<Node<'_>> {
    node.get_ref().as_array().map_or_else(|| vec![node], |array| array.iter().collect())
}

impl<'a> Table<'a> {
    pub fn new(table: &'a DeTable<'a>, start: usize, counts: [usize; 2]) -> Self {
        Self { table, start, counts, known: Vec::new(), problem: None }
    }

    pub fn of(node: Node<'a>, counts: [usize; 2]) -> Read<Self> {
        let (table, at) = (node.get_ref().as_table(), node.span().start);
        let table =
            table.ok_or_else(|| Problem::new(at, "expected a table, as in { key = value }"))?;
        Ok(Self::new(table, at, counts))
    }

    /// Returns the byte offset of the table in the file.
    pub fn start(&self) -> usize {
        self.start
    }

    pub fn get(&mut self, key: &'a str) -> Option<Node<'a>> {
        self.known.push(key);
        self.table.get(key)
    }

    /// Returns the byte offset of a key's value, if the table has the key.
    pub fn offset_of(&self, key: &str) -> Option<usize> {
        self.table.get(key).map(|node| node.span().start)
    }

    pub fn complain(&mut self, at: usize, text: impl Into<String>) {
        self.problem.get_or_insert_with(|| Problem::new(at, text));
    }

    /// Reads the key `kind`. It fails at once, because the kind decides which other keys are valid.
    pub fn kind<T: Copy + PartialEq>(&mut self, words: Words<T>) -> Read<T> {
        if self.offset_of("kind").is_none() {
            return Err(self.missing(&["kind"], "this table needs a `kind`"));
        }
        let mut kind = words[0].1;
        self.word("kind", words, &mut kind);
        self.problem.take().map_or(Ok(kind), Err)
    }

    /// Reports that the table has none of `keys`, and points to a misspelt one if it can.
    pub fn missing(&self, keys: &[&str], text: &str) -> Problem {
        let near = |key: &str| keys.iter().any(|wanted| similarity(key, wanted) >= 0.5);
        let mut unknown_keys =
            self.table.keys().filter(|key| !self.known.contains(&&**key.get_ref()));
        match unknown_keys.find(|key| near(key.get_ref())) {
            Some(key) => {
                Problem::new(key.span().start, unknown("key", key.get_ref(), keys.iter().copied()))
            }
            None => Problem::new(self.start, text),
        }
    }

    pub fn amount(&self, text: &str, form: Form) -> Result<u128, String> {
        if let Some((_, value)) = form.word.filter(|word| word.0.eq_ignore_ascii_case(text.trim()))
        {
            return Ok(value);
        }
        let value = form.unit.parse(text).map_err(|problem| match form.word {
            Some((word, _)) if problem.starts_with("expected") => {
                format!("{problem}, or \"{word}\"")
            }
            _ => problem,
        })?;
        let count = |count: usize, what| {
            format!("there is no {what} {value}: {what}s are numbered from 0 to {}", count - 1)
        };
        match (form.unit, self.counts) {
            (Unit::Peer, [peers, _]) if value >= peers as u64 => Err(count(peers, "peer")),
            (Unit::Rail, [_, rails]) if value >= rails as u64 => Err(count(rails, "rail")),
            _ if value < form.least => Err(format!("the least is {}", form.unit.show(form.least))),
            _ if value > form.most => Err(format!("the most is {}", form.unit.show(form.most))),
            _ => Ok(value.into()),
        }
    }

    /// Returns the text of a number, whether the file writes it as a string, a float or an integer.
    pub fn text(node: Node<'a>) -> String {
        match node.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.as_str().into(), |number| number.to_string()),
            _ => String::new(),
        }
    }

    pub fn value<T: Number>(&mut self, key: &str, node: Node<'a>, form: Form) -> Option<T> {
        let value = match (node.get_ref(), form.unit) {
            (&DeValue::Boolean(flag), Unit::Flag) => Ok(flag.into()),
            _ => self.amount(&Self::text(node), form.within(form.least, form.most.min(T::MOST))),
        };
        value
            .map(T::of)
            .map_err(|problem| self.complain(node.span().start, format!("`{key}`: {problem}")))
            .ok()
    }

    /// Reads a key that has one number or several.
    pub fn list<T: Number>(&mut self, key: &'static str, form: Form) -> Option<Vec<T>> {
        let nodes = each(self.get(key)?);
        Some(nodes.into_iter().filter_map(|node| self.value(key, node, form)).collect())
    }

    pub fn finish(&mut self) -> Read {
        let unknown_keys = self.table.keys().filter(|key| !self.known.contains(&&**key.get_ref()));
        match unknown_keys.min_by_key(|key| key.span().start) {
            Some(key) => Err(Problem::new(
                key.span().start,
                unknown("key", key.get_ref(), self.known.iter().copied()),
            )),
            None => self.problem.take().map_or(Ok(()), Err),
        }
    }
}

impl Keys for Table<'_> {
    fn number<T: Number>(&mut self, key: &'static str, form: Form, field: &mut T) {
        if let Some(value) = self.get(key).and_then(|node| self.value(key, node, form)) {
            *field = value;
        }
    }

    fn word<T: Copy + PartialEq>(&mut self, key: &'static str, words: Words<T>, field: &mut T) {
        let Some(node) = self.get(key) else { return };
        let (text, names) = (Self::text(node), words.iter().map(|word| word.0));
        let letters = |text: &str| text.replace(['_', '-', ' '], "").to_lowercase();
        match words.iter().find(|word| letters(word.0) == letters(&text)) {
            Some(word) => *field = word.1,
            None if node.get_ref().is_str() => {
                self.complain(node.span().start, unknown("word", &text, names))
            }
            None => {
                let names = names.collect::<Vec<_>>().join(", ");
                self.complain(
                    node.span().start,
                    format!("`{key}`: expected one word in quotes: {names}"),
                );
            }
        }
    }
}
