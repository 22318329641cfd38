//! Queue pairs and their addresses.

mod address_handle {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &AddressHandle) -> *mut rdma_sys::ibv_ah { it.as_rdma_sys() }
    fn as_raw(it: &AddressHandle) -> *mut sys::ibv_ah { it.as_raw() }
    fn traits(it: AddressHandle) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod batch {
    use crate::*;
    fn defaults<'q>(it: Batch<'q>) -> Batch<'q, Reliable> { it }
    fn push<'q, T: Transport, R: Request<T>>(it: &mut Batch<'q, T>, request: R)
        -> Result<(), Rejected<Returned<R>>> {
        it.push::<R>(request)
    }
    fn len<'q, T: Transport>(it: &Batch<'q, T>) -> usize { it.len() }
    fn is_empty<'q, T: Transport>(it: &Batch<'q, T>) -> bool { it.is_empty() }
    fn submit<'q, T: Transport>(it: Batch<'q, T>) -> Result<()> { it.submit() }
    fn traits<'q, T: Transport + Unpin>(it: Batch<'q, T>) -> impl Unpin { it }
    fn traits_2<T: Transport>(it: Batch<'_, T>) -> impl Debug + Send + Sync { it }
}

mod endpoint {
    use crate::*;
    fn new(number: u32, sequence_number: u32) -> Result<Endpoint> { Endpoint::new(number, sequence_number) }
    fn with_lid(it: Endpoint, lid: u16) -> Endpoint { it.with_lid(lid) }
    fn with_gid(it: Endpoint, gid: Gid) -> Endpoint { it.with_gid(gid) }
    fn with_mtu(it: Endpoint, mtu: Mtu) -> Endpoint { it.with_mtu(mtu) }
    fn with_read_depth(it: Endpoint, depth: u8) -> Endpoint { it.with_read_depth(depth) }
    fn with_queue_key(it: Endpoint, queue_key: u32) -> Endpoint { it.with_queue_key(queue_key) }
    fn number(it: &Endpoint) -> u32 { it.number() }
    fn sequence_number(it: &Endpoint) -> u32 { it.sequence_number() }
    fn lid(it: &Endpoint) -> u16 { it.lid() }
    fn gid(it: &Endpoint) -> Gid { it.gid() }
    fn mtu(it: &Endpoint) -> Mtu { it.mtu() }
    fn read_depth(it: &Endpoint) -> u8 { it.read_depth() }
    fn queue_key(it: &Endpoint) -> u32 { it.queue_key() }
    fn to_bytes(it: &Endpoint) -> [u8; 40] { it.to_bytes() }
    fn from_bytes(bytes: &[u8]) -> Result<Endpoint> { Endpoint::from_bytes(bytes) }
    const _: usize = Endpoint::ENCODED_LEN;
    fn traits(it: Endpoint) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin { it }
    #[cfg(feature = "serde")]
    fn traits_2(it: Endpoint) -> impl serde::Serialize { it }
    #[cfg(feature = "serde")]
    fn traits_3<'de>(it: Endpoint) -> impl serde::Deserialize<'de> { it }
}

