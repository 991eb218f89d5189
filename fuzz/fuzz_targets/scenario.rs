//! A scenario file is refused with a place and a harmless text, or can be written and read again.

#![no_main]

use rerail_harness::sim::Scenario;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Scenario::from_toml(bytes) {
        Err(error) => {
            assert!(error.line > 0 && !error.problem.contains(char::is_control), "{error:?}")
        }
        // Written out call by call, more could be past the limit of a file.
        Ok(scenario) if scenario.calls.len() > 2000 => {}
        Ok(scenario) => {
            assert_eq!(Scenario::from_toml(scenario.to_toml().as_bytes()), Ok(scenario))
        }
    }
});
