//! Prints the public items in a crate's rustdoc JSON, with one line for all the traits of a type.

use std::collections::HashSet;
use std::error::Error;

/// Auto traits that are not promised. `Send` and `Sync` are.
const UNLISTED: [&str; 5] = ["Freeze", "RefUnwindSafe", "Unpin", "UnsafeUnpin", "UnwindSafe"];

/// `impl<T> Trait for Type` as `impl<T>`, `Trait` and `Type`.
fn split_impl(line: &str) -> Option<(&str, &str, &str)> {
    let (head, target) = line.split_once(" for ").filter(|_| line.starts_with("impl"))?;
    let mut depth = 0;
    let space = head.find(|letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        letter == ' ' && depth == 0
    })?;
    Some((&head[..space], &head[space + 1..], target))
}

/// Drops the paths of the standard library, which differ between its releases, and the crate's own name.
fn shorten(line: &str, own_prefix: &str) -> String {
    let in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
    let shorten_path = |path| match str::split_once(path, "::") {
        // There are several of these.
        _ if path.contains("::io::") || path.contains("::fmt::") => path,
        Some(("core" | "alloc" | "std", _)) => path.rsplit("::").next().unwrap_or(path),
        _ => path.strip_prefix(own_prefix).unwrap_or(path),
    };
    line.split_inclusive(|letter| !in_path(letter)).map(shorten_path).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, name, json] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: rerail-api CRATE FILE.json".into());
    };
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let own_prefix = format!("{name}::");
    let items: Vec<_> = api.items().map(|it| (it, shorten(&it.to_string(), &own_prefix))).collect();
    let trait_impls: HashSet<_> =
        items.iter().filter(|(_, line)| split_impl(line).is_some()).map(|it| it.0.id()).collect();

    let mut impls: Vec<((&str, &str), Vec<&str>)> = Vec::new();
    for (item, line) in &items {
        let of_trait = item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
        match split_impl(line) {
            Some((_, name, _)) if UNLISTED.contains(&name.trim_start_matches('!')) => {}
            Some((start, name, target)) => {
                match impls.iter_mut().find(|it| it.0 == (start, target)) {
                    Some((_, names)) => names.push(name),
                    None => impls.push(((start, target), vec![name])),
                }
            }
            // The trait says what its methods are.
            None if of_trait && line.contains("fn ") => {}
            None => println!("{line}"),
        }
    }
    for ((start, target), mut names) in impls {
        names.sort_unstable();
        println!("{start} {} for {target}", names.join(" + "));
    }
    Ok(())
}
