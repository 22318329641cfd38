//! The connection manager by itself.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, poll};
use safe_rdma::ErrorKind::*;
use safe_rdma::cm::*;
use safe_rdma::{
    Buffer, CompletionQueue, GidEntry, LinkLayer, Message, ProtectionDomain, QueuePair, Receive, Reliable,
    Unconnected,
};

use crate::support::*;

/// Soft-iWARP gives a request up after 10 s, and its teardown waits for that.
pub const SOONER_THAN_SIW: Duration = Duration::from_secs(6);

pub fn on_soft_iwarp() -> bool {
    near().domain().context().capabilities().vendor_id == 0x62_6d74
}

pub fn on_soft_roce() -> bool {
    near().domain().context().capabilities().vendor_id == 0xff_ffff
}

/// A queue pair for `id` with a few receives posted.
pub fn new_pair(id: &CmId) -> (QueuePair<'static, Reliable, Unconnected>, Domain) {
    let domain = Arc::new(ProtectionDomain::new(Arc::new(id.context().unwrap())).unwrap());
    let mut qp = id.queue_pair(&domain).build().unwrap();
    post_receives(&mut qp, &domain);
    (qp, domain)
}

fn post_receives(qp: &mut QueuePair<'static, Reliable, Unconnected>, domain: &Domain) {
    for _ in 0..4 {
        qp.post_receive(Receive::new(Buffer::with_capacity(domain, 64).unwrap())).unwrap();
    }
}

pub fn next(channel: &EventChannel) -> (u32, CmEventKind) {
    let event = channel.next_event(PATIENCE).unwrap().expect("an event");
    (event.key, event.kind)
}

fn resolved(listener: &CmId) -> CmId {
    CmId::resolved(listener.local_addr().unwrap(), PATIENCE).unwrap()
}

/// A client that has asked for a connection, its queue pair, and the request.
fn asking(listener: &CmId, data: &[u8]) -> (CmId, QueuePair<'static, Reliable, Unconnected>, ConnectRequest) {
    let mut client = resolved(listener);
    let qp = new_pair(&client).0;
    client.start_connect(&qp, data).unwrap();
    (client, qp, listener.next_request(PATIENCE).unwrap())
}

#[test]
fn one_thread_drives_both_ends_on_a_shared_channel() {
    let channel = EventChannel::new().unwrap();
    let (mut listener, mut client) = (CmId::new(&channel, 1).unwrap(), CmId::new(&channel, 2).unwrap());
    listener.bind(server_address()).unwrap();
    listener.listen(4).unwrap();
    assert!(channel.next_event(BRIEF).unwrap().is_none());
    says(&listener.next_request(BRIEF).unwrap_err(), InvalidInput, &["CmId::standalone"]);

    client.start_resolve_address(listener.local_addr().unwrap(), PATIENCE).unwrap();
    assert!(matches!(next(&channel), (2, CmEventKind::AddressResolved)));
    client.start_resolve_route(PATIENCE).unwrap();
    assert!(matches!(next(&channel), (2, CmEventKind::RouteResolved)));
    let qp = new_pair(&client).0;
    client.start_connect(&qp, b"may I").unwrap();

    let (1, CmEventKind::Request(mut request)) = next(&channel) else { panic!("no request") };
    assert!(request.private_data().starts_with(b"may I"));
    assert_eq!(request.id().peer_addr(), client.local_addr());
    request.id_mut().set_key(3);
    let (other, domain) = new_pair(request.id());
    let (server, mut other) = request.accept(other, b"you may").unwrap();
    // On iWARP the server waits for no third message, so either end may hear first.
    let mut events = vec![next(&channel)];
    events.extend(is_iwarp().then(|| next(&channel)));
    events.sort_by_key(|&(key, _)| key);
    let (2, CmEventKind::Accepted { private_data: answer, .. }) = events.remove(0) else {
        panic!("no answer")
    };
    assert!(answer.starts_with(b"you may"));
    let mut qp = client.establish(qp).unwrap();
    assert!(matches!(events.pop().unwrap_or_else(|| next(&channel)), (3, CmEventKind::Established)));

    other.post(Message::new(filled(Buffer::with_capacity(&domain, 5).unwrap(), b"first"))).unwrap();
    assert_eq!(&qp.wait(PATIENCE).unwrap().finish().unwrap()[..], b"first");
    client.disconnect().unwrap();
    let (first, CmEventKind::Disconnected) = next(&channel) else { panic!("no disconnect") };
    server.disconnect().unwrap();
    let (second, CmEventKind::Disconnected) = next(&channel) else { panic!("no second disconnect") };
    // On iWARP the client waits for no answer.
    assert!([first, second] == [3, 2] || is_iwarp() && [first, second] == [2, 3]);
}

