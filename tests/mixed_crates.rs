//! A program that is half on `rdma-sys` and half on this crate.

mod common;

use std::time::Instant;
use std::{mem, ptr};

use common::*;
use rdma_sys as c;
use safe_rdma::*;

/// The part that has not moved over: a datagram queue pair, with a completion queue of its own.
struct Old {
    qp: *mut c::ibv_qp,
    queue: *mut c::ibv_cq,
}

impl Old {
    /// # Safety
    /// `domain` outlives the result.
    unsafe fn new(domain: *mut c::ibv_pd) -> Self {
        use c::ibv_qp_attr_mask as Mask;
        use c::ibv_qp_state::*;
        // SAFETY: the domain is live, and zeroes are valid in both structs.
        unsafe {
            let queue = c::ibv_create_cq((*domain).context, 4, ptr::null_mut(), ptr::null_mut(), 0);
            let mut wanted: c::ibv_qp_init_attr = mem::zeroed();
            (wanted.send_cq, wanted.recv_cq, wanted.qp_type) = (queue, queue, c::ibv_qp_type::IBV_QPT_UD);
            (wanted.cap.max_send_wr, wanted.cap.max_send_sge) = (1, 1);
            let qp = c::ibv_create_qp(domain, &mut wanted);
            assert!(!qp.is_null());
            let mut to: c::ibv_qp_attr = mem::zeroed();
            (to.port_num, to.qkey) = (1, 0x1111_1111);
            for (state, mask) in [
                (IBV_QPS_INIT, (Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY).0),
                (IBV_QPS_RTR, 0),
                (IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN.0),
            ] {
                to.qp_state = state;
                assert_eq!(c::ibv_modify_qp(qp, &mut to, (mask | Mask::IBV_QP_STATE.0) as i32), 0);
            }
            Self { qp, queue }
        }
    }

    /// Sends our memory to our address, and waits until that is over.
    fn send(&self, bytes: &Frozen, address: &AddressHandle, to: &Endpoint) {
        // SAFETY: every object is live, and the bytes stay borrowed until the completion.
        unsafe {
            let lkey = (*bytes.as_rdma_sys()).lkey;
            let mut segment =
                c::ibv_sge { addr: bytes.as_ptr().addr() as u64, length: bytes.len() as u32, lkey };
            let mut request: c::ibv_send_wr = mem::zeroed();
            (request.sg_list, request.num_sge) = (&mut segment, 1);
            request.opcode = c::ibv_wr_opcode::IBV_WR_SEND;
            request.send_flags = c::ibv_send_flags::IBV_SEND_SIGNALED.0;
            request.wr.ud =
                c::ud_t { ah: address.as_rdma_sys(), remote_qpn: to.number(), remote_qkey: to.queue_key() };
            assert_eq!(c::ibv_post_send(self.qp, &mut request, &mut ptr::null_mut()), 0);
            let (mut completion, start) = (mem::zeroed::<c::ibv_wc>(), Instant::now());
            while c::ibv_poll_cq(self.queue, 1, &mut completion) == 0 {
                assert!(start.elapsed() < PATIENCE);
            }
            assert_eq!(completion.status, c::ibv_wc_status::IBV_WC_SUCCESS);
        }
    }
}

impl Drop for Old {
    fn drop(&mut self) {
        // SAFETY: both are live, and this is their last use.
        unsafe { assert_eq!((c::ibv_destroy_qp(self.qp), c::ibv_destroy_cq(self.queue)), (0, 0)) };
    }
}

/// Sends from a queue pair of `rdma-sys` to one of ours, both in `domain`.
fn exchange(domain: &ProtectionDomain<'_>) {
    // SAFETY: the domain is borrowed for longer than `old` lives.
    let old = unsafe { Old::new(domain.as_rdma_sys()) };
    let mut ours = QueuePair::builder(domain).build_connectionless().unwrap();
    ours.post_receive(Receive::new(Buffer::with_capacity(domain, 1000).unwrap())).unwrap();
    let (bytes, endpoint) = (Frozen::from_owner(domain, pattern(1, 1000)).unwrap(), ours.endpoint().unwrap());
    old.send(&bytes, &ours.address(&endpoint).unwrap(), &endpoint);
    let done = ours.wait(PATIENCE).unwrap();
    // SAFETY: both queue pairs are live.
    let numbers = unsafe { ((*old.qp).qp_num, (*ours.as_rdma_sys()).qp_num) };
    assert_eq!((done.sender().unwrap().number(), ours.number()), numbers);
    assert_eq!(done.finish().unwrap()[..], bytes[..]);
}

#[test]
fn old_code_works_in_our_domain() {
    exchange(&near().domain());
}

#[test]
fn we_work_in_an_old_domain_and_then_close_it() {
    alone(|| {
        let (other, before) = (Context::open(&far().device).unwrap(), descriptors());
        // SAFETY: the list is used before it is freed, and each object is given up once.
        unsafe {
            let list = c::ibv_get_device_list(ptr::null_mut());
            let raw_context = c::ibv_open_device(*list);
            c::ibv_free_device_list(list);
            let raw_domain = c::ibv_alloc_pd(raw_context);

            assert!(Context::from_rdma_sys(ptr::null_mut()).unwrap_err().reason().contains("null"));
            let error = ProtectionDomain::from_rdma_sys(&other, raw_domain).unwrap_err();
            assert!(error.reason().contains("another context"));

            let context = Context::from_rdma_sys(raw_context).unwrap();
            let domain = ProtectionDomain::from_rdma_sys(&context, raw_domain).unwrap();
            assert_eq!(
                (context.device().as_rdma_sys(), domain.as_rdma_sys()),
                ((*raw_context).device, raw_domain)
            );
            exchange(&domain);
        }
        assert_eq!(descriptors(), before);
    });
}
