//! How a peer is addressed: by GID on RoCE, and on InfiniBand by LID unless a GID is asked for.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

#[test]
fn the_ports_are_those_of_the_fabric() {
    for port in [near().port(), far().port()] {
        assert_eq!(port.link_layer(), fabric().link_layer);
        assert_eq!(port.lid() != 0, fabric().link_layer == LinkLayer::INFINIBAND);
    }
}

mod not_iwarp {
    use super::*;

    #[test]
    fn only_roce_has_a_global_route_by_default() {
        let (a, _b) = connected(PostingPath::Classic);
        let [ours, theirs] = fabric().gid_pairs()[0];
        let global = (fabric().link_layer == LinkLayer::ETHERNET).then_some((ours.index, theirs.gid));
        assert_eq!(route(&a.qp), Route { lid: far().port().lid(), global });
    }

    #[test]
    fn the_second_end_follows_the_first_to_its_kind_of_gid() {
        on_every_path(|path| {
            for [ours, theirs] in fabric().gid_pairs() {
                let [here, there] = both_domains();
                let (mut a, b) = reliable(builder(&here, path).gid_index(ours.index), builder(&there, path));
                assert_eq!(b.endpoint().unwrap().gid(), theirs.gid);
                assert_eq!(route(&a).global, Some((ours.index, theirs.gid)));
                assert_eq!(route(&b).global, Some((theirs.index, ours.gid)));
                let exposed = holding(&there, &pattern(5, 20_000)).expose(ReadOnly).unwrap();
                a.post(Read::new(empty(&here, 20_000), exposed.remote())).unwrap();
                assert_eq!(a.wait(PATIENCE).unwrap().finish().unwrap()[..], exposed[..]);
            }
        });
    }

    #[test]
    fn a_connection_that_cannot_work_gives_its_receives_back() {
        let [here, there] = both_domains();
        let peer = QueuePair::builder(&there);
        let (bare, [ours, theirs]) = (Endpoint::new(17, 0).unwrap(), fabric().gid_pairs()[0]);
        let mut cases = vec![(peer.build_unreliable().unwrap().endpoint().unwrap(), "another transport")];
        if fabric().link_layer == LinkLayer::INFINIBAND {
            cases.extend([(bare, "no LID"), (bare.with_gid(theirs.gid), "no LID")]);
        } else {
            cases.push((bare, "no GID"));
            if far().has_ipv6() {
                let ipv6 = peer.gid_index(far().gid_of(far().ipv6).index).build().unwrap();
                cases.push((ipv6.endpoint().unwrap(), "IPv6"));
            }
        }
        for (endpoint, cause) in cases {
            let mut qp = QueuePair::builder(&here).gid_index(ours.index).build().unwrap();
            qp.post_receive(Receive::new(empty(&here, 5)).tag(8)).unwrap();
            let [done] = refused(qp.connect(&endpoint), ErrorKind::Unreachable, cause).try_into().unwrap();
            assert_eq!((done.tag(), done.buffer().unwrap().capacity()), (8, 5));
        }
    }
}
