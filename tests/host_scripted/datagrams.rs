//! The headers and address handles of datagrams.

use safe_rdma::*;

use crate::script::*;

/// A datagram has one header. The place for another may belong to a receive that is still posted.
#[test]
fn every_buffer_of_a_datagram_names_the_same_sender() {
    scripted(|| {
        let rig = Rig::new();
        let mut qp = rig.builder().max_segments(2).build_connectionless().unwrap();
        qp.post_receive(Receive::new([rig.empty(), rig.empty()])).unwrap();
        set("receive_flags", sys::IBV_WC_GRH);
        Adapter::of(&qp).deliver(7, 41);
        let senders: Vec<_> = rig.reap(&mut qp).iter().map(|done| *done.sender().unwrap()).collect();
        assert_eq!(senders.iter().map(Sender::gid).collect::<Vec<_>>(), [Some(Gid::from_bytes([7; 16])); 2]);
        // The device finds no route back.
        assert_refused(qp.address_of(&senders[0]), ErrorKind::InvalidInput);
    });
}

#[test]
fn each_posted_receive_has_its_own_place_for_a_header() {
    scripted(|| {
        let rig = Rig::new();
        let mut qp = rig.builder().build_connectionless().unwrap();
        set("receive_flags", sys::IBV_WC_GRH);
        for fill in [7, 8] {
            qp.post_receive(Receive::new(rig.empty())).unwrap();
            Adapter::of(&qp).deliver(fill, 41);
        }
        let senders: Vec<_> = rig.reap(&mut qp).iter().map(|done| done.sender().unwrap().gid()).collect();
        assert_eq!(senders, [7, 8].map(|fill| Some(Gid::from_bytes([fill; 16]))));
    });
}

#[test]
fn an_address_handle_goes_with_its_own_request_and_no_earlier_one() {
    on_both_paths(|path| {
        let rig = Rig::new();
        let mut qp = rig.builder().posting_path(path).build_connectionless().unwrap();
        let objects = get("objects");
        for _ in 0..2 {
            let address = qp.address(&peer()).unwrap();
            qp.post(Datagram::new(b"x", &address)).unwrap();
        }
        for handles_left in [1, 0] {
            Adapter::of(&qp).execute(0, 0).unwrap();
            rig.reap(&mut qp);
            assert_eq!(get("objects"), objects + handles_left);
        }
    });
}
