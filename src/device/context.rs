use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use super::capabilities::Capabilities;
use super::inbox::Inbox;
use super::list::Device;
use super::quirks::Quirks;
use crate::error::{Action, Error, Result, Text, explain};
use crate::host::Host;
use crate::parent::Parent;
use crate::parent::sealed::Get;
use crate::sys::{self, Handle, Verbs};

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
    pub(crate) quirks: Quirks,
    /// The inode of the device's folder in sysfs. A device that comes back has another.
    identity: Option<u64>,
}

fn identity(device: &Device) -> Option<u64> {
    fs::metadata(device.verbs_folder()).ok().map(|folder| folder.ino())
}

impl Device {
    /// Opens the adapter.
    ///
    /// C: [`ibv_open_device`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_open_device.3).
    ///
    /// # Errors
    /// If its device node is missing or the process may not use it.
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self) -> Result<Context> {
        self.probe()?;
        let (verbs, identity) = (self.verbs(), identity(self));
        let failed = |error| explain::open(&self.host(), self.name(), &error);
        // SAFETY: `self` keeps the C device alive, and the handle keeps a clone of it.
        let handle = unsafe {
            let raw = sys::create(|| verbs.ibv_open_device(self.as_raw())).map_err(failed)?;
            Handle::new(verbs, raw, self.clone())
        };
        let capabilities = Capabilities::query(&handle).map_err(failed)?;
        let context = Context::new(handle, capabilities, identity);
        sys::set_nonblocking(context.core.event_fd()).map_err(failed)?;
        trace!(device = self.name(), "opened");
        Ok(context)
    }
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
        Err(first_error.unwrap_or_else(|| explain::no_devices(&Host::current(), None)))
    }

    /// Takes over a context that something else opened. After an error it stays the caller's.
    ///
    /// # Safety
    /// `raw` is a live context of the system's libibverbs, and nothing else will close it.
    #[cfg(feature = "rdma-sys")]
    pub(crate) unsafe fn adopt(raw: std::ptr::NonNull<sys::ibv_context>) -> Result<Self> {
        use std::mem::ManuallyDrop;
        // SAFETY: a live context keeps its device alive, and its descriptor open.
        let (device, name, events) = unsafe {
            let device = raw.as_ref().device;
            (device, super::present_name(&*device), BorrowedFd::borrow_raw(raw.as_ref().async_fd))
        };
        let system = crate::backend::Backend::System;
        let device = match Device::list_of(&system)?.into_iter().find(|listed| listed.as_raw() == device) {
            Some(listed) => listed,
            None => Device::find_in(&system, &name)?,
        };
        let identity = identity(&device);
        let failed = |error| explain::call(&Host::current(), &name, Action::TakeOverContext, &error);
        // SAFETY: the caller's promise. The handle cannot close it until nothing can fail any more.
        let handle = ManuallyDrop::new(unsafe { Handle::new(Verbs::system()?, raw, device) });
        let capabilities = Capabilities::query(&handle).map_err(failed)?;
        sys::set_nonblocking(events).map_err(failed)?;
        Ok(Self::new(ManuallyDrop::into_inner(handle), capabilities, identity))
    }

    fn new(
        handle: Handle<sys::ibv_context, Device>,
        capabilities: Capabilities,
        identity: Option<u64>,
    ) -> Self {
        let (inbox, quirks) =
            (Inbox::default(), Quirks::of(capabilities.vendor_id, handle.kept().is_iwarp()));
        Self { core: Arc::new(ContextCore { inbox, handle, capabilities, quirks, identity }) }
    }

    /// The adapter.
    pub fn device(&self) -> &Device {
        self.core.handle.kept()
    }

    /// The adapter's name.
    pub fn name(&self) -> &str {
        self.core.name()
    }

    /// Whether the adapter has been removed since it was opened, even if another has its name by now. Drop
    /// all that was made from it then, since its removal may be waiting for that. It costs a system call.
    pub fn is_removed(&self) -> bool {
        self.core.is_removed()
    }

    /// The adapter's limits and features.
    ///
    /// C: [`ibv_query_device`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_query_device.3).
    #[doc(alias = "ibv_query_device")]
    pub fn capabilities(&self) -> &Capabilities {
        &self.core.capabilities
    }

    /// The C object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut sys::ibv_context {
        self.core.raw()
    }
}

impl ContextCore {
    pub(crate) fn backend(&self) -> &crate::backend::Backend {
        self.handle.kept().backend()
    }

    pub(crate) fn raw(&self) -> *mut sys::ibv_context {
        self.handle.raw()
    }

    /// The table for calls on this device.
    pub(crate) fn verbs(&self) -> &'static Verbs {
        self.handle.verbs()
    }

    pub(crate) fn name(&self) -> &str {
        self.handle.kept().name()
    }

    pub(crate) fn device(&self) -> &Device {
        self.handle.kept()
    }

    /// The host that it is in, to explain a failure.
    pub(crate) fn host(&self) -> Host {
        self.handle.kept().host()
    }

    pub(super) fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is set when the device opens, and closed only with it.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).async_fd) }
    }

    /// Explains the failure of a call that makes or changes an object on this device.
    pub(crate) fn failure(&self, action: Action, error: &io::Error) -> Error {
        let is_unexplained_queue = error.raw_os_error() == Some(libc::EIO)
            && matches!(
                action,
                Action::MakeCompletionQueue | Action::MakeQueuePair | Action::MakeSharedQueue
            );
        match self.check_present(action) {
            Ok(()) if self.quirks.refuses_one_offset && is_unexplained_queue => {
                explain::call(&self.host(), self.name(), action, error).with_help(
                    "Soft-iWARP's provider refuses the queue that the kernel maps at offset 0x90000 of a context, \
                     which can be the 145th; make further ones on another `Context`, as with `Options::domain`",
                )
            }
            Ok(()) => explain::call(&self.host(), self.name(), action, error),
            Err(removed) => removed.with_errno(error.raw_os_error()),
        }
    }

    /// Fails if the device has been removed since it was opened. It costs a system call.
    pub(crate) fn check_present(&self, operation: impl Into<Text>) -> Result<()> {
        if self.is_removed() { Err(explain::removed(operation, self.name())) } else { Ok(()) }
    }

    fn is_removed(&self) -> bool {
        let folder = self.device().verbs_folder();
        let removed = self.identity.is_some_and(|identity| match fs::metadata(&folder) {
            Ok(now) => now.ino() != identity,
            // A process that has left sysfs behind, as by chroot, cannot tell.
            Err(error) => {
                error.kind() == io::ErrorKind::NotFound && folder.parent().is_some_and(Path::exists)
            }
        });
        removed || self.backend().is_unplugged(self.name())
    }

    /// Refuses an object that was made on another context.
    pub(crate) fn same_as(&self, other: &Self, action: Action, what: &str) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        Err(Error::invalid(action, format!("{what} was made on another `Context`")).with_help(
            "open the device once, and make every object from that context; a connection needs an \
                 `Options::domain` from it too",
        ))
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
