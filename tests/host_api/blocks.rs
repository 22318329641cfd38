//! Transfers of many blocks, and the `rails` module.

mod blocking {
    use crate::{net::{Block, Connection, Direction, Reads, Transfer, Transferred, Writes}, *};
    fn write_many<S: Block<Writes>>(it: &Connection, blocks: Vec<(S, RemoteSlice)>) -> Transfer<'_, Writes> { it.write_many(blocks) }
    fn read_many<S: Block<Reads>>(it: &Connection, blocks: Vec<(S, RemoteSlice)>) -> Transfer<'_, Reads> { it.read_many(blocks) }
    fn and<D: Direction, S: Block<D>>(it: Transfer<'_, D>, blocks: Vec<(S, RemoteSlice)>) -> Transfer<'_, D> { it.and(blocks) }
    fn notify<'c, D: Direction>(it: Transfer<'c, D>, message: &[u8]) -> Transfer<'c, D> { it.notify(message) }
    fn wait<D: Direction>(it: Transfer<'_, D>) -> Result<Transferred, Rejected<Transferred>> { it.wait() }
    fn wait_for<D: Direction>(it: &mut Transfer<'_, D>, timeout: Duration) -> bool { it.wait_for(timeout) }
    fn cancel<D: Direction>(it: Transfer<'_, D>) -> Transferred { it.cancel() }
    fn traits(it: Transfer<'_, Reads>) -> impl Debug + Send + Sync + Unpin { it }
    fn directions(a: Reads, b: Writes) -> (impl Debug + Direction, impl Debug + Direction) { (a, b) }
    fn sources(a: Buffer, b: &Frozen, c: FrozenRange<'_>, d: ArenaRange<'_>, e: DeviceRange<'_>) {
        fn source(_: impl Block<Writes>) {}
        source(a); source(b); source(c); source(d); source(e);
    }
    fn sinks(a: Buffer, b: ArenaRange<'_>, c: DeviceRange<'_>) {
        fn sink(_: impl Block<Reads>) {}
        sink(a); sink(b); sink(c);
    }
}

mod transferred {
    use crate::{net::Transferred, *};
    fn len(it: &Transferred) -> (usize, bool) { (it.len(), it.is_empty()) }
    fn outcomes(it: &Transferred) -> impl ExactSizeIterator<Item = Outcome> { it.outcomes() }
    fn buffers(it: &Transferred) -> &[Buffer] { it.buffers() }
    fn into_buffers(it: Transferred) -> Vec<Buffer> { it.into_buffers() }
    fn traits(it: Transferred) -> impl Debug + Default + Send + Sync + Unpin + 'static { it }
}

mod asynchronous {
    use crate::{net::{Block, Direction, Reads, Transferred, Writes}, tokio::{Connection, Transfer}, *};
    fn write_many<S: Block<Writes>>(it: &Connection, blocks: Vec<(S, RemoteSlice)>) -> Transfer<Writes> { it.write_many(blocks) }
    fn read_many<S: Block<Reads>>(it: &Connection, blocks: Vec<(S, RemoteSlice)>) -> Transfer<Reads> { it.read_many(blocks) }
    fn and<D: Direction, S: Block<D>>(it: Transfer<D>, blocks: Vec<(S, RemoteSlice)>) -> Transfer<D> { it.and(blocks) }
    fn notify<D: Direction>(it: Transfer<D>, message: &[u8]) -> Transfer<D> { it.notify(message) }
    fn cancel<D: Direction>(it: Transfer<D>) -> impl Future<Output = Transferred> + Send { it.cancel() }
    fn traits(it: Transfer<Reads>)
        -> impl Future<Output = Result<Transferred, Rejected<Transferred>>> + Debug + Send + Sync + Unpin + 'static {
        it
    }
}

mod rails {
    use crate::{net::{Block, Reads, Received, Writes}, *};
    use safe_rdma::rails::{MAX_RAILS, Options, RailStats, Rails, Remote, Transfer};
    const MOST: usize = MAX_RAILS;
    fn connect(addresses: [&str; 2]) -> impl Future<Output = Result<Rails>> + Send { Rails::connect(addresses) }
    fn connect_with(addresses: Vec<SocketAddr>, options: &Options) -> impl Future<Output = Result<Rails>> + Send {
        Rails::connect_with(addresses, options)
    }
    fn domains(it: &Rails) -> &[Arc<ProtectionDomain<'static>>] { it.domains() }
    fn pool(it: &Rails, count: usize, size: usize) -> Result<BufferPool> { it.pool(count, size) }
    fn arena(it: &Rails, len: usize, access: impl Access) -> Result<Arena> { it.arena(len, access) }
    fn remote(it: &Rails, arena: &Arena) -> Result<Remote> { it.remote(arena) }
    fn write_many<S: Block<Writes>>(it: &Rails, blocks: Vec<(S, Remote)>) -> Transfer<Writes> { it.write_many(blocks) }
    fn read_many<S: Block<Reads>>(it: &Rails, blocks: Vec<(S, Remote)>) -> Transfer<Reads> { it.read_many(blocks) }
    fn max_message_size(it: &Rails) -> usize { it.max_message_size() }
    fn send_bytes(it: &Rails, bytes: &[u8]) -> impl Future<Output = Result<()>> + Send { it.send_bytes(bytes) }
    fn receive(it: &Rails) -> impl Future<Output = Result<Received>> + Send { it.receive() }
    fn stats(it: &Rails) -> Vec<RailStats> { it.stats() }
    fn closed(it: &Rails) -> impl Future<Output = Error> + Send { it.closed() }
    fn close(it: &Rails) -> impl Future<Output = Result<()>> + Send { it.close() }
    fn abort(it: &Rails) { it.abort() }
    fn traits(it: Rails) -> impl Clone + Debug + Send + Sync + Unpin + 'static { it }
    fn fields(it: RailStats) -> (String, [SocketAddr; 2], bool, Option<Error>, [u64; 4]) {
        (it.device, [it.local_addr, it.peer_addr], it.is_up, it.last_error,
            [it.deaths, it.bytes_written, it.bytes_read, it.bytes_interrupted])
    }
    fn stats_traits(it: RailStats) -> impl Clone + Debug + Send + Sync + Unpin { it }
}

mod rails_listener {
    use crate::*;
    use safe_rdma::rails::{Listener, Options, Rails};
    fn bind(addresses: [&str; 2]) -> impl Future<Output = Result<Listener>> + Send { Listener::bind(addresses) }
    fn bind_with(addresses: Vec<SocketAddr>, options: &Options) -> impl Future<Output = Result<Listener>> + Send {
        Listener::bind_with(addresses, options)
    }
    fn local_addrs(it: &Listener) -> Vec<SocketAddr> { it.local_addrs() }
    fn domains(it: &Listener) -> Result<Vec<Arc<ProtectionDomain<'static>>>> { it.domains() }
    fn accept(it: &Listener) -> impl Future<Output = Result<Rails>> + Send { it.accept() }
    fn traits(it: Listener) -> impl Debug + Send + Sync + Unpin + 'static { it }
    fn options(each: net::Options, sources: Vec<IpAddr>) -> Options { Options::new().connection(each).sources(sources) }
    fn options_traits(it: Options) -> impl Clone + Debug + Default + Send + Sync + Unpin { it }
}

mod rails_transfer {
    use crate::{net::{Block, Direction, Transferred, Writes}, *};
    use safe_rdma::rails::{Remote, Transfer};
    fn and<D: Direction, S: Block<D>>(it: Transfer<D>, blocks: Vec<(S, Remote)>) -> Transfer<D> { it.and(blocks) }
    fn notify<D: Direction>(it: Transfer<D>, message: &[u8]) -> Transfer<D> { it.notify(message) }
    fn cancel<D: Direction>(it: Transfer<D>) -> impl Future<Output = Transferred> + Send { it.cancel() }
    fn traits(it: Transfer<Writes>)
        -> impl Future<Output = Result<Transferred, Rejected<Transferred>>> + Debug + Send + Sync + Unpin + 'static {
        it
    }
}

mod remote {
    use crate::*;
    use safe_rdma::rails::Remote;
    fn new(slices: &[RemoteSlice]) -> Result<Remote> { Remote::new(slices) }
    fn len(it: &Remote) -> (usize, bool) { (it.len(), it.is_empty()) }
    fn on_each_rail(it: &Remote) -> impl ExactSizeIterator<Item = RemoteSlice> { it.on_each_rail() }
    fn slice(it: &Remote, range: impl RangeBounds<usize>) -> Result<Remote> { it.slice(range) }
    fn to_bytes(it: &Remote) -> Vec<u8> { it.to_bytes() }
    fn from_bytes(bytes: &[u8]) -> Result<Remote> { Remote::from_bytes(bytes) }
    fn traits(it: Remote) -> impl Copy + Debug + Eq + Hash + Send + Sync + Unpin { it }
    #[cfg(feature = "serde")]
    fn traits_2(it: Remote) -> impl serde::Serialize + serde::de::DeserializeOwned { it }
}
