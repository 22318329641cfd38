//! Entries that outlive their queue pair or make no sense, and thread domains.

use std::collections::HashSet;
use std::iter;
use std::sync::Arc;

use safe_rdma::PostingPath::{Classic, Direct, Extended};
use safe_rdma::*;

use crate::adapter::*;
use crate::common::*;

struct Rig {
    domain: Domain,
    queue: Arc<CompletionQueue<'static>>,
    pool: BufferPool,
}

impl Rig {
    /// It has room for two queue pairs.
    fn new() -> Self {
        let domain = near().domain();
        let queue = Arc::new(queue_builder(domain.context(), Direct, 10).build().unwrap());
        Self { pool: BufferPool::new(&domain, 8, 8).unwrap(), domain, queue }
    }

    /// A queue pair with two messages and two receives in flight.
    fn busy(&self) -> (QueuePair<'static>, Adapter) {
        let builder = QueuePair::builder(&self.domain).posting_path(Direct).completion_queue(&self.queue);
        let qp = builder.send_depth(2).receive_depth(2).build().unwrap();
        let own = qp.endpoint().unwrap();
        let mut qp = qp.connect(&own).unwrap();
        let adapter = Adapter::take_over(&qp);
        for tag in [1, 2] {
            qp.post(Message::new(self.pool.try_take().unwrap()).tag(tag)).unwrap();
            qp.post_receive(Receive::new(self.pool.try_take().unwrap()).tag(10 + tag)).unwrap();
        }
        (qp, adapter)
    }

    fn poll(&self) -> Vec<Completion> {
        self.queue.poll(&mut Scratch::default()).unwrap().collect()
    }

    /// The tags of what a poll gives, all of which must be of `qp`.
    fn tags(&self, qp: &mut QueuePair<'_>) -> Vec<u64> {
        self.poll().into_iter().map(|entry| qp.complete(entry).unwrap().next().unwrap().tag()).collect()
    }
}

fn succeed(adapter: &mut Adapter, queues: &[usize]) {
    for &queue in queues {
        let entry = adapter.succeed(queue);
        adapter.report(entry, 1);
    }
}

#[test]
fn teardown_takes_its_own_entries_and_leaves_the_others_in_order() {
    let rig = Rig::new();
    for round in 0..8 {
        let [(gone, mut first), (mut stays, mut second)] = [rig.busy(), rig.busy()];
        for queue in [SENDS, RECEIVES, RECEIVES] {
            succeed(&mut first, &[queue]);
            succeed(&mut second, &[queue]);
        }
        if round % 2 == 0 {
            drop(gone);
        } else {
            let mut results: Vec<_> =
                gone.close().unwrap().iter().map(|done| (done.tag(), done.outcome().is_done())).collect();
            results.sort();
            assert_eq!(results, [(1, true), (2, false), (11, true), (12, true)]);
        }
        assert_eq!((rig.pool.available(), rig.queue.unreserved()), (4, 5));
        succeed(&mut second, &[SENDS]);
        assert_eq!(rig.tags(&mut stays), [1, 11, 12, 2]);
    }
}

/// The number is free once the queue pair is destroyed, so another thread may get it before the entries are purged.
#[test]
fn an_entry_of_a_reused_number_releases_nothing_of_the_successor() {
    for is_purged in [true, false] {
        let rig = Rig::new();
        let (mut old, mut adapter) = rig.busy();
        succeed(&mut adapter, &[SENDS]);
        assert_eq!(rig.tags(&mut old), [1]);
        succeed(&mut adapter, &[SENDS, RECEIVES]);
        let number = old.number();
        let old = Some(old).filter(|_| !is_purged);
        reuse_number(number);
        let (mut new, mut adapter) = rig.busy();
        assert_eq!(new.number(), number);
        let stale = rig.poll().into_iter().map(|entry| new.complete(entry).unwrap_err().kind());
        assert!(stale.eq(iter::repeat_n(ErrorKind::WrongQueue, if is_purged { 0 } else { 2 })));
        assert_eq!((new.in_flight(), new.receive_room()), (2, 0));
        succeed(&mut adapter, &[SENDS]);
        assert_eq!(rig.tags(&mut new), [1]);
        drop(old);
        succeed(&mut adapter, &[SENDS, RECEIVES, RECEIVES]);
        assert_eq!((rig.tags(&mut new), rig.pool.available()), (vec![2, 11, 12], 8));
    }
}

