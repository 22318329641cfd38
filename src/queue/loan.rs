//! Lending a buffer to the peer of one queue pair.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, io, mem};

use super::core::PairCore;
use super::done::Operation;
use super::outbound::{POST, foreign};
use super::request::Work;
use super::{Done, QueuePair};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{Access, Buffer, DomainCore, RemoteSlice};
use crate::support::lock;
use crate::sys::{self, Handle};

const LEND: &str = "lend a buffer";
const TAKE_BACK: &str = "take a lent buffer back";
/// A key is a window's index and an 8-bit tag.
const TAG: u32 = 0xff;

/// A buffer that the peer of one queue pair may use for a while.
///
/// 1. [`QueuePair::lend`] makes it.
/// 2. A [`Bind`](super::Bind) opens it, usually in one batch with the message that carries
///    [`remote`](Self::remote).
/// 3. The peer ends it with [`Message::invalidating`](super::Message::invalidating), or this side
///    with an [`Invalidate`](super::Invalidate).
/// 4. [`QueuePair::reclaim`] takes that request's `Done` as proof and gives the buffer back.
///
/// With a memory window none of this takes a system call. Where the adapter has none, the buffer is
/// registered instead and the same steps work, except that the peer cannot end it and that every
/// queue pair of the domain can use the key. [`is_window`](Self::is_window) tells which.
///
/// Dropping a loan revokes it, as soon as its requests are over.
///
/// # On Soft-RoCE
/// A window's key reaches the whole region under it there. So a buffer that is not a whole region
/// is also registered by itself while it is lent, which keeps its neighbours closed.
///
/// **Ending one window twice crashes the kernel** (seen on Linux 6.12). Use windows there only with
/// a peer that can be trusted, and [`revoke`](Self::revoke) a loan that the peer may be ending.
#[doc(alias = "ibv_mw")]
#[must_use = "dropping it ends the loan"]
pub struct Loan {
    pub(super) core: Arc<LoanCore>,
    remote: RemoteSlice,
    /// For a window: it, the buffer's region and the access, to bind with.
    binding: Option<(*mut sys::ibv_mw, *mut sys::ibv_mr, u32)>,
    /// The first receive whose invalidation of our key cannot stem from an earlier loan.
    first_receive: u64,
}

// SAFETY: the pointers are used only while posting, after `admit` has seen that `core` still has the
// window, and with it the region.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

pub(super) struct LoanCore {
    /// Only compared. It keeps a later queue pair from getting the same address.
    pair: Weak<PairCore>,
    state: Mutex<State>,
}

struct State {
    grant: Grant,
    bound: bool,
    /// The id of its `Invalidate`.
    invalidation: Option<u64>,
}

/// Invariant: a buffer leaves only when no key opens it any more.
enum Grant {
    /// Idle if it has no buffer.
    Window(Handle<sys::ibv_mw, (Option<Lent>, Arc<DomainCore>)>),
    Region(Handle<sys::ibv_mr, Buffer>),
    Ended(Option<Buffer>),
}

/// The buffer under a window.
enum Lent {
    Plain(Buffer),
    /// In a region of exactly its bytes, for an adapter that does not check a window's bounds.
    Enclosed(Handle<sys::ibv_mr, Buffer>),
}

impl Lent {
    fn region(&self) -> *mut sys::ibv_mr {
        match self {
            Self::Plain(buffer) => buffer.as_raw(),
            Self::Enclosed(region) => region.raw(),
        }
    }

    fn into_buffer(self) -> Result<Buffer, (Handle<sys::ibv_mr, Buffer>, io::Error)> {
        match self {
            Self::Plain(buffer) => Ok(buffer),
            Self::Enclosed(region) => region.destroy(),
        }
    }
}

impl LoanCore {
    fn is_of(&self, pair: &Arc<PairCore>) -> bool {
        self.pair.as_ptr() == Arc::as_ptr(pair)
    }

