//! Steering a simulated adapter, and the fixtures that every test uses.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use safe_rdma::sim::script::{self, PostFailure, Profile, Protocol, Scripted, Windows};
pub use safe_rdma::sim::script::{Manner, Moment, Seen};
use safe_rdma::*;

pub use crate::launch::{repeat_without_valgrind, under_valgrind};

pub const PATHS: [PostingPath; 2] = [PostingPath::Extended, PostingPath::Classic];

pub const NAMES_IT: Manner = Manner::NamesIt;
pub const SAYS_NOTHING: Manner = Manner::SaysNothing;
pub const POSTS_ALL: Manner = Manner::PostsAll;
pub const NAMES_A_STRANGER: Manner = Manner::NamesAStranger;

/// An `ibv_event_type` from the future.
const UNKNOWN_EVENT: u32 = 99;

thread_local! {
    /// The adapter of the test that runs on this thread.
    static DEVICE: RefCell<Option<Scripted>> = const { RefCell::new(None) };
    /// What the completions of its next deliveries start from.
    static ARRIVAL: Cell<sys::ibv_wc> = Cell::default();
}

pub fn device() -> Scripted {
    DEVICE.with_borrow(Clone::clone).expect("this is the thread of a scripted test")
}

/// An InfiniBand adapter with low limits, and the harshest habits of real providers.
fn new_device() -> Scripted {
    // SAFETY: no test gives it a peer, and the events that they raise are about ports and the device.
    let device = unsafe { Scripted::new(sim::Adapter::connectx_infiniband()) };
    device.describe(|own| {
        *own.lid = 7;
        own.gids[0] = Some(("fe80::1".parse().unwrap(), sys::IBV_GID_TYPE_IB));
        *own.profile = Profile {
            most_depth: 1024,
            most_completions: 4096,
            most_segments: 4,
            most_read_segments: 4,
            most_inline: 64,
            copied_by_poll: 64,
            dma_buf: true,
            missing_operations: sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | sys::IBV_QP_EX_WITH_SEND_WITH_INV,
            ..own.profile.clone()
        };
    });
    device.script(|script| script.peer_data = handshake(16));
    if under_valgrind() {
        device.script(|script| script.unwritten = Some(undefined));
    }
    device
}

/// That of a peer which is a `Connection`, with messages of 4096 bytes.
fn handshake(depth: u16) -> Vec<u8> {
    [&b"sRD\x01"[..], &4096u32.to_be_bytes(), &depth.to_be_bytes(), &[0; 2]].concat()
}

/// A number whose every use valgrind reports.
fn undefined() -> u32 {
    // SAFETY: the block has 4 bytes. The compiler cannot see that it is fresh, so only to valgrind are they
    // undefined.
    unsafe {
        let fresh = black_box(libc::malloc(4));
        let number = fresh.cast::<u32>().read_volatile();
        libc::free(fresh);
        number
    }
}

/// Changes what the adapter is like, or what it does next. A countdown is off while it is negative.
pub fn set(name: &str, value: impl Into<i64>) {
    let (device, value, mut arrival) = (device(), value.into(), ARRIVAL.get());
    let (on, countdown) = (value != 0, usize::try_from(value).ok());
    match name {
        "create_countdown" => device.script(|script| script.creations_left = countdown),
        "destroy_countdown" => device.script(|script| script.destructions_left = countdown),
        "unpaged" => device.script(|script| script.unpaged[0] = value as u32),
        "unpaged_datagrams" => device.script(|script| script.unpaged[1] = value as u32),
        "slow_flush" => device.script(|script| script.slow_flush = on),
        "refuses_stop" => device.script(|script| script.refuses_stop = on),
        "window_key" => device.script(|script| script.window_key = Some(value as u32)),
        "last_receive_lag" => device.script(|script| script.last_receive_lag = value as u64),
        "peer_depth" => device.script(|script| script.peer_data = handshake(value as u16)),
        "unknown_events" => (0..value).for_each(|_| device.raise_device_event(UNKNOWN_EVENT)),
        "receive_opcode" => arrival.opcode = value as u32,
        "receive_flags" => arrival.wc_flags = value as u32,
        "receive_word" => arrival.__bindgen_anon_1.imm_data = value as u32,
        "lid" => device.describe(|own| *own.lid = value as u16),
        _ => device.describe(|own| set_in_profile(own.profile, name, value)),
    }
    ARRIVAL.set(arrival);
}

