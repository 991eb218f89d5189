//! A timeline as a Perfetto trace: the protocol buffers of its `track_event` data source.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use super::page::put_varint;
use super::timeline::{Event, Kind, Timeline};

/// Throughput is averaged over this many nanoseconds.
const BIN: i64 = 1_000_000;

/// `TrackEvent.Type`.
#[derive(Clone, Copy)]
enum Shape {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

/// A message of protocol buffers.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn number(mut self, field: u64, number: u64) -> Self {
        put_varint(&mut self.0, field << 3);
        put_varint(&mut self.0, number);
        self
    }

    fn fixed(mut self, field: u64, number: u64) -> Self {
        put_varint(&mut self.0, field << 3 | 1);
        self.0.extend(number.to_le_bytes());
        self
    }

    fn bytes(mut self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        put_varint(&mut self.0, field << 3 | 2);
        put_varint(&mut self.0, bytes.as_ref().len() as u64);
        self.0.extend(bytes.as_ref());
        self
    }

    /// A `TrackEvent` with a `name`.
    fn named(name: &str) -> Self {
        Self::default().bytes(23, name)
    }

    /// Adds one of a `TrackEvent`'s `debug_annotations`.
    fn argument(self, name: &str, value: u64) -> Self {
        self.bytes(4, Self::default().bytes(10, name).number(3, value).0)
    }
}

