//! Steering the scripted device, and the fixtures that every test uses.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use safe_rdma::*;

pub const PATHS: [PostingPath; 2] = [PostingPath::Extended, PostingPath::Classic];

/// The values of the knob `post_manner`.
pub const NAMES_IT: i64 = 0;
pub const SAYS_NOTHING: i64 = 1;
pub const POSTS_ALL: i64 = 2;
pub const NAMES_A_STRANGER: i64 = 3;

/// A request as the device carried it out: `struct request`.
#[repr(C)]
pub struct Seen {
    pub remote_address: u64,
    pub opcode: u32,
    pub flags: u32,
    pub remote_key: u32,
    pub word: u32,
    pub length: u32,
    data: [u8; 256],
}

impl Seen {
    pub fn data(&self) -> &[u8] {
        &self.data[..self.length as usize]
    }

    pub fn is_signaled(&self) -> bool {
        self.flags & sys::IBV_SEND_SIGNALED != 0
    }
}

/// Calls a function of the device, which is not there when this program is linked.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let name = concat!(stringify!($name), "\0");
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast());
        assert!(!address.is_null(), "the scripted device is not loaded");
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*)
    }};
}

fn knob(name: &str) -> *mut i64 {
    let text = CString::new(name).unwrap();
    // SAFETY: the signature is the C function's, and `text` outlives the call.
    let knob = unsafe { call!(script_knob(text.as_ptr() => *const c_char) -> *mut i64) };
    assert!(!knob.is_null(), "device.h has no knob {name}");
    knob
}

pub fn set(name: &str, value: impl Into<i64>) {
    // SAFETY: a knob is a static, and a test sets it only while no other thread runs.
    unsafe { *knob(name) = value.into() }
}

pub fn get(name: &str) -> i64 {
    // SAFETY: as in `set`.
    unsafe { *knob(name) }
}

/// Lets `accepted` more requests through, and fails the post of the next.
pub fn fail_post(accepted: usize, manner: i64, code: i32) {
    set("post_countdown", accepted as i64);
    set("post_manner", manner);
    set("post_code", code);
}

pub fn set_gid(index: u8, gid: &str, gid_type: GidType) {
    let (gid, code) = (gid.parse::<Gid>().unwrap().to_bytes(), gid_type.code());
    assert!(index < 8);
    let gid = sys::ibv_gid { raw: gid };
    // SAFETY: the signature is the C function's, and the table has 8 slots.
    unsafe { call!(script_gid(index.into() => c_int, &gid => *const sys::ibv_gid, code => u32) -> ()) }
}

/// Gives the device a folder, whose removal stands for its own.
pub fn set_folder(path: &Path) {
    let text = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: the signature is the C function's, which copies the text.
    unsafe { call!(script_folder(text.as_ptr() => *const c_char) -> ()) }
}

/// A moment inside a call of the device: `enum moment`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Moment {
    BeforePoll,
    AfterPoll,
    AfterConnectionEvent,
    BeforeEventChannel,
}

/// Runs `body`, and `interruption` at the first such moment in it, as another thread might.
pub fn interrupted<T>(moment: Moment, mut interruption: impl FnMut(), body: impl FnOnce() -> T) -> T {
    type Run = extern "C" fn(&mut &mut dyn FnMut());
    extern "C" fn run(interruption: &mut &mut dyn FnMut()) {
        interruption();
    }
    let arrange = |run: Option<Run>, argument: *mut c_void| {
        // SAFETY: the signature is the C function's, and the argument is withdrawn while it is still live.
        unsafe {
            call!(script_interrupt(moment => Moment, run => Option<Run>, argument => *mut c_void) -> ())
        }
    };
    let mut interruption: &mut dyn FnMut() = &mut interruption;
    arrange(Some(run), (&raw mut interruption).cast());
    let result = body();
    arrange(None, std::ptr::null_mut());
    result
}

/// Queues a connection event for the id that was made last, which must be live.
pub fn connection_event(code: u32) {
    // SAFETY: the signature is the C function's, and the id is live.
    unsafe { call!(script_connection_event(get("newest_id") => i64, code => u32) -> ()) }
}