fn set_in_profile(profile: &mut Profile, name: &str, value: i64) {
    let on = value != 0;
    match name {
        "vendor" => profile.vendor_id = value as u32,
        "extended" => (profile.extended_posting, profile.timestamps, profile.on_demand_paging) = (on, on, on),
        "windows" => profile.windows = if on { Windows::UpTo(u64::MAX) } else { Windows::Absent },
        "timestamps" => profile.timestamps = on,
        "on_demand" => profile.on_demand_paging = on,
        "dma_buf" => profile.dma_buf = on,
        "atomics" => profile.atomics = on,
        "sets_segments" => profile.sets_segments = on,
        "segments" => profile.most_segments = value as u32,
        "read_segments" => profile.most_read_segments = value as u32,
        "incoming_reads" => profile.incoming_reads = value as u8,
        "outgoing_reads" => profile.outgoing_reads = value as u8,
        "most_inline" => profile.most_inline = value as u32,
        "clamps_inline" => profile.clamps_inline = on,
        "stamps_hide_lid" => profile.timestamps_hide_lid = on,
        "keeps_completions" => profile.keeps_completions = on,
        "ethernet" => profile.protocol = if on { Protocol::Roce } else { Protocol::InfiniBand },
        "iwarp" => profile.protocol = if on { Protocol::Iwarp } else { Protocol::InfiniBand },
        "mtu" => profile.mtu = 128 << value,
        "needs_grh" => profile.needs_global_route = on,
        "longest" => profile.longest_message = value as u32,
        "pkey0" => profile.partition_keys[0] = value as u16,
        "pkey1" => profile.partition_keys[1] = value as u16,
        _ => panic!("there is no setting {name}"),
    }
}

pub fn get(name: &str) -> i64 {
    let (device, countdown) = (device(), |left: Option<usize>| left.map_or(-1, |left| left as i64));
    match name {
        "objects" => device.fabric.objects() as i64,
        "last_access" => device.newest_access().into(),
        _ => device.script(|script| match name {
            "create_countdown" => countdown(script.creations_left),
            "destroy_countdown" => countdown(script.destructions_left),
            "posted" => script.posted as i64,
            "chains" => script.chains as i64,
            "batches" => script.batches as i64,
            "accepted" => script.accepted as i64,
            "device_lists" => script.device_lists as i64,
            _ => panic!("there is no count {name}"),
        }),
    }
}

/// Lets `accepted` more requests through, and fails the post of the next.
pub fn fail_post(accepted: usize, manner: Manner, code: i32) {
    device().script(|script| script.post_failure = Some(PostFailure { accepted, manner, code }));
}

/// Undoes [`fail_post`].
pub fn fail_no_post() {
    device().script(|script| script.post_failure = None);
}

pub fn set_gid(index: usize, gid: &str, gid_type: GidType) {
    let gid = gid.parse::<Gid>().unwrap().to_bytes().into();
    device().describe(|own| own.gids[index] = Some((gid, gid_type.code())));
}

/// Gives the device a folder, whose removal stands for its own.
pub fn set_folder(path: &Path) {
    device().describe(|own| *own.folder = path.to_str().unwrap().into());
}

/// Runs `body`, and `interruption` at the first such moment in it, as another thread might.
pub fn interrupted<T>(moment: Moment, mut interruption: impl FnMut(), body: impl FnOnce() -> T) -> T {
    thread_local!(static DUE: Cell<Option<(Moment, *mut ())>> = const { Cell::new(None) });
    fn run_if_due(now: Moment) {
        if let Some((_, interruption)) = DUE.get().filter(|&(moment, _)| moment == now) {
            DUE.set(None);
            // SAFETY: it is withdrawn while it is still live, and nothing else uses it until then.
            unsafe { (*interruption.cast::<&mut dyn FnMut()>())() };
        }
    }
    struct Withdraw;
    impl Drop for Withdraw {
        fn drop(&mut self) {
            script::observe(None);
        }
    }
    let mut interruption: &mut dyn FnMut() = &mut interruption;
    let _withdraw = Withdraw;
    DUE.set(Some((moment, (&raw mut interruption).cast())));
    script::observe(Some(run_if_due));
    let result = body();
    assert!(DUE.get().is_none(), "the moment never came");
    result
}

/// Where a connection is accepted by a peer that the test plays, and where a listener can bind.
pub fn address() -> SocketAddr {
    (device().node.address(), 1).into()
}

/// Queues a connection event for the id that was made last.
pub fn connection_event(code: u32) {
    device().raise_connection_event(code);
}

/// What `ibv_modify_qp` has been given under the masks, over all steps.
pub fn attributes<T: Transport, S: safe_rdma::State>(qp: &QueuePair<'_, T, S>) -> sys::ibv_qp_attr {
    device().attributes(qp.number())
}

