//! The committed bindings: the names that bindgen gives a linked build, without its tools or libraries.
//!
//! Types, constants and exported functions are generated. The rest is written by hand, and uses
//! nothing of the crate but `provider`, so that `tests/host_bindings` can compile it beside bindgen's.
#![allow(non_camel_case_types, missing_docs, missing_debug_implementations)]
#![allow(clippy::missing_safety_doc, reason = "each function has the conditions of its C namesake")]

/// Declares the functions that the libraries export. After each signature come its library, its
/// symbol version, and what it returns, with `errno` set, if the library is missing or lacks it.
macro_rules! exported {
    ($(
        fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;
            $library:ident $version:literal else $failure:expr;
    )*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
            static SYMBOL: library::Symbol =
                library::Symbol::new(&library::$library, concat!(stringify!($name), "\0"), concat!($version, "\0"));
            match SYMBOL.address() {
                // SAFETY: a symbol version fixes the signature, and the caller keeps the function's conditions.
                Some(address) => unsafe { std::mem::transmute::<*mut c_void, Function>(address.as_ptr())($($argument),*) },
                None => unsupported($failure),
            }
        }
    )*};
}

/// Implements `Default` where it cannot be derived.
macro_rules! zeroed_by_default {
    ($($name:ident),* $(,)?) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: a C struct holds only numbers, raw pointers and optional functions, which may be zero.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

#[allow(non_snake_case, non_upper_case_globals)]
mod generated {
    pub mod constants;
    pub mod functions;
    pub mod types;
}
mod inline;
pub(super) mod library;

pub use generated::constants::*;
pub use generated::functions::*;
pub use generated::types::*;
pub use inline::*;

// The only types in the headers whose size depends on the processor or the C library.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct pthread_mutex_t(libc::pthread_mutex_t);
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct pthread_cond_t(libc::pthread_cond_t);
zeroed_by_default!(pthread_mutex_t, pthread_cond_t);

/// Sets `errno` to `EOPNOTSUPP`, and returns `failure`.
fn unsupported<T>(failure: T) -> T {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = libc::EOPNOTSUPP };
    failure
}
