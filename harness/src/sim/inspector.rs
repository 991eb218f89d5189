//! Asks engines for dumps and explanations at random moments, and checks the answers.

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rerail_core::Storage;

use super::host::Host;
use super::outcome::Mark;
use super::violation::{Checked, ensure};

/// The inspector takes one in this many of its chances.
const ONE_IN: u32 = 200;

/// It has a generator of its own, so that inspections change nothing else in a run.
pub(super) struct Inspector(Pcg64Mcg);

impl Inspector {
    pub fn new(seed: u64) -> Self {
        Self(Pcg64Mcg::seed_from_u64(!seed))
    }

    #[inline]
    pub fn maybe_inspect<S: Storage>(&mut self, host: &mut Host<S>) -> Checked {
        if host.env.scenario.observe && self.0.random_ratio(1, ONE_IN) {
            inspect(host)
        } else {
            Ok(())
        }
    }
}

/// Checks that the engine explains exactly the incomplete requests, and that its dump lists them.
#[cold]
fn inspect<S: Storage>(host: &mut Host<S>) -> Checked {
    host.env.stats.mark(Mark::Dumped);
    let (engine, checker) = (&*host.engine, &host.env.checker);
    let mut open = 0;
    for request in checker.requests().filter(|request| request.process == host.process) {
        let reason = request.explain(engine);
        ensure!(reason.is_none() == request.is_complete, Account, "{request:?}: {reason:?}");
        open += usize::from(reason.is_some());
    }
    let dump = engine.dump().to_string();
    let listed =
        dump.lines().filter(|line| line.starts_with("send ") || line.starts_with("receive "));
    ensure!(open > 1000 || listed.count() == open, Account, "{open} requests are dumped as {dump}");
    Ok(())
}
