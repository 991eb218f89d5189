//! Which of a driver's rails a list of specs asks for.

use crate::{FoundRail, RailSpec};

/// How much a list of rails wants one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    /// The list leaves it out, so it need not be examined.
    None,
    /// The list asks for nothing in particular.
    Default,
    /// The list asks for its driver.
    Driver,
    /// The list names it.
    Named,
}

/// The rails that a search is for. Each is named `DRIVER:DEVICE` or `DRIVER:DEVICE:PORT`.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    specs: &'a [RailSpec],
    only: Option<&'a [FoundRail]>,
}

/// Returns whether `name` is `whole`, or the name of one of its ports.
fn is_within(name: &str, whole: &str) -> bool {
    name.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

/// Returns whether a spec means this rail by its name, with or without the port.
pub(super) fn names(spec: &RailSpec, name: &str) -> bool {
    !spec.is_bare() && is_within(name, spec.to_string().trim_start_matches('^'))
}

impl<'a> Query<'a> {
    /// Asks for what `specs` select, and with `only` for no more than those rails.
    pub(super) fn new(specs: &'a [RailSpec], only: Option<&'a [FoundRail]>) -> Self {
        Self { specs, only }
    }

    /// Returns whether the search is only for others than this rail, or than the rails of this device.
    pub fn skips(self, name: &str) -> bool {
        self.only.is_some_and(|only| !only.iter().any(|rail| is_within(&rail.name, name)))
    }

    pub fn selection(self, name: &str) -> Selection {
        let any = |excludes| self.specs.iter().any(|it| it.excludes == excludes && names(it, name));
        if any(true) || self.skips(name) {
            Selection::None
        } else if any(false) {
            Selection::Named
        } else if self.specs.iter().any(RailSpec::is_bare) {
            Selection::Driver
        } else if self.specs.iter().all(|spec| spec.excludes) {
            Selection::Default
        } else {
            Selection::None
        }
    }

    /// Returns the specs that name none of the `existing` rails.
    pub(super) fn absent(self, existing: &[&str]) -> Vec<&'a RailSpec> {
        let named = self.specs.iter().filter(|spec| !spec.excludes && !spec.is_bare());
        named.filter(|spec| !existing.iter().any(|name| names(spec, name))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [&str; 3] = ["verbs:mlx5_1:1", "verbs:mlx5_1:2", "verbs:mlx5_10:1"];

    fn specs(text: &str) -> Vec<RailSpec> {
        text.split_whitespace().map(|spec| spec.parse().unwrap()).collect()
    }

    #[test]
    fn specs_include_and_exclude_devices_and_ports() {
        use Selection::*;
        let select = |text| ALL.map(|name| Query::new(&specs(text), Option::None).selection(name));
        assert_eq!(select("verbs:mlx5_1"), [Named, Named, None]);
        assert_eq!(select("verbs:mlx5_1:2 verbs:mlx5_10"), [None, Named, Named]);
        assert_eq!(select("^verbs:mlx5_1"), [None, None, Default]);
        assert_eq!(select("verbs ^verbs:mlx5_1:1"), [None, Driver, Driver]);
    }

    #[test]
    fn only_a_whole_name_finds_a_device() {
        let specs = specs("verbs verbs:mlx5 verbs:mlx5_1 ^verbs:mlx4_0");
        assert_eq!(Query::new(&specs, None).absent(&ALL), [&specs[1]]);
    }
}
