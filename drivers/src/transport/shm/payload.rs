//! Payload between a request's buffer and an area. What a layout must pack passes through `scratch`,
//! which is no shorter than the span.

use rerail_core::Span;

use super::segment::Area;
use crate::driver::after;
use crate::memory::Memory;

pub(super) fn write(
    memory: &Memory,
    mut from: Span,
    area: Area,
    mut at: usize,
    scratch: &mut [u8],
) {
    while from.len > 0 {
        let mut run = memory.run(from);
        if run.is_empty() {
            let packed = &mut scratch[..from.len as usize];
            memory.gather(from, packed);
            run = packed;
        }
        area.write(at, run);
        (from, at) = (after(from, run.len()), at.wrapping_add(run.len()));
    }
}

pub(super) fn read(
    memory: &mut Memory,
    mut to: Span,
    area: Area,
    mut at: usize,
    scratch: &mut [u8],
) {
    while to.len > 0 {
        let run = memory.run_mut(to);
        if run.is_empty() {
            let packed = &mut scratch[..to.len as usize];
            area.read(at, packed);
            return memory.fill(to, packed);
        }
        area.read(at, run);
        (to, at) = (after(to, run.len()), at.wrapping_add(run.len()));
    }
}
