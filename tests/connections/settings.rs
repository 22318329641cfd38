//! Through the connection manager, each setting holds for the end that asked for it, or is refused.

use std::sync::Arc;
use std::time::Duration;

use safe_rdma::ErrorKind::*;
use safe_rdma::cm::{CmEventKind, CmId};
use safe_rdma::net::Connection;
use safe_rdma::{LinkLayer, Mtu, ProtectionDomain, QueuePair, QueuePairBuilder, Result, sys};

use crate::cm::{next, on_soft_iwarp, on_soft_roce};
use crate::support::*;

type Builder = QueuePairBuilder<'static>;

fn builder(id: &CmId) -> Builder {
    id.queue_pair(Arc::new(ProtectionDomain::new(Arc::new(id.context().unwrap())).unwrap()))
}

/// A connected client and server. `tune` gets each one's id and builder, and its number: 0 for the client.
fn connect(
    mut client: CmId,
    listener: &CmId,
    tune: impl Fn(usize, &mut CmId, Builder) -> Builder,
) -> Result<[(CmId, QueuePair<'static>); 2]> {
    client.bind(near().address(0)).unwrap();
    client.resolve(listener.local_addr().unwrap(), PATIENCE).unwrap();
    let build = |end, id: &mut CmId| {
        let plain = builder(id);
        tune(end, id, plain).build().unwrap()
    };
    let qp = build(0, &mut client);
    client.start_connect(&qp, b"")?;
    let mut request = listener.next_request(PATIENCE).unwrap();
    let other = build(1, request.id_mut());
    let server = request.accept(other, b"")?;
    assert!(matches!(next(client.channel()).1, CmEventKind::Accepted { .. }));
    let qp = client.establish(qp)?;
    Ok([(client, qp), server])
}

fn attributes((_, qp): &(CmId, QueuePair<'static>)) -> sys::ibv_qp_attr {
    let mask = sys::IBV_QP_AV | sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY;
    qp.raw_attributes(mask | sys::IBV_QP_PATH_MTU).unwrap()
}

/// The attributes of the end that has `setting`, and of the other one; with the client as that end, then the server.
fn with(setting: impl Fn(Builder) -> Builder) -> [Result<[sys::ibv_qp_attr; 2]>; 2] {
    let listener = CmId::listening(server_address()).unwrap();
    [0, 1].map(|own| {
        let tune = |end, _: &mut CmId, builder| if end == own { setting(builder) } else { builder };
        let ends = connect(CmId::standalone().unwrap(), &listener, tune)?;
        Ok([attributes(&ends[own]), attributes(&ends[1 - own])])
    })
}

/// Checks that the setting `name` gives its own end `value`, unless this is iWARP, which must refuse it.
#[track_caller]
fn holds(
    name: &str,
    setting: impl Fn(Builder) -> Builder,
    read: impl Fn(&sys::ibv_qp_attr) -> u8,
    value: u8,
) {
    for outcome in with(setting) {
        if is_iwarp() {
            says(&outcome.err().unwrap(), Unsupported, &[name, "iWARP"]);
        } else {
            assert_eq!(read(&outcome.unwrap()[0]), value);
        }
    }
}

#[test]
fn timers_and_retries_hold_for_either_end() {
    holds("`ack_timeout`", |it| it.ack_timeout(Duration::from_millis(4)), |got| got.timeout, 10);
    holds("`retries`", |it| it.retries(3), |got| got.retry_cnt, 3);
    holds("`receiver_retries`", |it| it.receiver_retries(2), |got| got.rnr_retry, 2);
}

#[test]
fn the_service_level_holds_where_packets_carry_it() {
    for level in [5, 8] {
        if on_soft_roce() {
            for outcome in with(|it| it.service_level(level)) {
                says(&outcome.err().unwrap(), Unsupported, &["service levels"]);
            }
        } else if level > 7 && fabric().link_layer == LinkLayer::ETHERNET && !is_iwarp() {
            for outcome in with(|it| it.service_level(level)) {
                says(&outcome.err().unwrap(), InvalidInput, &["`service_level` is 8", "VLAN priority"]);
            }
        } else {
            holds("`service_level`", |it| it.service_level(level), |got| got.ah_attr.sl, level);
        }
    }
}

#[test]
fn receiver_retries_do_not_land_on_the_peer() {
    for [own, other] in with(|it| it.receiver_retries(0)).map(Result::unwrap) {
        assert!(is_iwarp() || (own.rnr_retry, other.rnr_retry) == (0, 7));
    }
}

#[test]
fn the_traffic_class_holds_where_packets_carry_one() {
    for (end, outcome) in with(|it| it.traffic_class(106)).into_iter().enumerate() {
        if on_soft_iwarp() {
            says(&outcome.err().unwrap(), Unsupported, &["traffic classes"]);
        } else if is_iwarp() {
            assert_eq!(outcome.is_ok(), end == 0);
            if let Err(error) = outcome {
                says(&error, InvalidInput, &["`traffic_class` is 106", "set it on the listener"]);
            }
        } else if fabric().link_layer == LinkLayer::INFINIBAND {
            says(&outcome.err().unwrap(), InvalidInput, &["`traffic_class` is 106", "`service_level`"]);
        } else {
            assert_eq!(outcome.unwrap().map(|got| got.ah_attr.grh.traffic_class), [106, 0]);
        }
    }
}

#[test]
fn an_mtu_below_the_paths_is_refused() {
    for outcome in with(|it| it.mtu(Mtu::new(256).unwrap())) {
        says(&outcome.err().unwrap(), if is_iwarp() { Unsupported } else { InvalidInput }, &["`mtu`"]);
    }
    assert!(with(|it| it.mtu(Mtu::MAX)).iter().all(Result::is_ok));
}

#[test]
fn a_gid_index_must_be_that_of_the_address() {
    let indexes = |gids: [safe_rdma::GidEntry; 2]| gids.map(|entry| entry.index);
    let kinds =
        if is_iwarp() { vec![[0, 0]] } else { fabric().gid_pairs().into_iter().map(indexes).collect() };
    let listener = CmId::listening(server_address()).unwrap();
    for (kind, indexes) in kinds.into_iter().enumerate() {
        let outcome =
            connect(CmId::standalone().unwrap(), &listener, |end, _, it| it.gid_index(indexes[end]));
        assert_eq!(outcome.is_ok(), kind == 0);
        if let Err(error) = outcome {
            says(&error, InvalidInput, &["`gid_index`", "bind the id"]);
        }
    }
}

/// On iWARP the class is the TCP connection's, and no queue pair shows it.
#[track_caller]
fn connects_unless_on_soft_iwarp<T>(outcome: Result<T>) {
    assert_eq!(outcome.is_err(), on_soft_iwarp());
    if let Err(error) = outcome {
        says(&error, Unsupported, &["traffic classes"]);
    }
}

#[test]
fn the_traffic_class_and_the_acknowledgement_timeout_of_an_id_reach_the_queue_pair() {
    let listener = CmId::listening(server_address()).unwrap();
    let mut client = CmId::standalone().unwrap();
    client.set_traffic_class(0x68).unwrap();
    client.set_ack_timeout(Duration::from_millis(4)).unwrap();
    let outcome = connect(client, &listener, |end, id, builder| {
        if end == 1 {
            id.set_ack_timeout(Duration::from_millis(16)).unwrap();
        }
        builder
    });
    if is_iwarp() {
        return connects_unless_on_soft_iwarp(outcome);
    }
    let settings =
        outcome.unwrap().each_ref().map(attributes).map(|got| (got.ah_attr.grh.traffic_class, got.timeout));
    // The class is a field of the global route header, which InfiniBand leaves out within a subnet.
    let class = if fabric().link_layer == LinkLayer::ETHERNET { 0x68 } else { 0 };
    assert_eq!(settings, [(class, 10), (class, 12)]);
}

#[test]
fn a_listener_passes_its_traffic_class_on() {
    let mut listener = CmId::standalone().unwrap();
    listener.set_traffic_class(32).unwrap();
    listener.bind(server_address()).unwrap();
    listener.listen(1).unwrap();
    let outcome = connect(CmId::standalone().unwrap(), &listener, |_, _, builder| builder);
    if is_iwarp() {
        return connects_unless_on_soft_iwarp(outcome);
    }
    let classes = outcome.unwrap().each_ref().map(|end| attributes(end).ah_attr.grh.traffic_class);
    assert_eq!(classes, [0, if fabric().link_layer == LinkLayer::ETHERNET { 32 } else { 0 }]);
}

#[test]
fn a_connection_takes_a_traffic_class_except_on_soft_iwarp() {
    let options = options().traffic_class(104).retries(3);
    if on_soft_iwarp() {
        let listener = listener(server_address(), &options);
        let error = Connection::connect_with(listener.local_addr(), &options).unwrap_err();
        return says(&error, Unsupported, &["traffic classes"]);
    }
    let (client, server) = pair(&options);
    passes(&client, &server);
}

/// The system's library cannot be asked about a simulated queue pair.
mod not_simulated {
    use super::*;

    #[test]
    fn both_ends_take_the_vendor_options_that_both_have() {
        let listener = CmId::listening(server_address()).unwrap();
        let ends = connect(CmId::standalone().unwrap(), &listener, |_, _, builder| builder).unwrap();
        let [client, server] = ends.each_ref().map(|(_, qp)| {
            let mut ece = sys::ibv_ece::default();
            // SAFETY: the queue pair is live, and `ece` outlives the call.
            (unsafe { sys::ibv_query_ece(qp.as_raw(), &mut ece) } == 0).then_some(ece.options)
        });
        assert_eq!(client, server);
        if fabric().adapter_thread.is_some() {
            // The stand-in's adapters offer 0b011 and 0b110.
            assert_eq!(client, Some(0b010));
        }
    }
}
