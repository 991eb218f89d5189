//! An engine with fixed tables is a large value, and making one must not keep many copies of it.

use rerail_core::{Engine, Fixed, Identity, Settings};

type Large = Engine<Fixed<4, 4, 256, 1024>>;

/// The default stack of a thread.
const STACK: usize = 2 << 20;

#[test]
fn an_engine_with_a_thousand_messages_is_made_on_the_default_stack_of_a_thread() {
    let make = || {
        let engine = Large::new(Identity::default(), Settings::default()).unwrap();
        std::hint::black_box(&engine).usage().sends
    };
    let thread = std::thread::Builder::new().stack_size(STACK).spawn(make).unwrap();
    assert_eq!(thread.join().unwrap(), 0);
}
