//! Completion queues.

mod completion {
    use crate::*;
    fn key(it: &Completion) -> u32 { it.key() }
    fn kind(it: &Completion) -> QueueKind { it.kind() }
    fn status(it: &Completion) -> Status { it.status() }
    fn queue_pair_number(it: &Completion) -> u32 { it.queue_pair_number() }
    fn timestamp(it: &Completion) -> Option<u64> { it.timestamp() }
    fn as_raw(it: &Completion) -> &sys::ibv_wc { it.as_raw() }
    fn traits(it: Completion) -> impl Debug + Send + Sync + Unpin { it }
}

mod completion_channel {
    use crate::*;
    fn new<'ctx>(context: impl Parent<'ctx, Context>) -> Result<CompletionChannel<'ctx>> {
        CompletionChannel::new(context)
    }
    fn next_event<'ctx>(it: &CompletionChannel<'ctx>, timeout: Duration) -> Result<Option<u32>> {
        it.next_event(timeout)
    }
    fn as_raw<'ctx>(it: &CompletionChannel<'ctx>) -> *mut sys::ibv_comp_channel { it.as_raw() }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &CompletionChannel<'_>) -> *mut rdma_sys::ibv_comp_channel { it.as_rdma_sys() }
    fn traits<'ctx>(it: CompletionChannel<'ctx>) -> impl Send + Sync + Unpin { it }
    fn traits_2(it: CompletionChannel<'_>) -> impl AsFd + Debug { it }
}

mod completion_queue {
    use crate::*;
    fn new<'ctx>(context: impl Parent<'ctx, Context>, capacity: usize) -> Result<CompletionQueue<'ctx>> {
        CompletionQueue::new(context, capacity)
    }
    fn builder<'ctx>(context: impl Parent<'ctx, Context>, capacity: usize) -> CompletionQueueBuilder<'ctx> {
        CompletionQueue::builder(context, capacity)
    }
    fn poll<'ctx, 's>(it: &CompletionQueue<'ctx>, scratch: &'s mut Scratch) -> Result<Completions<'s>> {
        it.poll(scratch)
    }
    fn wait<'ctx, 's>(it: &CompletionQueue<'ctx>, scratch: &'s mut Scratch, timeout: Duration)
        -> Result<Completions<'s>> {
        it.wait(scratch, timeout)
    }
    fn arm<'ctx>(it: &CompletionQueue<'ctx>) -> Result<()> { it.arm() }
    fn arm_solicited<'ctx>(it: &CompletionQueue<'ctx>) -> Result<()> { it.arm_solicited() }
    fn capacity<'ctx>(it: &CompletionQueue<'ctx>) -> usize { it.capacity() }
    fn is_direct<'ctx>(it: &CompletionQueue<'ctx>) -> bool { it.is_direct() }
    fn unreserved<'ctx>(it: &CompletionQueue<'ctx>) -> usize { it.unreserved() }
    fn resize<'ctx>(it: &CompletionQueue<'ctx>, capacity: usize) -> Result<()> { it.resize(capacity) }
    fn as_raw<'ctx>(it: &CompletionQueue<'ctx>) -> *mut sys::ibv_cq { it.as_raw() }
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &CompletionQueue<'_>) -> *mut rdma_sys::ibv_cq { it.as_rdma_sys() }
    fn traits<'ctx>(it: CompletionQueue<'ctx>) -> impl Send + Sync + Unpin { it }
    fn traits_2(it: CompletionQueue<'_>) -> impl Debug { it }
}

mod completion_queue_builder {
    use crate::*;
    fn key<'ctx>(it: CompletionQueueBuilder<'ctx>, key: u32) -> CompletionQueueBuilder<'ctx> { it.key(key) }
    fn vector<'ctx>(it: CompletionQueueBuilder<'ctx>, vector: usize) -> CompletionQueueBuilder<'ctx> {
        it.vector(vector)
    }
    fn direct<'ctx>(it: CompletionQueueBuilder<'ctx>, direct: bool) -> CompletionQueueBuilder<'ctx> {
        it.direct(direct)
    }
    fn timestamps<'ctx>(it: CompletionQueueBuilder<'ctx>, timestamps: bool) -> CompletionQueueBuilder<'ctx> {
        it.timestamps(timestamps)
    }
    fn channel<'ctx, 'a>(it: CompletionQueueBuilder<'ctx>, channel: impl Parent<'ctx, CompletionChannel<'a>>)
        -> CompletionQueueBuilder<'ctx> {
        it.channel(channel)
    }
    fn build<'ctx>(it: CompletionQueueBuilder<'ctx>) -> Result<CompletionQueue<'ctx>> { it.build() }
    fn traits<'ctx>(it: CompletionQueueBuilder<'ctx>) -> impl Clone + Send + Sync + Unpin { it }
    fn traits_2(it: CompletionQueueBuilder<'_>) -> impl Debug { it }
}

mod completions {
    use crate::*;
    fn is_empty(it: &Completions<'_>) -> bool { it.is_empty() }
    fn traits<'a>(it: Completions<'a>) -> impl Debug + Send + Sync + Unpin { it }
    fn traits_2(it: Completions<'_>) -> impl ExactSizeIterator + Iterator<Item = Completion> { it }
}

mod queue_kind {
    use crate::*;
    fn variants(it: QueueKind) {
        match it {
            QueueKind::Send | QueueKind::Receive | QueueKind::SharedReceive => {}
            _ => {}
        }
    }
    fn traits(it: QueueKind) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin { it }
}

mod scratch {
    use crate::*;
    fn new(count: usize) -> Scratch { Scratch::new(count) }
    fn traits(it: Scratch) -> impl Debug + Default + Send + Sync + Unpin { it }
}
