//! The program, as a user runs it.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::{Server, any_port, assert_fails, content, eventually, get, put};
use crate::testbed::near;
use crate::wire::{CHUNK, MOST_NAME, MOST_SIZE, PAGE};

const MIB: usize = 1 << 20;

/// Puts and gets `size` bytes. No two mebibytes of them are alike.
fn round_trip(server: &Server, size: usize) {
    let parts = || (0..size).step_by(MIB).map(|start| content(start as u64, MIB.min(size - start)));
    let mut file = File::create(server.path("in")).unwrap();
    parts().for_each(|part| file.write_all(&part).unwrap());
    server.succeeds("put", &["name", "in"]);
    server.succeeds("get", &["name", "out"]);
    let mut out = File::open(server.path("out")).unwrap();
    assert_eq!(out.metadata().unwrap().len(), size as u64);
    for part in parts() {
        let mut found = vec![0; part.len()];
        out.read_exact(&mut found).unwrap();
        assert!(found == part, "an object of {size} bytes has changed");
    }
}

#[test]
fn objects_come_back_identical_and_memory_does_not_grow_with_them() {
    let server = Server::start(&[]);
    [4097, 1, 0, CHUNK, CHUNK + 1].into_iter().for_each(|size| round_trip(&server, size));
    let [small, large] = [10 * MIB, 100 * MIB].map(|size| {
        let server = Server::start(&[]);
        round_trip(&server, size);
        server.status("VmHWM:", false)
    });
    println!("peak memory: {small} KiB for 10 MiB, {large} KiB for 100 MiB");
    assert!(large * 100 <= small * 120);
}

