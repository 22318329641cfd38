//! Each inline function in Rust does what the header's does, on objects whose entry points only record.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ptr::null_mut;

use safe_rdma::sys::{self, *};

use crate::bindings as ours;

/// More words than any C object has.
const WORDS: usize = 256;

thread_local! {
    /// For each call, the word that held the entry point, and the low halves of the argument registers.
    static CALLS: RefCell<Vec<(usize, Vec<u32>)>> = const { RefCell::new(Vec::new()) };
    /// What every entry point returns.
    static ANSWER: Cell<usize> = const { Cell::new(0) };
}

/// Stands in for any entry point: all take at most six integers or pointers, which travel in registers.
extern "C" fn record<const ROW: usize, const COLUMN: usize>(
    a: u32,
    b: u32,
    c: u32,
    d: u32,
    e: u32,
    f: u32,
) -> usize {
    CALLS.with_borrow_mut(|calls| calls.push((16 * ROW + COLUMN, vec![a, b, c, d, e, f])));
    ANSWER.get()
}

/// An object with a different recorder in each word.
fn object<T>() -> *mut T {
    macro_rules! recorders {
        ($($number:literal)*) => { recorders!([$($number)*] [$($number)*]) };
        ([$($row:literal)*] $columns:tt) => { [$(recorders!(row $row $columns)),*] };
        (row $row:literal [$($column:literal)*]) => { [$(record::<$row, $column> as *const ()),*] };
    }
    assert!(size_of::<T>() <= 8 * WORDS);
    Box::into_raw(Box::new(recorders!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15))).cast()
}

/// An object that belongs to `context`, of a type whose first field says so.
fn child<T>(context: *mut ibv_context) -> *mut T {
    let child = object::<*mut ibv_context>();
    // SAFETY: the object was just made.
    unsafe { *child = context };
    child.cast()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Provider {
    Whole,
    /// Its context has no `verbs_context` around it.
    NotExtended,
    /// Its `verbs_context` ends after this many extensions.
    Older(usize),
    /// Its extensions are null.
    Empty,
}

fn context(provider: Provider) -> *mut ibv_context {
    let all = object::<verbs_context>();
    let front = std::mem::offset_of!(verbs_context, sz);
    // SAFETY: the object was just made.
    unsafe {
        (*all).context.abi_compat = if provider == Provider::NotExtended { 0 } else { usize::MAX } as _;
        (*all).sz = size_of::<verbs_context>();
        match provider {
            Provider::Older(count) => (*all).sz -= front - 8 * count,
            Provider::Empty => {
                all.cast::<u8>().write_bytes(0, front);
                (*all).context.ops.alloc_mw = None;
            }
            Provider::Whole | Provider::NotExtended => {}
        }
        // What libibverbs' own functions call.
        (*all).priv_ = object();
        &raw mut (*all).context
    }
}

/// The result, `errno` and the recorded calls of `call`, whose entry point takes `arguments`.
fn observe<T: std::fmt::Debug>(arguments: usize, call: impl FnOnce() -> T) -> String {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = 0 };
    let result = call();
    let errno = std::io::Error::last_os_error().raw_os_error();
    let mut calls = CALLS.take();
    calls.iter_mut().for_each(|(_, registers)| registers.truncate(arguments));
    format!("{result:?}, errno {errno:?}, calls {calls:x?}")
}

/// Makes each call in C and in Rust, and notes its name in `$seen`. `+ 1` says that the entry point gets
/// one more argument, a struct's size, which is compared if the headers' struct has not grown. `- 1` says
/// that libibverbs replaces the last argument with an address on its stack.
macro_rules! same {
    ($seen:ident: $($name:ident($($argument:expr),*) $(- $fewer:literal)? $(+ $more:expr)?;)*) => {$({
        let count = [$(stringify!($argument)),*].len() $(- $fewer)? $(+ $more)?;
        // SAFETY: the arguments point at objects of this file, which are large enough for any type.
        let in_c = observe(count, || unsafe { sys::$name($($argument as _),*) });
        // SAFETY: as above.
        let in_rust = observe(count, || unsafe { ours::$name($($argument as _),*) });
        assert_eq!(in_rust, in_c, stringify!($name));
        $seen.insert(stringify!($name));
    })*};
}

type Seen = BTreeSet<&'static str>;
type Any = *mut u8;

