//! The feature `runtime-loading`, on hosts whose libraries are missing, old, newer or replaced.

mod libraries;

use std::ffi::CStr;
use std::ptr::null_mut;
use std::{fs, io};

use libraries::{Libraries, with_libraries};
use safe_rdma::cm::EventChannel;
use safe_rdma::net::Listener;
use safe_rdma::{Buffer, Context, Device, DeviceMemory, Error, ErrorKind, ProtectionDomain, sys};

fn is_mapped(library: &str) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(library)
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, parts: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "no '{part}' in: {error}");
    }
}

/// Asserts that a C call returns `$failure` and sets `errno` to `EOPNOTSUPP`.
macro_rules! assert_unsupported {
    ($call:expr, $failure:expr) => {
        // SAFETY: `errno` is this thread's own, and a function that is missing reads no argument.
        let result = unsafe {
            *libc::__errno_location() = 0;
            $call
        };
        assert_eq!((result, io::Error::last_os_error().raw_os_error()), ($failure, Some(libc::EOPNOTSUPP)));
    };
}

#[test]
fn each_library_is_loaded_by_its_first_use() {
    let test = || {
        assert!(!is_mapped("libibverbs") && !is_mapped("librdmacm"));
        // SAFETY: the function takes a number.
        assert_eq!(unsafe { sys::ibv_rate_to_mbps(sys::IBV_RATE_10_GBPS) }, 10_000);
        assert!(is_mapped("libibverbs") && !is_mapped("librdmacm"));
        // SAFETY: the function takes a number, and returns a constant string.
        let name = unsafe { CStr::from_ptr(sys::rdma_event_str(sys::RDMA_CM_EVENT_REJECTED)) };
        assert_eq!(name, c"RDMA_CM_EVENT_REJECTED");
        assert!(is_mapped("librdmacm"));
    };
    with_libraries(|_| {}, test);
}

#[test]
fn a_missing_libibverbs_is_no_device_and_names_its_packages() {
    let test = || {
        let errors = [
            Device::list().unwrap_err(),
            Context::open_default().unwrap_err(),
            Context::open("mlx5_0").unwrap_err(),
            EventChannel::new().unwrap_err(),
            Listener::bind("127.0.0.1:0").unwrap_err(),
        ];
        let parts = [
            "libibverbs.so.1: file too short",
            "libibverbs1 and ibverbs-providers (Debian",
            "libibverbs (Fedora",
        ];
        for error in errors {
            assert_says(&error, ErrorKind::NoDevice, &parts);
        }
        assert_unsupported!(sys::ibv_get_device_list(null_mut()), null_mut());
        assert_unsupported!(sys::rdma_listen(null_mut(), 1), -1);
        assert_unsupported!(CStr::from_ptr(sys::ibv_wc_status_str(0)), c"unknown");
    };
    with_libraries(|libraries| libraries.spoil("libibverbs.so.1"), test);
}

#[test]
fn a_library_that_is_installed_later_is_found() {
    let prepare = |libraries: &mut Libraries| {
        libraries.preload_null_device();
        libraries.spoil("libibverbs.so.1");
    };
    with_libraries(prepare, || {
        assert_eq!(Device::list().unwrap_err().kind(), ErrorKind::NoDevice);
        fs::remove_file(libraries::path("libibverbs.so.1")).unwrap();
        assert_eq!(Device::list().unwrap()[0].name(), "null0");
    });
}

#[test]
fn another_library_of_the_same_name_is_no_device() {
    with_libraries(
        |libraries| drop(libraries.build("libibverbs.so.1", "int unrelated;", "")),
        || {
            assert_says(
                &Device::list().unwrap_err(),
                ErrorKind::NoDevice,
                &["no ibv_get_device_list@IBVERBS_1.1"],
            )
        },
    );
}

#[test]
fn a_lack_of_descriptors_is_not_taken_for_a_missing_library() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let test = || {
        let before = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..before }).unwrap();
        let error = Device::list().unwrap_err();
        setrlimit(Resource::Nofile, before).unwrap();
        assert_says(&error, ErrorKind::OutOfResources, &["file descriptors"]);
    };
    with_libraries(|_| {}, test);
}