mod queue_pair {
    use crate::*;
    fn defaults<'pd>(it: QueuePair<'pd>) -> QueuePair<'pd, Reliable, Ready> { it }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys<T: Transport, S: State>(it: &QueuePair<'_, T, S>) -> *mut rdma_sys::ibv_qp {
        it.as_rdma_sys()
    }
    fn address(it: &QueuePair<'_, Connectionless>, peer: &Endpoint) -> Result<AddressHandle> {
        it.address(peer)
    }
    fn address_of(it: &QueuePair<'_, Connectionless>, sender: &Sender) -> Result<AddressHandle> {
        it.address_of(sender)
    }
    fn group_address(it: &QueuePair<'_, Connectionless>, group: Gid, lid: u16) -> Result<AddressHandle> {
        it.group_address(group, lid)
    }
    fn join(it: &mut QueuePair<'_, Connectionless>, group: Gid, lid: u16) -> Result<()> {
        it.join(group, lid)
    }
    fn leave(it: &mut QueuePair<'_, Connectionless>, group: Gid, lid: u16) -> Result<()> {
        it.leave(group, lid)
    }
    fn builder<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>) -> QueuePairBuilder<'pd> {
        QueuePair::builder(domain)
    }
    fn endpoint<T: Transport, S: State>(it: &QueuePair<'_, T, S>) -> Result<Endpoint> { it.endpoint() }
    fn connect<'pd, T: Connected>(it: QueuePair<'pd, T, Unconnected>, peer: &Endpoint)
        -> Result<QueuePair<'pd, T>, Rejected<Vec<Done>>> {
        it.connect(peer)
    }
    fn lend<A: Access>(it: &mut QueuePair<'_>, buffer: Buffer, access: A) -> Result<Loan, Rejected<Buffer>> {
        it.lend::<A>(buffer, access)
    }
    fn reclaim(it: &mut QueuePair<'_>, loan: Loan, proof: &Done) -> Result<Buffer, Rejected<Loan>> {
        it.reclaim(loan, proof)
    }
    fn post_receive<'pd, T: Transport, S: State, D: Sink>(it: &mut QueuePair<'pd, T, S>, receive: Receive<D>)
        -> Result<(), Rejected<D::Returned>> {
        it.post_receive::<D>(receive)
    }
    fn complete<'it, 'pd, T: Transport, S: State>(it: &'it mut QueuePair<'pd, T, S>, completion: Completion)
        -> Result<Finished<'it>, Rejected<Completion>> {
        it.complete(completion)
    }
    fn wait<'pd, T: Transport, S: State>(it: &mut QueuePair<'pd, T, S>, timeout: Duration) -> Result<Done> {
        it.wait(timeout)
    }
    fn try_wait<'pd, T: Transport, S: State>(it: &mut QueuePair<'pd, T, S>) -> Result<Option<Done>> {
        it.try_wait()
    }
    fn take_done<'pd, T: Transport, S: State>(it: &mut QueuePair<'pd, T, S>) -> impl Iterator<Item = Done> {
        it.take_done()
    }
    fn receive_room<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> usize { it.receive_room() }
    fn stop<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> Result<()> { it.stop() }
    fn close<'pd, T: Transport, S: State>(it: QueuePair<'pd, T, S>) -> Result<Vec<Done>> { it.close() }
    fn explain<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> String { it.explain() }
    fn first_failure<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> Option<Status> {
        it.first_failure()
    }
    fn state<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> Result<QueuePairState> { it.state() }
    fn number<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> u32 { it.number() }
    fn max_inline<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> usize { it.max_inline() }
    fn key<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> u32 { it.key() }
    fn posting_path<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> PostingPath {
        it.posting_path()
    }
    fn max_message_size<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> usize {
        it.max_message_size()
    }
    fn as_raw<'pd, T: Transport, S: State>(it: &QueuePair<'pd, T, S>) -> *mut sys::ibv_qp { it.as_raw() }
    fn post<'pd, T: Transport, R: Request<T>>(it: &mut QueuePair<'pd, T>, request: R)
        -> Result<(), Rejected<Returned<R>>> {
        it.post::<R>(request)
    }
    fn batch<'it, 'pd, T: Transport>(it: &'it mut QueuePair<'pd, T>, count: usize) -> Result<Batch<'it, T>> {
        it.batch(count)
    }
    fn post_list<'pd, T: Transport + Connected>(it: &mut QueuePair<'pd, T>, list: &mut WriteList)
        -> Result<()> {
        it.post_list(list)
    }
    fn flush<'pd, T: Transport>(it: &mut QueuePair<'pd, T>) -> Result<()> { it.flush() }
    fn room<'pd, T: Transport>(it: &QueuePair<'pd, T>) -> usize { it.room() }
    fn in_flight<'pd, T: Transport>(it: &QueuePair<'pd, T>) -> usize { it.in_flight() }
    fn split<'pd, T: Transport>(it: QueuePair<'pd, T>) -> (SendQueue<'pd, T>, ReceiveQueue<'pd>) {
        it.split()
    }
    fn unsplit<'pd, T: Transport>(send: SendQueue<'pd, T>, receive: ReceiveQueue<'pd>)
        -> Result<QueuePair<'pd, T>, Rejected<(SendQueue<'pd, T>, ReceiveQueue<'pd>)>> {
        QueuePair::unsplit(send, receive)
    }
    fn traits<'pd, T: Transport, S: State>(it: QueuePair<'pd, T, S>) -> impl Send + Sync { it }
    fn traits_2<'pd, T: Transport + Unpin, S: State + Unpin>(it: QueuePair<'pd, T, S>) -> impl Unpin { it }
    fn traits_3<T: Transport, S: State>(it: QueuePair<'_, T, S>) -> impl Debug { it }
}

