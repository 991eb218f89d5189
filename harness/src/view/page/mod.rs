//! The page: its markup, style and scripts, with the timeline packed into it.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::timeline::Timeline;

const SCRIPTS: [&str; 5] = [
    include_str!("data.js"),
    include_str!("words.js"),
    include_str!("draw.js"),
    include_str!("panel.js"),
    include_str!("main.js"),
];

/// Appends a number in groups of 7 bits, lowest first.
pub(super) fn put_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Appends a column as the steps from one value to the next, which mostly repeat.
fn put_column(bytes: &mut Vec<u8>, values: impl Iterator<Item = i64>) {
    let mut last = 0;
    for value in values {
        let step = value.wrapping_sub(std::mem::replace(&mut last, value));
        put_varint(bytes, (step << 1 ^ step >> 63) as u64);
    }
}

impl Timeline {
    /// The form that `data.js` unpacks. No text from a trace is ever part of the markup.
    fn pack(&self) -> io::Result<Vec<u8>> {
        let (mut bytes, tables) = (Vec::new(), serde_json::to_vec(self)?);
        let (events, messages) = (self.events.iter(), self.messages.iter());
        for count in [tables.len(), events.len(), messages.len()] {
            put_varint(&mut bytes, count as u64);
        }
        bytes.extend(tables);
        put_column(&mut bytes, events.clone().map(|event| event.time));
        put_column(&mut bytes, events.clone().map(|event| event.track.into()));
        put_column(&mut bytes, events.clone().map(|event| event.kind as i64));
        put_column(&mut bytes, events.clone().map(|event| event.amount.min(1 << 48) as i64));
        put_column(&mut bytes, events.map(|event| event.message.into()));
        put_column(&mut bytes, messages.clone().map(|message| message.route.into()));
        put_column(&mut bytes, messages.clone().map(|message| message.context.into()));
        put_column(&mut bytes, messages.clone().map(|message| (message.tag >> 32) as i64));
        put_column(&mut bytes, messages.clone().map(|message| (message.tag as u32).into()));
        put_column(&mut bytes, messages.map(|message| message.len.min(1 << 48) as i64));
        Ok(miniz_oxide::deflate::compress_to_vec_zlib(&bytes, 3))
    }

    /// Writes it as one HTML page, which loads nothing.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_page(&self, mut out: impl Write) -> io::Result<()> {
        let markup = include_str!("page.html").replace("/*STYLE*/", include_str!("page.css"));
        let data = BASE64_STANDARD.encode(self.pack()?);
        writeln!(out, "{markup}<script type=\"text/plain\" id=\"data\">{data}</script>")?;
        writeln!(out, "<script>\n\"use strict\";\n{}</script>", SCRIPTS.join("\n"))
    }
}