pub fn route(address: &AddressHandle) -> sys::ibv_ah_attr {
    // SAFETY: the handle is live.
    device().route(unsafe { (*address.as_raw()).handle })
}

/// Crashes, or draws an error from valgrind, if registered memory has been freed.
pub fn touch_regions() {
    for (addresses, is_writable) in device().registered_memory() {
        for end in [addresses.start, addresses.end - 1].map(std::ptr::with_exposed_provenance_mut::<u8>) {
            // SAFETY: registered memory allows this, no other thread of a test runs now, and no byte changes.
            unsafe {
                let byte = end.read_volatile();
                if is_writable {
                    end.write_volatile(byte);
                }
            }
        }
    }
}

/// The device's side of one queue pair. It must not be used once that is destroyed.
#[derive(Clone, Copy)]
pub struct Adapter(u32);

impl Adapter {
    pub fn of<T: Transport, S: safe_rdma::State>(qp: &QueuePair<'_, T, S>) -> Self {
        Self(qp.number())
    }

    /// That of the queue pair that was made last.
    pub fn newest() -> Self {
        Self(device().newest_pair())
    }

    /// Ends the oldest request with `status`, or as flushed. A read gets bytes of `fill`.
    pub fn execute(self, status: u32, fill: u8) -> Option<(u32, Seen)> {
        device().execute(self.0, status, fill)
    }

    /// Carries out every request that is posted.
    pub fn run(self) -> Vec<Seen> {
        std::iter::from_fn(|| Some(self.execute(0, 0xaa)?.1)).collect()
    }

    /// Ends the oldest receive with `len` bytes of `fill`, and reports `claimed` bytes.
    pub fn deliver_as(self, status: u32, fill: u8, len: u32, claimed: u32) -> Option<u32> {
        let mut arrival = ARRIVAL.get();
        (arrival.status, arrival.byte_len) = (status, claimed);
        device().deliver(self.0, arrival, vec![fill; len as usize])
    }

    pub fn deliver(self, fill: u8, len: u32) {
        assert_eq!(self.deliver_as(0, fill, len, len), Some(0));
    }

    /// Delivers `bytes` with immediate data.
    pub fn deliver_immediate(self, word: u32, bytes: &[u8]) {
        self.deliver_with(sys::IBV_WC_WITH_IMM, word.to_be(), bytes);
    }

    /// Delivers an empty message that has invalidated `key`.
    pub fn deliver_invalidation(self, key: u32) {
        self.deliver_with(sys::IBV_WC_WITH_INV, key, b"");
    }

    fn deliver_with(self, flags: u32, word: u32, bytes: &[u8]) {
        let mut arrival = ARRIVAL.get();
        (arrival.wc_flags, arrival.__bindgen_anon_1.imm_data, arrival.byte_len) =
            (flags, word, bytes.len() as u32);
        assert_eq!(device().deliver(self.0, arrival, bytes.into()), Some(0));
    }
}

#[track_caller]
pub fn assert_refused<T, E: Into<Error>>(outcome: Result<T, E>, kind: ErrorKind) {
    assert_eq!(outcome.err().map(|error| error.into().kind()), Some(kind));
}

/// Runs `test` on a fabric of its own, on which it must break no rule. Returns how many objects are left.
fn run(test: impl FnOnce()) -> i64 {
    let (device, mut arrival) = (new_device(), sys::ibv_wc::default());
    let _entered = device.node.enter();
    (arrival.opcode, arrival.src_qp, arrival.slid) = (sys::IBV_WC_RECV, 77, 9);
    ARRIVAL.set(arrival);
    DEVICE.set(Some(device.clone()));
    test();
    touch_regions();
    DEVICE.set(None);
    assert_eq!(device.fabric.violations(), [""; 0]);
    device.fabric.objects() as i64
}

pub fn scripted(test: impl FnOnce()) {
    assert_eq!(run(test), 0, "objects were left on the device");
}

/// As [`scripted`], but returns how many objects are left. Valgrind knows it by name.
#[inline(never)]
pub fn with_promised_leaks(test: impl FnOnce()) -> i64 {
    black_box(run(test))
}

pub fn on_both_paths(test: impl Fn(PostingPath)) {
    PATHS.into_iter().for_each(|path| scripted(|| test(path)));
}

pub type Domain = Arc<ProtectionDomain<'static>>;

pub fn domain() -> Domain {
    Arc::new(ProtectionDomain::new(Arc::new(Context::open(device().node.name()).unwrap())).unwrap())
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