    /// Destroys the window or the region. No bind of it may be under way.
    pub(super) fn end(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let (grant, outcome) = match mem::replace(&mut state.grant, Grant::Ended(None)) {
            Grant::Window(window) => match window.destroy() {
                Ok((lent, _)) => match lent.map(Lent::into_buffer).transpose() {
                    Ok(buffer) => (Grant::Ended(buffer), Ok(())),
                    Err((region, error)) => (Grant::Region(region), Err(error)),
                },
                Err((window, error)) => (Grant::Window(window), Err(error)),
            },
            Grant::Region(region) => match region.destroy() {
                Ok(buffer) => (Grant::Ended(Some(buffer)), Ok(())),
                Err((region, error)) => (Grant::Region(region), Err(error)),
            },
            ended => (ended, Ok(())),
        };
        state.grant = grant;
        outcome.map_err(|error| Error::os(TAKE_BACK, &error))
    }
}

impl Loan {
    /// What the peer needs to reach the buffer's bytes.
    pub fn remote(&self) -> RemoteSlice {
        self.remote
    }

    /// Whether it uses a memory window, and not a registration.
    pub fn is_window(&self) -> bool {
        self.binding.is_some()
    }

    /// Ends the loan with a system call, and gives the buffer back. It needs no proof and no queue pair.
    ///
    /// # Errors
    /// [`InUse`](ErrorKind::InUse) until the completion of its `Bind` and `Invalidate` has been handed
    /// in or the queue pair is gone; also if the adapter refuses. The loan comes back.
    #[doc(alias = "ibv_dealloc_mw")]
    pub fn revoke(self) -> Result<Buffer, Rejected<Self>> {
        let busy = || Error::new(ErrorKind::InUse, TAKE_BACK, "a request for the loan is still in flight");
        // A bind that is under way would take hold of whichever window gets this one's number next.
        let ended =
            if self.is_window() && Arc::strong_count(&self.core) > 1 { Ok(()) } else { self.core.end() };
        let buffer = match &mut lock(&self.core.state).grant {
            Grant::Ended(buffer) => buffer.take(),
            _ => None,
        };
        buffer.ok_or_else(|| Rejected::new(ended.err().unwrap_or_else(busy), self))
    }

    /// The C window, valid until the loan ends or a revoke is tried; null if it uses none.
    pub fn as_raw(&self) -> *mut sys::ibv_mw {
        self.binding.map_or(std::ptr::null_mut(), |(window, ..)| window)
    }

    /// A request for this loan. For a registration it is a no-op.
    pub(super) fn work(&self, operation: Operation, opcode: u32) -> Work<'_> {
        let no_op = Work { operation, loan: Some(self), ..Work::no_op() };
        if self.is_window() { Work { opcode, ..no_op } } else { no_op }
    }

    /// Checks and notes that request `id` of `pair` binds or invalidates this loan.
    pub(super) fn admit(&self, pair: &Arc<PairCore>, operation: Operation, id: u64) -> Result<()> {
        let mut state = lock(&self.core.state);
        let cause = match (operation, state.bound) {
            _ if !self.core.is_of(pair) => "the loan was made by another queue pair",
            _ if self.is_window() && !matches!(state.grant, Grant::Window(_)) => {
                "a revoke that failed has destroyed the loan's window; revoke it again"
            }
            (Operation::Bind, true) => "the loan was already bound; revoke it and lend the buffer again",
            (Operation::Bind, false) => {
                state.bound = true;
                return Ok(());
            }
            (_, false) => "the loan has not been bound",
            (_, true) if state.invalidation.is_some() => {
                "the loan was already invalidated; reclaim or revoke it"
            }
            (_, true) => {
                state.invalidation = Some(id);
                return Ok(());
            }
        };
        Err(Error::invalid(POST, cause))
    }

    /// Fills in a bind.
    pub(super) fn describe(&self, request: &mut sys::ibv_send_wr) {
        let Some((window, region, access)) = self.binding else { return };
        let mut info = sys::ibv_mw_bind_info::default();
        (info.mr, info.mw_access_flags) = (region, access);
        (info.addr, info.length) = (self.remote.address(), self.remote.len() as u64);
        let bind = &mut request.__bindgen_anon_2;
        (bind.bind_mw.mw, bind.bind_mw.rkey, bind.bind_mw.bind_info) = (window, self.remote.key(), info);
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("len", &self.remote.len()).field("is_window", &self.is_window()).finish()
    }
}

