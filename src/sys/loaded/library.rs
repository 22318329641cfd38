//! Loads libibverbs and librdmacm, and finds each function where the linker would have found it.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

pub(crate) static VERBS: Library = Library::new("libibverbs.so.1", c"ibv_get_device_list", c"IBVERBS_1.1");
pub(crate) static RDMACM: Library =
    Library::new("librdmacm.so.1", c"rdma_create_event_channel", c"RDMACM_1.0");

/// A shared library that is loaded on first use, and never unloaded.
pub(crate) struct Library {
    pub(crate) file: &'static str,
    /// The name and version of a function that every release has, to tell it from another file of that name.
    oldest: (&'static CStr, &'static CStr),
    /// Invariant: null, or a handle from `dlopen` that is never closed.
    handle: AtomicPtr<c_void>,
}

impl Library {
    const fn new(file: &'static str, function: &'static CStr, version: &'static CStr) -> Self {
        Self { file, oldest: (function, version), handle: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Loads the library, or gives the loader's reason. A failure is not remembered, since its cause may pass.
    pub(crate) fn load(&self) -> Result<NonNull<c_void>, String> {
        // No lock: threads that race get the same handle from the loader, which has its own.
        if let Some(handle) = NonNull::new(self.handle.load(Ordering::Acquire)) {
            return Ok(handle);
        }
        // Global, as a linked library is, so that a preloaded one can pass calls on with `RTLD_NEXT`.
        // SAFETY: this runs the initialisers that would run at the start of a linked program.
        let library = unsafe { unix::Library::open(Some(self.file), RTLD_NOW | RTLD_GLOBAL) };
        let handle = library.map_err(|error| error.to_string())?.into_raw();
        let (name, version) = self.oldest;
        // SAFETY: the handle was just opened, and nothing closes it.
        if unsafe { find(handle, name, version) }.is_null() {
            return Err(format!(
                "{}: it has no {}@{}",
                self.file,
                name.to_string_lossy(),
                version.to_string_lossy()
            ));
        }
        self.handle.store(handle, Ordering::Release);
        NonNull::new(handle).ok_or_else(|| format!("{}: the loader gave no handle", self.file))
    }

    /// Whether the library loads, but has no function of this name.
    pub(crate) fn lacks(&self, name: &CStr) -> bool {
        // SAFETY: the name is a C string. A loaded library is in the global scope.
        self.load().is_ok() && unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.is_null()
    }
}

/// One function of a library, looked up on first use.
pub(super) struct Symbol {
    library: &'static Library,
    name: &'static CStr,
    version: &'static CStr,
    /// Null until it has been found.
    address: AtomicPtr<c_void>,
}

impl Symbol {
    /// `name` and `version` end in a zero byte.
    pub(super) const fn new(library: &'static Library, name: &'static str, version: &'static str) -> Self {
        let (Ok(name), Ok(version)) =
            (CStr::from_bytes_with_nul(name.as_bytes()), CStr::from_bytes_with_nul(version.as_bytes()))
        else {
            panic!("not a C string")
        };
        Self { library, name, version, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// `None` if the library is missing, or lacks the function.
    #[inline]
    pub(super) fn address(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Ordering::Acquire)).or_else(|| self.look_up())
    }

    #[cold]
    fn look_up(&self) -> Option<NonNull<c_void>> {
        // SAFETY: a library's handle stays open, by its invariant.
        let address = unsafe { find(self.library.load().ok()?.as_ptr(), self.name, self.version) };
        self.address.store(address, Ordering::Release);
        NonNull::new(address)
    }
}

/// The function that a program linked to `name@version` would call, or null.
///
/// `dlsym` alone gives the library's newest version, whose signature may not be ours. `dlvsym` alone
/// passes over a preloaded library, whose functions seldom have versions.
///
/// # Safety
/// `library` is an open handle.
unsafe fn find(library: *mut c_void, name: &CStr, version: &CStr) -> *mut c_void {
    // SAFETY: the caller's promise, and the name is a C string.
    let (first, own) =
        unsafe { (libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()), libc::dlsym(library, name.as_ptr())) };
    let is_replaced = !first.is_null() && first != own;
    if is_replaced {
        return first;
    }
    #[cfg(target_env = "gnu")]
    // SAFETY: as above.
    return unsafe { libc::dlvsym(library, name.as_ptr(), version.as_ptr()) };
    // musl's loader knows no versions, for linked programs either.
    #[cfg(not(target_env = "gnu"))]
    {
        let _ = version;
        own
    }
}