#[test]
fn an_unread_event_moves_with_its_id() {
    let (old, new) = (EventChannel::new().unwrap(), EventChannel::new().unwrap());
    let mut id = CmId::new(&old, 7).unwrap();
    id.start_resolve_address(far().address(9), PATIENCE).unwrap();
    thread::sleep(BRIEF);
    id.move_to(&new).unwrap();
    id.move_to(&new).unwrap();
    assert!(old.next_event(Duration::ZERO).unwrap().is_none());
    drop(old);
    assert!(matches!(next(&new), (7, CmEventKind::AddressResolved)));
    id.start_resolve_route(PATIENCE).unwrap();
    assert!(matches!(next(&new), (7, CmEventKind::RouteResolved)));
}

#[test]
fn a_listener_that_moves_refuses_the_requests_that_it_has_not_read() {
    let (mut listener, channel) = (CmId::listening(server_address()).unwrap(), EventChannel::new().unwrap());
    let mut client = CmId::resolved(listener.local_addr().unwrap(), PATIENCE).unwrap();
    let qp = new_pair(&client).0;
    client.start_connect(&qp, b"").unwrap();
    let mut waiting = [PollFd::new(listener.channel(), PollFlags::IN)];
    assert_eq!(poll(&mut waiting, Some(&PATIENCE.try_into().unwrap())), Ok(1));
    listener.move_to(&channel).unwrap();
    assert!(channel.next_event(BRIEF).unwrap().is_none());
    assert!(matches!(next(client.channel()), (_, CmEventKind::Failed(_))));
}

#[test]
fn private_data_passes_up_to_its_limit_and_no_further() {
    let listener = CmId::listening(server_address()).unwrap();
    let too_long = |error: &safe_rdma::Error, limit: usize| {
        says(error, LimitExceeded, &["private data"]);
        assert_eq!((error.asked(), error.limit()), (Some(limit as u64 + 1), Some(limit as u64)));
    };
    let refusal = |client: &CmId| match next(client.channel()).1 {
        CmEventKind::Failed(error) if error.kind() == Refused => error,
        other => panic!("{other:?}"),
    };

    let mut client = resolved(&listener);
    let rejected = client.connect(new_pair(&client).0, &[1; MAX_CONNECT_DATA + 1], PATIENCE).unwrap_err();
    too_long(rejected.error(), MAX_CONNECT_DATA);
    assert_eq!(rejected.into_inner().unwrap().len(), 4);

    let (client, _qp, request) = asking(&listener, &pattern(1, MAX_CONNECT_DATA));
    assert_eq!(request.private_data(), pattern(1, MAX_CONNECT_DATA));
    let qp = new_pair(request.id()).0;
    let _server = request.accept(qp, &pattern(2, MAX_ACCEPT_DATA)).unwrap();
    assert!(
        matches!(next(client.channel()).1, CmEventKind::Accepted { private_data: data, .. } if data == pattern(2, MAX_ACCEPT_DATA))
    );

    let (client, _qp, request) = asking(&listener, b"");
    let qp = new_pair(request.id()).0;
    too_long(request.accept(qp, &[1; MAX_ACCEPT_DATA + 1]).unwrap_err().error(), MAX_ACCEPT_DATA);
    refusal(&client);

    let (client, _qp, request) = asking(&listener, b"");
    request.reject(&pattern(3, MAX_REJECT_DATA)).unwrap();
    assert_eq!(refusal(&client).private_data(), pattern(3, MAX_REJECT_DATA));

    let (client, _qp, request) = asking(&listener, b"");
    too_long(&request.reject(&[1; MAX_REJECT_DATA + 1]).unwrap_err(), MAX_REJECT_DATA);
    refusal(&client);
}

#[test]
fn both_ends_get_the_route_of_their_link_layer() {
    let listener = CmId::listening(server_address()).unwrap();
    let mut client = CmId::standalone().unwrap();
    client.bind(near().address(0)).unwrap();
    client.resolve(listener.local_addr().unwrap(), PATIENCE).unwrap();
    let qp = new_pair(&client).0;
    client.start_connect(&qp, b"").unwrap();
    let request = listener.next_request(PATIENCE).unwrap();
    let other = new_pair(request.id()).0;
    let (_server, other) = request.accept(other, b"").unwrap();
    assert!(matches!(next(client.channel()).1, CmEventKind::Accepted { .. }));
    if is_iwarp() {
        // The way is TCP's, and the queue pairs have no route.
        return assert_eq!(client.local_addr().unwrap().ip(), near().ipv4);
    }
    let towards = |node: &Node, ours: GidEntry, theirs: GidEntry| Route {
        lid: node.port().lid(),
        global: (fabric().link_layer == LinkLayer::ETHERNET).then_some((ours.index, theirs.gid)),
    };
    let [near_gid, far_gid] = fabric().gid_pairs()[0];
    assert_eq!(route(&client.establish(qp).unwrap()), towards(far(), near_gid, far_gid));
    assert_eq!(route(&other), towards(near(), far_gid, near_gid));
}

#[test]
fn a_step_out_of_turn_is_an_error() {
    let mut id = CmId::standalone().unwrap();
    says(&id.listen(1).unwrap_err(), InvalidInput, &["not bound"]);
    says(&id.start_resolve_route(BRIEF).unwrap_err(), NoDevice, &["until its address is resolved"]);
    assert!(id.disconnect().is_err());
    let listener = CmId::listening(server_address()).unwrap();
    let mut id = resolved(&listener);
    assert_eq!(id.establish(new_pair(&id).0).unwrap_err().into_inner().unwrap().len(), 4);
}