/// What `ibv_modify_qp` has been given under the masks, over all steps.
pub fn attributes<T: Transport, S: safe_rdma::State>(qp: &QueuePair<'_, T, S>) -> sys::ibv_qp_attr {
    // SAFETY: the signature is the C function's, and the queue pair is live.
    unsafe { *call!(script_attributes(qp.as_raw() => *mut sys::ibv_qp) -> *const sys::ibv_qp_attr) }
}

pub fn route(address: &AddressHandle) -> sys::ibv_ah_attr {
    // SAFETY: the signature is the C function's, and the handle is live.
    unsafe { *call!(script_route(address.as_raw() => *mut sys::ibv_ah) -> *const sys::ibv_ah_attr) }
}

/// Crashes, or draws an error from valgrind, if registered memory has been freed.
pub fn touch_regions() {
    // SAFETY: the signature is the C function's, and it changes no byte.
    unsafe { call!(script_touch_regions() -> ()) }
}

pub fn under_valgrind() -> bool {
    // SAFETY: the signature is the C function's.
    unsafe { call!(script_under_valgrind() -> bool) }
}

/// Under valgrind, runs the one test that `filter` matches again, in a child without it.
pub fn repeat_without_valgrind(filter: &str) {
    if under_valgrind() {
        let child = Command::new(std::env::current_exe().unwrap()).arg(filter).output().unwrap();
        let report = String::from_utf8_lossy(&child.stdout);
        let tail = &report[report.rfind("\nseed ").unwrap_or(0)..];
        assert!(child.status.success() && report.contains(" 1 passed"), "{}: {tail}", child.status);
    }
}

/// The device's side of one queue pair. It must not be used once that is destroyed.
#[derive(Clone, Copy)]
pub struct Adapter(usize);

impl Adapter {
    pub fn of<T: Transport, S: safe_rdma::State>(qp: &QueuePair<'_, T, S>) -> Self {
        Self(qp.as_raw().expose_provenance())
    }

    /// That of the queue pair that was made last.
    pub fn newest() -> Self {
        Self(get("newest_pair") as usize)
    }

    /// Ends the oldest request with `status`, or as flushed. A read gets bytes of `fill`.
    pub fn execute(self, status: u32, fill: u8) -> Option<(u32, Seen)> {
        // SAFETY: the signature is the C function's, the queue pair is live, and `Seen` is plain integers.
        unsafe {
            let mut seen = std::mem::zeroed();
            let status = call!(script_execute(self.0 => usize, status => u32, fill => u8, &mut seen => *mut Seen) -> i64);
            Some((status.try_into().ok()?, seen))
        }
    }

    /// Carries out every request that is posted.
    pub fn run(self) -> Vec<Seen> {
        std::iter::from_fn(|| Some(self.execute(0, 0xaa)?.1)).collect()
    }

    /// Ends the oldest receive with `len` bytes of `fill`, and reports `claimed` bytes.
    pub fn deliver_as(self, status: u32, fill: u8, len: u32, claimed: u32) -> Option<u32> {
        // SAFETY: the signature is the C function's, and the queue pair is live.
        let status = unsafe {
            call!(script_deliver(self.0 => usize, status => u32, fill => u8, len => u32, claimed => u32) -> i64)
        };
        status.try_into().ok()
    }

    pub fn deliver(self, fill: u8, len: u32) {
        assert_eq!(self.deliver_as(0, fill, len, len), Some(0));
    }

    /// Delivers `bytes` with immediate data.
    pub fn deliver_immediate(self, word: u32, bytes: &[u8]) {
        set("receive_flags", sys::IBV_WC_WITH_IMM);
        set("receive_word", word.to_be());
        set("receive_bytes", bytes.as_ptr().expose_provenance() as i64);
        self.deliver(0, bytes.len() as u32);
        set("receive_bytes", 0);
        set("receive_flags", 0);
    }

    /// Delivers an empty message that has invalidated `key`.
    pub fn deliver_invalidation(self, key: u32) {
        set("receive_flags", sys::IBV_WC_WITH_INV);
        set("receive_word", key);
        self.deliver(0, 0);
        set("receive_flags", 0);
    }
}