mod queue_pair_builder {
    use crate::*;
    fn key<'pd>(it: QueuePairBuilder<'pd>, key: u32) -> QueuePairBuilder<'pd> { it.key(key) }
    fn send_depth<'pd>(it: QueuePairBuilder<'pd>, send_depth: usize) -> QueuePairBuilder<'pd> {
        it.send_depth(send_depth)
    }
    fn receive_depth<'pd>(it: QueuePairBuilder<'pd>, receive_depth: usize) -> QueuePairBuilder<'pd> {
        it.receive_depth(receive_depth)
    }
    fn max_segments<'pd>(it: QueuePairBuilder<'pd>, max_segments: usize) -> QueuePairBuilder<'pd> {
        it.max_segments(max_segments)
    }
    fn max_inline<'pd>(it: QueuePairBuilder<'pd>, max_inline: usize) -> QueuePairBuilder<'pd> {
        it.max_inline(max_inline)
    }
    fn posting_path<'pd>(it: QueuePairBuilder<'pd>, posting_path: PostingPath) -> QueuePairBuilder<'pd> {
        it.posting_path(posting_path)
    }
    fn windows<'pd>(it: QueuePairBuilder<'pd>, windows: bool) -> QueuePairBuilder<'pd> { it.windows(windows) }
    fn port<'pd>(it: QueuePairBuilder<'pd>, port: u8) -> QueuePairBuilder<'pd> { it.port(port) }
    fn gid_index<'pd>(it: QueuePairBuilder<'pd>, gid_index: u8) -> QueuePairBuilder<'pd> {
        it.gid_index(gid_index)
    }
    fn partition_index<'pd>(it: QueuePairBuilder<'pd>, partition_index: u16) -> QueuePairBuilder<'pd> {
        it.partition_index(partition_index)
    }
    fn mtu<'pd>(it: QueuePairBuilder<'pd>, mtu: Mtu) -> QueuePairBuilder<'pd> { it.mtu(mtu) }
    fn read_depth<'pd>(it: QueuePairBuilder<'pd>, read_depth: u8) -> QueuePairBuilder<'pd> {
        it.read_depth(read_depth)
    }
    fn ack_timeout<'pd>(it: QueuePairBuilder<'pd>, ack_timeout: Duration) -> QueuePairBuilder<'pd> {
        it.ack_timeout(ack_timeout)
    }
    fn retries<'pd>(it: QueuePairBuilder<'pd>, retries: u8) -> QueuePairBuilder<'pd> { it.retries(retries) }
    fn receiver_retries<'pd>(it: QueuePairBuilder<'pd>, receiver_retries: u8) -> QueuePairBuilder<'pd> {
        it.receiver_retries(receiver_retries)
    }
    fn traffic_class<'pd>(it: QueuePairBuilder<'pd>, traffic_class: u8) -> QueuePairBuilder<'pd> {
        it.traffic_class(traffic_class)
    }
    fn service_level<'pd>(it: QueuePairBuilder<'pd>, service_level: u8) -> QueuePairBuilder<'pd> {
        it.service_level(service_level)
    }
    fn queue_key<'pd>(it: QueuePairBuilder<'pd>, queue_key: u32) -> QueuePairBuilder<'pd> {
        it.queue_key(queue_key)
    }
    fn completion_queue<'pd, 'ctx>(it: QueuePairBuilder<'pd>, queue: impl Parent<'pd, CompletionQueue<'ctx>>)
        -> QueuePairBuilder<'pd> {
        it.completion_queue(queue)
    }
    fn receive_completion_queue<'pd, 'ctx>(it: QueuePairBuilder<'pd>, queue: impl Parent<'pd,
        CompletionQueue<'ctx>>)
        -> QueuePairBuilder<'pd> {
        it.receive_completion_queue(queue)
    }
    fn shared_receive_queue<'pd, 'a>(it: QueuePairBuilder<'pd>, queue: impl Parent<'pd,
        SharedReceiveQueue<'a>>)
        -> QueuePairBuilder<'pd> {
        it.shared_receive_queue(queue)
    }
    fn build<'pd>(it: &QueuePairBuilder<'pd>) -> Result<QueuePair<'pd, Reliable, Unconnected>> { it.build() }
    fn build_unreliable<'pd>(it: &QueuePairBuilder<'pd>) -> Result<QueuePair<'pd, Unreliable, Unconnected>> {
        it.build_unreliable()
    }
    fn build_connectionless<'pd>(it: &QueuePairBuilder<'pd>) -> Result<QueuePair<'pd, Connectionless>> {
        it.build_connectionless()
    }
    fn traits<'pd>(it: QueuePairBuilder<'pd>) -> impl Clone + Send + Sync + Unpin { it }
    fn traits_2(it: QueuePairBuilder<'_>) -> impl Debug { it }
}

