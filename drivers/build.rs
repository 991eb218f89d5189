//! With the feature `udapl`, generates bindings from DAT's headers.
//!
//! `CPATH` and `LIBRARY_PATH` find a DAT library outside the system's folders.

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "udapl")]
    dat::generate()?;
    Ok(())
}

#[cfg(feature = "udapl")]
mod dat {
    use std::path::PathBuf;

    use bindgen::callbacks::{DeriveTrait, ImplementsTrait, ParseCallbacks};

    /// The constants stand for macros that bindgen cannot evaluate.
    const HEADERS: &str = "
#include <netinet/in.h>
#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>

static const DAT_IA_ATTR_MASK DAT_ALL_IA_FIELDS = DAT_IA_FIELD_ALL;
static const DAT_PROVIDER_ATTR_MASK DAT_ALL_PROVIDER_FIELDS = DAT_PROVIDER_FIELD_ALL;
static const DAT_TIMEOUT DAT_NO_TIMEOUT = DAT_TIMEOUT_INFINITE;
";

    /// Tells bindgen that the two types which the driver defines itself are `Copy`.
    #[derive(Debug)]
    struct OwnTypesAreCopy;

    impl ParseCallbacks for OwnTypesAreCopy {
        fn blocklisted_type_implements_trait(
            &self,
            _: &str,
            derive: DeriveTrait,
        ) -> Option<ImplementsTrait> {
            (derive == DeriveTrait::Copy).then_some(ImplementsTrait::Yes)
        }
    }

    pub fn generate() -> Result<(), String> {
        let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
        let bindings = bindgen::builder()
            .header_contents("udapl.h", HEADERS)
            .allowlist_item("(dat|DAT)_.*")
            // `src/transport/udapl/dat.rs` defines these as newtypes.
            .blocklist_type("DAT_HANDLE|DAT_RETURN")
            .prepend_enum_name(false)
            .derive_debug(false)
            .derive_default(true)
            .generate_comments(false)
            .formatter(bindgen::Formatter::None)
            .parse_callbacks(Box::new(OwnTypesAreCopy))
            .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
            .generate()
            .map_err(|error| format!("DAT's headers are needed (libdapl-dev): {error}"))?;
        bindings.write_to_file(out.join("dat.rs")).map_err(|error| error.to_string())?;

        println!("cargo::rerun-if-env-changed=CPATH");
        println!("cargo::rustc-link-lib=dat2");
        Ok(())
    }
}
