//! libfabric's declarations, and the few that bindgen cannot derive from its macros.

#[allow(dead_code, non_camel_case_types, non_upper_case_globals, non_snake_case, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/libfabric.rs"));
}

pub use generated::*;

pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
pub const FI_ADDR_NOTAVAIL: fi_addr_t = u64::MAX;
pub const FI_KEY_NOTAVAIL: u64 = u64::MAX;

/// These error numbers are in an enumeration, which has no sign.
macro_rules! signed {
    ($($name:ident)*) => { $(pub const $name: std::ffi::c_int = generated::$name as _;)* };
}

signed!(FI_EOTHER FI_ETOOSMALL FI_EOPBADSTATE FI_EAVAIL FI_EBADFLAGS FI_EDOMAIN FI_ENOCQ FI_ETRUNC FI_ENOAV);

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The field after `control_progress`, which the headers of libfabric 2 put in a nameless union.
pub fn data_progress(attr: *mut fi_domain_attr) -> *mut fi_progress {
    let control = std::mem::offset_of!(fi_domain_attr, control_progress);
    attr.wrapping_byte_add(control + size_of::<fi_progress>()).cast()
}
