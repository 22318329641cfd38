//! What a connection passes down on InfiniBand and RoCE, and what it refuses.

use safe_rdma::*;

use crate::script::*;

fn gid(text: &str) -> Gid {
    text.parse().unwrap()
}

/// The destination and the source index of a global route.
fn global(route: &sys::ibv_ah_attr) -> Option<(Gid, u8)> {
    // SAFETY: every member of the union is 16 plain bytes.
    (route.is_global != 0).then_some((Gid::from_bytes(unsafe { route.grh.dgid.raw }), route.grh.sgid_index))
}

/// The endpoint of a queue pair on a port with these knobs, which are then put back.
fn endpoint_on(knobs: &[(&str, i64)]) -> Endpoint {
    let before = device().describe(|own| (own.profile.clone(), *own.lid));
    knobs.iter().for_each(|&(name, value)| set(name, value));
    let endpoint = QueuePair::builder(domain()).build().unwrap().endpoint().unwrap();
    device().describe(|own| (*own.profile, *own.lid) = before);
    Endpoint::from_bytes(&endpoint.to_bytes()).unwrap()
}

#[track_caller]
fn assert_unreachable(peer: &Endpoint, reason: &str) {
    let rig = Rig::new();
    let mut qp = rig.builder().build().unwrap();
    qp.post_receive(Receive::new(rig.empty()).tag(3)).unwrap();
    let (error, receives) = qp.connect(peer).unwrap_err().into_parts();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.reason().contains(reason) && error.help().is_some(), "{error}");
    assert_eq!(tags_and_outcomes(receives.unwrap()), [(3, Outcome::Flushed(None))]);
}

#[test]
fn infiniband_gets_the_lid_partition_mtu_and_read_depths() {
    scripted(|| {
        let peer = endpoint_on(&[("lid", 0x1234), ("mtu", 4), ("incoming_reads", 4), ("pkey0", 0x8005)]);
        set("pkey1", 0x0005);
        set("incoming_reads", 8);
        let qp =
            Rig::new().builder().partition_index(1).service_level(3).retries(5).receiver_retries(2).build();
        let qp = qp.unwrap().connect(&peer).unwrap();
        let (to, ours) = (attributes(&qp), qp.endpoint().unwrap());
        assert_eq!((to.ah_attr.dlid, to.ah_attr.sl, global(&to.ah_attr)), (0x1234, 3, None));
        assert_eq!((to.port_num, to.pkey_index, to.path_mtu), (1, 1, sys::IBV_MTU_2048));
        assert_eq!((to.max_rd_atomic, to.max_dest_rd_atomic), (4, 8));
        assert_eq!((to.dest_qp_num, to.rq_psn), (peer.number(), peer.sequence_number()));
        assert_eq!((to.sq_psn, ours.lid()), (ours.sequence_number(), 7));
        assert_eq!((to.timeout, to.retry_cnt, to.rnr_retry, to.min_rnr_timer), (14, 5, 2, 12));
        let remote =
            sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_ATOMIC;
        assert_eq!(to.qp_access_flags, remote);
    });
}

#[test]
fn our_own_port_can_be_the_narrower_end() {
    scripted(|| {
        set("mtu", sys::IBV_MTU_1024);
        set("outgoing_reads", 2);
        let (rig, peer) = (Rig::new(), peer().with_read_depth(16));
        let to = attributes(&rig.builder().build().unwrap().connect(&peer).unwrap());
        assert_eq!((to.path_mtu, to.max_rd_atomic), (sys::IBV_MTU_1024, 2));
        let unreliable = rig.builder().mtu(Mtu::new(512).unwrap()).build_unreliable().unwrap();
        let to = attributes(&unreliable.connect(&peer).unwrap());
        assert_eq!((to.path_mtu, to.qp_access_flags), (sys::IBV_MTU_512, sys::IBV_ACCESS_REMOTE_WRITE));
    });
}

#[test]
fn infiniband_routes_globally_only_where_it_must() {
    scripted(|| {
        let way = |peer: &Endpoint| {
            let qp = Rig::new().builder().traffic_class(104).build().unwrap().connect(peer).unwrap();
            attributes(&qp).ah_attr
        };
        let (near, demanding) = (endpoint_on(&[]), endpoint_on(&[("needs_grh", 1)]));
        set_gid(0, "fec0::2", GidType::INFINIBAND);
        let far = endpoint_on(&[]);
        set_gid(0, "fe80::3", GidType::INFINIBAND);
        assert_eq!(global(&way(&near)), None);
        assert_eq!(global(&way(&demanding)), Some((gid("fe80::1"), 0)));
        let route = way(&far);
        assert_eq!(global(&route), Some((gid("fec0::2"), 0)));
        assert_eq!((route.dlid, route.grh.hop_limit, route.grh.traffic_class), (7, 64, 104));
        set("needs_grh", 1);
        assert_eq!(global(&way(&near)), Some((gid("fe80::1"), 0)));
        assert_unreachable(&peer(), "no GID");
    });
}

