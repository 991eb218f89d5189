//! A process with no descriptor left. This is the only test of its file, as the limit is the whole process's.

mod common;

use std::fmt::Debug;
use std::sync::atomic::{AtomicU32, Ordering};

use common::{Pair, config};
use rerail_drivers::{Message, Selector};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber, field::Field};

static WARNINGS: AtomicU32 = AtomicU32::new(0);

/// Counts the warnings that name the limit.
struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event) {
        event.record(&mut |_: &Field, value: &dyn Debug| {
            WARNINGS
                .fetch_add(format!("{value:?}").contains("ulimit -n").into(), Ordering::Relaxed);
        });
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn without_descriptors_one_warning_says_so_and_messages_wait_for_them() {
    tracing::subscriber::set_global_default(Listener).unwrap();
    for rail in ["tcp:127.0.0.1", "shm"] {
        let mut pair = Pair::with(config(&[rail]), config(&[rail]));
        let usual = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
        pair.a.send_copy(Message::new(pair.to_b, 1), b"late").unwrap();
        pair.until(|pair| pair.a.links(pair.to_b).any(|link| link.counters.dials >= 3));
        assert_eq!(WARNINGS.load(Ordering::Relaxed), 1);

        setrlimit(Resource::Nofile, usual).unwrap();
        let receive = pair.b.receive(Selector::any_source(1), vec![0; 4]).unwrap();
        assert_eq!(pair.finish_b(receive).bytes(), b"late");
    }
}