struct Export<'a, W> {
    timeline: &'a Timeline,
    out: W,
    /// The earliest time, as Perfetto has none below 0.
    zero: i64,
    /// By parent, name and place among its namesakes.
    tracks: HashMap<(u64, &'static str, usize), u64>,
    /// The places for requests that are free, and the next, by track and name.
    places: HashMap<(u64, &'static str), (Vec<usize>, usize)>,
    /// Where each open request, or each link's state, has its slice.
    open: HashMap<(u64, &'static str, u32), usize>,
}

impl<W: Write> Export<'_, W> {
    fn packet(&mut self, packet: Fields) -> io::Result<()> {
        // `Trace.packet`, with a `trusted_packet_sequence_id`.
        self.out.write_all(&Fields::default().bytes(1, packet.number(10, 1).0).0)
    }

    /// A `TrackDescriptor`: `uuid`, `name`, `parent_uuid` and `counter`.
    fn describe(
        &mut self,
        uuid: u64,
        parent: Option<u64>,
        name: &str,
        counts: bool,
    ) -> io::Result<()> {
        let mut track = Fields::default().number(1, uuid).bytes(2, name);
        if let Some(parent) = parent {
            track = track.number(5, parent);
        }
        if counts {
            track = track.bytes(8, []);
        }
        self.packet(Fields::default().bytes(60, track.0))
    }

    fn put(
        &mut self,
        on: (u64, &'static str, usize),
        time: i64,
        shape: Shape,
        event: Fields,
    ) -> io::Result<()> {
        let fresh = (self.timeline.tracks.len() + self.tracks.len()) as u64 + 1;
        let uuid = *self.tracks.entry(on).or_insert(fresh);
        if uuid == fresh {
            self.describe(uuid, Some(on.0), on.1, matches!(shape, Shape::Counter))?;
        }
        // The packet's `timestamp` and `track_event`, and that one's `type` and `track_uuid`.
        let (time, event) =
            ((time - self.zero).max(0), event.number(9, shape as u64).number(11, uuid));
        self.packet(Fields::default().number(8, time as u64).bytes(11, event.0))
    }

    /// Slices on one track must nest, so each that is open has a place of its own.
    fn begin(
        &mut self,
        slice: (u64, &'static str, u32),
        time: i64,
        event: Fields,
    ) -> io::Result<()> {
        let (free, next) = self.places.entry((slice.0, slice.1)).or_default();
        let place = free.pop().unwrap_or_else(|| std::mem::replace(next, *next + 1));
        self.open.insert(slice, place);
        self.put((slice.0, slice.1, place), time, Shape::Begin, event)
    }

    fn end(&mut self, slice: (u64, &'static str, u32), time: i64) -> io::Result<()> {
        let Some(place) = self.open.remove(&slice) else { return Ok(()) };
        self.places.entry((slice.0, slice.1)).or_default().0.push(place);
        self.put((slice.0, slice.1, place), time, Shape::End, Fields::default())
    }

    fn event(&mut self, &Event { time, amount, track, message, kind }: &Event) -> io::Result<()> {
        let (timeline, track) = (self.timeline, u64::from(track) + 1);
        let text = timeline.texts.get(amount as usize).map_or("", String::as_str);
        let request = || {
            let known = timeline.messages.get((message as usize).wrapping_sub(1));
            known.map_or(Fields::named("request"), |known| {
                Fields::named(&format!("{} bytes, tag {:#x}", known.len, known.tag))
                    .argument("context", known.context.into())
                    .argument("message", message.into())
            })
        };
        // `flow_ids` lead from the frame that leaves to the one that arrives.
        let frame = |name, flows: bool| {
            let frame =
                Fields::named(name).argument("bytes", amount).argument("message", message.into());
            ("frames", if flows && message > 0 { frame.fixed(47, message.into()) } else { frame })
        };
        let mark = |what: &str| ("events", Fields::named(&format!("{what}{text}")));
        let (name, instant) = match kind {
            Kind::SendStart => return self.begin((track, "sends", message), time, request()),
            Kind::ReceiveStart => return self.begin((track, "receives", message), time, request()),
            Kind::SendDone | Kind::ReceiveDone => {
                let name = if kind == Kind::SendDone { "sends" } else { "receives" };
                self.end((track, name, message), time)?;
                if text.is_empty() {
                    return Ok(());
                }
                mark("a request failed: ")
            }
            Kind::State => {
                self.end((track, "state", 0), time)?;
                return self.begin((track, "state", 0), time, Fields::named(text));
            }
            Kind::Matched => return Ok(()),
            Kind::EnvelopeOut => frame("envelope out", true),
            Kind::EnvelopeAgain => frame("envelope out again", true),
            Kind::EnvelopeIn => frame("envelope in", true),
            Kind::ChunkOut => frame("chunk out", false),
            Kind::ChunkAgain => frame("chunk out again", false),
            Kind::ChunkIn => frame("chunk in", false),
            Kind::Read => frame("read", false),
            Kind::ReadAgain => frame("read again", false),
            Kind::ControlOut => ("frames", Fields::named(&format!("{text} out"))),
            Kind::ControlIn => ("frames", Fields::named(&format!("{text} in"))),
            Kind::Failed => mark("failed: "),
            Kind::Restart => mark("restart: "),
            Kind::Restored => mark("restored"),
            Kind::Remark => mark(""),
        };
        self.put((track, name, 0), time, Shape::Instant, instant)
    }

    fn throughput(&mut self) -> io::Result<()> {
        let mut bins = BTreeMap::<_, u64>::new();
        for event in &self.timeline.events {
            let name = match event.kind {
                Kind::EnvelopeOut | Kind::ChunkOut | Kind::EnvelopeAgain | Kind::ChunkAgain => {
                    "out, B/s"
                }
                Kind::EnvelopeIn | Kind::ChunkIn => "in, B/s",
                _ => continue,
            };
            let (track, bin) = (u64::from(event.track) + 1, event.time.div_euclid(BIN));
            bins.entry((track, name, bin + 1)).or_default();
            let bytes = bins.entry((track, name, bin)).or_default();
            *bytes = bytes.saturating_add(event.amount);
        }
        bins.into_iter().try_for_each(|((track, name, bin), bytes)| {
            let counter_value =
                Fields::default().number(30, bytes.saturating_mul(1_000_000_000 / BIN as u64));
            self.put((track, name, 0), bin * BIN, Shape::Counter, counter_value)
        })
    }
}

impl Timeline {
    /// Writes it in the format that <https://ui.perfetto.dev> and `trace_processor` read.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_perfetto(&self, out: impl Write) -> io::Result<()> {
        let zero = self.ends.iter().map(|end| end.from).min().unwrap_or(0).min(0);
        let (tracks, places, open) = Default::default();
        let mut export = Export { timeline: self, out, zero, tracks, places, open };
        // An end's own track comes before its links'.
        let mut own = Vec::new();
        for (uuid, track) in (1..).zip(&self.tracks) {
            match track.rail {
                Some(_) => export.describe(
                    uuid,
                    Some(own[track.end]),
                    &format!("{} {}", track.name, track.detail),
                    false,
                )?,
                None => {
                    own.push(uuid);
                    export.describe(uuid, None, &track.name, false)?;
                }
            }
        }
        self.events.iter().try_for_each(|event| export.event(event))?;
        for (uuid, track) in (1..).zip(&self.tracks) {
            export.end((uuid, "state", 0), self.ends[track.end].until)?;
        }
        for (place, fault) in self.faults.iter().enumerate() {
            let rails = fault.rail.map_or("all rails".into(), |rail| format!("rail {rail}"));
            let (on, name) =
                ((own[fault.end], "faults", place), format!("{} on {rails}", fault.text));
            export.put(on, fault.from, Shape::Begin, Fields::named(&name))?;
            export.put(on, fault.until, Shape::End, Fields::default())?;
        }
        export.throughput()
    }
}
