//! Rule W2: nothing from the wire, a driver or a caller panics an engine, or makes it leave a buffer.

mod calls;
mod pair;
mod steps;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::steps::{ADDENDS, Damage, LENGTHS, Step};

fn damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        3 => any::<(usize, u8)>().prop_map(|(at, byte)| Damage::Byte(at, byte)),
        6 => (1..8usize, select(ADDENDS.to_vec())).prop_map(|(at, add)| Damage::Field(at, add)),
        2 => (0..16u8).prop_map(Damage::Kind),
        2 => (0..64u8).prop_map(Damage::Flags),
        1 => select(vec![0, 1, 100, 101, 1000]).prop_map(Damage::Payload),
        1 => any::<usize>().prop_map(Damage::Cut),
        1 => prop::collection::vec(any::<u8>(), 0..130).prop_map(Damage::Junk),
        2 => Just(Damage::OtherRail),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let len = || select(LENGTHS.to_vec());
    let part = || prop_oneof![5 => Just(usize::MAX), 1 => 0..40usize];
    let damages = prop::collection::vec(damage(), 0..3);
    prop_oneof![
        40 => (1..12usize).prop_map(Step::Run),
        10 => select(vec![1_000_000, 20_000_000, 600_000_000]).prop_map(Step::Wait),
        15 => (0..2usize, len(), 0..8u8).prop_map(|(end, len, flags)| Step::Send(end, len, flags)),
        15 => (0..2usize, len()).prop_map(|(end, len)| Step::Receive(end, len)),
        1 => (0..2usize).prop_map(Step::Close),
        12 => (0..2usize, 0..calls::KINDS, 0..4u8).prop_map(|(a, b, c)| Step::Call(a, b, c)),
        8 => (damage(), part()).prop_map(|(damage, part)| Step::Spoil(damage, part)),
        8 => (any::<usize>(), damages, part()).prop_map(|(at, all, part)| Step::Forge(at, all, part)),
        4 => (0..2usize, any::<usize>()).prop_map(|(end, at)| Step::Repeat(end, at)),
        4 => (0..2usize, 0..2usize, 0..7u8, 0..4u64).prop_map(|(a, b, c, d)| Step::Invent(a, b, c, d)),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: Config::default().cases.max(4000),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn w2_no_input_panics_an_engine_or_leaves_a_buffer(
        methods in [0..4u8, 0..4u8],
        steps in prop::collection::vec(step(), 0..150),
    ) {
        steps::run(methods, steps);
    }
}
