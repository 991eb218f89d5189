//! Macros that declare parts of DAT, and for the tests also write what a C compiler should find true of them.

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        fn claims_of_constants() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name)),*]
        }
    };
}

/// A field whose name begins with `_` stands for some that we do not use.
macro_rules! records {
    ($($kind:tt $name:ident = $c:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub $kind $name { $(pub $field: $type,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it holds only numbers, raw pointers and optional function pointers.
                    unsafe { std::mem::zeroed() }
                }
            }

            #[cfg(test)]
            impl declare::InC for $name {
                fn in_c() -> String {
                    stringify!($c).into()
                }
            }
        )*

        #[cfg(test)]
        fn claims_of_records() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                let c = stringify!($c);
                claims.push(format!("sizeof({c}) == {}", size_of::<$name>()));
                claims.push(format!("_Alignof({c}) == {}", align_of::<$name>()));
                $(
                    let (field, offset) = (stringify!($field), std::mem::offset_of!($name, $field));
                    if !field.starts_with('_') {
                        claims.push(format!("offsetof({c}, {field}) == {offset}"));
                        claims.push(format!("sizeof((({c} *)0)->{field}) == {}", size_of::<$type>()));
                    }
                )*
            )*
            claims
        }
    };
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        #[link(name = "dat2")]
        unsafe extern "C" {
            $(pub fn $name($($argument: $type),*) -> Status;)*
        }

        #[cfg(test)]
        fn claims_of_functions() -> Vec<String> {
            vec![$(format!(
                "__builtin_types_compatible_p(__typeof__({}), DAT_RETURN({}))",
                stringify!($name),
                [$(<$type as declare::InC>::in_c()),*].join(", "),
            )),*]
        }
    };
}

pub(super) use {constants, functions, records};

#[cfg(test)]
pub(super) use self::tests::InC;

#[cfg(test)]
mod tests {
    use std::ffi::{c_char, c_void};
    use std::io::Write;
    use std::process::{Command, Output, Stdio};

    use super::super::*;

    /// A type's name in C.
    pub trait InC {
        fn in_c() -> String;
    }

    macro_rules! in_c {
        ($($type:ty = $c:literal),*) => {
            $(impl InC for $type {
                fn in_c() -> String {
                    $c.into()
                }
            })*
        };
    }

    in_c!(i32 = "int", u32 = "DAT_UINT32", u64 = "DAT_UINT64", c_char = "char", c_void = "void");
    in_c!(Handle = "DAT_HANDLE", libc::sockaddr = "DAT_SOCK_ADDR");

    impl<T: InC> InC for *mut T {
        fn in_c() -> String {
            format!("{} *", T::in_c())
        }
    }

    impl<T: InC> InC for *const T {
        fn in_c() -> String {
            format!("{} const *", T::in_c())
        }
    }

    fn compile(claims: &[String]) -> Output {
        let mut source = String::from("#include <netinet/in.h>\n#include <dat2/udat.h>\n");
        source += "#include <dat2/dat_ib_extensions.h>\n";
        for claim in claims {
            source += &format!("_Static_assert({claim}, \"{claim}\");\n");
        }
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-x", "c", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("there is a C compiler");
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        compiler.wait_with_output().unwrap()
    }

    #[test]
    fn the_declarations_match_the_installed_headers() {
        let mut claims =
            [claims_of_constants(), claims_of_records(), claims_of_functions()].concat();
        claims.push("offsetof(DAT_IB_EXTENSION_EVENT_DATA, type) == 0".into());
        claims.push("sizeof(DAT_IB_EXT_TYPE) == 4".into());
        claims.push(
            "__builtin_types_compatible_p(__typeof__(dat_extension_op), DAT_RETURN(DAT_HANDLE, int, ...))"
                .into(),
        );
        let output = compile(&claims);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(!compile(&["sizeof(DAT_EVENT) == 1".into()]).status.success());
    }
}