#[test]
fn a_queue_pair_of_another_device_is_refused() {
    let listener = CmId::listening(server_address()).unwrap();
    let mut id = resolved(&listener);
    let other = if id.device_name().unwrap() == near().device { far() } else { near() };
    let foreign = QueuePair::builder(other.domain()).build().unwrap();
    says(
        &id.start_connect(&foreign, b"").unwrap_err(),
        InvalidInput,
        &[&other.device, "one domain for each device"],
    );
}

#[test]
fn a_timeout_gives_the_receives_back_and_waits_for_no_teardown() {
    let listener = CmId::listening(server_address()).unwrap();
    for shares_its_queue in [false, true] {
        let mut client = resolved(&listener);
        let (mut qp, domain) = new_pair(&client);
        if shares_its_queue {
            let queue = Arc::new(CompletionQueue::new(domain.context().clone(), 1024).unwrap());
            qp = client.queue_pair(&domain).completion_queue(queue).build().unwrap();
            post_receives(&mut qp, &domain);
        }
        within(SOONER_THAN_SIW, || {
            let rejected = client.connect(qp, b"", BRIEF).unwrap_err();
            says(rejected.error(), TimedOut, &["does not answer the request"]);
            assert_eq!(rejected.into_inner().unwrap().len(), 4);
            drop(client);
        });
    }
}

#[test]
fn an_unanswered_request_is_given_up_at_once_in_either_order_and_leaves_nothing() {
    alone(|| {
        let listener = CmId::listening(server_address()).unwrap();
        let (channel, _device) = (EventChannel::new().unwrap(), listener.context().unwrap());
        let before = (fabric().objects)();
        for id_first in [false, true] {
            let (mut client, qp, request) = asking(&listener, b"");
            client.move_to(&channel).unwrap();
            let mut client = Some(client);
            within(SOONER_THAN_SIW, || {
                client.take_if(|_| id_first);
                assert_eq!(qp.close().unwrap().len(), 4);
                drop(client);
            });
            drop(request);
            assert!(channel.next_event(BRIEF).unwrap().is_none());
        }
        eventually("all is destroyed", || (fabric().objects)() == before);
    });
}

#[test]
fn an_ipv6_wildcard_takes_both_families_with_its_key_on_its_channel() {
    let channel = EventChannel::new().unwrap();
    let mut listener = CmId::listening("[::]:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    listener.set_key(5);
    listener.move_to(&channel).unwrap();
    for ip in [far().ipv4, far().ipv6] {
        let mut client = CmId::resolved((ip, port), PATIENCE).unwrap();
        let qp = new_pair(&client).0;
        client.start_connect(&qp, b"").unwrap();
        let (5, CmEventKind::Request(request)) = next(&channel) else { panic!("no request") };
        assert_eq!(request.id().local_addr(), Some((ip, port).into()));
    }
    says(&CmId::listening(("0.0.0.0", port)).unwrap_err(), AddressInUse, &["another RDMA listener"]);
}

#[test]
fn connecting_by_endpoint_works_except_on_iwarp_which_says_what_to_use() {
    let [ours, theirs] = [near(), far()].map(|node| QueuePair::builder(node.domain()).build().unwrap());
    let outcome = ours.connect(&theirs.endpoint().unwrap());
    assert_eq!(outcome.is_err(), is_iwarp());
    if let Err(rejected) = outcome {
        says(rejected.error(), Unsupported, &["iWARP", "cannot connect by endpoint", "`net`", "`cm`", "-R"]);
    }
}

#[test]
fn no_order_of_drops_blocks() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..24 {
        let listener = CmId::listening(server_address()).unwrap();
        let (mut client, qp, request) = asking(&listener, b"");
        let mut parts: Vec<Box<dyn Any>> = vec![Box::new(listener.channel().clone())];
        if round % 4 == 0 {
            // A second request stays unread.
            let mut second = resolved(&listener);
            second.start_connect(&new_pair(&second).0, b"").unwrap();
            parts.extend([Box::new(request) as Box<dyn Any>, Box::new(qp), Box::new(second)]);
        } else {
            let (other, domain) = new_pair(request.id());
            let (server, other) = request.accept(other, b"").unwrap();
            parts.extend([Box::new(server) as Box<dyn Any>, Box::new(other), Box::new(domain)]);
            match round % 4 {
                1 => parts.push(Box::new(qp)),
                _ => {
                    parts.push(Box::new(next(client.channel())));
                    parts.push(Box::new(client.establish(qp).unwrap()));
                }
            }
        }
        parts.extend([
            Box::new(client.channel().clone()) as Box<dyn Any>,
            Box::new(client),
            Box::new(listener),
        ]);
        random.shuffle(&mut parts);
        within(PATIENCE, || drop(mem::take(&mut parts)));
    }
}
