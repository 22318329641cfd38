//! The device that an id is on, and letting go of devices that have been removed.

use std::ffi::c_int;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, Weak};

use super::channel::EventChannel;
use super::id::CmId;
use crate::device::{Context, ContextCore, Device, present_name};
use crate::error::{Error, ErrorKind, Result, explain};
use crate::memory::ProtectionDomain;
use crate::parent::Parent;
use crate::queue::{QueuePair, QueuePairBuilder};
use crate::support::lock;
use crate::sys;

/// What librdmacm knows of the device that an id is on.
pub(super) struct IdDevice {
    /// The kernel's number, which no later device gets. It is -1 where the kernel does not tell.
    index: c_int,
    /// The address of the C struct, of which libibverbs has one for each device.
    address: usize,
    /// In sysfs.
    folder: PathBuf,
    port: u8,
    pub(super) iwarp: bool,
}

impl CmId {
    pub(crate) fn is_on_iwarp(&self) -> Result<bool> {
        Ok(self.device("set up a connection")?.iwarp)
    }

    /// Whether it has a device, and that is `other`.
    pub(crate) fn leaves_from(&self, other: &Device) -> bool {
        self.device("").is_ok_and(|own| self.is_on(&own, other))
    }

    pub(super) fn device(&self, operation: &'static str) -> Result<IdDevice> {
        // SAFETY: `locked` gives a live id, which keeps librdmacm's context and its device open.
        let device = self.locked(|id| unsafe {
            let device = (*id).verbs.as_ref()?.device;
            Some(IdDevice {
                index: self.rdmacm().ibv_get_device_index(device),
                address: device.addr(),
                folder: sys::text(&(*device).dev_path).into(),
                port: (*id).port_num,
                iwarp: (*device).transport_type == sys::IBV_TRANSPORT_IWARP,
            })
        });
        device.ok_or_else(|| {
            Error::new(
                ErrorKind::NoDevice,
                operation,
                "the id has no device until its address is resolved or a request arrives",
            )
            .with_help("on an unspecified or a loopback address, ask each request for its device")
        })
    }

    pub(super) fn has_device(&self) -> bool {
        // SAFETY: `locked` gives a live id.
        self.locked(|id| unsafe { !(*id).verbs.is_null() })
    }

    /// Whether `other` is `own`, this id's device. Names cannot tell: they change, and are used again.
    pub(super) fn is_on(&self, own: &IdDevice, other: &Device) -> bool {
        if !self.backend().is_same(other.backend()) {
            return false;
        }
        // SAFETY: `other` keeps its C device alive, and is of the backend that the table is for.
        match unsafe { self.rdmacm().ibv_get_device_index(other.as_raw()) } {
            -1 => own.address == other.as_raw().addr(),
            index => own.index == index,
        }
    }

    /// Whether its device is being removed. Depending on the order in which the kernel's modules were
    /// loaded, Soft-RoCE's event comes first, or only after every context has been closed.
    pub(super) fn device_is_gone(&self) -> bool {
        // A process that has left sysfs behind, as by chroot, cannot tell.
        let has_vanished = |IdDevice { folder, .. }| {
            matches!(folder.try_exists(), Ok(false)) && folder.parent().is_some_and(|parent| parent.exists())
        };
        self.notes().removed || self.device("").is_ok_and(has_vanished)
    }

    /// The name of its device, once it has one.
    pub fn device_name(&self) -> Option<String> {
        // SAFETY: `locked` gives a live id, which keeps librdmacm's context and its device open.
        self.locked(|id| unsafe { Some(present_name(&*(*id).verbs.as_ref()?.device)) })
    }

    /// Its device, open. All ids on one device give the same context; one that the program opened
    /// by itself works as well.
    ///
    /// # Errors
    /// [`NoDevice`](ErrorKind::NoDevice) while it has none, and those of [`Context::open`].
    pub fn context(&self) -> Result<Context> {
        const OPERATION: &str = "open an id's device";
        static OPEN: Mutex<Vec<Weak<ContextCore>>> = Mutex::new(Vec::new());
        let own = self.device(OPERATION)?;
        let mut open = lock(&OPEN);
        open.retain(|core| core.strong_count() > 0);
        if let Some(core) = open.iter().filter_map(Weak::upgrade).find(|core| self.is_on(&own, core.device()))
        {
            return Ok(Context { core });
        }
        let Some(device) =
            Device::list_of(self.backend())?.into_iter().find(|device| self.is_on(&own, device))
        else {
            // Either something hides it, which this explains, or its name now belongs to another.
            let name = self.device_name().unwrap_or_default();
            Device::find_in(self.backend(), &name)?;
            return Err(explain::removed(OPERATION, &name));
        };
        let context = device.open()?;
        open.push(Arc::downgrade(&context.core));
        Ok(context)
    }

    /// Starts a queue pair on this id's port. `domain` must be on its device.
    pub fn queue_pair<'pd, 'ctx>(
        &self,
        domain: impl Parent<'pd, ProtectionDomain<'ctx>>,
    ) -> QueuePairBuilder<'pd> {
        let port = self.device("").ok().map(|device| device.port).filter(|&port| port != 0);
        port.into_iter().fold(QueuePair::builder(domain), QueuePairBuilder::port)
    }
}

impl EventChannel {
    /// librdmacm keeps a context of its own for each device, which holds a removal up until librdmacm
    /// lists the devices again. Returns whether it could.
    pub(super) fn release_removed_devices(&self) -> bool {
        // SAFETY: the list is freed once, and nothing in it is used.
        unsafe {
            let list = NonNull::new(self.rdmacm().rdma_get_devices(ptr::null_mut()));
            list.inspect(|list| self.rdmacm().rdma_free_devices(list.as_ptr())).is_some()
        }
    }
}

/// Notices removals for a listener on a wildcard address, which gets no event for them, and may by then
/// have no id left on the device.
#[derive(Default)]
pub(super) struct RemovalWatch {
    /// The inode of each device's folder in sysfs, at the last look. A device that comes back has another.
    folders: Vec<u64>,
}

impl RemovalWatch {
    /// Has librdmacm let go of the devices that have gone since the last call.
    pub(super) fn check(&mut self, channel: &EventChannel) {
        if channel.backend().is_simulated() {
            return;
        }
        let Ok(entries) = fs::read_dir("/sys/class/infiniband_verbs") else { return };
        let folders: Vec<_> = entries.flatten().map(|entry| entry.ino()).collect();
        if self.folders.iter().all(|folder| folders.contains(folder)) || channel.release_removed_devices() {
            self.folders = folders;
        }
    }
}
