//! No frame or hello panics an engine, or makes it leave a buffer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rerail_fuzz::wire(bytes));
