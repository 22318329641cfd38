//! The controls of the stand-in adapter, which `tools/connectx` preloads.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::mem;

/// The name of the thread that plays the adapters.
pub const THREAD: &str = "connectx";

pub fn function(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    let function = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!function.is_null(), "the stand-in is not loaded: run this test through tools/connectx");
    function
}

pub fn objects() -> String {
    // SAFETY: the stand-in defines it as `size_t (void)`.
    let count: extern "C" fn() -> usize = unsafe { mem::transmute(function(c"connectx_objects")) };
    format!("{} objects", count())
}

pub fn cut_link() -> Box<dyn Any> {
    struct Mend(extern "C" fn(bool));
    impl Drop for Mend {
        fn drop(&mut self) {
            self.0(false);
        }
    }
    // SAFETY: the stand-in defines it as `void (bool)`.
    let set_cut: extern "C" fn(bool) = unsafe { mem::transmute(function(c"connectx_cut_link")) };
    set_cut(true);
    Box::new(Mend(set_cut))
}
