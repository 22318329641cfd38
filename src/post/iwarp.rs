//! What a request needs on iWARP alone.

use std::ffi::c_int;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::entry::Entry;
use crate::error::{Action, Error, Result};
use crate::inflight::Holds;
use crate::memory::{DomainCore, SinkKey};
use crate::request::{Data, Holder, Operation, WorkRequest};
use crate::sys;

/// On iWARP the peer answers a read with a write. This gives the sink a key that allows one, and has `holds` keep it.
///
/// # Safety
/// The request was admitted with length `len`, for a queue pair of `domain`. Its buffer goes into the ring of
/// `holds`, or is given out only once that has ended the key.
#[inline(always)]
pub(crate) unsafe fn open_sink<D: Data>(
    domain: &Arc<DomainCore>,
    holds: Holds<'_>,
    work: &mut WorkRequest<'_>,
    data: &D,
    len: usize,
) -> Result<()> {
    if work.operation != Operation::Read || !domain.context().quirks.iwarp || len == 0 {
        return Ok(());
    }
    // A read has one segment there.
    let sink = data.segment(0);
    let keeper = match sink.holder {
        Holder::Owned(_) => None,
        Holder::Device(region) if region.peers_write() => return Ok(()),
        Holder::Device(region) if region.is_host_memory() => Some(Arc::clone(region) as _),
        // Device memory cannot be registered in part.
        _ => return Err(closed_to_the_answer()),
    };
    if let Some(start) = NonNull::new(ptr::with_exposed_provenance_mut(sink.address as usize)) {
        // SAFETY: the bytes are the sink's, since it was admitted. By the caller's promise nothing reaches a
        // buffer's until the key has ended. No reference to an arena's exists while the keeper lives.
        let key = unsafe { SinkKey::new(domain, NonNull::slice_from_raw_parts(start, len), keeper) }?;
        work.sink_key = Some(key.local_key());
        holds.sink_key(key);
    }
    Ok(())
}

#[cold]
fn closed_to_the_answer() -> Error {
    Error::invalid(Action::Post, "on iWARP a read can fill device memory only if peers may write it")
        .with_help("register it with `DeviceMemoryOptions::exposed(WriteOnly)`, or read into a `Buffer`")
}

/// Soft-iWARP copies up to this many bytes as if it were still in the call that posted them. When its own thread has taken
/// over by then, that fails and ends the connection. Inline data is safe from that.
const MOST_COPIED: u32 = 32;

/// `ibv_post_send` for Soft-iWARP.
///
/// # Safety
/// As for that call. Each request has room for a segment, and may be changed.
pub(super) unsafe extern "C" fn post_mended(pair: *mut sys::ibv_qp, first: Entry, bad: *mut Entry) -> c_int {
    // SAFETY: the caller's promise. `Classic::new` has checked that the entry point exists.
    let code = unsafe {
        let mut entry = first;
        while let Some(request) = entry.as_mut() {
            mend(request);
            entry = request.next;
        }
        (*(*pair).context).ops.post_send.unwrap_unchecked()(pair, first, bad)
    };
    // Its doorbell is a system call, whose -1 it passes on. That fails with ENOTCONN while a connection ends.
    if code == -1 { io::Error::last_os_error().raw_os_error().unwrap_or(code) } else { code }
}

/// # Safety
/// `request` has room for a segment.
unsafe fn mend(request: &mut sys::ibv_send_wr) {
    if request.opcode != sys::IBV_WR_RDMA_READ {
        // Its completion would overtake that of an earlier read, and so give that read's buffer back too early.
        if request.send_flags & sys::IBV_SEND_SIGNALED != 0 {
            request.send_flags |= sys::IBV_SEND_FENCE;
        }
        // SAFETY: the caller's promise.
        let segment = unsafe { &*request.sg_list };
        // Inline data has no key. A list's write keeps its flags when it is changed, so the flag is cleared too.
        if request.num_sge == 1 && segment.lkey != 0 {
            request.send_flags &= !sys::IBV_SEND_INLINE;
            request.send_flags |= if segment.length <= MOST_COPIED { sys::IBV_SEND_INLINE } else { 0 };
        }
        return;
    }
    // A fenced read breaks the connection. Reads are answered in order anyway.
    request.send_flags &= !sys::IBV_SEND_FENCE;
    // Without a segment, the read would fill the one that an earlier request left in the queue's slot.
    if request.num_sge == 0 {
        // SAFETY: the caller's promise.
        unsafe { request.sg_list.write(sys::ibv_sge::default()) };
        request.num_sge = 1;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use super::*;

    extern "C" fn failing_doorbell(_: *mut sys::ibv_qp, _: Entry, _: *mut Entry) -> c_int {
        // This system call fails as the doorbell does.
        UnixDatagram::unbound().and_then(|socket| socket.send(b"")).map_or(-1, |_| 0)
    }

    #[test]
    fn a_failed_doorbell_gives_its_errno() {
        let (mut context, mut pair) = (sys::ibv_context::default(), sys::ibv_qp::default());
        context.ops.post_send = Some(failing_doorbell);
        pair.context = &mut context;
        // SAFETY: the entry point exists, and there is no request.
        assert_eq!(unsafe { post_mended(&mut pair, ptr::null_mut(), &mut ptr::null_mut()) }, libc::ENOTCONN);
    }
}