fn entry_points_of_objects(seen: &mut Seen) {
    let (it, p, q): (Any, Any, Any) = (child(context(Provider::Whole)), object(), object());
    same! { seen:
        ibv_wr_start(it); ibv_wr_complete(it); ibv_wr_abort(it);
        ibv_wr_atomic_cmp_swp(it, 1, 2, 3, 4); ibv_wr_atomic_fetch_add(it, 1, 2, 3); ibv_wr_atomic_write(it, 1, 2, p);
        ibv_wr_bind_mw(it, p, 1, q); ibv_wr_local_inv(it, 1);
        ibv_wr_rdma_read(it, 1, 2); ibv_wr_rdma_write(it, 1, 2); ibv_wr_rdma_write_imm(it, 1, 2, 3);
        ibv_wr_send(it); ibv_wr_send_imm(it, 1); ibv_wr_send_inv(it, 1); ibv_wr_send_tso(it, p, 1, 2);
        ibv_wr_set_ud_addr(it, p, 1, 2); ibv_wr_set_xrc_srqn(it, 1);
        ibv_wr_set_inline_data(it, p, 1); ibv_wr_set_inline_data_list(it, 1, p);
        ibv_wr_set_sge(it, 1, 2, 3); ibv_wr_set_sge_list(it, 1, p);

        ibv_start_poll(it, p); ibv_next_poll(it); ibv_end_poll(it);
        ibv_wc_read_opcode(it); ibv_wc_read_vendor_err(it); ibv_wc_read_byte_len(it); ibv_wc_read_imm_data(it);
        ibv_wc_read_invalidated_rkey(it); ibv_wc_read_qp_num(it); ibv_wc_read_src_qp(it); ibv_wc_read_wc_flags(it);
        ibv_wc_read_slid(it); ibv_wc_read_sl(it); ibv_wc_read_dlid_path_bits(it); ibv_wc_read_completion_ts(it);
        ibv_wc_read_completion_wallclock_ns(it); ibv_wc_read_cvlan(it); ibv_wc_read_flow_tag(it);
        ibv_wc_read_tm_info(it, p);

        ibv_poll_cq(it, 1, p); ibv_req_notify_cq(it, 0); ibv_req_notify_cq(it, 1);
        ibv_post_send(it, p, q); ibv_post_recv(it, p, q); ibv_post_srq_recv(it, p, q); ibv_post_wq_recv(it, p, q);
        ibv_dealloc_mw(it); ibv_close_xrcd(it); ibv_memcpy_to_dm(it, 1, p, 2); ibv_memcpy_from_dm(p, it, 1, 2);
        ibv_cq_ex_to_cq(it); rdma_get_local_addr(it); rdma_get_peer_addr(it);
    }
}

fn extensions(seen: &mut Seen, provider: Provider) {
    let context = context(provider);
    let (it, p, q): (Any, Any, Any) = (child(context), object(), object());
    let (flow, qp, srq) =
        (object::<ibv_flow>(), object::<ibv_qp_init_attr_ex>(), object::<ibv_srq_init_attr_ex>());
    // SAFETY: the objects were just made. With these masks, no call goes on to libibverbs.
    unsafe { ((*flow).context, (*qp).comp_mask, (*srq).comp_mask) = (context, u32::MAX, u32::MAX) };
    same! { seen:
        ibv_query_rt_values_ex(context, p); ibv_alloc_td(context, p); ibv_dealloc_td(it);
        ibv_alloc_parent_domain(context, p); ibv_open_xrcd(context, p);
        ibv_advise_mr(it, 1, 2, p, 3); ibv_alloc_null_mr(it); ibv_alloc_mw(it, 2);
        ibv_alloc_dm(context, p); ibv_free_dm(it); ibv_reg_dm_mr(it, p, 1, 2, 3);
        ibv_create_cq_ex(context, p); ibv_modify_cq(it, p);
        ibv_create_srq_ex(context, srq); ibv_get_srq_num(it, p); ibv_post_srq_ops(it, p, q);
        ibv_create_qp_ex(context, qp); ibv_open_qp(context, p); ibv_modify_qp_rate_limit(it, p);
        ibv_create_wq(context, p); ibv_modify_wq(it, p); ibv_destroy_wq(it);
        ibv_create_rwq_ind_table(context, p); ibv_destroy_rwq_ind_table(it);
        ibv_create_flow(it, p); ibv_destroy_flow(flow);
        ibv_create_flow_action_esp(context, p); ibv_modify_flow_action_esp(it, p); ibv_destroy_flow_action(it);
        ibv_create_counters(context, p); ibv_destroy_counters(it);
        ibv_attach_counters_point_flow(it, p, q); ibv_read_counters(it, p, 1, 2);
    }
}

fn queries(seen: &mut Seen) {
    let (context, out) = (context(Provider::Whole), object::<u8>());
    let port = usize::from(size_of::<ibv_port_attr>() == size_of::<ours::ibv_port_attr>());
    let device = usize::from(size_of::<ibv_device_attr_ex>() == size_of::<ours::ibv_device_attr_ex>());
    let (plain, unknown) = (&raw const *Box::leak(Box::new(0_u32)), &raw const *Box::leak(Box::new(1_u32)));
    same! { seen:
        ___ibv_query_port(context, 1, out) + port;
        ibv_query_device_ex(context, null_mut::<u8>(), out) + device;
        ibv_query_device_ex(context, plain, out) + device;
        ibv_query_device_ex(context, unknown, out);
    }
}