mod queue_pair_state {
    use crate::*;
    const fn code(it: QueuePairState) -> u32 { it.code() }
    const _: &[QueuePairState] = &[QueuePairState::RESET, QueuePairState::INIT,
        QueuePairState::READY_TO_RECEIVE, QueuePairState::READY_TO_SEND, QueuePairState::DRAINING,
        QueuePairState::SEND_ERROR, QueuePairState::ERROR];
    fn traits(it: QueuePairState)
        -> impl Clone + Copy + Debug + Display + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod receive_queue {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &ReceiveQueue<'_>) -> *mut rdma_sys::ibv_qp { it.as_rdma_sys() }
    fn post<S: Sink>(it: &mut ReceiveQueue<'_>, receive: Receive<S>) -> Result<(), Rejected<S::Returned>> {
        it.post::<S>(receive)
    }
    fn complete<'it>(it: &'it mut ReceiveQueue<'_>, completion: Completion)
        -> Result<Finished<'it>, Rejected<Completion>> {
        it.complete(completion)
    }
    fn wait(it: &mut ReceiveQueue<'_>, timeout: Duration) -> Result<Done> { it.wait(timeout) }
    fn take_done(it: &mut ReceiveQueue<'_>) -> impl Iterator<Item = Done> { it.take_done() }
    fn room(it: &ReceiveQueue<'_>) -> usize { it.room() }
    fn in_flight(it: &ReceiveQueue<'_>) -> usize { it.in_flight() }
    fn explain(it: &ReceiveQueue<'_>) -> String { it.explain() }
    fn as_raw(it: &ReceiveQueue<'_>) -> *mut sys::ibv_qp { it.as_raw() }
    fn traits<'pd>(it: ReceiveQueue<'pd>) -> impl Send + Sync + Unpin { it }
    fn traits_2(it: ReceiveQueue<'_>) -> impl Debug { it }
}

mod send_queue {
    use crate::*;
    fn defaults<'pd>(it: SendQueue<'pd>) -> SendQueue<'pd, Reliable> { it }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys<T: Transport>(it: &SendQueue<'_, T>) -> *mut rdma_sys::ibv_qp { it.as_rdma_sys() }
    fn post<T: Transport, R: Request<T>>(it: &mut SendQueue<'_, T>, request: R)
        -> Result<(), Rejected<Returned<R>>> {
        it.post::<R>(request)
    }
    fn batch<'it, T: Transport>(it: &'it mut SendQueue<'_, T>, count: usize) -> Result<Batch<'it, T>> {
        it.batch(count)
    }
    fn post_list<T: Transport + Connected>(it: &mut SendQueue<'_, T>, list: &mut WriteList) -> Result<()> {
        it.post_list(list)
    }
    fn flush<T: Transport>(it: &mut SendQueue<'_, T>) -> Result<()> { it.flush() }
    fn complete<'it, T: Transport>(it: &'it mut SendQueue<'_, T>, completion: Completion)
        -> Result<Finished<'it>, Rejected<Completion>> {
        it.complete(completion)
    }
    fn wait<T: Transport>(it: &mut SendQueue<'_, T>, timeout: Duration) -> Result<Done> { it.wait(timeout) }
    fn take_done<T: Transport>(it: &mut SendQueue<'_, T>) -> impl Iterator<Item = Done> { it.take_done() }
    fn room<T: Transport>(it: &SendQueue<'_, T>) -> usize { it.room() }
    fn in_flight<T: Transport>(it: &SendQueue<'_, T>) -> usize { it.in_flight() }
    fn explain<T: Transport>(it: &SendQueue<'_, T>) -> String { it.explain() }
    fn as_raw<T: Transport>(it: &SendQueue<'_, T>) -> *mut sys::ibv_qp { it.as_raw() }
    fn traits<'pd, T: Transport>(it: SendQueue<'pd, T>) -> impl Send + Sync { it }
    fn traits_2<'pd, T: Transport + Unpin>(it: SendQueue<'pd, T>) -> impl Unpin { it }
    fn traits_3<T: Transport>(it: SendQueue<'_, T>) -> impl Debug { it }
}

mod shared_receive_queue {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &SharedReceiveQueue<'_>) -> *mut rdma_sys::ibv_srq { it.as_rdma_sys() }
    fn new<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, depth: usize)
        -> Result<SharedReceiveQueue<'pd>> {
        SharedReceiveQueue::new(domain, depth)
    }
    fn builder<'pd, 'ctx>(domain: impl Parent<'pd, ProtectionDomain<'ctx>>, depth: usize)
        -> SharedReceiveQueueBuilder<'pd> {
        SharedReceiveQueue::builder(domain, depth)
    }
    fn post<'pd>(it: &SharedReceiveQueue<'pd>, argument1: Receive<Buffer>) -> Result<(), Rejected<Buffer>> {
        it.post(argument1)
    }
    fn complete<'pd>(it: &SharedReceiveQueue<'pd>, completion: Completion)
        -> Result<Done, Rejected<Completion>> {
        it.complete(completion)
    }
    fn room<'pd>(it: &SharedReceiveQueue<'pd>) -> usize { it.room() }
    fn in_flight<'pd>(it: &SharedReceiveQueue<'pd>) -> usize { it.in_flight() }
    fn arm<'pd>(it: &SharedReceiveQueue<'pd>, limit: usize) -> Result<()> { it.arm(limit) }
    fn close<'pd>(it: SharedReceiveQueue<'pd>) -> Result<Vec<Done>, Rejected<SharedReceiveQueue<'pd>>> {
        it.close()
    }
    fn as_raw<'pd>(it: &SharedReceiveQueue<'pd>) -> *mut sys::ibv_srq { it.as_raw() }
    fn traits<'pd>(it: SharedReceiveQueue<'pd>) -> impl Send + Sync + Unpin { it }
    fn traits_2(it: SharedReceiveQueue<'_>) -> impl Debug { it }
}

mod shared_receive_queue_builder {
    use crate::*;
    fn key<'pd>(it: SharedReceiveQueueBuilder<'pd>, key: u32) -> SharedReceiveQueueBuilder<'pd> {
        it.key(key)
    }
    fn build<'pd>(it: SharedReceiveQueueBuilder<'pd>) -> Result<SharedReceiveQueue<'pd>> { it.build() }
    fn traits<'pd>(it: SharedReceiveQueueBuilder<'pd>) -> impl Clone + Send + Sync + Unpin { it }
    fn traits_2(it: SharedReceiveQueueBuilder<'_>) -> impl Debug { it }
}
