//! The rails of a caller's driver are selected and tuned by name, as any others are.

use rerail_drivers::{Config, Endpoint, Error, RailTuning};

use crate::alone;
use crate::unix::UnixSockets;

fn open(specs: &[&str], tuning: Option<RailTuning>) -> Result<Endpoint, Error> {
    let mut config = Config::default();
    config.rails = specs.iter().map(|spec| spec.parse()).collect::<Result<_, _>>()?;
    config.tuning.extend(tuning);
    Endpoint::open_with(config, vec![Box::new(UnixSockets::default())])
}

#[test]
fn specs_select_its_rails() {
    let _turn = alone();
    for (specs, selected) in [
        (&["x-unix"][..], true),
        (&["x-unix:local"], true),
        (&["x-unix", "^x-unix:other", "^x-absent"], true),
        (&["shm", "x-unix", "^x-unix:local"], false),
        (&["shm"], false),
    ] {
        let rail = open(specs, None).unwrap().rail_named("x-unix:local");
        assert_eq!(rail.is_some(), selected, "{specs:?}");
    }
}

#[test]
fn a_device_or_a_driver_that_is_not_there_is_named() {
    let _turn = alone();
    for spec in ["x-unix:other", "x-absent"] {
        let Err(Error::NoSuchRail { name, existing, .. }) = open(&[spec], None) else {
            panic!("{spec} is not reported");
        };
        assert!(name == spec && existing.contains(&"x-unix".into()), "{name} {existing:?}");
    }
    // A device may yet come, so beside another rail it is only missed. A driver cannot.
    assert_eq!(open(&["shm", "x-unix:other"], None).unwrap().rails().count(), 1);
    assert!(matches!(open(&["shm", "x-absent"], None), Err(Error::NoSuchRail { .. })));
}

#[test]
fn tuning_applies_only_to_the_device_that_it_names() {
    let _turn = alone();
    // A weight of 0 is refused, which shows where it applies.
    for (spec, applies) in [("x-unix", true), ("x-unix:local", true), ("x-unix:other", false)] {
        let opened = open(&["x-unix"], Some(RailTuning::new(spec.parse().unwrap(), 0, 0)));
        assert_eq!(matches!(opened, Err(Error::Setting(_))), applies, "{spec}");
    }
}
