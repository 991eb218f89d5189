//! Opening an endpoint with the drivers of this build.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use rerail_core::Identity;

use crate::card::Secret;
use crate::endpoint::{Driver, Drivers};
use crate::transport::shm::Shm;
use crate::transport::tcp::Tcp;
use crate::{Config, Endpoint, Error, FoundRail};

/// Returns the drivers of this build, best first.
fn built_in(config: &Config) -> Drivers {
    Drivers::new(vec![
        Box::new(Shm::new(&config.settings)),
        #[cfg(feature = "verbs")]
        Box::new(crate::transport::rdma::Rdma::<crate::transport::verbs::Verbs>::new(config)),
        #[cfg(feature = "udapl")]
        Box::new(crate::transport::rdma::Rdma::<crate::transport::udapl::Udapl>::new(config)),
        Box::new(Tcp::new(config)),
    ])
}

/// The rails of rerail's own drivers that a configuration selects, usable or not. It listens on
/// none.
///
/// ```
/// let mut config = rerail_drivers::Config::default();
/// config.rails = vec!["tcp:127.0.0.1".parse()?];
/// let found = rerail_drivers::find_rails(&config)?;
/// assert_eq!((&*found[0].name, &found[0].problem), ("tcp:127.0.0.1", &None));
/// # Ok::<(), rerail_drivers::Error>(())
/// ```
///
/// # Errors
/// If one that is named does not exist, or the system cannot list them.
pub fn find_rails(config: &Config) -> Result<Vec<FoundRail>, Error> {
    built_in(config).find(&config.rails)
}

/// Returns `wanted`, or else the next number above the last that was noted in a file, and notes it there.
fn next_above_last(path: &Path, wanted: u64) -> io::Result<u64> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let (file, mut last) = (options.open(path)?, [0; 8]);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    // Two processes that race here have different ids, so the loser's number is no loss to the winner,
    // and any number that is left is above all earlier ones.
    let last = (&file).read_exact(&mut last).map_or(0, |()| u64::from_le_bytes(last));
    let next = wanted.max(last.saturating_add(1));
    file.write_all_at(&next.to_le_bytes(), 0).map(|()| next)
}

/// Returns the identity of an endpoint that has chosen its id. Its incarnation is the time.
fn chosen_identity(id: u64) -> Identity {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    // Peers refuse an incarnation below one that they know, and the clock may have been set back.
    let path = format!("/var/tmp/rerail-incarnation-{}", rustix::process::geteuid().as_raw());
    let incarnation = next_above_last(path.as_ref(), now).unwrap_or_else(|error| {
        tracing::debug!(%error, path, "cannot note the incarnation");
        now
    });
    Identity { id, incarnation }
}

impl Endpoint {
    /// Listens on the configured rails.
    ///
    /// # Errors
    /// If a setting is out of range, there are too few rails, or the system refuses a socket.
    pub fn open(config: Config) -> Result<Self, Error> {
        Self::open_with(config, Vec::new())
    }

    /// As [`open`](Self::open), with more [drivers](crate::driver). If the configuration names any
    /// rails, it must name theirs too for them to be used.
    ///
    /// # Errors
    /// As [`open`](Self::open); also if a driver's [name](Driver::name) or [number](Driver::number)
    /// is not allowed, or is taken.
    pub fn open_with(config: Config, more: Vec<Box<dyn Driver>>) -> Result<Self, Error> {
        let mut drivers = built_in(&config);
        more.into_iter().try_for_each(|driver| drivers.add(driver))?;
        if config.rdma.service_level >= 16 {
            let problem = "needs a `service_level` below 16";
            return Err(Error::Driver { name: "verbs", problem });
        }
        let secret = Secret::random().map_err(Error::system("make the card's secret"))?;
        Self::new(config.id.map_or(secret.identity(), chosen_identity), secret, config, drivers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_incarnation_rises_although_the_clock_is_set_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("last");
        let chosen = [500, 900, 100, 100, 2000].map(|clock| next_above_last(&path, clock).unwrap());
        assert_eq!(chosen, [500, 900, 901, 902, 2000]);

        let link = folder.path().join("link");
        std::os::unix::fs::symlink(&path, &link).unwrap();
        assert!(next_above_last(&link, 1).is_err());
    }
}
