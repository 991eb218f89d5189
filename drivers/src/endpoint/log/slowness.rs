//! The line for a link that is far slower than another.
//!
//! A busy host can make a sound link look slow for a moment, and a slow link is set aside anew each
//! time it has been tried. So the line comes once, when a link is set aside again right after its return.

use std::collections::HashMap;
use std::time::Duration;

use rerail_core::LinkId;

/// A link that is set aside within this time of its return has not recovered.
const RELAPSE: Duration = Duration::from_secs(1);

/// One that has stayed in use for this long has, and its slowness would be news again.
const RECOVERY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct Record {
    /// It is `None` while the link is set aside.
    returned_at: Option<Duration>,
    told: bool,
}

impl Record {
    fn on_set_aside(&mut self, now: Duration) -> bool {
        let lasted = self.returned_at.take().map(|at| now.saturating_sub(at));
        self.told &= lasted.is_none_or(|lasted| lasted < RECOVERY);
        let is_news = !self.told && lasted.is_some_and(|lasted| lasted < RELAPSE);
        self.told |= is_news;
        is_news
    }
}

/// It knows only the links that have been set aside.
#[derive(Debug, Default)]
pub(in crate::endpoint) struct SlownessLog {
    links: HashMap<LinkId, Record>,
}

impl SlownessLog {
    /// Notes that a link is set aside, and says whether to log that.
    pub fn on_set_aside(&mut self, link: LinkId, now: Duration) -> bool {
        self.links.entry(link).or_default().on_set_aside(now)
    }

    /// Notes that a link is in use again, and says whether it had only been set aside.
    pub fn on_restored(&mut self, link: LinkId, now: Duration) -> bool {
        let record = self.links.get_mut(&link).filter(|record| record.returned_at.is_none());
        record.map(|record| record.returned_at = Some(now)).is_some()
    }

    /// Notes that a link has gone down, so that its return is worth a line.
    pub fn on_down(&mut self, link: LinkId, now: Duration) {
        self.on_restored(link, now);
    }

    pub fn forget(&mut self, link: LinkId) {
        self.links.remove(&link);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slowness_is_told_at_the_first_relapse_and_again_only_after_a_recovery() {
        let (mut record, mut now) = (Record::default(), Duration::ZERO);
        let told = [0, 5000, 10, 10, 5000, 10, 60_000, 10].map(|millis_in_use| {
            now += Duration::from_millis(millis_in_use);
            let is_told = record.on_set_aside(now);
            record.returned_at = Some(now);
            is_told
        });
        assert_eq!(told, [false, false, true, false, false, false, false, true]);
    }
}
