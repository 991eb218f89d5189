//! The values that an expectation allows a measure to have.

use crate::sim::units::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sim) enum Bound {
    Exactly(u64),
    AtLeast(u64),
    AtMost(u64),
    Above(u64),
    Below(u64),
    /// The range includes both ends.
    Between(u64, u64),
}

impl Bound {
    pub fn parse(text: &str, amount: impl Fn(&str) -> Result<u64, String>) -> Result<Self, String> {
        let text = text.trim().replace('≥', ">=").replace('≤', "<=");
        if let Some((least, most)) = text.split_once(" to ") {
            let (least, most) = (amount(least)?, amount(most)?);
            return if least <= most {
                Ok(Self::Between(least, most))
            } else {
                Err("the range is empty".into())
            };
        }
        let rest = text.trim_start_matches(['<', '>', '=']);
        let bound = match &text[..text.len() - rest.len()] {
            "" | "=" | "==" => Self::Exactly,
            ">=" => Self::AtLeast,
            "<=" => Self::AtMost,
            ">" => Self::Above,
            "<" => Self::Below,
            _ => return Err("expected a bound, such as \">= 1\" or \"1 to 3\"".into()),
        };
        amount(rest).map(bound).map_err(|problem| {
            if rest.contains("..") || rest.contains('-') {
                "write a range as \"1 to 3\"".into()
            } else {
                problem
            }
        })
    }

    pub fn show(self, unit: Unit) -> String {
        let (before, value) = match self {
            Self::Exactly(value) => (String::new(), value),
            Self::AtLeast(value) => (">= ".into(), value),
            Self::AtMost(value) => ("<= ".into(), value),
            Self::Above(value) => ("> ".into(), value),
            Self::Below(value) => ("< ".into(), value),
            Self::Between(least, most) => (unit.show(least) + " to ", most),
        };
        before + &unit.show(value)
    }

    pub fn admits(self, value: u64) -> bool {
        match self {
            Self::Exactly(bound) => value == bound,
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Above(bound) => value > bound,
            Self::Below(bound) => value < bound,
            Self::Between(least, most) => (least..=most).contains(&value),
        }
    }
}
