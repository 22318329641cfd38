//! On-demand paging, on adapters that have it for only some transports and operations.

use safe_rdma::*;

use crate::script::*;

fn paged(domain: &Domain) -> Result<Buffer> {
    MemoryRegion::with_options(domain, 64, &MemoryOptions::new().on_demand(true))
        .map(MemoryRegion::into_buffer)
}

/// What was refused, if anything. The buffer must come back.
fn refused<T>(outcome: Result<T, Rejected<Buffer>>) -> Option<String> {
    let refusal = outcome.err()?;
    let text = refusal.to_string();
    assert_eq!((refusal.kind(), refusal.into_inner().is_some()), (ErrorKind::Unsupported, true));
    Some(text)
}

#[test]
fn paging_that_a_connection_cannot_use_is_no_feature() {
    use sys::{IBV_ODP_SUPPORT_READ, IBV_ODP_SUPPORT_RECV, IBV_ODP_SUPPORT_SEND, IBV_ODP_SUPPORT_WRITE};
    for lacking in [IBV_ODP_SUPPORT_SEND, IBV_ODP_SUPPORT_RECV, IBV_ODP_SUPPORT_WRITE, IBV_ODP_SUPPORT_READ] {
        scripted(|| {
            set("unpaged", lacking);
            assert!(!domain().context().capabilities().has(Features::ON_DEMAND_PAGING));
            assert_refused(paged(&domain()), ErrorKind::Unsupported);
        });
    }
}

#[test]
fn atomics_and_shared_receives_need_paging_of_their_own() {
    for lacking in [0, sys::IBV_ODP_SUPPORT_ATOMIC, sys::IBV_ODP_SUPPORT_SRQ_RECV] {
        scripted(|| {
            set("unpaged", lacking);
            let rig = Rig::new();
            let ((mut qp, _), buffer) = (rig.pair(PostingPath::Classic), || paged(&rig.domain).unwrap());
            for refusal in [
                refused(buffer().expose(Atomic)),
                refused(qp.lend(buffer(), Atomic)),
                refused(qp.post(FetchAdd::new(buffer(), remote(8), 1))),
            ] {
                let names_it = refusal.map(|text| text.contains("paging for atomic operations"));
                assert_eq!(names_it, (lacking == sys::IBV_ODP_SUPPORT_ATOMIC).then_some(true));
            }
            let shared = SharedReceiveQueue::new(&rig.domain, 2).unwrap();
            let refusal = refused(shared.post(Receive::new(buffer())));
            assert_eq!(refusal.is_some(), lacking == sys::IBV_ODP_SUPPORT_SRQ_RECV);

            shared.post(Receive::new(rig.empty())).unwrap();
            qp.post(FetchAdd::new(rig.empty(), remote(8), 1)).unwrap();
            qp.post_receive(Receive::new(buffer())).unwrap();
            assert_eq!(refused(buffer().expose(ReadWrite)), None);
        });
    }
}

#[test]
fn datagrams_need_paging_of_their_own() {
    for lacking in [0, sys::IBV_ODP_SUPPORT_SEND] {
        scripted(|| {
            set("unpaged_datagrams", lacking);
            let rig = Rig::new();
            let (mut qp, buffer) =
                (rig.builder().build_connectionless().unwrap(), || paged(&rig.domain).unwrap());
            let (address, frozen) = (qp.address(&peer()).unwrap(), buffer().freeze());
            assert_eq!(refused(qp.post(Datagram::new(buffer(), &address))).is_some(), lacking != 0);
            assert_eq!(qp.post(Datagram::new(&frozen, &address)).is_err(), lacking != 0);
            let refusal = refused(qp.post_receive(Receive::new(buffer()))).unwrap();
            assert!(refusal.contains("paging for receiving datagrams"), "{refusal}");
        });
    }
}
