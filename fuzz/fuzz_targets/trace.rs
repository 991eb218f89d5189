//! No trace makes reading or replaying panic, hang or grow without end.

#![no_main]

use std::ops::ControlFlow;
use std::sync::LazyLock;

use rerail_core::trace::read::{BLOCK_HEADER, BlockHeader, MAGIC};
use rerail_harness::sim::Scenario;
use rerail_harness::trace::{Mode, Writer, replay};

/// Recorded afresh, as a stored one would stop at its snapshot once the engine's layout changed.
static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let file = br#"
        version = 1
        rail = [{ kind = "verbs", inline_room = 100 }, { kind = "tcp", inline_room = 100 }]
        settings = { idle_timeout = "5ms" }
        traffic = [{ size = [8, 100000] }, { at = "3ms", size = 8, count = 2, copied = true }]
        fault = [{ kind = "reset", on = "read" }, { kind = "reset", on = "envelope", since = "3ms" }]
    "#;
    let writer = Writer::default();
    Scenario::from_toml(file).unwrap().record(&writer).unwrap();
    writer.bytes()
});

/// An input is a trace, or else changes to the sample: each an offset and a byte.
fn trace_of(bytes: &[u8]) -> Vec<u8> {
    if bytes.starts_with(&MAGIC) {
        return bytes.to_vec();
    }
    let mut trace = SAMPLE.clone();
    for &[low, high, byte] in bytes.as_chunks().0 {
        trace[usize::from(u16::from_le_bytes([low, high])) % SAMPLE.len()] = byte;
    }
    trace
}

/// Gives each block its right checksum, or no change would get past them.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut trace = bytes.to_vec();
    let mut rest = &mut trace[..];
    while let Some((header, after)) = rest.split_first_chunk_mut::<BLOCK_HEADER>() {
        rest = after;
        if header.starts_with(&MAGIC) {
            continue;
        }
        let Some(block) = BlockHeader::parse(*header) else { break };
        let Some(body) = rest.split_off_mut(..block.len) else { break };
        *header = BlockHeader::of(block.kind, body);
    }
    trace
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bytes = &trace_of(bytes);
    let trace = with_checksums(bytes);
    for (trace, mode) in [(bytes, Mode::Read), (&trace, Mode::Check), (&trace, Mode::Observe)] {
        if let Err(error) = replay(&trace[..], mode, |_| ControlFlow::Continue(())) {
            assert!(!error.to_string().is_empty());
        }
    }
});
