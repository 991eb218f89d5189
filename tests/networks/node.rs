//! An endpoint on one of the hosts. It has a thread there, as a socket is made where its thread is.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use rerail_drivers::{Card, Config, Endpoint, Error, LinkReport, LinkState, Waker};

use crate::lab::{Host, wait_until};

type Errand = Box<dyn FnOnce(&mut Endpoint) + Send>;

/// What an endpoint has logged. It is shown if the test fails.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *self.0.lock().unwrap() += &String::from_utf8_lossy(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Node {
    name: &'static str,
    errands: Option<mpsc::Sender<Errand>>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
    log: Log,
}

impl Node {
    pub fn open(host: &Host) -> Self {
        Self::open_with(host, |_| {}).unwrap()
    }

    /// `prepare` runs on the endpoint's thread.
    pub fn open_with(
        host: &Host,
        prepare: impl FnOnce(&mut Config) + Send + 'static,
    ) -> Result<Self, Error> {
        let (log, (errands, inbox), (opened, outcome)) =
            (Log::default(), mpsc::channel::<Errand>(), mpsc::channel());
        let writer = log.clone();
        let thread = host.spawn(move || {
            let filter = std::env::var("RERAIL_LOG").unwrap_or_else(|_| "info".into());
            let logger = tracing_subscriber::fmt()
                .with_env_filter(filter)
                .with_ansi(false)
                .with_target(false);
            let _logging = tracing::subscriber::set_default(
                logger.with_writer(move || writer.clone()).finish(),
            );
            let mut config = Config::default();
            prepare(&mut config);
            let mut endpoint = match Endpoint::open(config) {
                Ok(endpoint) => endpoint,
                Err(error) => return opened.send(Err(error)).unwrap(),
            };
            opened.send(Ok(endpoint.waker())).unwrap();
            loop {
                match inbox.try_recv() {
                    Ok(errand) => errand(&mut endpoint),
                    Err(mpsc::TryRecvError::Empty) => endpoint.sleep(None),
                    Err(mpsc::TryRecvError::Disconnected) => return,
                }
            }
        });
        let waker = outcome.recv().unwrap()?;
        Ok(Self { name: host.name, errands: Some(errands), waker, thread: Some(thread), log })
    }

    /// Has the endpoint's thread begin some work, whose result comes through the channel.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Endpoint) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (result, receiver) = mpsc::channel();
        let errand: Errand = Box::new(move |endpoint| _ = result.send(work(endpoint)));
        self.errands.as_ref().unwrap().send(errand).unwrap();
        self.waker.wake();
        receiver
    }

    #[track_caller]
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Endpoint) -> T + Send + 'static,
    ) -> T {
        self.start(work).recv().expect("the endpoint's thread has failed")
    }

    pub fn card(&self) -> Card {
        self.call(|endpoint| endpoint.card())
    }

    /// Returns its card as MPI passes that on.
    pub fn short_card(&self) -> Card {
        Card::from_bytes(&self.card().to_bytes()).unwrap()
    }

    pub fn add(&self, card: Card) {
        self.call(move |endpoint| endpoint.add_peer(&card)).unwrap();
    }

    pub fn rails(&self) -> Vec<String> {
        self.call(|endpoint| endpoint.rails().map(|(_, name)| name.into()).collect())
    }

    /// Returns all its links, each with the name of its rail.
    pub fn links(&self) -> Vec<(String, LinkReport)> {
        self.call(|endpoint| {
            let links = endpoint.peers().flat_map(|peer| endpoint.links(peer));
            links.map(|link| (endpoint.rail_name(link.local).unwrap().into(), link)).collect()
        })
    }

    pub fn carriers(&self) -> usize {
        self.links().iter().filter(|(_, link)| link.state == LinkState::Carrying).count()
    }

    /// Drops it without showing its log.
    pub fn close_quietly(self) {
        self.log.0.lock().unwrap().clear();
    }

    pub fn log(&self) -> String {
        self.log.0.lock().unwrap().clone()
    }

    /// Returns the lines of its log that have all of `words`.
    pub fn lines(&self, words: &[&str]) -> Vec<String> {
        let has_all = |line: &&str| words.iter().all(|word| line.contains(word));
        self.log().lines().filter(has_all).map(String::from).collect()
    }

    #[track_caller]
    pub fn wait_to_say(&self, words: &[&str]) {
        wait_until(&format!("{} says {words:?}", self.name), || !self.lines(words).is_empty());
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.errands = None;
        self.waker.wake();
        let ended = self.thread.take().unwrap().join();
        self.log().lines().for_each(|line| println!("[{}] {line}", self.name));
        assert!(ended.is_ok() || std::thread::panicking());
    }
}
