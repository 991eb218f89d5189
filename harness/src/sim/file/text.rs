//! Decodes a scenario file, however an editor saved it.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// Returns the text with `\n` line ends, and with plain spaces in place of non-breaking ones.
pub(super) fn decode(file: &[u8]) -> String {
    // A byte order mark overrides this guess.
    let guess = match file {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(file).is_ok() => UTF_8,
        // Outside comments only µ matters, and all Western code pages give it the same byte.
        _ => WINDOWS_1252,
    };
    let (text, ..) = guess.decode(file);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    text.replace('\r', "\n").replace(['\u{a0}', '\u{202f}'], " ")
}
