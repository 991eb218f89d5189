//! Makes bindings from libfabric's headers. `CPATH` and `LIBRARY_PATH` find one outside the system's folders.

use std::path::PathBuf;

use bindgen::callbacks::{IntKind, ParseCallbacks};

const HEADERS: &str = "
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
";

/// Gives each macro the type of the fields that hold it, whatever its value.
#[derive(Debug)]
struct MacroTypes;

impl ParseCallbacks for MacroTypes {
    fn int_macro(&self, name: &str, value: i64) -> Option<IntKind> {
        let is_errno = name.starts_with("FI_E") && value < 1024;
        Some(if is_errno { IntKind::Int } else { IntKind::U64 })
    }
}

fn main() -> Result<(), String> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    let bindings = bindgen::builder()
        .header_contents("provider.h", HEADERS)
        .allowlist_type("fid?_.*")
        .allowlist_var("FI_.*")
        .allowlist_function("fi_(dupinfo|freeinfo|strerror|version)")
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(MacroTypes))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
        .generate()
        .map_err(|error| format!("libfabric's headers are needed (libfabric-dev): {error}"))?;
    bindings.write_to_file(out.join("libfabric.rs")).map_err(|error| error.to_string())?;

    println!("cargo::rerun-if-env-changed=CPATH");
    println!("cargo::rustc-link-lib=fabric");
    // Open MPI unloads libfabric, and that its providers, but a driver's thread may outlive its endpoints.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    Ok(())
}
