//! Requests, their data and their results.

mod bind {
    use crate::*;
    fn tag<'a>(it: Bind<'a>, tag: u64) -> Bind<'a> { it.tag(tag) }
    fn signaled<'a>(it: Bind<'a>, signaled: bool) -> Bind<'a> { it.signaled(signaled) }
    fn fenced<'a>(it: Bind<'a>) -> Bind<'a> { it.fenced() }
    fn new<'a>(loan: &'a Loan) -> Bind<'a> { Bind::new(loan) }
    fn traits<'a>(it: Bind<'a>) -> impl Debug + Send + Sync + Unpin { it }
    fn traits_2(it: Bind<'_>) -> impl Request<Reliable> { it }
}

mod compare_swap {
    use crate::*;
    fn tag(it: CompareSwap, tag: u64) -> CompareSwap { it.tag(tag) }
    fn signaled(it: CompareSwap, signaled: bool) -> CompareSwap { it.signaled(signaled) }
    fn fenced(it: CompareSwap) -> CompareSwap { it.fenced() }
    fn new(result: Buffer, target: RemoteSlice, expected: u64, new: u64) -> CompareSwap {
        CompareSwap::new(result, target, expected, new)
    }
    fn traits(it: CompareSwap) -> impl Debug + Request<Reliable> + Send + Sync + Unpin { it }
}

mod connectionless {
    use crate::*;
    fn traits(it: Connectionless) -> impl Debug + Send + Sync + Transport + Unpin { it }
    fn traits_2<S: Source>(it: Datagram<'_, S>) -> impl Request<Connectionless> { it }
}

mod datagram {
    use crate::*;
    fn tag<'a, S>(it: Datagram<'a, S>, tag: u64) -> Datagram<'a, S> { it.tag(tag) }
    fn signaled<'a, S>(it: Datagram<'a, S>, signaled: bool) -> Datagram<'a, S> { it.signaled(signaled) }
    fn fenced<'a, S>(it: Datagram<'a, S>) -> Datagram<'a, S> { it.fenced() }
    fn new<'a, S: Source>(source: S, address: &'a AddressHandle) -> Datagram<'a, S> {
        Datagram::new(source, address)
    }
    fn immediate<'a, S: Source>(it: Datagram<'a, S>, value: u32) -> Datagram<'a, S> { it.immediate(value) }
    fn solicited<'a, S: Source>(it: Datagram<'a, S>) -> Datagram<'a, S> { it.solicited() }
    fn traits<'a, S: Send>(it: Datagram<'a, S>) -> impl Send { it }
    fn traits_2<'a, S: Sync>(it: Datagram<'a, S>) -> impl Sync { it }
    fn traits_3<'a, S: Unpin>(it: Datagram<'a, S>) -> impl Unpin { it }
    fn traits_4<'a, S>(it: Datagram<'a, S>) -> impl Debug { it }
}

mod done {
    use crate::*;
    fn tag(it: &Done) -> u64 { it.tag() }
    fn outcome(it: &Done) -> Outcome { it.outcome() }
    fn check(it: &Done) -> Result<()> { it.check() }
    fn is_receive(it: &Done) -> bool { it.is_receive() }
    fn is_last(it: &Done) -> bool { it.is_last() }
    fn buffer(it: &Done) -> Option<&Buffer> { it.buffer() }
    fn into_buffer(it: Done) -> Option<Buffer> { it.into_buffer() }
    fn finish(it: Done) -> Result<Buffer, Rejected<Buffer>> { it.finish() }
    fn into_parts(it: Done) -> (u64, Outcome, Option<Buffer>) { it.into_parts() }
    fn immediate(it: &Done) -> Option<u32> { it.immediate() }
    fn written(it: &Done) -> Option<usize> { it.written() }
    fn invalidated(it: &Done) -> Option<u32> { it.invalidated() }
    fn previous(it: &Done) -> Option<u64> { it.previous() }
    fn sender(it: &Done) -> Option<&Sender> { it.sender() }
    fn traits(it: Done) -> impl Debug + Send + Sync + Unpin { it }
}

mod fetch_add {
    use crate::*;
    fn tag(it: FetchAdd, tag: u64) -> FetchAdd { it.tag(tag) }
    fn signaled(it: FetchAdd, signaled: bool) -> FetchAdd { it.signaled(signaled) }
    fn fenced(it: FetchAdd) -> FetchAdd { it.fenced() }
    fn new(result: Buffer, target: RemoteSlice, amount: u64) -> FetchAdd {
        FetchAdd::new(result, target, amount)
    }
    fn traits(it: FetchAdd) -> impl Debug + Request<Reliable> + Send + Sync + Unpin { it }
}

mod finished {
    use crate::*;
    fn check<'q>(it: Finished<'q>) -> Result<()> { it.check() }
    fn recycle<'q>(it: Finished<'q>, free: &mut Vec<Buffer>) -> Result<()> { it.recycle(free) }
    fn traits<'q>(it: Finished<'q>) -> impl Send + Sync + Unpin { it }
    fn traits_2(it: Finished<'_>) -> impl Debug + Iterator<Item = Done> { it }
}

