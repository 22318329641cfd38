//! The host runs out of descriptors or of disk, or its devices come and go.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use safe_rdma::ErrorKind;
use safe_rdma::net::Connection;

use crate::fixture::{Server, as_root, assert_fails, content, eventually};
use crate::wire::{self, CHUNK};

#[test]
fn a_lack_of_descriptors_costs_only_the_requests_that_meet_it() {
    let server = Server::start(&[]);
    let (used, mut refused) = (server.descriptors(), 0);
    let usual = server.limit_descriptors(used);
    // With each further descriptor, accepting fails at a later step, until it works.
    while let Err(error) = Connection::connect_with(&server.address, &wire::options()) {
        assert!(error.kind() == ErrorKind::Refused && refused < 20, "{error}");
        refused += 1;
        server.limit_descriptors(used + refused);
    }
    assert!(refused > 0);
    server.limit_descriptors(usual);
    server.succeeds("list", &[]);
}

#[test]
fn the_timeout_covers_connecting() {
    let server = Server::start(&[]);
    server.signal(Signal::STOP);
    // Without the flag it would wait 30 s, and the library by itself 10 s.
    let mut command = Command::new("timeout");
    command.args(["9", "object_store", "list", &server.address, "--timeout", "0.5"]);
    assert_fails(&command.output().unwrap(), "cannot connect to");
}

mod in_guest {
    use super::*;
    use crate::testbed::{assert_guest, near};

    /// Runs its script as root when it is dropped.
    struct Undo(String);

    impl Drop for Undo {
        fn drop(&mut self) {
            as_root(&self.0);
        }
    }

    fn small_disk(server: &Server, directory: &str) -> Undo {
        let path = server.path(directory);
        fs::create_dir_all(&path).unwrap();
        as_root(&format!("mount -t tmpfs -o size=64k,mode=777 small {}", path.display()));
        Undo(format!("umount -l {}", path.display()))
    }

    #[test]
    fn a_pool_beyond_the_locked_memory_limit_is_explained_to_the_client() {
        assert_guest();
        Server::start(&["--buffers", "64"]).fails("list", &[], "lock");
    }

    #[test]
    fn a_full_disk_is_named_as_the_clients_or_the_servers() {
        let server = Server::start(&[]);
        fs::write(server.path("file"), content(1, CHUNK)).unwrap();
        server.succeeds("put", &["a", "file"]);
        let _disks = [small_disk(&server, "small")];
        server.fails("get", &["a", "small/copy"], "the client's disk is full");
        let _objects = small_disk(&server, "data/objects");
        server.fails("put", &["b", "file"], "the server's disk is full");
        server.succeeds("list", &[]);
    }

    #[test]
    fn a_wildcard_server_serves_a_new_device_with_an_old_name_and_holds_up_no_removal() {
        // Dropped after the server, so that a failure cannot leave it waiting.
        let _links = Undo("ip link delete first; ip link delete second".into());
        let mut server = Server::start(&[]);
        server.restart("0.0.0.0:7001");
        let driver = near().device.trim_end_matches(char::is_numeric);
        let add = |link: &str, ip: &str| {
            as_root(&format!(
                "ip link add {link} up type dummy; ip address add {ip}/24 dev {link}
                 rdma link add spare type {driver} netdev {link}"
            ));
            format!("{ip}:7001")
        };
        let lists = |server: &Server| eventually(|| server.command("list", &[]).status().unwrap().success());
        server.address = add("first", "198.51.100.1");
        lists(&server);

        as_root("rdma dev set spare name renamed");
        server.address = add("second", "203.0.113.1");
        lists(&server);

        as_root("timeout -s KILL 20 sh -ec 'rdma link delete spare; rdma link delete renamed'");
        server.address = near().address(7001).to_string();
        server.succeeds("list", &[]);
    }
}
