//! The `net` module.

mod connection {
    use crate::*;
    fn connect(address: impl ToSocketAddrs) -> Result<net::Connection> { net::Connection::connect(address) }
    fn connect_with(address: impl ToSocketAddrs, options: &net::Options) -> Result<net::Connection> {
        net::Connection::connect_with(address, options)
    }
    fn allocate(it: &net::Connection, capacity: usize) -> Result<Buffer> { it.allocate(capacity) }
    fn domain(it: &net::Connection) -> &Arc<ProtectionDomain<'static>> { it.domain() }
    fn max_message_size(it: &net::Connection) -> usize { it.max_message_size() }
    fn parked_bytes(it: &net::Connection) -> usize { it.parked_bytes() }
    fn stats(it: &net::Connection) -> net::Stats { it.stats() }
    fn explain(it: &net::Connection) -> String { it.explain() }
    fn local_addr(it: &net::Connection) -> SocketAddr { it.local_addr() }
    fn peer_addr(it: &net::Connection) -> SocketAddr { it.peer_addr() }
    fn private_data(it: &net::Connection) -> &[u8] { it.private_data() }
    fn set_timeout(it: &mut net::Connection, timeout: Duration) { it.set_timeout(timeout) }
    fn send(it: &net::Connection, buffer: Buffer) -> Result<Buffer, Rejected<Buffer>> { it.send(buffer) }
    fn send_bytes(it: &net::Connection, bytes: &[u8]) -> Result<()> { it.send_bytes(bytes) }
    fn receive(it: &net::Connection) -> Result<net::Received> { it.receive() }
    fn try_receive(it: &net::Connection) -> Result<Option<net::Received>> { it.try_receive() }
    fn write(it: &net::Connection, buffer: Buffer, target: RemoteSlice) -> Result<Buffer, Rejected<Buffer>> {
        it.write(buffer, target)
    }
    fn write_frozen(it: &net::Connection, source: FrozenRange<'_>, target: RemoteSlice) -> Result<()> {
        it.write_frozen(source, target)
    }
    fn read(it: &net::Connection, buffer: Buffer, source: RemoteSlice) -> Result<Buffer, Rejected<Buffer>> {
        it.read(buffer, source)
    }
    fn lend<A: Access>(it: &net::Connection, buffer: Buffer, access: A, message: &[u8])
        -> Result<net::Loan, Rejected<Buffer>> {
        it.lend::<A>(buffer, access, message)
    }
    fn settle(it: &net::Connection, loan: RemoteSlice, message: &[u8]) -> Result<()> {
        it.settle(loan, message)
    }
    fn reclaim(it: &net::Connection, loan: net::Loan) -> Result<Buffer, Rejected<Buffer>> { it.reclaim(loan) }
    fn revoke(it: &net::Connection, loan: net::Loan) -> Result<Buffer, Rejected<Buffer>> { it.revoke(loan) }
    fn try_send(it: &net::Connection, bytes: &[u8]) -> Result<()> { it.try_send(bytes) }
    fn send_frozen(it: &net::Connection, source: FrozenRange<'_>) -> Result<()> { it.send_frozen(source) }
    fn lend_shared(it: &net::Connection, source: FrozenRange<'_>, message: &[u8]) -> Result<net::SharedLoan> {
        it.lend_shared(source, message)
    }
    fn reclaim_shared(it: &net::Connection, loan: net::SharedLoan) -> Result<()> { it.reclaim_shared(loan) }
    fn revoke_shared(it: &net::Connection, loan: net::SharedLoan) -> Result<()> { it.revoke_shared(loan) }
    fn into_stream(it: net::Connection) -> net::Stream { it.into_stream() }
    fn close(it: &net::Connection) -> Result<()> { it.close() }
    fn abort(it: &net::Connection) { it.abort() }
    fn traits(it: net::Connection) -> impl Debug + Send + Sync + Unpin { it }
}

mod incoming {
    use crate::*;
    fn peer_addr(it: &net::Incoming) -> SocketAddr { it.peer_addr() }
    fn private_data(it: &net::Incoming) -> &[u8] { it.private_data() }
    fn context(it: &net::Incoming) -> Result<Context> { it.context() }
    fn domain(it: &net::Incoming) -> Result<Arc<ProtectionDomain<'static>>> { it.domain() }
    fn options(it: &net::Incoming) -> &net::Options { it.options() }
    fn with_options(it: net::Incoming, options: net::Options) -> net::Incoming { it.with_options(options) }
    fn accept(it: net::Incoming) -> Result<net::Connection> { it.accept() }
    fn reject(it: net::Incoming, private_data: &[u8]) -> Result<()> { it.reject(private_data) }
    fn into_request(it: net::Incoming) -> cm::ConnectRequest { it.into_request() }
    const _: usize = net::Incoming::MAX_REJECT_DATA;
    fn traits(it: net::Incoming) -> impl Debug + Send + Sync + Unpin { it }
}

mod listener {
    use crate::*;
    fn bind(address: impl ToSocketAddrs) -> Result<net::Listener> { net::Listener::bind(address) }
    fn bind_with(address: impl ToSocketAddrs, options: &net::Options) -> Result<net::Listener> {
        net::Listener::bind_with(address, options)
    }
    fn local_addr(it: &net::Listener) -> SocketAddr { it.local_addr() }
    fn context(it: &net::Listener) -> Result<Context> { it.context() }
    fn domain(it: &net::Listener) -> Result<Arc<ProtectionDomain<'static>>> { it.domain() }
    fn set_timeout(it: &mut net::Listener, timeout: Duration) { it.set_timeout(timeout) }
    fn accept(it: &net::Listener) -> Result<net::Connection> { it.accept() }
    fn next_request(it: &net::Listener) -> Result<net::Incoming> { it.next_request() }
    fn traits(it: net::Listener) -> impl AsFd + Debug + Send + Sync + Unpin { it }
}

mod loan {
    use crate::*;
    fn remote(it: &net::Loan) -> RemoteSlice { it.remote() }
    fn traits(it: net::Loan) -> impl Debug + Send + Sync + Unpin { it }
}

mod shared_loan {
    use crate::*;
    fn remote(it: &net::SharedLoan) -> RemoteSlice { it.remote() }
    fn traits(it: net::SharedLoan) -> impl Debug + Send + Sync + Unpin { it }
}

mod options {
    use crate::*;
    fn new() -> net::Options { net::Options::new() }
    fn message_size(it: net::Options, message_size: usize) -> net::Options { it.message_size(message_size) }
    fn receive_depth(it: net::Options, receive_depth: usize) -> net::Options {
        it.receive_depth(receive_depth)
    }
    fn send_depth(it: net::Options, send_depth: usize) -> net::Options { it.send_depth(send_depth) }
    fn timeout(it: net::Options, timeout: Duration) -> net::Options { it.timeout(timeout) }
    fn connect_timeout(it: net::Options, connect_timeout: Duration) -> net::Options {
        it.connect_timeout(connect_timeout)
    }
    fn keepalive(it: net::Options, keepalive: Duration) -> net::Options { it.keepalive(keepalive) }
    fn ack_timeout(it: net::Options, ack_timeout: Duration) -> net::Options { it.ack_timeout(ack_timeout) }
    fn retries(it: net::Options, retries: u8) -> net::Options { it.retries(retries) }
    fn traffic_class(it: net::Options, traffic_class: u8) -> net::Options { it.traffic_class(traffic_class) }
    fn spin(it: net::Options, spin: Duration) -> net::Options { it.spin(spin) }
    fn plain(it: net::Options, plain: bool) -> net::Options { it.plain(plain) }
    fn windows(it: net::Options, windows: bool) -> net::Options { it.windows(windows) }
    fn posting_path(it: net::Options, path: PostingPath) -> net::Options { it.posting_path(path) }
    fn relaxed_ordering(it: net::Options, relaxed: bool) -> net::Options { it.relaxed_ordering(relaxed) }
    fn max_parked(it: net::Options, max_parked: usize) -> net::Options { it.max_parked(max_parked) }
    fn source(it: net::Options, source: SocketAddr) -> net::Options { it.source(source) }
    fn domain(it: net::Options, domain: Arc<ProtectionDomain<'static>>) -> net::Options { it.domain(domain) }
    fn share_domain(it: net::Options, share_domain: bool) -> net::Options { it.share_domain(share_domain) }
    fn completion_queue(it: net::Options, completion_queue: Arc<CompletionQueue<'static>>) -> net::Options {
        it.completion_queue(completion_queue)
    }
    fn private_data(it: net::Options, data: &[u8]) -> net::Options { it.private_data(data) }
    fn traits(it: net::Options) -> impl Clone + Debug + Default + Send + Sync + Unpin { it }
}

mod received {
    use crate::*;
    fn loan(it: &net::Received) -> Option<RemoteSlice> { it.loan() }
    fn settled(it: &net::Received) -> Option<RemoteSlice> { it.settled() }
    fn into_buffer(it: net::Received) -> Buffer { it.into_buffer() }
    fn traits(it: net::Received) -> impl AsRef<[u8]> + Debug + Deref<Target = [u8]> + Send + Sync + Unpin {
        it
    }
}

mod stream {
    use crate::*;
    fn connect(address: impl ToSocketAddrs) -> io::Result<net::Stream> { net::Stream::connect(address) }
    fn try_clone(it: &net::Stream) -> io::Result<net::Stream> { it.try_clone() }
    fn shutdown(it: &net::Stream, how: Shutdown) -> io::Result<()> { it.shutdown(how) }
    fn local_addr(it: &net::Stream) -> io::Result<SocketAddr> { it.local_addr() }
    fn peer_addr(it: &net::Stream) -> io::Result<SocketAddr> { it.peer_addr() }
    fn set_read_timeout(it: &net::Stream, timeout: Option<Duration>) -> io::Result<()> {
        it.set_read_timeout(timeout)
    }
    fn set_write_timeout(it: &net::Stream, timeout: Option<Duration>) -> io::Result<()> {
        it.set_write_timeout(timeout)
    }
    fn read_timeout(it: &net::Stream) -> io::Result<Option<Duration>> { it.read_timeout() }
    fn write_timeout(it: &net::Stream) -> io::Result<Option<Duration>> { it.write_timeout() }
    fn set_nodelay(it: &net::Stream, nodelay: bool) -> io::Result<()> { it.set_nodelay(nodelay) }
    fn traits(it: net::Stream) -> impl Debug + Send + Sync + Unpin + io::Read + io::Write { it }
    fn traits_2(it: &net::Stream) -> impl io::Read + io::Write { it }
}

mod stats {
    use crate::*;
    fn identity(it: net::Stats) -> (String, u32) { (it.device, it.queue_pair) }
    fn now(it: net::Stats) -> (Option<usize>, [usize; 6]) {
        (it.credits, [it.requests, it.unread_messages, it.waiters, it.loans, it.parked_bytes, it.pinned_bytes])
    }
    fn totals(it: net::Stats) -> [u64; 6] {
        [it.messages_sent, it.bytes_sent, it.messages_received, it.bytes_received, it.bytes_written, it.bytes_read]
    }
    fn traits(it: net::Stats) -> impl Clone + Debug + Default + Eq + PartialEq + Send + Sync + Unpin { it }
}
