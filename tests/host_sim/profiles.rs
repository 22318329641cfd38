//! Each profile has the limits and habits that its documentation gives.

use crate::*;

const NAMES: [&str; 5] = ["connectx", "connectx-infiniband", "broadcom", "iwarp", "omni-path"];

#[test]
fn names_parse_as_people_type_them() {
    for name in NAMES {
        for typed in [name.to_owned(), name.to_uppercase(), format!(" {}\n", name.replace('-', "_"))] {
            assert_eq!(typed.parse::<Adapter>().unwrap().name(), name);
        }
    }
    let error = "mlx\x1b[2J".parse::<Adapter>().unwrap_err();
    says(&error, ErrorKind::InvalidInput, &NAMES);
    assert!(!error.to_string().contains('\x1b'));
}

#[test]
fn each_has_its_link_and_its_inline_limit() {
    let (ethernet, infiniband) = (LinkLayer::ETHERNET, LinkLayer::INFINIBAND);
    let expected = [(ethernet, 972), (infiniband, 972), (ethernet, 96), (ethernet, 48), (infiniband, 0)];
    for (name, (link, inline)) in NAMES.into_iter().zip(expected) {
        let two = Two::of(name.parse().unwrap());
        let port = two.a.open().unwrap().active_port().unwrap();
        assert_eq!((port.link_layer(), port.lid() != 0), (link, link == infiniband), "{name}");
        let builder = || QueuePair::builder(domain(&two.a));
        builder().max_inline(inline).build().unwrap();
        assert!(builder().max_inline(inline + 1).build().is_err(), "{name}");
    }
}

#[test]
fn a_stopped_queue_pair_flushes_new_requests_except_on_broadcom() {
    for (adapter, takes) in [(Adapter::connectx(), true), (Adapter::broadcom(), false)] {
        let two = Two::of(adapter);
        let (mut near, mut far) = two.ends(|builder| builder);
        let stale = far.holding(b"----").expose(WriteOnly).unwrap().remote();
        near.qp.post(Write::new(near.holding(b"data"), stale)).unwrap();
        // That has stopped the responder, whose program does not know yet.
        assert_eq!(far.qp.post(Message::new(far.holding(b"data"))).is_ok(), takes);
    }
}

#[test]
fn a_message_without_a_receive_waits_except_on_iwarp() {
    for (adapter, waits) in [(Adapter::connectx(), true), (Adapter::iwarp(), false)] {
        let two = Two::of(adapter);
        let options = Options::new().plain(true).receive_depth(1).windows(false);
        let (client, server) = two.connections(&options).unwrap();
        let outcome = (0..8).try_for_each(|_| client.send_bytes(b"one too many"));
        assert_eq!(outcome.and_then(|()| client.try_receive()).is_ok(), waits);
        assert_eq!(&server.receive().unwrap()[..], b"one too many");
    }
}

#[test]
fn adapters_of_two_makers_talk_on_one_kind_of_link() {
    let fabric = Fabric::new();
    let two = Two { a: fabric.add(Adapter::connectx()), b: fabric.add(Adapter::broadcom()), fabric };
    let (client, server) = two.connections(&Options::new().windows(false)).unwrap();
    assert_eq!(lend_and_fill(&client, &server, b"mixed").unwrap(), b"mixed");
}
