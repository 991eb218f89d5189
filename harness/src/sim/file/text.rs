//! From the bytes of a file, however an editor saved them, to text.

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, odd) = bytes.as_chunks();
    let text = String::from_utf16_lossy(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
    if odd.is_empty() { text } else { text + "\u{fffd}" }
}

/// Lines end in `\n`, and a space that does not break is a plain one.
pub(super) fn decode(file: &[u8]) -> String {
    let text = match file {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(file, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(file, u16::from_be_bytes),
        // Outside comments the only letter that matters is µ, which all Western code pages put there.
        _ => str::from_utf8(file)
            .map_or_else(|_| file.iter().copied().map(char::from).collect(), str::to_owned),
    };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    text.replace('\r', "\n").replace(['\u{a0}', '\u{202f}'], " ")
}
