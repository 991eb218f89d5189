//! A rail that cannot listen. This is the only test of its file, as it lowers the process's limit on descriptors.

mod common;

use std::time::Duration;

use common::config;
use rerail_drivers::{Endpoint, RailId};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn a_rail_that_fails_to_listen_uses_up_no_number() {
    let mut endpoint = Endpoint::open(config(&["tcp:127.0.0.1"])).unwrap();
    endpoint.suspend(Duration::ZERO);
    let (usual, mut failed_listens) = (getrlimit(Resource::Nofile), 0);
    // One more descriptor is allowed each time, so at some point only the new rail's listener lacks one.
    for limit in 0..250 {
        let new = format!("tcp:127.0.1.{}", limit + 1);
        let rails = config(&["tcp:127.0.0.1", &new]).rails;
        setrlimit(Resource::Nofile, Rlimit { current: Some(limit), ..usual }).unwrap();
        let resumed = endpoint.resume(Some(&rails));
        setrlimit(Resource::Nofile, usual).unwrap();
        match resumed {
            Ok(()) => {
                assert_eq!(
                    (endpoint.rail_named(&new), failed_listens > 0),
                    (Some(RailId(1)), true)
                );
                return;
            }
            Err(error) => {
                failed_listens +=
                    usize::from(error.to_string().contains(&format!("listen on {new}")))
            }
        }
    }
    panic!("it never resumed");
}
