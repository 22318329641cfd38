//! Posting through `ibv_post_send` and `ibv_post_recv`, which every adapter has.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use super::entry::{Entry, list_segments};
use super::failure::Failure;
use super::iwarp::post_mended;
use crate::device::quirks::post_succeeded;
use crate::request::{Data, ListedWrite};
use crate::sys::{self, provider};

/// The most segments of one receive, a datagram's header included.
pub(crate) const MOST_RECEIVE_SEGMENTS: usize = 32;

/// Invariant: `pair` is a live queue pair, and `post_send` its provider's function, or one that calls that.
#[derive(Clone, Copy)]
pub(super) struct Classic {
    pair: *mut sys::ibv_qp,
    post_send: provider::PostSend,
}

impl Classic {
    /// `None` if the provider cannot post at all. `mended` is [`Quirks::mended_requests`](crate::device::quirks::Quirks).
    ///
    /// # Safety
    /// `pair` outlives the result and its copies.
    pub(super) unsafe fn new(pair: *mut sys::ibv_qp, mended: bool) -> Option<Self> {
        // SAFETY: the queue pair and its context are live, and their entry points never change.
        let post_send = unsafe { (*(*pair).context).ops.post_send }?;
        Some(Self { pair, post_send: if mended { post_mended } else { post_send } })
    }

    /// # Safety
    /// `first` starts a chain of filled entries that ends with a null link. All that they name stays
    /// valid until they are over.
    #[inline(always)]
    pub(super) unsafe fn post_chain(self, first: Entry) -> Result<(), Failure> {
        let mut bad = ptr::null_mut();
        // SAFETY: by the invariant and the caller's promise.
        let code = unsafe { (self.post_send)(self.pair, first, &mut bad) };
        if post_succeeded(code, bad) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let accepted = unsafe { position(first, bad) };
        Err(accepted.map_or(Failure::Uncertain(code), |count| Failure::Refused(count, code)))
    }

    /// Links `writes`, and posts them with the ids from `first` on.
    ///
    /// # Safety
    /// There is at least one, and each one's segment stays valid until it is over.
    #[inline(always)]
    pub(super) unsafe fn post_list(&self, first: u64, writes: &mut [ListedWrite]) -> Result<(), Failure> {
        let (start, count) = (writes.as_mut_ptr(), writes.len());
        // SAFETY: the caller's promise. The links lead to the writes themselves, and the last is null.
        unsafe {
            for index in 0..count {
                let write = start.add(index);
                (*write).request.wr_id = first + index as u64;
                (*write).request.sg_list = &raw mut (*write).segment;
                (*write).request.next = write.add(1).cast();
            }
            (*start.add(count - 1)).request.next = ptr::null_mut();
            self.post_chain(start.cast())
        }
    }
}

/// How many entries of a chain lie ahead of `wanted`, if that is one of them.
///
/// # Safety
/// `entry` starts a chain that ends with a null link.
#[cold]
#[inline(never)]
unsafe fn position(entry: Entry, wanted: Entry) -> Option<usize> {
    // SAFETY: the caller's promise.
    let next = |entry: &NonNull<sys::ibv_send_wr>| NonNull::new(unsafe { entry.as_ref() }.next);
    std::iter::successors(NonNull::new(entry), next).position(|entry| entry.as_ptr() == wanted)
}

/// Posts receive `id` through `call`: `header` if there is one, then the first `len` bytes of `sink`.
///
/// # Safety
/// `sink` was admitted with length `len`, and has fewer than [`MOST_RECEIVE_SEGMENTS`] segments.
#[inline(always)]
pub(crate) unsafe fn post_receive<S: Data>(
    id: u64,
    header: Option<sys::ibv_sge>,
    sink: &S,
    len: usize,
    call: impl FnOnce(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
) -> Result<(), Failure> {
    let mut list = MaybeUninit::<[sys::ibv_sge; MOST_RECEIVE_SEGMENTS]>::uninit();
    let list = list.as_mut_ptr().cast::<sys::ibv_sge>();
    // SAFETY: by the caller's promise the list has room for the header and the segments.
    let count = unsafe {
        let headers = header.map_or(0, |header| {
            list.write(header);
            1
        });
        headers + list_segments(list.add(headers as usize), sink, len, true)
    };
    let (mut request, mut bad) = (sys::ibv_recv_wr::default(), ptr::null_mut());
    (request.wr_id, request.sg_list, request.num_sge) = (id, list, count);
    match call(&mut request, &mut bad) {
        code if post_succeeded(code, bad) => Ok(()),
        code if ptr::eq(bad, &request) => Err(Failure::Refused(0, code)),
        code => Err(Failure::Uncertain(code)),
    }
}
