//! What the direct path lacks is refused when building. `verbs` has the refusal of other adapters.

use std::sync::Arc;

use safe_rdma::ErrorKind::{InvalidInput, Unsupported};
use safe_rdma::PostingPath::{Classic, Direct, Extended};
use safe_rdma::*;

use crate::common::*;

#[test]
fn a_completion_queue_is_direct_with_all_its_queue_pairs() {
    let domain = near().domain();
    let [ours, theirs] =
        [Direct, Classic].map(|path| Arc::new(queue_builder(domain.context(), path, 256).build().unwrap()));
    assert_eq!((ours.is_direct(), theirs.is_direct()), (true, false));
    for (sends, receives) in [(&ours, &theirs), (&theirs, &ours), (&theirs, &theirs), (&ours, &ours)] {
        let builder = QueuePair::builder(&domain).completion_queue(sends).receive_completion_queue(receives);
        for path in [None, Some(Extended), Some(Classic), Some(Direct)] {
            let (built, direct) = (
                path.into_iter().fold(builder.clone(), QueuePairBuilder::posting_path).build(),
                path == Some(Direct),
            );
            if [sends.is_direct(), receives.is_direct()] == [direct; 2] {
                assert_eq!(built.unwrap().posting_path(), path.unwrap_or(Extended));
            } else {
                let fix = if direct { "`direct(true)`" } else { "`posting_path(PostingPath::Direct)`" };
                says(&built.unwrap_err(), InvalidInput, &["completion queue", fix]);
            }
        }
    }
    let builder = QueuePair::builder(&domain).completion_queue(&ours);
    says(&builder.build_connectionless().unwrap_err(), InvalidInput, &["is direct"]);
    assert_eq!((ours.unreserved(), theirs.unreserved()), (256, 256));
}

#[test]
fn other_transports_and_shared_receives_are_refused() {
    let domain = near().domain();
    let builder = QueuePair::builder(&domain).posting_path(Direct);
    says(&builder.build_unreliable().unwrap_err(), Unsupported, &["reliable connections only"]);
    says(&builder.build_connectionless().unwrap_err(), Unsupported, &["reliable connections only"]);
    let shared = Arc::new(SharedReceiveQueue::new(&domain, 4).unwrap());
    let queue = Arc::new(queue_builder(domain.context(), Direct, 256).build().unwrap());
    let error = builder.completion_queue(queue).shared_receive_queue(shared).build().unwrap_err();
    says(&error, Unsupported, &["shared receive queue", "`posting_path`"]);
}

#[test]
fn a_direct_queue_has_no_timestamps_and_keeps_its_size() {
    let builder = queue_builder(near().domain().context(), Direct, 8);
    says(&builder.clone().timestamps(true).build().unwrap_err(), Unsupported, &["direct", "timestamps"]);
    let queue = builder.build().unwrap();
    says(&queue.resize(100).unwrap_err(), Unsupported, &["direct", "capacity"]);
    assert_eq!(queue.capacity(), 8);
}

#[test]
fn signed_requests_are_refused() {
    alone_with("MLX5_QP_SIGNATURE", "1", || {
        let error = QueuePair::builder(near().domain()).posting_path(Direct).build().unwrap_err();
        says(&error, Unsupported, &["MLX5_QP_SIGNATURE"]);
    });
}

#[test]
fn a_connection_and_its_completion_queue_must_agree() {
    for (path, queue_path, fix) in [(Direct, Classic, "direct(true)"), (Classic, Direct, "posting_path")] {
        let listener = net::Listener::bind(far().address(0)).unwrap();
        let domain = Arc::new(
            ProtectionDomain::new(net::Listener::bind(near().address(0)).unwrap().context().unwrap())
                .unwrap(),
        );
        let queue = Arc::new(queue_builder(domain.context(), queue_path, 512).build().unwrap());
        let options = net::Options::new()
            .source(near().address(0))
            .posting_path(path)
            .domain(domain)
            .completion_queue(queue);
        says(
            &net::Connection::connect_with(listener.local_addr(), &options).unwrap_err(),
            InvalidInput,
            &[fix],
        );
    }
}