#[test]
fn infiniband_peers_that_cannot_be_reached_are_refused() {
    scripted(|| {
        assert_unreachable(&peer().with_lid(0), "no LID");
        assert_unreachable(&endpoint_on(&[("ethernet", 1)]), "InfiniBand and the peer's is Ethernet");
        assert_unreachable(&endpoint_on(&[("pkey0", 0x8005)]), "partition 0xffff and the peer is in 0x8005");
        assert_unreachable(
            &Rig::new().builder().build_unreliable().unwrap().endpoint().unwrap(),
            "transport",
        );
        set("pkey0", 0x7fff);
        assert_unreachable(&endpoint_on(&[]), "limited members");
    });
}

#[test]
fn an_empty_or_missing_partition_slot_is_refused() {
    scripted(|| {
        for (index, key, kind) in [
            (1, 0, ErrorKind::InvalidInput),
            (1, 0x8000, ErrorKind::InvalidInput),
            (2, 1, ErrorKind::LimitExceeded),
        ] {
            set("pkey1", key);
            assert_eq!(Rig::new().builder().partition_index(index).build().unwrap_err().kind(), kind);
        }
    });
}

#[test]
fn roce_picks_from_a_table_with_holes_and_both_versions() {
    scripted(|| {
        set("ethernet", 1);
        set_gid(0, "fe80::1", GidType::ROCE_V1);
        let old = endpoint_on(&[]);
        set_gid(1, "fe80::1", GidType::ROCE_V2);
        set_gid(3, "192.0.2.1", GidType::ROCE_V1);
        set_gid(4, "192.0.2.1", GidType::ROCE_V2);
        set_gid(6, "198.51.100.1", GidType::ROCE_V2);
        set_gid(7, "2001:db8::1", GidType::ROCE_V2);
        let rig = Rig::new();
        let way = |peer: &Endpoint| {
            global(&attributes(&rig.builder().build().unwrap().connect(peer).unwrap()).ah_attr).unwrap()
        };
        assert_eq!(endpoint_on(&[]).gid(), gid("192.0.2.1"));
        for (theirs, index) in [("192.0.2.9", 4), ("198.51.100.9", 6), ("2001:db8::9", 7), ("fe80::9", 1)] {
            assert_eq!(way(&peer().with_gid(gid(theirs))), (gid(theirs), index));
        }
        assert_eq!(way(&old).1, 0);
        assert_unreachable(&peer(), "no GID");

        let hole = rig.builder().gid_index(2).build().unwrap_err();
        assert!(hole.help().unwrap().contains("4 (::ffff:192.0.2.1, RoCE v2)"), "{hole}");
        let fixed = rig.builder().gid_index(4).build().unwrap().connect(&old).unwrap_err();
        assert_eq!(fixed.error().reason(), "our GID is RoCE v2 and the peer's is RoCE v1");
    });
}

#[test]
fn a_datagram_keeps_its_address_and_learns_its_sender() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let mut qp = rig.builder().posting_path(path).queue_key(5).build_connectionless().unwrap();
        let (adapter, address) = (Adapter::of(&qp), qp.address(&peer()).unwrap());
        assert_eq!((attributes(&qp).qkey, route(&address).dlid, global(&route(&address))), (5, 9, None));
        qp.post(Datagram::new(b"out", &address).signaled(false).fenced()).unwrap();
        let objects = get("objects");
        drop(address);
        assert_eq!((adapter.run()[0].data(), get("objects")), (&b"out"[..], objects));
        assert_eq!((rig.reap(&mut qp).len(), get("objects")), (1, objects - 1));

        qp.post_receive(Receive::new(rig.empty())).unwrap();
        adapter.deliver(1, 40 + 3);
        let done = rig.reap(&mut qp).remove(0);
        let sender = done.sender().unwrap();
        assert_eq!((sender.number(), sender.lid(), sender.gid()), (77, 9, None));
        assert_eq!(done.finish().unwrap()[..], [1; 3]);
    });
}
