//! The `rerail` command.

fn main() {}
