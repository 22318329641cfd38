use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use super::event::Inbox;
use super::{Capabilities, Device, Port};
use crate::error::{Error, Result, explain};
use crate::parent::Parent;
use crate::parent::sealed::Get;
use crate::sys::{self, Handle};

/// An open adapter: the root of every other object. Clones are the same open adapter.
///
/// ```
/// let context = safe_rdma::Context::open_default()?;
/// let port = context.active_port()?;
/// println!("{} port {}: {}, MTU {}", context.name(), port.number(), port.link_layer(), port.mtu());
/// # Ok::<(), safe_rdma::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ibv_context")]
pub struct Context {
    pub(crate) core: Arc<ContextCore>,
}

pub(crate) struct ContextCore {
    pub(super) inbox: Inbox,
    handle: Handle<sys::ibv_context, Device>,
    pub(crate) capabilities: Capabilities,
    /// The inode of the device's folder in sysfs. A device that comes back has another.
    identity: Option<u64>,
}

impl Context {
    /// Opens the adapter with this name.
    ///
    /// # Errors
    /// Those of [`Device::find`] and [`Device::open`].
    pub fn open(name: &str) -> Result<Self> {
        Device::find(name)?.open()
    }

    /// Opens the first adapter that has an active port.
    ///
    /// # Errors
    /// Why there is no adapter, or why the first one cannot be used.
    pub fn open_default() -> Result<Self> {
        let mut first_error = None;
        for device in Device::list()? {
            match device.open().and_then(|context| context.active_port().map(|_| context)) {
                Ok(context) => return Ok(context),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| explain::no_devices(None)))
    }

    pub(super) fn new(device: &Device) -> Result<Self> {
        device.probe()?;
        let identity = fs::metadata(device.verbs_folder()).ok().map(|folder| folder.ino());
        let failed = |error| explain::open(device.name(), &error);
        // SAFETY: `device` keeps the C device alive, and the handle keeps a clone of it.
        let handle = unsafe {
            Handle::new(
                sys::create(|| sys::ibv_open_device(device.as_raw())).map_err(failed)?,
                device.clone(),
            )
        };
        let capabilities = Capabilities::query(&handle).map_err(failed)?;
        let core = Arc::new(ContextCore { inbox: Inbox::default(), handle, capabilities, identity });
        sys::set_nonblocking(core.event_fd()).map_err(failed)?;
        trace!(device = device.name(), "opened");
        Ok(Self { core })
    }

    /// Takes over a context that something else opened. After an error it stays the caller's.
    ///
    /// # Safety
    /// `raw` is live, and nothing else will close it.
    #[cfg(feature = "rdma-sys")]
    pub(crate) unsafe fn adopt(raw: std::ptr::NonNull<sys::ibv_context>) -> Result<Self> {
        use std::mem::ManuallyDrop;
        // SAFETY: a live context keeps its device alive, and its descriptor open.
        let (name, events) = unsafe {
            (sys::text(&(*raw.as_ref().device).name), BorrowedFd::borrow_raw(raw.as_ref().async_fd))
        };
        let device = Device::find(&name)?;
        let identity = fs::metadata(device.verbs_folder()).ok().map(|folder| folder.ino());
        let failed = |error| explain::call(&name, "take over a context", &error);
        // SAFETY: the caller's promise. The handle cannot close it until nothing can fail any more.
        let handle = ManuallyDrop::new(unsafe { Handle::new(raw, device) });
        let capabilities = Capabilities::query(&handle).map_err(failed)?;
        sys::set_nonblocking(events).map_err(failed)?;
        let handle = ManuallyDrop::into_inner(handle);
        Ok(Self { core: Arc::new(ContextCore { inbox: Inbox::default(), handle, capabilities, identity }) })
    }

    /// The adapter.
    pub fn device(&self) -> &Device {
        self.core.handle.kept()
    }

    /// The adapter's name.
    pub fn name(&self) -> &str {
        self.core.name()
    }

    /// The adapter's limits and features.
    ///
    /// C: [`ibv_query_device`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_query_device.3).
    #[doc(alias = "ibv_query_device")]
    pub fn capabilities(&self) -> &Capabilities {
        &self.core.capabilities
    }

    /// The present state of one port. Ports count from 1.
    ///
    /// C: [`ibv_query_port`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_query_port.3).
    ///
    /// # Errors
    /// If the adapter has no such port, or is gone.
    #[doc(alias = "ibv_query_port")]
    pub fn port(&self, number: u8) -> Result<Port> {
        Port::query(&self.core, number)
    }

    /// The present state of every port.
    ///
    /// # Errors
    /// If the adapter is gone.
    pub fn ports(&self) -> Result<Vec<Port>> {
        (1..=self.capabilities().ports).map(|number| self.port(number)).collect()
    }

    /// The first active port.
    ///
    /// # Errors
    /// [`PortDown`](crate::ErrorKind::PortDown), with what would bring one up.
    pub fn active_port(&self) -> Result<Port> {
        Port::usable(&self.core, None)
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_context {
        self.core.raw()
    }
}

impl ContextCore {
    pub(crate) fn raw(&self) -> *mut sys::ibv_context {
        self.handle.raw()
    }

    pub(crate) fn name(&self) -> &str {
        self.handle.kept().name()
    }

    pub(super) fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is set when the device opens, and closed only with it.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).async_fd) }
    }

    /// The completion flags that mean "the message invalidated a key". Soft-RoCE passes on the
    /// kernel's own bit, which libibverbs calls `IBV_WC_IP_CSUM_OK`.
    pub(crate) fn invalidation_flags(&self) -> u32 {
        sys::IBV_WC_WITH_INV | if self.capabilities.is_soft_roce() { sys::IBV_WC_IP_CSUM_OK } else { 0 }
    }

    /// Explains the failure of a call that makes or changes an object on this device.
    pub(crate) fn failure(&self, operation: &'static str, error: &io::Error) -> Error {
        match self.check_present(operation) {
            Ok(()) => explain::call(self.name(), operation, error),
            Err(removed) => removed.with_errno(error.raw_os_error()),
        }
    }

    /// Fails if the device has been removed since it was opened, of which Soft-RoCE gives no other
    /// sign. It costs a system call.
    pub(crate) fn check_present(&self, operation: &'static str) -> Result<()> {
        let folder = self.handle.kept().verbs_folder();
        let removed = self.identity.is_some_and(|identity| match fs::metadata(&folder) {
            Ok(now) => now.ino() != identity,
            // A process that has left sysfs behind, as by chroot, cannot tell.
            Err(error) => {
                error.kind() == io::ErrorKind::NotFound && folder.parent().is_some_and(Path::exists)
            }
        });
        if removed { Err(explain::removed(operation, self.name())) } else { Ok(()) }
    }

    /// Refuses an object that was made on another context.
    pub(crate) fn same_as(&self, other: &Self, operation: &'static str, what: &str) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        Err(Error::invalid(operation, format!("{what} was made on another `Context`"))
            .with_help("open the device once, and make every object from that context"))
    }
}

impl Parent<'_, Context> for Context {}

impl Get<Context> for Context {
    fn parent(&self) -> &Context {
        self
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.name()).finish()
    }
}
