//! Two engines keep the promise under any faults. A failure prints its scenario file.

#![no_main]

use rerail_harness::sim::Scenario;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let scenario = Scenario::from_choices(bytes);
    if let Err(violation) = scenario.run() {
        panic!("{violation}\n{}", scenario.to_toml());
    }
});
