//! Whether the system's libraries are there, and new enough. A linked program starts only if they are.

#[cfg(linked)]
pub(super) use linked::*;
#[cfg(not(linked))]
pub(super) use loading::*;

#[cfg(linked)]
mod linked {
    use std::ffi::CStr;

    use crate::error::Result;

    pub(crate) fn load_verbs() -> Result<()> {
        Ok(())
    }

    pub(crate) fn load_rdmacm() -> Result<()> {
        Ok(())
    }

    pub(crate) fn verbs_lack(_function: &CStr) -> bool {
        false
    }
}

#[cfg(not(linked))]
mod loading {
    use std::ffi::CStr;
    use std::fs::File;

    use crate::error::{Error, ErrorKind, Result, explain};
    use crate::host::Host;
    use crate::sys::loaded::library::{Library, RDMACM, VERBS};

    pub(crate) fn load_verbs() -> Result<()> {
        load(&VERBS, "libibverbs1 and ibverbs-providers", "libibverbs")
    }

    pub(crate) fn load_rdmacm() -> Result<()> {
        // It needs libibverbs, whose absence would otherwise be blamed on it.
        load_verbs()?;
        load(&RDMACM, "librdmacm1", "librdmacm")
    }

    pub(crate) fn verbs_lack(function: &CStr) -> bool {
        VERBS.lacks(function)
    }

    fn load(library: &Library, debian: &str, fedora: &str) -> Result<()> {
        library.load().map(drop).map_err(|reason| {
            match File::open("/").map_err(|error| error.raw_os_error()) {
                // Without a free descriptor, the loader opens nothing.
                Err(Some(libc::EMFILE | libc::ENFILE)) => explain::no_devices(&Host::current(), None),
                _ => Error::new(ErrorKind::NoDevice, format!("load {}", library.file), reason)
                    .with_help(format!("install {debian} (Debian, Ubuntu) or {fedora} (Fedora, RHEL)")),
            }
        })
    }
}
