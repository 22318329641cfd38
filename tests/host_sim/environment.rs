//! `SAFE_RDMA_SIM`, which a process reads once.

use std::env;
use std::process::Command;

use crate::*;

/// Runs `test` in a process of its own, with `SAFE_RDMA_SIM` set to `value`.
pub fn with_variable(value: &str, test: impl FnOnce()) {
    if env::var("SAFE_RDMA_SIM").is_ok_and(|own| own == value) {
        return test();
    }
    let name = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", &name]).env("SAFE_RDMA_SIM", value).output().unwrap();
    contains(&String::from_utf8_lossy(&output.stdout), &["ok. 1 passed"]);
}

#[test]
fn a_profile_gives_an_unchanged_program_two_adapters() {
    with_variable("ConnectX", || {
        let names: Vec<_> = Device::list().unwrap().iter().map(|device| device.name().to_owned()).collect();
        assert_eq!(names, ["sim0", "sim1"]);
        let listener = Listener::bind("0.0.0.0:7471").unwrap();
        let accepting = thread::spawn(move || listener.accept());
        let client = Connection::connect("192.0.2.2:7471").unwrap();
        let server = accepting.join().unwrap().unwrap();
        assert_eq!(server.peer_addr().ip().to_string(), "192.0.2.1");
        assert_eq!(lend_and_fill(&client, &server, b"hello").unwrap(), b"hello");

        // A test can break it too, and have a fabric of its own beside it.
        Fabric::from_environment().unwrap().unwrap().nodes()[1].kill();
        says(&client.receive().unwrap_err(), ErrorKind::ConnectionLost, &[]);
        let on_both = Listener::bind("0.0.0.0:7472").unwrap();
        Fabric::from_environment().unwrap().unwrap().nodes()[1].kill();
        says(&on_both.accept().unwrap_err(), ErrorKind::DeviceGone, &[]);
        Two::connectx().connections(&Options::new()).unwrap();
    });
}

#[test]
fn errors_list_the_simulated_hosts_devices_and_addresses() {
    with_variable("connectx-infiniband", || {
        says(&Context::open("mlx5_0").unwrap_err(), ErrorKind::NoDevice, &["sim0", "sim1"]);
        says(&Listener::bind("198.51.100.1:0").unwrap_err(), ErrorKind::AddressNotAvailable, &["192.0.2.1"]);
        says(&Connection::connect("127.0.0.1:7471").unwrap_err(), ErrorKind::NoDevice, &["192.0.2.1"]);
    });
}

#[test]
fn an_unknown_profile_lists_the_known_ones_whatever_the_first_call_is() {
    with_variable("mellanox", || {
        let errors = [
            Device::list().unwrap_err(),
            Context::open_default().unwrap_err(),
            Context::open("sim0").unwrap_err(),
            Listener::bind("127.0.0.1:0").unwrap_err(),
            Connection::connect("127.0.0.1:7471").unwrap_err(),
            Fabric::from_environment().unwrap_err(),
        ];
        for error in errors {
            says(&error, ErrorKind::InvalidInput, &["SAFE_RDMA_SIM", "mellanox", "connectx", "omni-path"]);
        }
    });
}

#[test]
fn an_empty_variable_is_none() {
    with_variable("", || assert!(Fabric::from_environment().unwrap().is_none()));
}