mod invalidate {
    use crate::*;
    fn tag<'a>(it: Invalidate<'a>, tag: u64) -> Invalidate<'a> { it.tag(tag) }
    fn signaled<'a>(it: Invalidate<'a>, signaled: bool) -> Invalidate<'a> { it.signaled(signaled) }
    fn fenced<'a>(it: Invalidate<'a>) -> Invalidate<'a> { it.fenced() }
    fn new<'a>(loan: &'a Loan) -> Invalidate<'a> { Invalidate::new(loan) }
    fn traits<'a>(it: Invalidate<'a>) -> impl Debug + Send + Sync + Unpin { it }
    fn traits_2(it: Invalidate<'_>) -> impl Request<Reliable> { it }
}

mod loan {
    use crate::*;
    #[cfg(feature = "rdma-sys")]
    fn as_rdma_sys(it: &Loan) -> *mut rdma_sys::ibv_mw { it.as_rdma_sys() }
    fn remote(it: &Loan) -> RemoteSlice { it.remote() }
    fn is_window(it: &Loan) -> bool { it.is_window() }
    fn revoke(it: Loan) -> Result<Buffer, Rejected<Loan>> { it.revoke() }
    fn as_raw(it: &Loan) -> *mut sys::ibv_mw { it.as_raw() }
    fn traits(it: Loan) -> impl Debug + Send + Sync + Unpin { it }
}

mod message {
    use crate::*;
    fn tag<S>(it: Message<S>, tag: u64) -> Message<S> { it.tag(tag) }
    fn signaled<S>(it: Message<S>, signaled: bool) -> Message<S> { it.signaled(signaled) }
    fn fenced<S>(it: Message<S>) -> Message<S> { it.fenced() }
    fn new<S: Source>(source: S) -> Message<S> { Message::new(source) }
    fn immediate<S: Source>(it: Message<S>, value: u32) -> Message<S> { it.immediate(value) }
    fn solicited<S: Source>(it: Message<S>) -> Message<S> { it.solicited() }
    fn invalidating<S: Source>(it: Message<S>, remote: RemoteSlice) -> Message<S> { it.invalidating(remote) }
    fn traits<S: Send>(it: Message<S>) -> impl Send { it }
    fn traits_2<S: Sync>(it: Message<S>) -> impl Sync { it }
    fn traits_3<S: Unpin>(it: Message<S>) -> impl Unpin { it }
    fn traits_4<S>(it: Message<S>) -> impl Debug { it }
    fn traits_5<T: Connected, S: Source>(it: Message<S>) -> impl Request<T> { it }
}

