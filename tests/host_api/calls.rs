//! The `rpc` module.

mod client {
    use crate::{rpc::{Call, Client, Session}, *};
    fn connect(address: impl ::tokio::net::ToSocketAddrs + Send) -> impl Future<Output = Result<Client>> + Send {
        Client::connect(address)
    }
    fn connect_with(address: impl ::tokio::net::ToSocketAddrs + Send, options: &net::Options)
        -> impl Future<Output = Result<Client>> + Send {
        Client::connect_with(address, options)
    }
    fn domain(it: &Client) -> &Arc<ProtectionDomain<'static>> { it.domain() }
    fn call<'a>(it: &'a Client, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Call<'a> { it.call(body) }
    fn session(it: &Client) -> impl Future<Output = Result<Session>> + Send { it.session() }
    fn traits(it: Client) -> impl Clone + Debug + Send + Sync + Unpin { it }
    #[cfg(feature = "tower")]
    fn service<B: AsRef<[u8]> + Send + 'static>(it: Client)
        -> impl tower::Service<B, Response = rpc::Reply, Error = rpc::CallError, Future: Send + 'static> {
        it
    }
}

mod session {
    use crate::{rpc::{Call, Session}, *};
    fn call<'a>(it: &'a Session, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Call<'a> { it.call(body) }
    fn connection(it: &Session) -> &tokio::Connection { it.connection() }
    fn has_ended(it: &Session) -> bool { it.has_ended() }
    fn traits(it: Session) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod call {
    use crate::{rpc::{Attachment, Call, CallError, LentBuffer, Reply}, *};
    fn lend(it: Call<'_>, buffer: Buffer, access: impl Access) -> Call<'_, LentBuffer> { it.lend(buffer, access) }
    fn lend_shared<'a, 'b>(it: Call<'a>, source: FrozenRange<'b>) -> Call<'a, FrozenRange<'b>> {
        it.lend_shared(source)
    }
    fn id<A: Attachment>(it: &Call<'_, A>) -> u64 { it.id() }
    fn timeout<A: Attachment>(it: Call<'_, A>, limit: Duration) -> Call<'_, A> { it.timeout(limit) }
    fn send<A: Attachment>(it: Call<'_, A>) -> impl Future<Output = Result<A::Output, CallError>> { it.send() }
    fn send_plain(it: Call<'_>) -> impl Future<Output = Result<Reply, CallError>> + Send { it.send() }
    fn send_lent(it: Call<'_, LentBuffer>) -> impl Future<Output = Result<(Reply, Buffer), CallError>> + Send {
        it.send()
    }
    fn send_shared(it: Call<'_, FrozenRange<'_>>) -> impl Future<Output = Result<Reply, CallError>> + Send {
        it.send()
    }
    fn traits(it: Call<'_>) -> impl Debug + Send + Sync + Unpin { it }
    fn attachments(it: FrozenRange<'_>) -> (impl Attachment, impl Attachment) { ((), it) }
    fn lent_buffer(it: LentBuffer) -> impl Attachment + Debug + Send + Sync + Unpin { it }
}

mod reply {
    use crate::{rpc::Reply, *};
    fn into_buffer(it: Reply) -> Buffer { it.into_buffer() }
    fn traits(it: Reply) -> impl AsRef<[u8]> + Debug + Deref<Target = [u8]> + Send + Sync + Unpin { it }
}

mod call_error {
    use crate::{rpc::CallError, *};
    fn error(it: &CallError) -> &Error { it.error() }
    fn kind(it: &CallError) -> ErrorKind { it.kind() }
    fn may_have_run(it: &CallError) -> bool { it.may_have_run() }
    fn into_buffer(it: CallError) -> Option<Buffer> { it.into_buffer() }
    fn traits(it: CallError) -> impl std::error::Error + Into<Error> + Send + Sync + Unpin { it }
    fn traits_2(it: io::Error) -> impl From<CallError> { it }
    fn failure(it: rpc::Failure) -> Box<dyn std::error::Error + Send + Sync> { it }
}

mod request {
    use crate::{rpc::Request, *};
    type Back = Result<Buffer, Rejected<Buffer>>;
    fn id(it: &Request) -> u64 { it.id() }
    fn peer_addr(it: &Request) -> SocketAddr { it.peer_addr() }
    fn domain(it: &Request) -> &Arc<ProtectionDomain<'static>> { it.domain() }
    fn allocate(it: &Request, capacity: usize) -> Result<Buffer> { it.allocate(capacity) }
    fn loan_len(it: &Request) -> Option<usize> { it.loan_len() }
    fn pull(it: &Request, buffer: Buffer) -> impl Future<Output = Back> + Send { it.pull(buffer) }
    fn pull_part(it: &Request, buffer: Buffer, range: impl RangeBounds<usize> + Send)
        -> impl Future<Output = Back> + Send {
        it.pull_part(buffer, range)
    }
    fn push(it: &Request, buffer: Buffer) -> impl Future<Output = Back> + Send { it.push(buffer) }
    fn push_at(it: &Request, buffer: Buffer, offset: usize) -> impl Future<Output = Back> + Send {
        it.push_at(buffer, offset)
    }
    fn push_frozen(it: &Request, source: FrozenRange<'_>, offset: usize) -> impl Future<Output = Result<()>> + Send {
        it.push_frozen(source, offset)
    }
    fn disconnect(it: &Request) { it.disconnect() }
    fn into_buffer(it: Request) -> Buffer { it.into_buffer() }
    fn traits(it: Request) -> impl AsRef<[u8]> + Debug + Deref<Target = [u8]> + Send + Sync + Unpin { it }
}

mod server {
    use crate::{rpc::{Failure, Request, Server}, *};
    fn new() -> Server { Server::new() }
    fn max_connections(it: Server, count: usize) -> Server { it.max_connections(count) }
    fn max_requests(it: Server, count: usize) -> Server { it.max_requests(count) }
    fn reply_timeout(it: Server, limit: Duration) -> Server { it.reply_timeout(limit) }
    fn idle_timeout(it: Server, limit: Duration) -> Server { it.idle_timeout(limit) }
    fn in_order(it: Server, test: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Server { it.in_order(test) }
    fn failure_body(it: Server, encode: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static) -> Server {
        it.failure_body(encode)
    }
    fn on_error(it: Server, report: impl Fn(Option<SocketAddr>, &Error) + Send + Sync + 'static) -> Server {
        it.on_error(report)
    }
    fn shutdown(it: Server, signal: impl Future<Output = ()> + Send + 'static, grace: Duration) -> Server {
        it.shutdown(signal, grace)
    }
    fn serve<H, F, B>(it: Server, listener: tokio::Listener, handler: H) -> impl Future<Output = Result<()>> + Send
    where H: Fn(Request) -> F + Send + Sync + 'static, F: Future<Output = Result<B, Failure>> + Send + 'static,
        B: AsRef<[u8]> + Send + 'static {
        it.serve::<H, F, B>(listener, handler)
    }
    fn serve_by_default<H, F, B>(listener: tokio::Listener, handler: H) -> impl Future<Output = Result<()>> + Send
    where H: Fn(Request) -> F + Send + Sync + 'static, F: Future<Output = Result<B, Failure>> + Send + 'static,
        B: AsRef<[u8]> + Send + 'static {
        rpc::serve::<H, F, B>(listener, handler)
    }
    fn serve_each<H, F, B>(it: Server, listener: tokio::Listener,
        admit: impl FnMut(&net::Incoming) -> Result<H, Failure> + Send) -> impl Future<Output = Result<()>> + Send
    where H: FnMut(Request) -> F + Send + 'static, F: Future<Output = Result<B, Failure>> + Send + 'static,
        B: AsRef<[u8]> + Send + 'static {
        it.serve_each::<H, F, B>(listener, admit)
    }
    fn traits(it: Server) -> impl Debug + Default + Send + Unpin { it }
}
