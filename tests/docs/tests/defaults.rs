//! Types each default in the tables of variables in `docs/commands.md`, as it is written there.

use std::env;

use rerail_drivers::Config;

const PAGE: &str = include_str!("../../../docs/commands.md");

/// Returns each variable of the tables, with the text of its default.
fn documented() -> Vec<(&'static str, &'static str)> {
    let tables = PAGE.split("| variable | default | meaning |\n").skip(1);
    let rows = tables.flat_map(|table| table.lines().take_while(|row| !row.is_empty()).skip(1));
    let defaults = rows.flat_map(|row| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        let default = cells[2];
        cells[1].split("`, `").map(move |name| (name, default))
    });
    defaults.collect()
}

/// This must stay the only test in its file, as it changes the environment of the process.
#[test]
fn each_documented_default_can_be_typed_and_is_the_default() {
    let documented = documented();
    let mentioned = PAGE.split(|letter: char| !letter.is_ascii_uppercase() && letter != '_');
    for name in mentioned.filter(|word| word.starts_with("RERAIL_") && *word != "RERAIL_") {
        let has_row = documented.iter().any(|row| row.0 == name);
        assert!(has_row || ["RERAIL_KEY", "RERAIL_LOG"].contains(&name), "{name} has no default");
    }
    // SAFETY: no other thread uses the environment.
    env::vars_os().for_each(|(name, _)| unsafe { env::remove_var(name) });
    for (name, default) in documented {
        // SAFETY: no other thread uses the environment.
        unsafe { env::set_var(name, default) };
        let typed = Config::from_env().unwrap();
        assert_eq!(format!("{typed:?}"), format!("{:?}", Config::default()), "{name}={default}");
    }
}
