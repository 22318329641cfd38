//! The examples `hello`, `replicate` and `move_blocks`, as an ordinary user runs them.

mod common;

use std::process::{Command, Output};

use common::*;

fn run(example: &str, address: &str) -> Output {
    // The guest's tests run as root.
    let user = if is_guest() { format!("prlimit --memlock=8388608 {AS_USER}") } else { String::new() };
    Command::new("sh").args(["-c", &format!("{user} {example} {address}")]).output().unwrap()
}

fn greets(address: &str) {
    let output = run("hello", address);
    assert!(output.status.success() && output.stdout == b"hello, world\n", "{address}: {output:?}");
}

fn replicates(address: &str) {
    let output = run("replicate", address);
    assert!(output.status.success(), "{address}: {output:?}");
    contains(
        &String::from_utf8_lossy(&output.stdout),
        &["restarting the replica", "writes are on both replicas"],
    );
}

#[test]
fn it_is_the_program_of_the_readme() {
    let (readme, example) = (include_str!("../README.md"), include_str!("../examples/hello.rs"));
    let (_, program) = example.split_once("\n\n").unwrap();
    assert!(readme.contains(&format!("```rust\n{program}```")), "README.md lacks:\n{program}");
}

#[test]
fn it_greets_on_any_rdma_address() {
    for address in [near().ipv4.to_string(), far().ipv4.to_string(), far().host.clone()] {
        greets(&address);
    }
}

#[test]
fn it_greets_over_ipv6() {
    greets(&near().ipv6.to_string());
}

#[test]
fn replicate_is_short_and_has_every_acknowledged_write_on_both_replicas() {
    assert!(include_str!("../examples/replicate.rs").lines().count() <= 150);
    replicates(&far().ipv4.to_string());
}

#[test]
fn move_blocks_is_short_and_verifies_what_it_has_pulled() {
    assert!(include_str!("../examples/move_blocks.rs").lines().count() <= 150);
    // A real host may have other adapters, which are not the tests' to use.
    let output = run("move_blocks", &format!("{} {}", near().ipv4, far().ipv4));
    assert!(output.status.success(), "{output:?}");
    contains(&String::from_utf8_lossy(&output.stdout), &["rail 0", "rail 1", "4096 blocks are right"]);
}

mod in_guest {
    use super::*;

    #[test]
    fn it_needs_no_address() {
        assert_guest();
        greets("");
        replicates("");
    }

    #[test]
    fn an_address_without_rdma_is_answered_with_those_that_work() {
        assert_guest();
        for address in ["127.0.0.1", ABSENT_NEIGHBOUR] {
            let output = run("hello", address);
            let text = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.code() == Some(1) && text.contains(&near().listed()),
                "{address}: {output:?}"
            );
        }
    }
}
