//! rerail as a libfabric provider: a thin layer over [`rerail_drivers::Endpoint`], with no protocol of its own.
//!
//! This crate has no Rust interface. libfabric loads `librerail_fi.so` from `FI_PROVIDER_PATH`, and
//! calls [`fi_prov_ini`]. Every other `extern` function here is reached through a table of
//! operations, and its safety contract is the manual page of the `fi_` call of that name.

mod addresses;
mod boundary;
mod config;
mod endpoint;
mod events;
mod info;
mod log;
mod object;
mod open;
mod parents;
mod port;
mod process;
mod queue;
mod region;
mod sys;

use std::ffi::{CStr, c_void};

/// Of the provider, and of its one fabric and domain.
const NAME: &CStr = c"rerail";

/// Gives libfabric a `struct fi_provider`, which lasts as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut c_void {
    let number = |text: &str| text.parse().unwrap_or(0);
    let provider = sys::fi_provider {
        version: sys::version(
            number(env!("CARGO_PKG_VERSION_MAJOR")),
            number(env!("CARGO_PKG_VERSION_MINOR")),
        ),
        // libfabric skips a provider whose version is below the caller's. Its structures only ever
        // grow, and we refuse every capability and flag that we do not know, so any version will do.
        // SAFETY: it takes no argument.
        fi_version: unsafe { sys::fi_version() },
        name: NAME.as_ptr(),
        getinfo: Some(info::getinfo),
        fabric: Some(open::fabric),
        ..Default::default()
    };
    Box::into_raw(Box::new(provider)).cast()
}