#[test]
fn a_missing_librdmacm_leaves_plain_verbs_working() {
    let prepare = |libraries: &mut Libraries| {
        libraries.preload_null_device();
        libraries.spoil("librdmacm.so.1");
    };
    with_libraries(prepare, || {
        let parts = ["librdmacm.so.1: file too short", "librdmacm1 (Debian", "librdmacm (Fedora"];
        assert_says(&EventChannel::new().unwrap_err(), ErrorKind::NoDevice, &parts);
        assert_says(&Listener::bind("127.0.0.1:0").unwrap_err(), ErrorKind::NoDevice, &parts);

        let context = Context::open("null0").unwrap();
        assert_eq!(context.port(1).unwrap().gids().unwrap().len(), 1);
        Buffer::with_capacity(&ProtectionDomain::new(&context).unwrap(), 64).unwrap();
        let mut entry = sys::ibv_gid_entry::default();
        // SAFETY: the context is live, and there is room for one entry.
        assert_eq!(unsafe { sys::ibv_query_gid_table(context.as_raw(), &mut entry, 1, 0) }, 1);
        assert_eq!(entry.port_num, 1);
    });
}

#[test]
fn a_call_that_an_old_library_lacks_is_unsupported_and_blames_the_library() {
    let test = || {
        let context = Context::open("null0").unwrap();
        let domain = ProtectionDomain::new(&context).unwrap();
        let file = fs::File::open("/dev/null").unwrap();
        let queue = safe_rdma::CompletionQueue::new(&context, 256).unwrap();
        let pair = safe_rdma::QueuePair::builder(&domain).completion_queue(&queue).build();
        let errors = [
            ("_ibv_query_gid_ex", context.port(1).unwrap().gids().unwrap_err()),
            ("_ibv_query_gid_ex", pair.and_then(|pair| pair.endpoint()).unwrap_err()),
            ("ibv_reg_mr_iova2", Buffer::with_capacity(&domain, 64).unwrap_err()),
            ("ibv_reg_dmabuf_mr", DeviceMemory::new(&domain, &file, 0, 4096).unwrap_err()),
        ];
        for (function, error) in errors {
            assert_says(
                &error,
                ErrorKind::Unsupported,
                &["libibverbs is too old", function, "newer rdma-core"],
            );
            assert_eq!(error.errno(), Some(libc::EOPNOTSUPP));
        }

        assert_unsupported!(sys::ibv_import_pd(null_mut(), 0), null_mut());
        assert_unsupported!(sys::ibv_query_ece(null_mut(), null_mut()), libc::EOPNOTSUPP);
        assert_unsupported!(sys::ibv_get_device_index(null_mut()), -1);
        assert_unsupported!(
            sys::ibv_query_gid_table(null_mut(), null_mut(), 0, 0),
            -libc::EOPNOTSUPP as isize
        );
        // Any other answer would promise the order.
        assert_unsupported!(sys::ibv_query_qp_data_in_order(null_mut(), 0, 0), 0);
    };
    with_libraries(|libraries| libraries.verbs_up_to(7), test);
}

#[test]
fn a_function_is_taken_at_the_version_of_our_signature() {
    const SOURCE: &str = r#"
        void ibv_get_device_list(void) {}
        int older(void) { return 1; }
        int ours(void) { return 2; }
        int newer(void) { return 3; }
        __asm__(".symver older, ibv_fork_init@IBVERBS_1.0");
        __asm__(".symver ours, ibv_fork_init@IBVERBS_1.1");
        __asm__(".symver newer, ibv_fork_init@@IBVERBS_2.0");"#;
    const VERSIONS: &str = "IBVERBS_1.0 {}; IBVERBS_1.1 { ibv_get_device_list; }; IBVERBS_2.0 {};";
    with_libraries(
        |libraries| drop(libraries.build("libibverbs.so.1", SOURCE, VERSIONS)),
        // SAFETY: the function takes nothing.
        || assert_eq!(unsafe { sys::ibv_fork_init() }, 2),
    );
}

#[test]
fn a_preloaded_library_comes_first_and_can_pass_calls_on() {
    const SOURCE: &str = r#"
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int ibv_rate_to_mbps(int rate) { return 1 + ((int (*)(int))dlsym(RTLD_NEXT, "ibv_rate_to_mbps"))(rate); }"#;
    with_libraries(
        |libraries| libraries.preload(SOURCE),
        // SAFETY: the function takes a number.
        || assert_eq!(unsafe { sys::ibv_rate_to_mbps(sys::IBV_RATE_10_GBPS) }, 10_001),
    );
}
