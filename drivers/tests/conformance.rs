//! Our drivers pass the conformance suite. This is one test, as the suite counts the process's descriptors.

mod common;

use rerail_drivers::Endpoint;
use rerail_drivers::conformance::{self, Options};

#[test]
fn every_driver_conforms() {
    const USUAL: [u32; 3] = [32 << 10; 3];
    // The rails, and the eager limit of each endpoint.
    let setups: [(&[&str], _); _] = [
        (&["shm"], USUAL),
        (&["shm"], [0, 1 << 20, 100]),
        (&["shm"], [100_000, 200_000, 0]),
        (&["shm", "tcp:127.0.0.1"], USUAL),
        (&["tcp:127.0.0.1"], USUAL),
        (common::TWO_RAILS, USUAL),
    ];
    for (rails, eager_limits) in setups {
        let report = conformance::run(&Options::default(), |number, mut config| {
            config.rails = common::config(rails).rails;
            config.settings.eager_limit = eager_limits[number];
            Endpoint::open(config)
        });
        assert!(report.passed(), "{rails:?} {eager_limits:?}\n{report}");
    }
}
