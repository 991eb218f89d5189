//! loom runs the real ring. A lost wake-up shows as a deadlock, and a race in the area as a panic.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::sync::{Condvar, Mutex};
use loom::thread::spawn;

use super::ring::{Reader, Ring, SLOT_BYTES, Shape, Writer};

const LINES: usize = 2;

/// A socket: a ring is kept until it is heard.
#[derive(Default)]
struct Doorbell(Mutex<bool>, Condvar);

impl Doorbell {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn wait(&self) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }
}

#[derive(Default)]
struct Shared {
    ring: Ring<2>,
    /// One byte stands for each line.
    area: [UnsafeCell<u8>; LINES],
    for_reader: Doorbell,
    for_writer: Doorbell,
}

impl Shared {
    fn lines(&self, at: usize, shape: Shape) -> impl Iterator<Item = &UnsafeCell<u8>> {
        (0..shape.area_len() / 64).map(move |line| &self.area[(at / 64 + line) % LINES])
    }
}

fn write(shared: &Shared, shapes: &[Shape]) {
    let (ring, mut writer) = (&shared.ring, Writer::new(64 * LINES));
    for (mark, &shape) in (1..).zip(shapes) {
        let at = loop {
            match writer.room(ring, shape) {
                Some(at) => break at,
                None if writer.arm(ring, shape) => shared.for_writer.wait(),
                None => {}
            }
        };
        // SAFETY: loom checks that nothing else reaches the cell.
        shared.lines(at, shape).for_each(|line| line.with_mut(|line| unsafe { *line = mark }));
        writer.push(ring, shape, &[mark; SLOT_BYTES]);
        if writer.must_wake(ring) {
            shared.for_reader.ring();
        }
    }
}

fn read(shared: &Shared, shapes: &[Shape]) {
    let (ring, mut reader) = (&shared.ring, Reader::new(64 * LINES));
    for (mark, &shape) in (1..).zip(shapes) {
        while reader.peek(ring).is_none() {
            if reader.arm(ring) {
                shared.for_reader.wait();
            }
            reader.disarm(ring);
        }
        let mut inline = [0; SLOT_BYTES];
        let at = reader.open(ring, &mut inline);
        assert_eq!((reader.peek(ring), inline), (Some(shape), [mark; SLOT_BYTES]));
        // SAFETY: loom checks that nothing writes the cell.
        assert!(shared.lines(at, shape).all(|line| line.with(|line| unsafe { *line }) == mark));
        if reader.pop(ring, shape) {
            shared.for_writer.ring();
        }
    }
}

fn pass(payloads: [usize; 3]) {
    let shapes = payloads.map(|payload| Shape { header: 20, payload });
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        // loom's threads all run on one of the system's.
        let shared = Rc::new(Shared::default());
        let far = Rc::clone(&shared);
        let writing = spawn(move || write(&far, &shapes));
        read(&shared, &shapes);
        writing.join().unwrap();
    });
}

#[test]
fn slots_wrap_and_no_sleeper_is_forgotten() {
    pass([0, 8, 36]);
}

#[test]
fn the_area_wraps_and_no_sleeper_is_forgotten() {
    pass([64, 128, 37]);
}

#[test]
fn a_read_that_races_with_a_fence_is_not_believed() {
    loom::model(|| {
        let shared = Rc::new((Ring::<2>::default(), AtomicU64::new(1)));
        let far = Rc::clone(&shared);
        let reusing = spawn(move || {
            far.0.close();
            far.1.store(2, Relaxed);
        });
        let read = shared.1.load(Relaxed);
        assert!(shared.0.is_closed() || read == 1);
        reusing.join().unwrap();
    });
}
