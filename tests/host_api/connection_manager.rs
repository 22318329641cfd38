//! The `cm` module.

use crate::*;

const _: usize = cm::MAX_REJECT_DATA;
const _: usize = cm::MAX_CONNECT_DATA;
const _: usize = cm::MAX_ACCEPT_DATA;

mod cm_event {
    use crate::*;
    fn field_key(it: cm::CmEvent) -> u32 { it.key }
    fn field_kind(it: cm::CmEvent) -> cm::CmEventKind { it.kind }
    fn traits(it: cm::CmEvent) -> impl Debug + Send + Sync + Unpin { it }
}

mod cm_event_kind {
    use crate::*;
    fn variants(it: cm::CmEventKind) {
        match it {
            cm::CmEventKind::AddressResolved | cm::CmEventKind::RouteResolved | cm::CmEventKind::Established
            | cm::CmEventKind::Disconnected | cm::CmEventKind::DeviceRemoved
            | cm::CmEventKind::AddressChanged | cm::CmEventKind::TimeWaitOver => {}
            cm::CmEventKind::Request(a) => drop::<cm::ConnectRequest>(a),
            cm::CmEventKind::Accepted { private_data, .. } => drop::<Vec<u8>>(private_data),
            cm::CmEventKind::Failed(a) => drop::<Error>(a),
            cm::CmEventKind::Other { code, .. } => drop::<u32>(code),
            _ => {}
        }
    }
    fn traits(it: cm::CmEventKind) -> impl Debug + Send + Sync + Unpin { it }
}

mod cm_id {
    use crate::*;
    fn standalone() -> Result<cm::CmId> { cm::CmId::standalone() }
    fn listening(address: impl ToSocketAddrs) -> Result<cm::CmId> { cm::CmId::listening(address) }
    fn resolved(address: impl ToSocketAddrs, timeout: Duration) -> Result<cm::CmId> {
        cm::CmId::resolved(address, timeout)
    }
    fn resolve(it: &mut cm::CmId, peer: SocketAddr, timeout: Duration) -> Result<()> {
        it.resolve(peer, timeout)
    }
    fn connect<'pd>(it: &mut cm::CmId, pair: QueuePair<'pd, Reliable, Unconnected>, private_data: &[u8],
        timeout: Duration)
        -> Result<(QueuePair<'pd>, Vec<u8>), Rejected<Vec<Done>>> {
        it.connect(pair, private_data, timeout)
    }
    fn next_request(it: &cm::CmId, timeout: Duration) -> Result<cm::ConnectRequest> {
        it.next_request(timeout)
    }
    fn wait_established(it: &mut cm::CmId, timeout: Duration) -> Result<()> { it.wait_established(timeout) }
    fn new(channel: &cm::EventChannel, key: u32) -> Result<cm::CmId> { cm::CmId::new(channel, key) }
    fn channel(it: &cm::CmId) -> &cm::EventChannel { it.channel() }
    fn key(it: &cm::CmId) -> u32 { it.key() }
    fn set_key(it: &mut cm::CmId, key: u32) { it.set_key(key) }
    fn move_to(it: &mut cm::CmId, channel: &cm::EventChannel) -> Result<()> { it.move_to(channel) }
    fn set_traffic_class(it: &mut cm::CmId, class: u8) -> Result<()> { it.set_traffic_class(class) }
    fn set_ack_timeout(it: &mut cm::CmId, timeout: Duration) -> Result<()> { it.set_ack_timeout(timeout) }
    fn bind(it: &mut cm::CmId, address: SocketAddr) -> Result<()> { it.bind(address) }
    fn listen(it: &mut cm::CmId, backlog: usize) -> Result<()> { it.listen(backlog) }
    fn start_resolve_address(it: &mut cm::CmId, peer: SocketAddr, timeout: Duration) -> Result<()> {
        it.start_resolve_address(peer, timeout)
    }
    fn start_resolve_route(it: &mut cm::CmId, timeout: Duration) -> Result<()> {
        it.start_resolve_route(timeout)
    }
    fn start_connect(it: &mut cm::CmId, pair: &QueuePair<'_, Reliable, Unconnected>, private_data: &[u8])
        -> Result<()> {
        it.start_connect(pair, private_data)
    }
    fn establish<'pd>(it: &mut cm::CmId, pair: QueuePair<'pd, Reliable, Unconnected>)
        -> Result<QueuePair<'pd>, Rejected<Vec<Done>>> {
        it.establish(pair)
    }
    fn disconnect(it: &cm::CmId) -> Result<()> { it.disconnect() }
    fn device_name(it: &cm::CmId) -> Option<String> { it.device_name() }
    fn context(it: &cm::CmId) -> Result<Context> { it.context() }
    fn queue_pair<'pd, 'ctx>(it: &cm::CmId, domain: impl Parent<'pd, ProtectionDomain<'ctx>>)
        -> QueuePairBuilder<'pd> {
        it.queue_pair(domain)
    }
    fn local_addr(it: &cm::CmId) -> Option<SocketAddr> { it.local_addr() }
    fn peer_addr(it: &cm::CmId) -> Option<SocketAddr> { it.peer_addr() }
    fn as_raw(it: &cm::CmId) -> *mut sys::rdma_cm_id { it.as_raw() }
    fn traits(it: cm::CmId) -> impl Debug + Send + Sync + Unpin { it }
}

mod connect_request {
    use crate::*;
    fn id(it: &cm::ConnectRequest) -> &cm::CmId { it.id() }
    fn id_mut(it: &mut cm::ConnectRequest) -> &mut cm::CmId { it.id_mut() }
    fn private_data(it: &cm::ConnectRequest) -> &[u8] { it.private_data() }
    fn accept<'pd>(it: cm::ConnectRequest, pair: QueuePair<'pd, Reliable, Unconnected>, private_data: &[u8])
        -> Result<(cm::CmId, QueuePair<'pd>), Rejected<Vec<Done>>> {
        it.accept(pair, private_data)
    }
    fn reject(it: cm::ConnectRequest, private_data: &[u8]) -> Result<()> { it.reject(private_data) }
    fn traits(it: cm::ConnectRequest) -> impl Debug + Send + Sync + Unpin { it }
}

mod event_channel {
    use crate::*;
    fn new() -> Result<cm::EventChannel> { cm::EventChannel::new() }
    fn next_event(it: &cm::EventChannel, timeout: Duration) -> Result<Option<cm::CmEvent>> {
        it.next_event(timeout)
    }
    fn as_raw(it: &cm::EventChannel) -> *mut sys::rdma_event_channel { it.as_raw() }
    fn traits(it: cm::EventChannel) -> impl AsFd + Clone + Debug + Send + Sync + Unpin { it }
}
