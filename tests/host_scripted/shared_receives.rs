//! What a shared receive queue accepts, and when it gives a buffer back.

use std::sync::Arc;

use safe_rdma::*;

use crate::script::*;

/// The low bits of an id choose the slot, so a foreign id can lead to a slot that is in use.
#[test]
fn a_completion_of_another_shared_queue_releases_nothing() {
    scripted(|| {
        let rig = Rig::new();
        let [ours, theirs] = [(); 2].map(|()| Arc::new(SharedReceiveQueue::new(&rig.domain, 1).unwrap()));
        let (_qp, adapter) = rig.connect(rig.builder().shared_receive_queue(&theirs));
        ours.post(Receive::new(rig.empty())).unwrap();
        // These ids lead to each of our slots in turn.
        for _ in 0..4 {
            theirs.post(Receive::new(rig.empty())).unwrap();
            adapter.deliver(1, 1);
            let foreign = rig.poll().pop().unwrap();
            let refusal = ours.complete(foreign).expect_err("a buffer came back while it is posted");
            assert_eq!(refusal.kind(), ErrorKind::WrongQueue);
            theirs.complete(refusal.into_inner().unwrap()).unwrap().check().unwrap();
        }
    });
}