mod posting_path {
    use crate::*;
    fn variants(it: PostingPath) {
        match it {
            PostingPath::Extended | PostingPath::Classic => {}
            _ => {}
        }
    }
    const _: PostingPath = PostingPath::Direct;
    fn traits(it: PostingPath) -> impl Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod read {
    use crate::*;
    fn tag<S>(it: Read<S>, tag: u64) -> Read<S> { it.tag(tag) }
    fn signaled<S>(it: Read<S>, signaled: bool) -> Read<S> { it.signaled(signaled) }
    fn fenced<S>(it: Read<S>) -> Read<S> { it.fenced() }
    fn new<S: Sink>(sink: S, source: RemoteSlice) -> Read<S> { Read::new(sink, source) }
    fn traits<S: Send>(it: Read<S>) -> impl Send { it }
    fn traits_2<S: Sync>(it: Read<S>) -> impl Sync { it }
    fn traits_3<S: Unpin>(it: Read<S>) -> impl Unpin { it }
    fn traits_4<S>(it: Read<S>) -> impl Debug { it }
    fn traits_5<S: Sink>(it: Read<S>) -> impl Request<Reliable> { it }
}

mod ready {
    use crate::*;
    fn traits(it: Ready) -> impl Debug + Send + State + Sync + Unpin { it }
}

mod receive {
    use crate::*;
    fn new<S: Sink>(sink: S) -> Receive<S> { Receive::new(sink) }
    fn tag<S: Sink>(it: Receive<S>, tag: u64) -> Receive<S> { it.tag(tag) }
    fn traits<S: Send>(it: Receive<S>) -> impl Send { it }
    fn traits_2<S: Sync>(it: Receive<S>) -> impl Sync { it }
    fn traits_3<S: Unpin>(it: Receive<S>) -> impl Unpin { it }
    fn traits_4<S>(it: Receive<S>) -> impl Debug { it }
}

mod reliable {
    use crate::*;
    fn traits(it: Reliable) -> impl Connected + Debug + Send + Sync + Transport + Unpin { it }
}

mod returned {
    use crate::*;
    fn write(it: Returned<Write<Buffer>>) -> Buffer { it }
    fn write_frozen(it: Returned<Write<&Frozen>>) { it }
    fn message(it: Returned<Message<Buffer>>) -> Buffer { it }
    fn datagram(it: Returned<Datagram<'_, Buffer>>) -> Buffer { it }
    fn read(it: Returned<Read<Buffer>>) -> Buffer { it }
    fn compare_swap(it: Returned<CompareSwap>) -> Buffer { it }
    fn fetch_add(it: Returned<FetchAdd>) -> Buffer { it }
    fn bind(it: Returned<Bind<'_>>) { it }
    fn invalidate(it: Returned<Invalidate<'_>>) { it }
}

mod sender {
    use crate::*;
    fn number(it: &Sender) -> u32 { it.number() }
    fn lid(it: &Sender) -> u16 { it.lid() }
    fn gid(it: &Sender) -> Option<Gid> { it.gid() }
    fn traits(it: Sender) -> impl Clone + Copy + Debug + Send + Sync + Unpin { it }
}

mod unconnected {
    use crate::*;
    fn traits(it: Unconnected) -> impl Debug + Send + State + Sync + Unpin { it }
}

mod unreliable {
    use crate::*;
    fn traits(it: Unreliable) -> impl Connected + Debug + Send + Sync + Transport + Unpin { it }
}

mod write {
    use crate::*;
    fn tag<S>(it: Write<S>, tag: u64) -> Write<S> { it.tag(tag) }
    fn signaled<S>(it: Write<S>, signaled: bool) -> Write<S> { it.signaled(signaled) }
    fn fenced<S>(it: Write<S>) -> Write<S> { it.fenced() }
    fn new<S: Source>(source: S, target: RemoteSlice) -> Write<S> { Write::new(source, target) }
    fn immediate<S: Source>(it: Write<S>, value: u32) -> Write<S> { it.immediate(value) }
    fn solicited<S: Source>(it: Write<S>) -> Write<S> { it.solicited() }
    fn traits<S: Send>(it: Write<S>) -> impl Send { it }
    fn traits_2<S: Sync>(it: Write<S>) -> impl Sync { it }
    fn traits_3<S: Unpin>(it: Write<S>) -> impl Unpin { it }
    fn traits_4<S>(it: Write<S>) -> impl Debug { it }
    fn traits_5<T: Connected, S: Source>(it: Write<S>) -> impl Request<T> { it }
}

mod write_list {
    use crate::*;
    fn new(source: &Frozen) -> WriteList { WriteList::new(source) }
    fn push(it: &mut WriteList, range: impl RangeBounds<usize>, target: RemoteSlice) -> Result<()> {
        it.push(range, target)
    }
    fn set(it: &mut WriteList, index: usize, range: impl RangeBounds<usize>, target: RemoteSlice)
        -> Result<()> {
        it.set(index, range, target)
    }
    fn signal(it: &mut WriteList, index: usize) -> Result<()> { it.signal(index) }
    fn set_tag(it: &mut WriteList, tag: u64) { it.set_tag(tag) }
    fn len(it: &WriteList) -> usize { it.len() }
    fn is_empty(it: &WriteList) -> bool { it.is_empty() }
    fn clear(it: &mut WriteList) { it.clear() }
    fn traits(it: WriteList) -> impl Debug + Send + Sync + Unpin { it }
}

mod connected {
    use crate::*;
    fn supertraits(it: impl Connected) -> impl Transport { it }
}

mod registered {
    use crate::*;
    fn supertraits(it: impl Registered) -> impl Source { it }
    fn traits<const N: usize>(it: [Buffer; N]) -> impl Registered { it }
    fn traits_2(it: Vec<Buffer>) -> impl Registered { it }
}

mod sink {
    use crate::*;
    fn traits(it: ()) -> impl Sink { it }
    fn traits_2<const N: usize>(it: [Buffer; N]) -> impl Sink { it }
    fn traits_3(it: Vec<Buffer>) -> impl Sink { it }
    fn traits_4<A: Registered + Sink, B: Registered + Sink>(it: (A, B)) -> impl Sink { it }
    fn traits_5<A: Registered + Sink, B: Registered + Sink, C: Registered + Sink>(it: (A, B, C)) -> impl Sink {
        it
    }
    fn traits_6<A: Registered + Sink, B: Registered + Sink, C: Registered + Sink, D: Registered + Sink>(it:
        (A, B, C, D))
        -> impl Sink {
        it
    }
}

mod source {
    use crate::*;
    fn traits(it: &[u8]) -> impl Source { it }
    fn traits_2<const N: usize>(it: &[u8; N]) -> impl Source { it }
    fn traits_3(it: &Vec<u8>) -> impl Source { it }
    fn traits_4(it: ()) -> impl Source { it }
    fn traits_5<const N: usize>(it: [Buffer; N]) -> impl Source { it }
    fn traits_6(it: Vec<Buffer>) -> impl Source { it }
    fn traits_7<A: Registered, B: Registered>(it: (A, B)) -> impl Source { it }
    fn traits_8<A: Registered, B: Registered, C: Registered>(it: (A, B, C)) -> impl Source { it }
    fn traits_9<A: Registered, B: Registered, C: Registered, D: Registered>(it: (A, B, C, D)) -> impl Source {
        it
    }
}

mod state {
    use crate::*;
    fn supertraits(it: impl State) -> impl Send + Sync + 'static { it }
}

mod transport {
    use crate::*;
    fn supertraits(it: impl Transport) -> impl Send + Sync + 'static { it }
}
