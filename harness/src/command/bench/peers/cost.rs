//! The hub's time for a message and for an idle poll, with few peers and with many.
//!
//! A batch runs twice. The first run, with the spokes, keeps the hub's input. The second gives that
//! to a twin of the hub and is timed, so it holds nothing of the spokes, not even in the caches.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::Serialize;

use super::node::{Behaviour, Node};
use super::star::{ACTIVE, KNOWN, Star, active_ids};
use super::wire::{Cursor, Wire};
use crate::command::bench::summary::{Spread, verdict};

const FEW: usize = 2;
const MOST_RATIO: f64 = 1.5;
const FEWEST_BATCHES: usize = 3;
const EXCHANGES: u64 = 50_000;

/// Each load has the nanoseconds between two turns of the hub. That pace decides how many messages
/// share one firing of their peer's timer.
const LOADS: [(Work, u64); 4] =
    [(Work::Message, 250), (Work::Message, 1000), (Work::Message, 10_000), (Work::IdlePoll, 100)];

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Work {
    /// In each turn the hub receives a message from the next peer, and answers it.
    Message,
    /// Nothing arrives but keepalives and their answers.
    IdlePoll,
}

#[derive(Serialize)]
pub struct Cost {
    of: Work,
    turn_every_ns: u64,
    /// These two are the nanoseconds for a message sent or received, or for a poll.
    few: Spread,
    many: Spread,
    /// Each ratio is cursor between two batches that ran one after the other.
    ratio: Spread,
    met: bool,
}

struct Bench {
    star: Star,
    twin: Node,
    active: usize,
}

impl Bench {
    fn new(known: usize, active: usize) -> anyhow::Result<Self> {
        let mut star = Star::new(known, Behaviour::RepostAndReply)?;
        active_ids(known, active).try_for_each(|id| star.connect(id))?;
        Ok(Self { twin: star.hub().clone(), star, active })
    }

    fn batch(&mut self, work: Work, pace: u64) -> anyhow::Result<f64> {
        let Self { star, twin, active } = self;
        let (turns, units) = match work {
            Work::Message => (EXCHANGES, 2 * EXCHANGES),
            Work::IdlePoll => {
                // Each peer gets one keepalive in a batch.
                let polls = twin.engine().settings().probe_interval.as_nanos() as u64 / pace;
                (polls, polls)
            }
        };
        let began = star.now();
        star.forget_input();
        let mut askers = (0..*active).cycle().take_while(|_| work == Work::Message);
        (0..turns).try_for_each(|_| star.step(pace, askers.next()))?;

        let (mut cursor, mut output) = (Cursor::default(), Wire::default());
        let start = Instant::now();
        for now in (1..=turns).map(|turn| began + turn * pace) {
            output.clear();
            let input = star.input().read(&mut cursor, now);
            twin.turn(now, input, |to, parts| output.post(now, to, parts))?;
            std::hint::black_box(&output);
        }
        Ok(start.elapsed().as_nanos() as f64 / units as f64)
    }
}

/// Spends about `time` on each load.
pub fn measure(time: Duration) -> anyhow::Result<Vec<Cost>> {
    let mut benches = [Bench::new(FEW, FEW)?, Bench::new(KNOWN, ACTIVE)?];
    let mut asked = 0;
    let one = |(work, pace)| {
        let (start, mut pairs) = (Instant::now(), Vec::new());
        // The first pair grows the tables, and is left out.
        while pairs.len() <= FEWEST_BATCHES || start.elapsed() < time {
            pairs.push([benches[0].batch(work, pace)?, benches[1].batch(work, pace)?]);
            asked += if work == Work::Message { EXCHANGES } else { 0 };
        }
        let spread = |of: fn(&[f64; 2]) -> f64| Spread::of(pairs[1..].iter().map(of).collect());
        let (few, many) = (spread(|pair| pair[0]), spread(|pair| pair[1]));
        let ratio = spread(|[few, many]| many / few);
        let met = ratio.median <= MOST_RATIO;
        Ok(Cost { of: work, turn_every_ns: pace, few, many, ratio, met })
    };
    let costs = LOADS.into_iter().map(one).collect::<anyhow::Result<_>>()?;
    for Bench { star, twin, .. } in benches {
        ensure!(star.answers() == asked, "not every message was answered");
        ensure!(twin == *star.hub(), "the hub's twin went another way");
    }
    Ok(costs)
}

impl Cost {
    pub fn heading() -> String {
        format!("{:36}{FEW:>3} peers {KNOWN:>8}   ratio (at most {MOST_RATIO})", "ns at the hub")
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let work = if self.of == Work::Message { "message" } else { "idle poll" };
        let load = format!("{work}, a turn every {} ns", self.turn_every_ns);
        let [few, many, ratio] = [&self.few, &self.many, &self.ratio].map(|it| it.median);
        write!(f, "{load:36}{few:9.1}{many:9.1}   {ratio:.2}: {}", verdict(self.met))
    }
}