#[tokio::test]
async fn any_name_is_only_a_name() {
    let server = Server::start(&[]);
    let (client, longest) = (server.client().await, "n".repeat(MOST_NAME));
    let mut names = [
        "../x",
        "/",
        ".",
        "..",
        " a b ",
        "a\nb\x1b[2J",
        "\0",
        "größe\u{202e}",
        "Case",
        "case",
        "-x",
        &longest,
    ];
    for name in names {
        put(&client, name, name.as_bytes()).await.unwrap();
    }
    for name in names {
        assert_eq!(get(&client, name).await.unwrap(), name.as_bytes());
    }
    assert_eq!((server.files("."), server.files("data")), (vec!["data".into()], vec!["objects".into()]));

    names.sort();
    let listed = server.succeeds("list", &[]);
    assert_eq!(listed, names.map(|name| format!("{:12} {name:?}\n", name.len())).concat());
    assert!(listed.contains(r#" "a\nb\u{1b}[2J""#) && listed.contains(r#" "größe\u{202e}""#));

    server.succeeds("delete", &["--", "-x"]);
    client.delete("case").await.unwrap();
    assert_eq!(get(&client, "Case").await.unwrap(), b"Case");
    server.fails("delete", &["case"], "cannot delete \"case\": there is no such object");
    server.fails("get", &["\x1b", "out"], r#"cannot get "\u{1b}": there is no such object"#);
}

#[test]
fn a_long_list_comes_in_pages() {
    let server = Server::start(&[]);
    assert_eq!(server.succeeds("list", &[]), "");
    let names: Vec<_> = (0..=PAGE).map(|index| format!("{index:0MOST_NAME$}")).collect();
    for name in &names {
        File::create(server.path("data/objects").join(hex::encode(name))).unwrap();
    }
    let expected: String = names.iter().map(|name| format!("     damaged {name:?}\n")).collect();
    assert!(server.succeeds("list", &[]) == expected);
}

#[test]
fn damage_is_reported_and_a_failed_get_changes_nothing() {
    let server = Server::start(&[]);
    fs::write(server.path("in"), content(1, 3 * CHUNK)).unwrap();
    fs::write(server.path("old"), "precious").unwrap();
    server.succeeds("put", &["a", "in"]);
    let file = File::options().write(true).open(server.path("data/objects/61")).unwrap();
    file.write_all_at(b"rot", 2 * CHUNK as u64 + 9).unwrap();
    for target in ["old", "new"] {
        server.fails("get", &["a", target], "it is damaged: the chunk at byte 524288 fails its checksum");
    }
    file.set_len(CHUNK as u64).unwrap();
    server.fails("get", &["a", "old"], "it is damaged");
    assert_eq!(server.succeeds("list", &[]), "     damaged \"a\"\n");
    assert_eq!(server.files("."), ["data", "in", "old"]);
    assert_eq!(fs::read(server.path("old")).unwrap(), b"precious");
}

#[test]
fn a_get_follows_a_link_and_keeps_permissions() {
    let server = Server::start(&[]);
    fs::write(server.path("in"), "new").unwrap();
    fs::write(server.path("old"), "longer and old").unwrap();
    fs::set_permissions(server.path("old"), Permissions::from_mode(0o660)).unwrap();
    symlink("old", server.path("link")).unwrap();
    server.succeeds("put", &["a", "in"]);
    server.succeeds("get", &["a", "link"]);
    assert_eq!(fs::read(server.path("old")).unwrap(), b"new");
    assert_eq!(fs::metadata(server.path("old")).unwrap().permissions().mode() & 0o777, 0o660);
}

#[test]
fn an_interrupted_transfer_leaves_nothing() {
    let server = Server::start(&[]);
    File::create(server.path("in")).unwrap().set_len(1 << 30).unwrap();
    let mut client = server.command("put", &["a", "in"]).spawn().unwrap();
    eventually(|| server.unfinished() == 1);
    client.kill().unwrap();
    client.wait().unwrap();
    eventually(|| server.files("data/objects").is_empty());

    File::create(server.path("in")).unwrap().set_len(8 << 20).unwrap();
    server.succeeds("put", &["a", "in"]);
    let client = server.command("get", &["a", "out"]).stderr(Stdio::piped()).spawn().unwrap();
    eventually(|| server.files(".").len() == 3);
    server.signal(Signal::STOP);
    kill_process(Pid::from_child(&client), Signal::INT).unwrap();
    assert_fails(&client.wait_with_output().unwrap(), "interrupted");
    assert_eq!(server.files("."), ["data", "in"]);
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_with_its_cause() {
    let server = Server::start(&["--max-connections", "2"]);
    File::create(server.path("huge")).unwrap().set_len(MOST_SIZE + 1).unwrap();
    server.fails("put", &["a", "huge"], "an object has at most 64 GiB");
    server.fails("put", &[&"n".repeat(128), "huge"], "a name has 1 to 127 bytes, and this one has 128");
    server.fails("get", &["", "out"], "a name has 1 to 127 bytes, and this one has 0");
    server.fails("put", &["a", "absent"], "cannot read \"absent\": No such file");
    server.fails("put", &["a", "data"], "not a regular file");
    server.fails("put", &["a", "/proc/self/status"], "it has more than the 0 bytes that it reported");
    server.fails("get", &["a", "data"], "not a regular file");
    assert!(server.files("data/objects").is_empty());

    let mut second = Command::new("object_store");
    second.args(["serve", "--listen", &any_port()]).arg(server.path("data"));
    assert_fails(&second.output().unwrap(), "another server is using it");

    let _clients = (server.client().await, server.client().await);
    server.fails("list", &[], "the server is at its limit of 2 connections");
}

#[test]
fn it_serves_over_ipv6() {
    let mut server = Server::start(&[]);
    server.restart(&format!("[{}]:0", near().ipv6));
    round_trip(&server, 5000);
}

#[test]
fn bench_prints_its_figures_and_removes_its_object() {
    let server = Server::start(&[]);
    let report = server.succeeds("bench", &["--size", "1MiB", "--rounds", "1", "--requests", "3", "--json"]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!((report["version"].as_u64(), report["size"].as_u64()), (Some(1), Some(1 << 20)));
    for figure in ["request_us", "small_get_us", "put_mib_per_s", "get_mib_per_s"] {
        assert!(report[figure].as_f64().unwrap() > 0.0);
    }
    assert!(server.files("data/objects").is_empty());
}
