//! The `rerail` command.

fn main() -> std::process::ExitCode {
    rerail_harness::command::main()
}
