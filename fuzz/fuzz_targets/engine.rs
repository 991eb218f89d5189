//! No order of calls and events panics an engine, makes it leave a buffer, or keeps it from ending.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rerail_fuzz::engine(bytes));