/// A queue pair's idle windows, and what it knows of the keys that it has used.
#[derive(Default)]
pub(super) struct Windows {
    /// Oldest first, so that a key does not come back soon.
    idle: std::collections::VecDeque<Arc<LoanCore>>,
    /// By window index. It outlives the window, because the adapter reuses indexes.
    laps: HashMap<u32, Lap>,
    /// The next receive's id when `laps` was last forgotten.
    forgotten_at: u64,
}

/// A key comes back after 256 loans, and a `Done` that reported its earlier invalidation may still
/// be around. Such a `Done` is of a receive posted before the previous half lap began.
struct Lap {
    tag: u8,
    loans: u8,
    /// The next receive's id when the previous half lap began, and when this one did.
    began: [u64; 2],
}

impl Windows {
    /// For a queue pair that may have lent before, and whose next receive is `next_receive`.
    pub(super) fn resumed(next_receive: u64) -> Self {
        Self { forgotten_at: next_receive, ..Self::default() }
    }

    /// The key that follows `current`, and the first receive that can vouch for its invalidation.
    fn next_key(&mut self, current: u32, next_receive: u64) -> (u32, u64) {
        if self.laps.len() >= 1 << 16 {
            self.laps.clear();
            self.forgotten_at = next_receive;
        }
        let lap = self.laps.entry(current & !TAG).or_insert(Lap {
            tag: current as u8,
            loans: 0,
            began: [self.forgotten_at; 2],
        });
        loop {
            (lap.tag, lap.loans) = (lap.tag.wrapping_add(1), lap.loans.wrapping_add(1));
            if lap.loans.is_multiple_of(128) {
                lap.began = [lap.began[1], next_receive];
            }
            if lap.tag != current as u8 {
                return (current & !TAG | u32::from(lap.tag), lap.began[0]);
            }
        }
    }
}

