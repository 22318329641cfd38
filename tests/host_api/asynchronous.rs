//! The `tokio` module.

mod connection {
    use crate::*;
    fn connect(address: impl ::tokio::net::ToSocketAddrs + Send)
        -> impl Future<Output = Result<tokio::Connection>> + Send {
        tokio::Connection::connect(address)
    }
    fn connect_with(address: impl ::tokio::net::ToSocketAddrs + Send, options: &net::Options)
        -> impl Future<Output = Result<tokio::Connection>> + Send {
        tokio::Connection::connect_with(address, options)
    }
    fn from_blocking(connection: net::Connection) -> Result<tokio::Connection> {
        tokio::Connection::from_blocking(connection)
    }
    fn allocate(it: &tokio::Connection, capacity: usize) -> Result<Buffer> { it.allocate(capacity) }
    fn domain(it: &tokio::Connection) -> &Arc<ProtectionDomain<'static>> { it.domain() }
    fn max_message_size(it: &tokio::Connection) -> usize { it.max_message_size() }
    fn parked_bytes(it: &tokio::Connection) -> usize { it.parked_bytes() }
    fn stats(it: &tokio::Connection) -> net::Stats { it.stats() }
    fn explain(it: &tokio::Connection) -> String { it.explain() }
    fn local_addr(it: &tokio::Connection) -> SocketAddr { it.local_addr() }
    fn peer_addr(it: &tokio::Connection) -> SocketAddr { it.peer_addr() }
    fn private_data(it: &tokio::Connection) -> &[u8] { it.private_data() }
    fn send(it: &tokio::Connection, buffer: Buffer)
        -> impl Future<Output = Result<Buffer, Rejected<Buffer>>> + Send {
        it.send(buffer)
    }
    fn send_bytes(it: &tokio::Connection, bytes: &[u8]) -> impl Future<Output = Result<()>> + Send {
        it.send_bytes(bytes)
    }
    fn receive(it: &tokio::Connection) -> impl Future<Output = Result<net::Received>> + Send { it.receive() }
    fn write(it: &tokio::Connection, buffer: Buffer, target: RemoteSlice)
        -> impl Future<Output = Result<Buffer, Rejected<Buffer>>> + Send {
        it.write(buffer, target)
    }
    fn write_frozen(it: &tokio::Connection, source: FrozenRange<'_>, target: RemoteSlice)
        -> impl Future<Output = Result<()>> + Send {
        it.write_frozen(source, target)
    }
    fn read(it: &tokio::Connection, buffer: Buffer, source: RemoteSlice)
        -> impl Future<Output = Result<Buffer, Rejected<Buffer>>> + Send {
        it.read(buffer, source)
    }
    fn lend<A: Access>(it: &tokio::Connection, buffer: Buffer, access: A, message: &[u8])
        -> impl Future<Output = Result<net::Loan, Rejected<Buffer>>> + Send {
        it.lend::<A>(buffer, access, message)
    }
    fn settle(it: &tokio::Connection, loan: RemoteSlice, message: &[u8])
        -> impl Future<Output = Result<()>> + Send {
        it.settle(loan, message)
    }
    fn reclaim(it: &tokio::Connection, loan: net::Loan)
        -> impl Future<Output = Result<Buffer, Rejected<Buffer>>> + Send {
        it.reclaim(loan)
    }
    fn revoke(it: &tokio::Connection, loan: net::Loan)
        -> impl Future<Output = Result<Buffer, Rejected<Buffer>>> + Send {
        it.revoke(loan)
    }
    fn try_send(it: &tokio::Connection, bytes: &[u8]) -> Result<()> { it.try_send(bytes) }
    fn send_frozen(it: &tokio::Connection, source: FrozenRange<'_>) -> impl Future<Output = Result<()>> + Send {
        it.send_frozen(source)
    }
    fn lend_shared(it: &tokio::Connection, source: FrozenRange<'_>, message: &[u8])
        -> impl Future<Output = Result<net::SharedLoan>> + Send {
        it.lend_shared(source, message)
    }
    fn reclaim_shared(it: &tokio::Connection, loan: net::SharedLoan) -> impl Future<Output = Result<()>> + Send {
        it.reclaim_shared(loan)
    }
    fn revoke_shared(it: &tokio::Connection, loan: net::SharedLoan) -> impl Future<Output = Result<()>> + Send {
        it.revoke_shared(loan)
    }
    fn closed(it: &tokio::Connection) -> impl Future<Output = Error> + Send { it.closed() }
    fn into_stream(it: tokio::Connection) -> tokio::Stream { it.into_stream() }
    fn abort(it: &tokio::Connection) { it.abort() }
    fn close(it: &tokio::Connection) -> impl Future<Output = Result<()>> + Send { it.close() }
    fn traits(it: tokio::Connection) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod listener {
    use crate::*;
    fn bind(address: impl ::tokio::net::ToSocketAddrs + Send)
        -> impl Future<Output = Result<tokio::Listener>> + Send {
        tokio::Listener::bind(address)
    }
    fn bind_with(address: impl ::tokio::net::ToSocketAddrs + Send, options: &net::Options)
        -> impl Future<Output = Result<tokio::Listener>> + Send {
        tokio::Listener::bind_with(address, options)
    }
    fn local_addr(it: &tokio::Listener) -> SocketAddr { it.local_addr() }
    fn context(it: &tokio::Listener) -> Result<Context> { it.context() }
    fn domain(it: &tokio::Listener) -> Result<Arc<ProtectionDomain<'static>>> { it.domain() }
    fn accept(it: &tokio::Listener) -> impl Future<Output = Result<tokio::Connection>> + Send { it.accept() }
    fn next_request(it: &tokio::Listener) -> impl Future<Output = Result<net::Incoming>> + Send {
        it.next_request()
    }
    fn traits(it: tokio::Listener) -> impl Debug + Send + Sync + Unpin { it }
}

mod stream {
    use crate::*;
    fn connect(address: impl ::tokio::net::ToSocketAddrs + Send)
        -> impl Future<Output = io::Result<tokio::Stream>> + Send {
        tokio::Stream::connect(address)
    }
    fn connection(it: &tokio::Stream) -> &tokio::Connection { it.connection() }
    fn traits(it: tokio::Stream)
        -> impl ::tokio::io::AsyncRead + ::tokio::io::AsyncWrite + Debug + Send + Sync + Unpin {
        it
    }
}
