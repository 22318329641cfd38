//! Fixtures that only this binary needs.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use safe_rdma::*;

use crate::common::*;

/// How long to watch for something that must not happen.
pub const A_MOMENT: Duration = Duration::from_millis(50);

pub type Queue = Arc<CompletionQueue<'static>>;
pub type Builder = QueuePairBuilder<'static>;
pub type Datagrams = QueuePair<'static, Connectionless>;

pub fn context(domain: &Domain) -> Arc<Context> {
    Arc::new(domain.context().clone())
}

pub fn queue(domain: &Domain, path: PostingPath, capacity: usize) -> Queue {
    Arc::new(queue_builder(domain.context(), path, capacity).build().unwrap())
}

pub fn builder(domain: &Domain, path: PostingPath) -> Builder {
    QueuePair::builder(domain).posting_path(path).windows(true)
}

pub fn empty(domain: &Domain, capacity: usize) -> Buffer {
    Buffer::with_capacity(domain, capacity).unwrap()
}

pub fn holding(domain: &Domain, bytes: &[u8]) -> Buffer {
    MemoryRegion::from_owner(domain, bytes.to_vec()).unwrap().into_buffer()
}

pub fn frozen(domain: &Domain, bytes: &[u8]) -> Frozen {
    holding(domain, bytes).freeze()
}

pub fn has(feature: Features) -> bool {
    fabric().features.contains(feature)
}

pub fn has_windows(path: PostingPath) -> bool {
    has(Features::WINDOWS) && path != PostingPath::Direct
}

pub fn reliable(a: Builder, b: Builder) -> (QueuePair<'static>, QueuePair<'static>) {
    join_pairs(a.build().unwrap(), b.build().unwrap())
}

/// Two connected ends whose loans use windows, if there are any. Soft-RoCE's kernel crashes if one is ended twice.
pub fn windowed(path: PostingPath) -> (End, End) {
    connected_with(path, |builder, _| builder.windows(true))
}

/// Two connected ends, and the completion queue of each.
pub fn polled(path: PostingPath, tune: impl Fn(Builder) -> Builder) -> (End, End, [Queue; 2]) {
    let mut queues = Vec::new();
    let (a, b) = connected_with(path, |builder, domain| {
        queues.push(queue(domain, path, 128));
        tune(builder.windows(true)).completion_queue(queues.last().unwrap())
    });
    (a, b, queues.try_into().unwrap())
}

/// The next `N` completions, and no more.
pub fn completions<const N: usize>(queue: &CompletionQueue<'_>) -> [Completion; N] {
    let mut scratch = Scratch::new(1);
    [(); N].map(|()| queue.wait(&mut scratch, PATIENCE).unwrap().next().unwrap())
}

/// The next receive to end. The sends before it must have succeeded.
pub fn received<T: Transport>(qp: &mut QueuePair<'_, T>) -> Done {
    loop {
        match qp.wait(PATIENCE).unwrap() {
            done if done.is_receive() => return done,
            done => done.check().unwrap(),
        }
    }
}

/// Checks the kind of a failure and a part of its message.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, fragment: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(fragment), "`{fragment}` is not in: {error}");
}

/// As [`fails`], and returns what the call gave back.
#[track_caller]
pub fn refused<T: Debug, V>(result: Result<T, Rejected<V>>, kind: ErrorKind, fragment: &str) -> V {
    let (error, value) = result.unwrap_err().into_parts();
    fails::<T>(Err(error), kind, fragment);
    value.unwrap()
}

/// Tells whether the memory of a [`watched`] buffer has been freed.
#[derive(Clone, Default)]
pub struct Watch(Arc<AtomicBool>);

impl Watch {
    pub fn freed(&self) -> bool {
        self.0.load(SeqCst)
    }
}

pub fn watched(domain: &Domain, bytes: &[u8]) -> (Buffer, Watch) {
    struct Owner(Vec<u8>, Watch);
    impl AsMut<[u8]> for Owner {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            self.1.0.store(true, SeqCst);
        }
    }
    let watch = Watch::default();
    (MemoryRegion::from_owner(domain, Owner(bytes.to_vec(), watch.clone())).unwrap().into_buffer(), watch)
}

/// Lends `buffer` and waits until the peer can use it.
pub fn bound(end: &mut End, buffer: Buffer, access: impl Access) -> Loan {
    let loan = end.qp.lend(buffer, access).unwrap();
    end.qp.post(Bind::new(&loan)).unwrap();
    end.next().check().unwrap();
    loan
}

/// Keeps what `post` posts from starting until it returns. Broadcom takes no request once one has failed.
pub fn held_back(a: &mut End, b: &mut End, post: impl FnOnce(&mut End)) {
    a.qp.post(Message::new(()).signaled(false)).unwrap();
    post(a);
    b.qp.post_receive(Receive::new(())).unwrap();
}

/// Whether the peer allowed the request that has just ended with `outcome`. It may only have denied it.
#[track_caller]
pub fn allowed(outcome: Outcome) -> bool {
    // An iWARP peer ends the connection instead, and may give no reason.
    assert!(
        outcome.is_done() || fabric().iwarp || outcome == Outcome::Failed(Status::REMOTE_ACCESS),
        "{outcome:?}"
    );
    outcome.is_done()
}

/// Tries to write over all of `target`.
pub fn may_write(peer: &mut End, target: RemoteSlice) -> bool {
    let (source, sink) = (peer.holding(&vec![b'!'; target.len()]), peer.empty(1));
    let mut batch = peer.qp.batch(2).unwrap();
    batch.push(Write::new(source, target)).unwrap();
    // There a write completes before the peer has seen it.
    if fabric().iwarp {
        batch.push(Read::new(sink, RemoteSlice::default())).unwrap();
    }
    let count = batch.len();
    batch.submit().unwrap();
    (0..count).all(|_| allowed(peer.next().outcome()))
}

pub fn is_readable(fd: &impl std::os::fd::AsFd, timeout: Duration) -> bool {
    use std::os::fd::AsRawFd;
    let mut entry = libc::pollfd { fd: fd.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer and the count describe one live entry.
    unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) == 1 }
}

/// A datagram queue pair with four receives posted.
pub fn listening(domain: &Domain, builder: Builder) -> Datagrams {
    let mut qp = builder.build_connectionless().unwrap();
    for _ in 0..4 {
        qp.post_receive(Receive::new(empty(domain, 4096))).unwrap();
    }
    qp
}
