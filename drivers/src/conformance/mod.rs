//! A suite that every driver must pass.
//!
//! It opens endpoints in this process, by a function of the caller's, and runs named cases between them.
//!
//! ```
//! use rerail_drivers::Endpoint;
//! use rerail_drivers::conformance::{self, Options};
//!
//! let mut options = Options::default();
//! options.only = vec!["order".into(), "truncation".into()];
//! let report = conformance::run(&options, |_number, mut config| {
//!     config.rails = vec!["tcp:127.0.0.1".parse()?];
//!     Endpoint::open(config)
//! });
//! assert!(report.passed(), "{report}");
//! ```
//!
//! | cases | check |
//! | --- | --- |
//! | `lengths`, `both_directions`, `order`, `small_messages`, `unexpected`, `truncation`, `layouts` | Every kind of message arrives whole and in order. |
//! | `raw_buffers` | No byte beside a buffer is written. |
//! | `sleeping`, `nesting` | No wake-up is lost, even with the engine's timers off. An idle descriptor is quiet. |
//! | `restarts`, `abandoned_send`, `abandoned_receive` | After a restart, a close or a drop in mid-message, nothing touches a buffer whose request has ended. |
//! | `copied_sends` | Copied sends that are in flight when their link restarts arrive once and in order. A driver that takes [inline frames](crate::driver::Driver::send_inline) must hand them back. |
//! | `three_peers`, `dialling`, `suspension`, `close` | Peers meet, pause and part. |
//! | `wrong_key`, `vanished_peer`, `replaced_peer` | Requests end with the right error, whether a dead peer refuses dials or is silent. |
//! | `descriptors` | Restarts and drops leak none. It counts the whole process's. |
//!
//! Later releases may add cases. All endpoints are in one process and no rail breaks by itself, so
//! test killed processes and real faults apart.

mod copies;
mod fences;
mod guarded;
mod messages;
mod peers;
mod report;
mod rig;
mod waking;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

pub use self::report::{Outcome, Report};
use self::rig::{Rig, Verdict};
use crate::{Config, Endpoint, Error};

type Case = fn(&mut Rig) -> Verdict;

const CASES: &[(&str, Case)] = &[
    ("lengths", messages::lengths),
    ("both_directions", messages::both_directions),
    ("order", messages::order),
    ("small_messages", messages::small_messages),
    ("unexpected", messages::unexpected),
    ("truncation", messages::truncation),
    ("layouts", messages::layouts),
    ("raw_buffers", fences::raw_buffers),
    ("three_peers", peers::three_peers),
    ("dialling", peers::dialling),
    ("sleeping", waking::sleeping),
    ("nesting", waking::nesting),
    ("restarts", fences::restarts),
    ("copied_sends", copies::copied_sends),
    ("abandoned_receive", fences::abandoned_receive),
    ("abandoned_send", fences::abandoned_send),
    ("suspension", peers::suspension),
    ("wrong_key", peers::wrong_key),
    ("vanished_peer", peers::vanished_peer),
    ("replaced_peer", peers::replaced_peer),
    ("close", peers::close),
    ("descriptors", fences::descriptors),
];

/// Which cases run, and how hard. With the defaults the suite moves about 60 MiB.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The [cases] to run. Default: none named, which means all.
    pub only: Vec<String>,
    /// The cases to leave out. `descriptors` counts those of the whole process, so leave it out
    /// while other threads open any.
    pub skip: Vec<String>,
    /// How long any one step may take. A driver that is merely silent about a dead peer spends
    /// a tenth of it in `vanished_peer`. Default 30 s.
    pub patience: Duration,
    /// The longest message: at least 256 KiB. Default 2 MiB.
    pub longest: usize,
    /// Message lengths at which the driver changes its ways, besides those of the settings and the powers of two.
    pub thresholds: Vec<usize>,
    /// How many messages `small_messages` sends each way. `sleeping` makes a tenth as many round trips. Default 10,000.
    pub messages: usize,
    /// How often `restarts` restarts links in the middle of a message, and `copied_sends` in the
    /// middle of a stream of them. Default 24.
    pub restarts: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            only: Vec::new(),
            skip: Vec::new(),
            patience: Duration::from_secs(30),
            longest: 2 << 20,
            thresholds: Vec::new(),
            messages: 10_000,
            restarts: 24,
        }
    }
}

/// The names of all cases, in the order in which they run.
pub fn cases() -> impl Iterator<Item = &'static str> {
    CASES.iter().map(|case| case.0)
}

/// Runs the cases, each on endpoints of its own. One that fails or panics does not stop the others.
///
/// `open` is given an endpoint's number, from 0 to 2, and a [`Config`] with the identity, key, job and
/// timeouts that the case needs. It chooses the rails, and may change limits. Endpoint 0 must be able
/// to reach the other two. A number can be open twice at once.
pub fn run(
    options: &Options,
    mut open: impl FnMut(usize, Config) -> Result<Endpoint, Error>,
) -> Report {
    let names = options.only.iter().chain(&options.skip);
    let unknown = names.filter(|&name| cases().all(|case| case != name));
    let mut outcomes: Vec<_> = unknown
        .map(|name| Outcome::new(name, Err("there is no such case".into()), Duration::ZERO))
        .collect();
    for &(name, case) in CASES {
        let is_in = |names: &[String]| names.iter().any(|other| other == name);
        if (options.only.is_empty() || is_in(&options.only)) && !is_in(&options.skip) {
            let began = Instant::now();
            let verdict =
                catch_unwind(AssertUnwindSafe(|| case(&mut Rig::new(options, &mut open))))
                    .unwrap_or_else(|panic| Err(rig::panicked(&*panic)));
            let outcome = Outcome::new(name, verdict, began.elapsed());
            tracing::info!("{outcome}");
            outcomes.push(outcome);
        }
    }
    Report(outcomes)
}