impl QueuePair<'_> {
    /// Starts a [`Loan`] of the `len` bytes of `buffer`. It allocates a window only when none is idle.
    ///
    /// C: [`ibv_alloc_mw`](https://github.com/linux-rdma/rdma-core/blob/master/libibverbs/man/ibv_alloc_mw.3).
    ///
    /// # Errors
    /// If the buffer is empty or of another domain, or no window or registration can be had. The
    /// buffer comes back.
    #[doc(alias = "ibv_alloc_mw")]
    pub fn lend<A: Access>(&mut self, buffer: Buffer, access: A) -> Result<Loan, Rejected<Buffer>> {
        let usable = buffer.check_filled(LEND).and_then(|()| {
            if buffer.domain() == self.core().domain().id() {
                Ok(())
            } else {
                Err(foreign("it").with_operation(LEND))
            }
        });
        if let Err(error) = usable {
            return Err(Rejected::new(error, buffer));
        }
        if !self.core().settings.windows {
            let exposed = buffer.expose(access)?;
            let remote = exposed.remote();
            return Ok(Loan {
                core: self.track(Grant::Region(exposed.into_handle())),
                remote,
                binding: None,
                first_receive: 0,
            });
        }
        let core = match self.windows.idle.pop_front().map_or_else(|| self.new_window(), Ok) {
            Ok(core) => core,
            Err(error) => return Err(Rejected::new(error, buffer)),
        };
        let mut state = lock(&core.state);
        (state.bound, state.invalidation) = (false, None);
        let Grant::Window(window) = &mut state.grant else {
            return Err(Rejected::new(Error::new(ErrorKind::Broken, LEND, "its window is gone"), buffer));
        };
        let (address, len) = (buffer.address(), buffer.len());
        let enclose = buffer.has_neighbours() && !self.core().context().capabilities.has_sound_windows();
        let lent = if enclose { Lent::Enclosed(buffer.enclose()?) } else { Lent::Plain(buffer) };
        let ring = &self.receive.inner.ring;
        // SAFETY: the window is live, and only this queue pair changes its key.
        let (key, first_receive) = self.windows.next_key(unsafe { (*window.raw()).rkey }, ring.next);
        // A receive that has been handed in already is older than this loan, whatever key it names.
        let first_receive = first_receive.max(ring.next - ring.in_flight() as u64);
        let remote = RemoteSlice::local(address, len, key);
        let binding = Some((window.raw(), lent.region(), A::REMOTE));
        // SAFETY: an idle window has no buffer, so nothing is taken out.
        unsafe { window.kept_mut() }.0 = Some(lent);
        drop(state);
        Ok(Loan { core, remote, binding, first_receive })
    }

    /// Gives a lent buffer back. `proof` is the `Done` of the loan's `Invalidate`, or of the message
    /// with which the peer [invalidated](Done::invalidated) it; the window is then kept for the next
    /// loan. With anything less this is [`Loan::revoke`].
    ///
    /// # Errors
    /// Those of `Loan::revoke`.
    pub fn reclaim(&mut self, loan: Loan, proof: &Done) -> Result<Buffer, Rejected<Loan>> {
        let mut state = lock(&loan.core.state);
        let (record, key, next_receive) = (&proof.record, loan.remote.key(), self.receive.inner.ring.next);
        let by_us = record.operation == Operation::Invalidate
            && Some(record.id) == state.invalidation
            && record.word == key;
        let fresh =
            (loan.first_receive.max(self.receive.inner.ring.first())..next_receive).contains(&record.id);
        let by_peer = proof.invalidated() == Some(key) && fresh;
        let proven =
            state.bound && proof.outcome().is_done() && (by_us || by_peer) && loan.core.is_of(self.core());
        let buffer = match &mut state.grant {
            // SAFETY: the key was invalidated after this loan's only bind, so the window opens nothing.
            // The next bind must name the key that the adapter now has.
            Grant::Window(window) if proven => unsafe {
                (*window.raw()).rkey = key;
                let slot = &mut window.kept_mut().0;
                let buffer = slot.take().map(Lent::into_buffer);
                buffer.and_then(|buffer| {
                    buffer.map_err(|(region, _)| *slot = Some(Lent::Enclosed(region))).ok()
                })
            },
            _ => None,
        };
        drop(state);
        let Some(buffer) = buffer else { return loan.revoke() };
        self.windows.idle.push_back(loan.core);
        Ok(buffer)
    }

    fn new_window(&self) -> Result<Arc<LoanCore>> {
        let domain = self.core().domain();
        // SAFETY: the domain is live, and the handle keeps it so.
        let window = unsafe {
            let raw = sys::create(|| sys::ibv_alloc_mw(domain.raw(), sys::IBV_MW_TYPE_2));
            Handle::new(
                raw.map_err(|error| domain.context().failure("make a memory window", &error))?,
                (None, Arc::clone(domain)),
            )
        };
        Ok(self.track(Grant::Window(window)))
    }

    /// Wraps `grant`, and notes it so that it ends with the queue pair.
    fn track(&self, grant: Grant) -> Arc<LoanCore> {
        let state = Mutex::new(State { grant, bound: false, invalidation: None });
        let core = Arc::new(LoanCore { pair: Arc::downgrade(self.core()), state });
        let mut loans = lock(&self.core().ties.loans);
        if loans.len() == loans.capacity() {
            loans.retain(|loan| loan.strong_count() > 0);
        }
        loans.push(Arc::downgrade(&core));
        core
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A completion that was held back can name a key from one lap ago.
    #[test]
    fn no_receive_from_a_keys_last_loan_vouches_for_its_next() {
        const POSTED: u64 = 63;
        let (mut windows, mut key, mut lent_at) = (Windows::default(), 0x1234, HashMap::new());
        for round in 0..2000 {
            let (next, first_receive) = windows.next_key(key, round + POSTED);
            assert!(first_receive <= round, "the oldest posted receive must do");
            assert!(lent_at.insert(next, round).is_none_or(|last| first_receive > last + POSTED));
            key = next;
        }
        assert_eq!(lent_at.len(), 256);
    }
}