#[track_caller]
pub fn assert_refused<T, E: Into<Error>>(outcome: Result<T, E>, kind: ErrorKind) {
    assert_eq!(outcome.err().map(|error| error.into().kind()), Some(kind));
}

/// Runs `test` on a fresh device, which must have no complaint. Returns how many objects are left.
fn run(test: impl FnOnce()) -> i64 {
    static DEVICE: Mutex<()> = Mutex::new(());
    let _alone = DEVICE.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the signature is the C function's, and no object of an earlier test is used again.
    unsafe { call!(script_reset() -> ()) };
    test();
    touch_regions();
    // SAFETY: the signature is the C function's, which returns a static string.
    let complaint = unsafe { CStr::from_ptr(call!(script_complaint() -> *const c_char)) };
    assert_eq!(complaint, c"");
    get("objects")
}

pub fn scripted(test: impl FnOnce()) {
    assert_eq!(run(test), 0, "objects were left on the device");
}

/// As [`scripted`], but returns how many objects are left. Valgrind knows it by name.
#[inline(never)]
pub fn with_promised_leaks(test: impl FnOnce()) -> i64 {
    std::hint::black_box(run(test))
}

pub fn on_both_paths(test: impl Fn(PostingPath)) {
    PATHS.into_iter().for_each(|path| scripted(|| test(path)));
}

pub type Domain = Arc<ProtectionDomain<'static>>;

pub fn domain() -> Domain {
    Arc::new(ProtectionDomain::new(Arc::new(Context::open("scripted0").unwrap())).unwrap())
}

pub fn peer() -> Endpoint {
    Endpoint::new(0x42, 0x12_3456).unwrap().with_lid(9)
}

pub fn remote(len: usize) -> RemoteSlice {
    RemoteSlice::new(0x1000, len, 0x77).unwrap()
}

pub fn tags_and_outcomes(results: impl IntoIterator<Item = Done>) -> Vec<(u64, Outcome)> {
    results.into_iter().map(|done| (done.tag(), done.outcome())).collect()
}

/// What most tests start from.
pub struct Rig {
    pub domain: Domain,
    pub cq: Arc<CompletionQueue<'static>>,
    pub pool: BufferPool,
}

impl Rig {
    pub const BUFFERS: usize = 48;
    pub const SIZE: usize = 128;

    pub fn new() -> Self {
        Self::with(|builder| builder)
    }

    pub fn with(
        tune: impl FnOnce(CompletionQueueBuilder<'static>) -> CompletionQueueBuilder<'static>,
    ) -> Self {
        let domain = domain();
        let cq = tune(CompletionQueue::builder(Arc::new(domain.context().clone()), 64)).build().unwrap();
        Self { cq: Arc::new(cq), pool: BufferPool::new(&domain, Self::BUFFERS, Self::SIZE).unwrap(), domain }
    }

    pub fn builder(&self) -> QueuePairBuilder<'static> {
        QueuePair::builder(&self.domain).completion_queue(&self.cq).send_depth(8).receive_depth(8)
    }

    pub fn connect(&self, builder: QueuePairBuilder<'static>) -> (QueuePair<'static>, Adapter) {
        let qp = builder.build().unwrap().connect(&peer()).unwrap();
        let adapter = Adapter::of(&qp);
        (qp, adapter)
    }

    pub fn pair(&self, path: PostingPath) -> (QueuePair<'static>, Adapter) {
        self.connect(self.builder().posting_path(path))
    }

    pub fn empty(&self) -> Buffer {
        self.pool.try_take().unwrap()
    }

    pub fn holding(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.empty();
        buffer.extend_from_slice(bytes).unwrap();
        buffer
    }

    /// How many buffers are not in the pool.
    pub fn out(&self) -> usize {
        Self::BUFFERS - self.pool.available()
    }

    pub fn poll(&self) -> Vec<Completion> {
        self.cq.poll(&mut Scratch::new(64)).unwrap().collect()
    }

    /// Polls, and hands everything to `qp`.
    pub fn reap<T: Transport>(&self, qp: &mut QueuePair<'_, T>) -> Vec<Done> {
        self.poll().into_iter().flat_map(|entry| qp.complete(entry).unwrap().collect::<Vec<_>>()).collect()
    }
}
