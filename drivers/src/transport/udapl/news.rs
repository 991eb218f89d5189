//! What the letters in a rail's mailbox mean to the driver.

use std::sync::Arc;
use std::time::Duration;

use super::Udapl;
use super::address::Provider;
use super::endpoint::Endpoint;
use super::ledger::Phase;
use super::mailbox::{Letter, Port, Request};
use super::site::Site;
use crate::transport::rdma::adapter::News;

/// The scm provider says that nobody listens whenever its TCP connection fails. If that took longer
/// than this, it was the host that did not answer.
const PROMPT: Duration = Duration::from_secs(2);

/// The request is rejected before its site can be dropped.
pub(crate) struct Caller {
    pub(super) request: Request,
    pub(super) reads: u8,
    _site: Arc<Site>,
}

impl Udapl {
    #[cold]
    pub(super) fn read(&mut self, letter: Letter) -> Option<News<Caller>> {
        let mut ledger = self.site.ledger();
        Some(match letter {
            Letter::Caller(request, greeting, _) => {
                let caller = Caller { request, reads: greeting.reads, _site: self.site.clone() };
                News::Caller(caller, greeting.private)
            }
            Letter::Established(place, greeting) => {
                let account = &mut ledger.accounts[place];
                let (key, dialled) = (account.key?, account.phase == Phase::Dialling);
                if !dialled && !std::mem::replace(&mut account.half_accepted, true) {
                    return None;
                }
                let endpoint = Endpoint { handle: account.handle?, account: place };
                if endpoint.advance(account, Phase::Connected).is_err() {
                    return Some(News::Broken(key));
                }
                // Without a greeting it is not one of us, as the driver will find.
                let greeting = dialled.then(|| greeting.unwrap_or_default())?;
                account.far_reads = greeting.reads.into();
                News::Connected(key, greeting.private)
            }
            Letter::Refused(place, at) => {
                let account = &ledger.accounts[place];
                let is_sure =
                    self.address.provider != Provider::Scm || at - account.began? < PROMPT;
                let refused = is_sure && account.phase == Phase::Dialling;
                if refused { News::Refused(account.key?) } else { News::Broken(account.key?) }
            }
            Letter::Ended(place) => News::Broken(ledger.accounts[place].key?),
            Letter::Port(port) => {
                self.port = port;
                match port {
                    Port::Up => News::Changed,
                    Port::Down => News::Down,
                    Port::Gone => News::Gone,
                }
            }
        })
    }
}
