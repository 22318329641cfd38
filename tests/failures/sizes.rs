//! Sizes above the device's limits. Each limit that an error names is itself accepted.

use safe_rdma::*;

use crate::common::*;

/// Asks `make` for too much, then for the limit that it names, and returns that.
#[track_caller]
fn limit_of<T>(what: &str, asked: usize, make: impl Fn(usize) -> Result<T>) -> usize {
    let error = make(asked).err().expect("it was accepted");
    let limit = error.limit().unwrap_or_else(|| panic!("no limit in: {error}"));
    says(&error, ErrorKind::LimitExceeded, &[&format!("{what} is {asked}, and the limit is {limit}")]);
    assert_eq!(error.asked(), Some(asked as u64));
    make(limit as usize).unwrap();
    assert_eq!(make(limit as usize + 1).err().and_then(|error| error.limit()), Some(limit));
    limit as usize
}

#[test]
fn queue_pairs() {
    let domain = domain("rxe0");
    let builder = || QueuePair::builder(&domain);
    limit_of("send depth", usize::MAX, |depth| builder().send_depth(depth).build());
    limit_of("receive depth", usize::MAX, |depth| builder().receive_depth(depth).build());
    assert_eq!(limit_of("segments", 1000, |count| builder().max_segments(count).build()), 31);
    assert_eq!(limit_of("inline size", 4000, |size| builder().max_inline(size).build()), 512);
}

#[test]
fn an_inline_size_above_any_adapters_names_this_ones_limit() {
    let domain = domain("rxe0");
    assert_eq!(
        limit_of("inline size", 1 << 20, |size| QueuePair::builder(&domain).max_inline(size).build()),
        512
    );
}

#[test]
fn completion_queues() {
    let context = Context::open("rxe0").unwrap();
    let limit = limit_of("capacity", 1 << 30, |capacity| CompletionQueue::new(&context, capacity));
    assert_eq!(limit, context.capabilities().max_completions);
}

#[test]
fn a_completion_queue_cannot_be_overrun() {
    let domain = domain("rxe0");
    let queue = CompletionQueue::new(domain.context(), 16).unwrap();
    let builder = QueuePair::builder(&*domain).send_depth(16).receive_depth(16).completion_queue(&queue);
    let error = builder.build().unwrap_err();
    says(&error, ErrorKind::LimitExceeded, &["33", "16", "help: "]);
    assert_eq!((error.asked(), error.limit()), (Some(33), Some(16)));
}

#[test]
fn messages() {
    let (mut a, _b) = connected(PostingPath::Extended);
    let error = Error::from(a.qp.post(Message::new(&[0; 33])).unwrap_err());
    says(&error, ErrorKind::LimitExceeded, &["is 33, and the limit is 32", "max_inline"]);

    // A datagram's limit is the MTU; a connection's may be more than the guest can pin.
    let mut qp = QueuePair::builder(&a.domain).build_connectionless().unwrap();
    let address = qp.address(&qp.endpoint().unwrap()).unwrap();
    let (error, buffer) = qp.post(Datagram::new(a.holding(&[7; 4097]), &address)).unwrap_err().into_parts();
    says(&error, ErrorKind::LimitExceeded, &["its length is 4097, and the limit is 4096"]);
    assert_eq!(numbers(&error), [Some(4097), Some(4096), None]);
    assert_eq!((buffer.unwrap().len(), qp.in_flight()), (4097, 0));
}

#[test]
fn a_full_send_queue_is_not_out_of_memory() {
    on_both_paths(|path| {
        let (mut a, _b) = connected_with(path, |builder, _| builder.send_depth(16));
        (0..16).for_each(|_| a.qp.post(Message::new(())).unwrap());
        let (error, buffer) = a.qp.post(Message::new(a.holding(b"kept"))).unwrap_err().into_parts();
        says(&error, ErrorKind::QueueFull, &["the queue is full"]);
        assert_eq!(&buffer.unwrap()[..], b"kept");
    });
}
