//! Two engines and the steps that harm them, shared with the core's `hostile` test, and how bytes choose among those.

#[path = "../../core/tests/hostile/calls.rs"]
mod calls;
#[path = "../../core/tests/hostile/pair.rs"]
mod pair;
#[path = "../../core/tests/hostile/steps.rs"]
mod steps;

use steps::{ADDENDS, Damage, LENGTHS, Step};

/// A fuzzer's input. Past its end it gives zeros.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn bytes(&mut self) -> Vec<u8> {
        let len = self.below(256).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default().to_vec()
    }

    /// How much of a frame has come.
    fn part(&mut self) -> usize {
        usize::from(self.byte()).checked_sub(192).unwrap_or(usize::MAX)
    }

    fn damage(&mut self) -> Damage {
        match self.below(9) {
            0 => Damage::Byte(self.below(256), self.byte()),
            1 => Damage::Field(1 + self.below(12), self.pick(&ADDENDS)),
            2 => {
                Damage::Field(1 + self.below(12), u64::from_le_bytes([(); 8].map(|()| self.byte())))
            }
            3 => Damage::Kind(self.byte() % 17),
            4 => Damage::Flags(self.byte()),
            5 => Damage::Payload(self.pick(&[0, 1, 10, 100, 101, 1000, 70_000])),
            6 => Damage::Cut(self.below(256)),
            7 => Damage::Junk(self.bytes()),
            _ => Damage::OtherRail,
        }
    }

    fn step(&mut self) -> Step {
        let (kind, end) = (self.below(12), self.below(2));
        match kind {
            0 | 1 => Step::Run(1 + self.below(16)),
            2 => Step::Wait(self.pick(&[1_000_000, 20_000_000, 600_000_000, 70_000_000_000])),
            3 => Step::Send(end, self.pick(&LENGTHS), self.byte()),
            4 => Step::Receive(end, self.pick(&LENGTHS)),
            5 if self.below(8) == 0 => Step::Close(end),
            5 | 6 => Step::Call(end, self.byte() % calls::KINDS, self.byte() % 4),
            7 => Step::Spoil(self.damage(), self.part()),
            8 | 9 => {
                let damages = (0..self.below(4)).map(|_| self.damage()).collect();
                Step::Forge(self.below(256), damages, self.part())
            }
            10 => Step::Repeat(end, self.below(256)),
            _ => Step::Invent(end, self.below(2), self.byte() % 7, self.below(4) as u64),
        }
    }

    /// A recent hello or frame with any of its bytes overwritten, or a frame that is new after its prefix.
    fn packet(&mut self) -> [Step; 2] {
        let (model, kind, flags, part) = (self.below(256), self.byte(), self.byte(), self.part());
        let payload = Damage::Payload(self.below(256));
        let bytes = self.bytes();
        let damages = match kind % 18 {
            16 | 17 => bytes
                .into_iter()
                .enumerate()
                .filter(|byte| byte.1 != 0)
                .map(|(at, byte)| Damage::Byte(at, !byte))
                .collect(),
            kind => vec![Damage::Kind(kind), Damage::Flags(flags), Damage::Junk(bytes), payload],
        };
        [Step::Forge(model, damages, part), Step::Run(self.below(4))]
    }

    fn run<S: IntoIterator<Item = Step>>(mut self, next: fn(&mut Self) -> S) {
        let methods = [self.byte(), self.byte()];
        steps::run(
            methods,
            std::iter::from_fn(|| (!self.0.is_empty()).then(|| next(&mut self))).flatten(),
        );
    }
}

/// Gives an engine arbitrary frames and hellos, each numbered so that it is next on its link.
pub fn wire(bytes: &[u8]) {
    Input(bytes).run(Input::packet);
}

/// Gives an engine arbitrary calls, events and damaged packets. A second one keeps it busy.
pub fn engine(bytes: &[u8]) {
    Input(bytes).run(|input| [input.step()]);
}
