//! Waits that end, and the events that they read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_rdma::*;

use crate::script::*;

const BRIEF: Duration = Duration::from_millis(20);

#[test]
fn a_wait_notices_a_removal_that_sends_no_event() {
    const PATIENCE: Duration = Duration::from_secs(30);
    scripted(|| {
        let folder = tempfile::tempdir().unwrap();
        set_folder(folder.path());
        let rig = Rig::new();
        let (mut qp, _) = rig.connect(QueuePair::builder(&rig.domain));
        folder.close().unwrap();
        let start = Instant::now();
        assert_refused(qp.wait(PATIENCE), ErrorKind::DeviceGone);
        assert!(start.elapsed() < PATIENCE);
    });
}

/// A wait looks for its device once a second, and must not sleep until then.
#[test]
fn a_sleeping_wait_ends_with_its_timeout() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.connect(QueuePair::builder(&rig.domain));
        // A busy machine can delay any one of them.
        let on_time = (0..20).filter(|_| {
            let start = Instant::now();
            assert_refused(qp.wait(BRIEF), ErrorKind::TimedOut);
            start.elapsed() < Duration::from_secs(1)
        });
        assert_eq!(on_time.take(5).count(), 5);
    });
}

fn queue_on(rig: &Rig, channel: &Arc<CompletionChannel<'static>>, key: u32) -> Arc<CompletionQueue<'static>> {
    let builder = CompletionQueue::builder(rig.domain.context().clone(), 32);
    Arc::new(builder.channel(channel).key(key).build().unwrap())
}

#[test]
fn a_wait_leaves_the_event_of_another_queue_on_its_channel() {
    scripted(|| {
        let rig = Rig::new();
        let channel = Arc::new(CompletionChannel::new(rig.domain.context().clone()).unwrap());
        let [idle, busy] = [1, 2].map(|key| queue_on(&rig, &channel, key));
        let (mut qp, adapter) = rig.connect(rig.builder().completion_queue(&busy));
        busy.arm().unwrap();
        qp.post(Message::new(())).unwrap();
        adapter.run();
        assert_refused(idle.wait(&mut Scratch::new(1), BRIEF), ErrorKind::TimedOut);
        assert_eq!(channel.next_event(Duration::ZERO).unwrap(), Some(2));
    });
}

/// Asleep on the channel of one, it would miss the completions of the other.
#[test]
fn a_wait_on_two_completion_queues_arms_neither() {
    scripted(|| {
        let rig = Rig::new();
        let channel = Arc::new(CompletionChannel::new(rig.domain.context().clone()).unwrap());
        let builder = rig.builder().completion_queue(queue_on(&rig, &channel, 1));
        let (mut qp, adapter) = rig.connect(builder.receive_completion_queue(&rig.cq));
        assert_refused(qp.wait(BRIEF), ErrorKind::TimedOut);
        qp.post(Message::new(())).unwrap();
        adapter.run();
        assert_eq!(channel.next_event(Duration::ZERO).unwrap(), None);
    });
}

#[test]
fn an_event_of_an_unknown_kind_names_no_object() {
    scripted(|| {
        let context = Context::open(device().node.name()).unwrap();
        set("unknown_events", 1);
        let event = AsyncEvents::new(&context).unwrap().next_event(Duration::ZERO).unwrap().unwrap();
        assert_eq!((event.kind.code(), event.subject), (99, Subject::Device));
    });
}
