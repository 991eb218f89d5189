//! The report that ends `rerail replay`.

use std::fmt;

use crate::command::terminal::sanitised;
use crate::trace::{Difference, Report};

#[derive(serde::Serialize)]
pub struct Verdict<'a> {
    #[serde(flatten)]
    pub report: &'a Report,
    /// The steps were replayed, and not only read.
    pub replayed: bool,
    /// The replay was told to stop before the end.
    pub stopped: bool,
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Report { steps, cut_short, ends, .. } = self.report;
        for end in ends {
            let name = sanitised(end.name.as_bytes());
            if end.other_layout && self.replayed {
                let release = sanitised(end.release.as_bytes());
                writeln!(
                    out,
                    "{name} cannot be replayed: release {release} recorded it, and the core has \
                     changed. `--recorded` and `rerail view` still show it."
                )?;
            }
            if let Some(Difference { step, call, recorded, replayed, .. }) = &end.difference {
                writeln!(out, "step {step} of {name} differs")?;
                writeln!(
                    out,
                    "  call:     {call}\n  recorded: {recorded}\n  replayed: {replayed}"
                )?;
            }
            if let Some((step, why)) = &end.panic {
                writeln!(out, "step {step} of {name} panics, as it did when recorded: {why}")?;
            }
        }
        if *cut_short {
            writeln!(out, "the trace is cut short; it was read to its last whole record")?;
        }
        let plural = |count| if count == 1 { "" } else { "s" };
        let ends = ends.len() as u64;
        write!(out, "{steps} step{} of {ends} end{}", plural(*steps), plural(ends))?;
        if self.replayed && self.report.is_faithful() {
            writeln!(out, " replayed with no difference")
        } else {
            writeln!(out, " read")
        }
    }
}
