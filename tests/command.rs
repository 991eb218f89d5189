//! A copy of the `rerail` command for the tests of this package.
//!
//! Cargo rebuilds only a package's own binaries for its tests, so the harness's could be stale.

fn main() -> std::process::ExitCode {
    rerail_harness::command::main()
}
