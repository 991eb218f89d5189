//! Traces of endpoints on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rerail_drivers::{Config, Endpoint, JobKey, Message, PeerId, Selector, TraceConfig};
use tempfile::tempdir;

use crate::each_step;

const KEY: &[u8] = b"a key that no trace may hold";
const SECRET: &[u8] = b"TOPSECRET";

struct Pair([Endpoint; 2], PeerId);

fn open(folder: &Path, keep: Option<usize>) -> Endpoint {
    let (mut config, mut trace) = (Config::default(), TraceConfig::new(folder));
    trace.keep = keep;
    config.rails = vec!["tcp:127.0.0.1".parse().unwrap()];
    (config.key, config.trace) = (Some(JobKey::new(KEY)), Some(trace));
    config.settings.refusal_timeout = Duration::from_millis(300);
    Endpoint::open(config).unwrap()
}

#[track_caller]
fn until(ends: &mut [Endpoint], mut holds: impl FnMut(&mut [Endpoint]) -> bool) {
    let began = Instant::now();
    while !holds(ends) {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happens");
        ends.iter_mut().for_each(Endpoint::poll);
    }
}

impl Pair {
    fn new(folder: &Path, keep: Option<usize>) -> Self {
        let (mut sender, receiver) = (open(folder, keep), open(folder, keep));
        let peer = sender.add_peer(&receiver.card()).unwrap();
        Self([sender, receiver], peer)
    }

    fn pass(&mut self, secrets: usize) {
        let bytes = SECRET.repeat(secrets);
        let receive = self.0[1].receive(Selector::any_source(1), vec![0; bytes.len()]).unwrap();
        let send = self.0[0].send(Message::new(self.1, 1), bytes.clone()).unwrap();
        until(&mut self.0, |ends| ends[0].is_complete(&send) && ends[1].is_complete(&receive));
        assert!(self.0[0].wait(send).result.is_ok() && self.0[1].wait(receive).buffer == bytes);
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "trace")).collect()
}

#[test]
fn each_endpoint_has_a_file_that_replays_and_holds_neither_payload_nor_key() {
    let folder = tempdir().unwrap();
    let mut pair = Pair::new(&folder.path().join("new"), None);
    [1, 2, 100, 3000, 300_000, 1].into_iter().for_each(|secrets| pair.pass(secrets));
    drop(pair);
    let files = files(&folder.path().join("new"));
    assert_eq!(files.len(), 2);
    for trace in files.iter().map(|path| fs::read(path).unwrap()) {
        assert!(each_step(&trace, |_| {}).steps > 30);
        for piece in [SECRET, KEY].iter().flat_map(|secret| secret.windows(6)) {
            assert!(!trace.windows(6).any(|bytes| bytes == piece));
        }
    }
}

#[test]
fn a_whole_trace_reaches_its_file_while_the_endpoint_sleeps() {
    let folder = tempdir().unwrap();
    let mut endpoint = open(folder.path(), None);
    endpoint.poll();
    endpoint.add_context(7).unwrap();
    let path = files(folder.path()).remove(0);
    until(&mut [], |_| {
        endpoint.sleep(None);
        crate::check(&fs::read(&path).unwrap()).is_ok_and(|it| it.cut_short && it.steps > 0)
    });
}

#[test]
fn a_flight_recorder_writes_on_request_and_not_before() {
    let folder = tempdir().unwrap();
    let mut pair = Pair::new(folder.path(), Some(8 << 10));
    (0..3000).for_each(|_| pair.pass(1));
    assert_eq!(files(folder.path()), [] as [PathBuf; 0]);
    let trace = fs::read(pair.0[0].save_trace().unwrap().unwrap()).unwrap();
    let steps = each_step(&trace, |_| {}).steps;
    assert!((500..3000 * 3).contains(&steps), "{steps} steps: it has not wrapped");
    fs::write(folder.path().join("save"), "").unwrap();
    until(&mut pair.0, |_| files(folder.path()).len() == 3);
    drop(pair);
    assert_eq!(files(folder.path()).len(), 3);
}

#[test]
fn a_flight_recorder_writes_when_a_peer_is_given_up() {
    let folder = tempdir().unwrap();
    let (mut sender, card) =
        (open(folder.path(), Some(1 << 20)), open(folder.path(), Some(1)).card());
    let peer = sender.add_peer(&card).unwrap();
    let send = sender.send(Message::new(peer, 1), vec![0; 1 << 20]).unwrap();
    assert!(sender.wait(send).result.is_err());
    let [path] = &files(folder.path())[..] else { panic!("there is not one file") };
    assert!(crate::command::rerail(&["replay", "--events"], path, 0).0.contains("is gone"));
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut config = Config::default();
    config.rails = vec!["tcp:127.0.0.1".parse().unwrap()];
    config.trace = Some(TraceConfig::new(file.path().join("traces")));
    let error = Endpoint::open(config).unwrap_err().to_string();
    assert!(error.starts_with("cannot record a trace in") && error.contains("traces"), "{error}");
}