/// The cases in which an inline function goes on to an older function of libibverbs.
fn older_calls(seen: &mut Seen) {
    let (whole, empty, out) = (context(Provider::Whole), context(Provider::Empty), object::<u8>());
    let (qp, srq) = (object::<ibv_qp_init_attr_ex>(), object::<ibv_srq_init_attr_ex>());
    // SAFETY: the objects were just made.
    unsafe { ((*qp).comp_mask, (*qp).pd, (*srq).pd) = (IBV_QP_INIT_ATTR_PD, child(whole), child(whole)) };
    same! { seen:
        ibv_create_qp_ex(whole, qp); ___ibv_query_port(empty, 1, out) - 1;
        ibv_query_device_ex(empty, null_mut::<u8>(), out);
    }
    for mask in 0..8 {
        for kind in [IBV_SRQT_BASIC, IBV_SRQT_XRC] {
            // SAFETY: the object is live, and only this thread knows it.
            unsafe { ((*srq).comp_mask, (*srq).srq_type) = (mask, kind) };
            same! { seen: ibv_create_srq_ex(whole, srq); }
        }
    }
    for refusal in [libc::EOPNOTSUPP, libc::ENOSYS] {
        let answer = ANSWER.replace(refusal as usize);
        same! { seen: ibv_query_device_ex(whole, null_mut::<u8>(), out); }
        ANSWER.set(answer);
    }
}

fn binding_windows(seen: &mut Seen) {
    let (qp, bind) = (object::<ibv_qp>(), object::<ibv_mw_bind>());
    let (window, near, far) =
        (child::<ibv_mw>(context(Provider::Whole)), object::<ibv_mr>(), object::<ibv_mr>());
    for kind in [IBV_MW_TYPE_1, IBV_MW_TYPE_2] {
        for (mr, addr, length) in
            [(near, 1, 2), (far, 1, 2), (null_mut(), 0, 0), (null_mut(), 1, 0), (null_mut(), 0, 1)]
        {
            // SAFETY: the objects are live, and only this thread knows them.
            unsafe {
                ((*window).type_, (*near).pd, (*far).pd) = (kind, (*window).pd, null_mut());
                (*bind).bind_info = ibv_mw_bind_info { mr, addr, length, mw_access_flags: 0 };
            }
            same! { seen: ibv_bind_mw(qp, window, bind); }
        }
    }
}

fn arithmetic(seen: &mut Seen) {
    let mut random = fastrand::Rng::with_seed(1);
    for number in (0..1000).map(|_| random.u32(..)).chain([0, 0xff, u32::MAX]) {
        same! { seen:
            ibv_inc_rkey(number); ibv_flow_label_to_udp_sport(number); ibv_is_qpt_supported(number, number % 31);
        }
    }
}

#[test]
fn every_inline_function_does_what_the_headers_does() {
    let mut seen = Seen::new();
    // The answer is a work queue, since `ibv_create_wq` writes to what it gets.
    ANSWER.set(object::<ibv_wq>() as usize);
    entry_points_of_objects(&mut seen);
    let older = (0..=std::mem::offset_of!(ours::verbs_context, sz) / 8).map(Provider::Older);
    for provider in older.chain([Provider::Whole, Provider::NotExtended, Provider::Empty]) {
        extensions(&mut seen, provider);
    }
    queries(&mut seen);
    older_calls(&mut seen);
    binding_windows(&mut seen);
    arithmetic(&mut seen);

    // These two only call libibverbs, and `host_loading` tries them.
    seen.extend(["ibv_query_gid_ex", "ibv_query_gid_table"]);
    assert_eq!(seen, crate::declarations::inline_functions());
}

#[test]
fn a_new_work_queue_is_filled_in_as_in_c() {
    let (context, wanted) = (context(Provider::Whole), object::<ibv_wq_init_attr>());
    let (in_c, in_rust) = (object::<[usize; WORDS]>(), object::<[usize; WORDS]>());
    // SAFETY: the objects were just made, and each call gets one as its work queue.
    unsafe {
        (*wanted).wq_context = 7 as _;
        ANSWER.set(in_c as usize);
        sys::ibv_create_wq(context, wanted);
        ANSWER.set(in_rust as usize);
        ours::ibv_create_wq(context.cast(), wanted.cast());
        assert_eq!((*in_rust.cast::<ibv_wq>()).wq_context as usize, 7);
        assert_eq!(*in_rust, *in_c);
    }
}
