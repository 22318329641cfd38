use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io};

use crate::backend::Backend;
use crate::error::{Error, ErrorKind, Result, explain};
use crate::host::Host;
use crate::sys::{self, Verbs};

/// The C list, which keeps its devices alive.
struct List {
    raw: NonNull<*mut sys::ibv_device>,
    verbs: &'static Verbs,
    backend: Backend,
}

// SAFETY: the list is only read, and may be freed from any thread.
unsafe impl Send for List {}
// SAFETY: as above.
unsafe impl Sync for List {}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `ibv_get_device_list`, and no `Device` refers to it any more.
        unsafe { self.verbs.ibv_free_device_list(self.raw.as_ptr()) }
    }
}

/// What the kernel calls `device` now. libibverbs keeps the name that it first saw, which another device
/// may have taken since.
pub(crate) fn present_name(device: &sys::ibv_device) -> String {
    let folder = PathBuf::from(sys::text(&device.dev_path));
    let read = folder.is_absolute().then(|| fs::read_to_string(folder.join("ibdev")).ok()).flatten();
    let name = read.map(|name| name.trim_end().to_owned()).filter(|name| !name.is_empty());
    name.unwrap_or_else(|| sys::text(&device.name))
}

/// An RDMA adapter that can be opened.
///
/// ```
/// for device in safe_rdma::Device::list()? {
///     println!("{} has {} ports", device.name(), device.open()?.ports()?.len());
/// }
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ibv_device")]
pub struct Device {
    list: Arc<List>,
    /// Invariant: below the list's length.
    index: usize,
    name: String,
}

impl Device {
    /// Every adapter that this process can see; never an empty list.
    ///
    /// C: [`ibv_get_device_list`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_get_device_list.3.md).
    ///
    /// # Errors
    /// If there is none, the error says why: no adapter, module, device node or provider.
    #[doc(alias = "ibv_get_device_list")]
    pub fn list() -> Result<Vec<Self>> {
        Self::list_of(&Backend::current()?)
    }

    pub(crate) fn list_of(backend: &Backend) -> Result<Vec<Self>> {
        let (verbs, mut count) = (backend.verbs()?, 0);
        let none = |error: Option<&io::Error>| match backend.is_simulated() && error.is_none() {
            true => Error::new(
                ErrorKind::NoDevice,
                "find an RDMA device",
                "the simulated host has none plugged in",
            ),
            false => explain::no_devices(&backend.host(None), error),
        };
        // SAFETY: `count` outlives the call.
        let raw = backend.within(|| sys::create(|| unsafe { verbs.ibv_get_device_list(&mut count) }));
        let list =
            Arc::new(List { raw: raw.map_err(|error| none(Some(&error)))?, verbs, backend: backend.clone() });
        let devices: Vec<_> = (0..usize::try_from(count).unwrap_or(0))
            .map(|index| {
                // SAFETY: the list has `count` live entries, which never change.
                let name = present_name(unsafe { &**list.raw.as_ptr().add(index) });
                Self { list: Arc::clone(&list), index, name }
            })
            .collect();
        if devices.is_empty() { Err(none(None)) } else { Ok(devices) }
    }

    /// The adapter with this name. Letter case counts only if two names differ by nothing else.
    ///
    /// # Errors
    /// [`NoDevice`](crate::ErrorKind::NoDevice), with what hides the adapter or the names that exist.
    pub fn find(name: &str) -> Result<Self> {
        Self::find_in(&Backend::of_device(name)?, name)
    }

    pub(crate) fn find_in(backend: &Backend, name: &str) -> Result<Self> {
        let devices = Self::list_of(backend)?;
        let exact = devices.iter().find(|device| device.name == name);
        let found = exact.or_else(|| devices.iter().find(|device| device.name.eq_ignore_ascii_case(name)));
        found.cloned().ok_or_else(|| {
            explain::unlisted(&backend.host(None), name, &devices.iter().map(Self::name).collect::<Vec<_>>())
        })
    }

    /// The kernel's name for the adapter, such as `mlx5_0`, when it was listed. A name is not an identity:
    /// it can be changed, and an adapter that comes back after a removal is a new device with the old name.
    ///
    /// C: [`ibv_get_device_name`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_get_device_name.3.md).
    #[doc(alias = "ibv_get_device_name")]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The node GUID.
    ///
    /// C: [`ibv_get_device_guid`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_get_device_guid.3.md).
    #[doc(alias = "ibv_get_device_guid")]
    pub fn guid(&self) -> u64 {
        // SAFETY: the list keeps the device alive.
        u64::from_be(unsafe { self.verbs().ibv_get_device_guid(self.as_raw()) })
    }

    /// Whether it is one of the feature `sim`, whose speed says nothing of any network's.
    pub fn is_simulated(&self) -> bool {
        self.backend().is_simulated()
    }

    /// Whether it speaks iWARP, where only the [connection manager](crate::cm) can connect a queue pair.
    #[doc(alias = "transport_type")]
    pub fn is_iwarp(&self) -> bool {
        // SAFETY: the list keeps the device alive.
        unsafe { (*self.as_raw()).transport_type == sys::IBV_TRANSPORT_IWARP }
    }

    /// No other driver leaves its transport unspecified.
    pub(crate) fn is_efa(&self) -> bool {
        // SAFETY: the list keeps the device alive.
        unsafe { (*self.as_raw()).transport_type == sys::IBV_TRANSPORT_UNSPECIFIED }
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.list.backend
    }

    /// The host that it is in, to explain a failure.
    pub(super) fn host(&self) -> Host {
        self.backend().host(Some(&self.name))
    }

    /// The table that it came from.
    pub(super) fn verbs(&self) -> &'static Verbs {
        self.list.verbs
    }

    /// Tries the device node, because libibverbs waits 5 s for one that does not open and then
    /// reports `ENOENT`. A device that the kernel does not know may need no node, and passes.
    pub(super) fn probe(&self) -> Result<()> {
        if self.is_simulated() {
            return Ok(());
        }
        // SAFETY: the list keeps the device alive, and its names never change.
        let node = Path::new("/dev/infiniband").join(sys::text(unsafe { &(*self.as_raw()).dev_name }));
        let refusal = File::options().read(true).write(true).open(node).err();
        refusal.and_then(|error| explain::node(&self.host(), &self.name, &error)).map_or(Ok(()), Err)
    }

    /// Its folder in sysfs, which follows its name.
    pub(super) fn folder(&self) -> PathBuf {
        // SAFETY: the list keeps the device alive, and it never changes.
        let raw = unsafe { &*self.as_raw() };
        PathBuf::from(sys::text(&raw.ibdev_path)).with_file_name(present_name(raw))
    }

    /// The folder in sysfs that goes away first when the device is removed.
    pub(super) fn verbs_folder(&self) -> PathBuf {
        // SAFETY: the list keeps the device alive, and its names never change.
        sys::text(unsafe { &(*self.as_raw()).dev_path }).into()
    }

    /// The C object, valid while `self` lives. That of a simulated device, and of all that is made from
    /// one, must not be passed to a C library.
    pub fn as_raw(&self) -> *mut sys::ibv_device {
        // SAFETY: `index` is within the list by the invariant.
        unsafe { *self.list.raw.as_ptr().add(self.index) }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name).finish()
    }
}