#[test]
fn an_entry_that_cannot_be_read_fails_every_later_poll_and_releases_nothing() {
    let kinds = (5..13).map(|kind| (63, kind << 4));
    // Data in the entry, compression, an operation that we never post, and another queue pair.
    for (offset, flipped) in kinds.chain([(63, 4), (63, 8), (63, 12), (56, 0x20), (57, 1)]) {
        println!("byte {offset} ^ {flipped:#x}");
        let rig = Rig::new();
        let (mut qp, mut adapter) = rig.busy();
        succeed(&mut adapter, &[SENDS]);
        let mut entry = adapter.succeed(SENDS);
        entry[offset] ^= flipped;
        adapter.report(entry, 1);
        succeed(&mut adapter, &[RECEIVES]);
        assert_eq!(rig.tags(&mut qp), [1]);
        says(&rig.queue.poll(&mut Scratch::default()).unwrap_err(), ErrorKind::DeviceGone, &["poll"]);
        says(&qp.wait(PATIENCE).unwrap_err(), ErrorKind::DeviceGone, &["poll"]);
        assert_eq!(rig.pool.available(), 5);
        drop(qp);
        assert_eq!(rig.pool.available(), 8);
    }
}

/// It came after the purge, or from a faulty adapter.
#[test]
fn an_entry_of_a_queue_pair_that_is_gone_is_not_followed() {
    let rig = Rig::new();
    let [(mut gone, mut first), (_stays, second)] = [rig.busy(), rig.busy()];
    let entry = first.succeed(SENDS);
    first.report(entry, 1);
    assert_eq!(rig.tags(&mut gone), [1]);
    drop(gone);
    second.report(entry, 1);
    says(&rig.queue.poll(&mut Scratch::default()).unwrap_err(), ErrorKind::DeviceGone, &["poll"]);
}

#[test]
fn each_queue_pair_has_a_thread_domain_while_there_are_any_and_gives_it_back() {
    alone(|| {
        let before = (fabric().objects)();
        for path in [Extended, Classic, Direct] {
            let domain = near().domain();
            let builder = QueuePair::builder(&domain).posting_path(path).send_depth(1).receive_depth(1);
            // Neither a refusal nor the search for a limit keeps one.
            assert!(builder.clone().max_inline(1000).build().is_err());
            // SAFETY: the queue pair is live. With a thread domain, it is made on a parent domain.
            let has_one = |qp: &QueuePair<'_, _, _>| unsafe { (*qp.as_raw()).pd != domain.as_raw() };
            let register = |qp: &QueuePair<'_, _, _>| Adapter::take_over(qp).register();
            let mut all: Vec<_> = (0..128).map(|_| builder.build().unwrap()).collect();
            let mut registers: HashSet<_> = all.iter().map(register).collect();
            assert!(all.iter().all(has_one) && registers.len() == 128);

            // Further direct ones share a register, into which no queue pair of libmlx5's copies requests.
            let [ordinary, direct] = [Extended, Direct]
                .map(|path| [(); 20].map(|()| builder.clone().posting_path(path).build().unwrap()));
            assert!(!ordinary.iter().any(has_one));
            registers.extend(ordinary.iter().map(register));
            let shared = register(&direct[0]);
            assert!(direct.iter().all(|qp| register(qp) == shared) && !registers.contains(&shared));

            all.swap_remove(7);
            let has_own = |qp: &_| has_one(qp) && register(qp) != shared;
            assert_eq!([(); 2].map(|()| builder.build().unwrap()).each_ref().map(has_own), [true, false]);
        }
        assert_eq!((fabric().objects)(), before);
    });
}
