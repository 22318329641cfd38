//! The `hello` example, as an ordinary user runs it.

use std::process::{Command, Output};

fn hello(address: &str) -> Output {
    let line =
        format!("prlimit --memlock=8388608 setpriv --reuid 1000 --regid 1000 --clear-groups hello {address}");
    Command::new("sh").args(["-c", &line]).output().unwrap()
}

#[test]
fn it_greets_on_any_rdma_address() {
    for address in ["", "192.0.2.2", "node1", "2001:db8::1"] {
        let output = hello(address);
        assert!(output.status.success() && output.stdout == b"hello, world\n", "{address}: {output:?}");
    }
}

#[test]
fn an_address_without_rdma_is_answered_with_those_that_work() {
    for address in ["127.0.0.1", "192.0.2.77"] {
        let output = hello(address);
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && text.contains("192.0.2.1 (net0)"),
            "{address}: {output:?}"
        );
    }
}
