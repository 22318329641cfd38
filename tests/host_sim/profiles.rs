//! Each profile has the limits and habits that its documentation gives.

use crate::*;

const NAMES: [&str; 6] = ["connectx", "connectx-infiniband", "broadcom", "iwarp", "omni-path", "efa"];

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
    let expected = [
        (ethernet, 972),
        (infiniband, 972),
        (ethernet, 96),
        (ethernet, 48),
        (infiniband, 0),
        (LinkLayer::UNSPECIFIED, 32),
    ];
    for (name, (link, inline)) in NAMES.into_iter().zip(expected) {
        let two = Two::of(name.parse().unwrap());
        let port = two.a.open().unwrap().active_port().unwrap();
        assert_eq!((port.link_layer(), port.lid() != 0), (link, link == infiniband), "{name}");
        let granted = |builder: QueuePairBuilder<'_>| match name {
            "efa" => builder.build_connectionless().map(|qp| qp.max_inline()),
            _ => builder.build().map(|qp| qp.max_inline()),
        };
        let builder = || QueuePair::builder(domain(&two.a));
        assert_eq!(granted(builder()).unwrap(), inline.min(32), "{name}");
        assert_eq!(granted(builder().max_inline(inline)).unwrap(), inline, "{name}");
        assert_eq!(
            granted(builder().max_inline(inline + 1)).unwrap_err().limit(),
            Some(inline as u64),
            "{name}"
        );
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
        let posted = far.qp.post(Message::new(far.holding(b"data")));
        assert_eq!(posted.is_ok(), takes);
        assert!(takes || posted.unwrap_err().to_string().contains("the queue pair has stopped"));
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
    let (client, server) = two.connections(&Options::new()).unwrap();
    assert_eq!(lend_and_fill(&client, &server, b"mixed").unwrap(), b"mixed");
}

#[test]
fn the_readmes_exchange_needs_no_options_where_there_are_connections() {
    for name in NAMES.into_iter().filter(|&name| name != "efa") {
        let two = Two::of(name.parse().unwrap());
        let (client, server) = two.connections(&Options::new()).unwrap();
        assert_eq!(lend_and_fill(&client, &server, b"hello").unwrap(), b"hello", "{name}");
    }
}

#[test]
fn a_window_that_the_driver_does_not_make_becomes_a_registration() {
    for (adapter, advertised) in [(Adapter::broadcom(), false), (Adapter::connectx(), true)] {
        let two = Two::of(adapter);
        let (mut near, mut far) = two.ends(|builder| builder.windows(true));
        assert_eq!(near.domain.context().capabilities().has(Features::WINDOWS), advertised);
        two.a.fail_next(Call::MakeWindow, libc::EOPNOTSUPP);
        let loan = near.qp.lend(near.holding(b"...."), WriteOnly).unwrap();
        assert!(!loan.is_window());
        assert_eq!(&fill_the_end(&mut near, &mut far, loan)[..], b"lent");
    }
}

/// The simulation leaves the pages untouched, so this takes little memory.
#[test]
fn a_loan_of_more_than_a_window_binds_becomes_a_registration() {
    let two = Two::connectx();
    let (mut near, mut far) = two.ends(|builder| builder);
    for (len, is_window) in [(2 << 30, true), ((2 << 30) + 1, false), (4, true)] {
        let mut buffer = Buffer::with_capacity(&near.domain, len).unwrap();
        buffer.set_len(len).unwrap();
        let loan = near.qp.lend(buffer, WriteOnly).unwrap();
        assert_eq!(loan.is_window(), is_window, "{len}");
        assert_eq!(&fill_the_end(&mut near, &mut far, loan)[len - 4..], b"lent");
    }
}

/// Goes through the steps of a loan, in which `far` writes its last four bytes.
fn fill_the_end(near: &mut End, far: &mut End, loan: Loan) -> Buffer {
    near.qp.post(Bind::new(&loan)).unwrap();
    near.qp.wait(PATIENCE).unwrap().check().unwrap();
    let end = loan.remote().slice(loan.remote().len() - 4..).unwrap();
    far.qp.post(Write::new(b"lent", end)).unwrap();
    far.qp.wait(PATIENCE).unwrap().check().unwrap();
    near.qp.post(Invalidate::new(&loan)).unwrap();
    let proof = near.qp.wait(PATIENCE).unwrap();
    near.qp.reclaim(loan, &proof).unwrap()
}

#[test]
fn efa_carries_datagrams_by_gid() {
    let two = Two::of(Adapter::efa());
    let domains = [domain(&two.a), domain(&two.b)];
    let [mut a, mut b] =
        domains.each_ref().map(|domain| QueuePair::builder(domain).build_connectionless().unwrap());
    let peer = Endpoint::from_bytes(&b.endpoint().unwrap().to_bytes()).unwrap();
    let address = a.address(&peer).unwrap();
    b.post_receive(Receive::new(Buffer::with_capacity(&domains[1], 8).unwrap())).unwrap();
    a.post(Datagram::new(b"ping", &address).immediate(7)).unwrap();
    let done = b.wait(PATIENCE).unwrap();
    let sender = *done.sender().unwrap();
    assert_eq!((done.immediate(), sender.number(), sender.gid()), (Some(7), a.number(), None));
    assert_eq!(&done.finish().unwrap()[..], b"ping");

    says(&b.address_of(&sender).unwrap_err(), ErrorKind::Unsupported, &["`Endpoint`"]);
    says(&a.address(&Endpoint::new(1, 0).unwrap()).unwrap_err(), ErrorKind::Unreachable, &["no GID"]);
    let solicited = a.post(Datagram::new((), &address).solicited()).unwrap_err();
    says(&solicited.into(), ErrorKind::Unsupported, &["solicited"]);
}

#[test]
fn efa_refuses_connections_and_says_what_it_has() {
    let two = Two::of(Adapter::efa());
    let builder = QueuePair::builder(domain(&two.a));
    for builder in [builder.clone(), builder.send_depth(1 << 20)] {
        let error = builder.build().unwrap_err();
        says(&error, ErrorKind::Unsupported, &["reliable connections (RC)", "`build_connectionless`"]);
    }
    assert!(two.connections(&Options::new()).is_err());
}
