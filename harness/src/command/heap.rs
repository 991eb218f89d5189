//! Measuring the heap, with the allocator's overhead.

use anyhow::ensure;

/// Returns the bytes in use, modulo 4 GiB.
#[cfg(target_env = "gnu")]
fn in_use() -> anyhow::Result<u32> {
    // SAFETY: the call takes no argument, and only reads the allocator's state under its locks.
    // `mallinfo2` would need glibc 2.33.
    let heap = unsafe { libc::mallinfo() };
    Ok(heap.uordblks.wrapping_add(heap.hblkhd) as u32)
}

#[cfg(not(target_env = "gnu"))]
fn in_use() -> anyhow::Result<u32> {
    anyhow::bail!("measuring the heap needs glibc")
}

/// Returns by how many bytes `work` makes the heap grow, which must be under 2 GiB.
pub fn growth(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let before = in_use()?;
    work()?;
    Ok((in_use()?.wrapping_sub(before) as i32).into())
}

/// Returns how much of the heap is freed with `value`.
pub fn weigh<T>(value: T) -> anyhow::Result<f64> {
    let freed = -growth(|| {
        drop(std::hint::black_box(value));
        Ok(())
    })?;
    ensure!(freed > 0.0, "measuring the heap needs glibc's own allocator");
    Ok(freed)
}
