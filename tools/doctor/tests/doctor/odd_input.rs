//! Odd files and wrong calls.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use safe_rdma::host::Host;

use crate::machine::{HCA, Machine, PCI, doctor, scratch};

fn paths_under(folder: &Path, paths: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        paths.push(entry.path());
        if entry.file_type().unwrap().is_dir() {
            paths_under(&entry.path(), paths);
        }
    }
}

#[test]
fn any_path_may_be_odd_and_the_snapshot_still_agrees() {
    let spoilers: [fn(&Path); 6] = [
        |_| (),
        |path| fs::write(path, b"\xff\xfe\0\x1b[2J 99999999999999999999999999999999999999999 \xc3").unwrap(),
        |path| fs::File::create(path).unwrap().set_len(1 << 32).unwrap(),
        |path| fs::create_dir(path).unwrap(),
        |path| symlink(path.file_name().unwrap(), path).unwrap(),
        |path| assert!(Command::new("mkfifo").arg(path).status().unwrap().success()),
    ];
    let (machine, mut paths) = (Machine::infiniband(), Vec::new());
    machine.port(1, "counters/link_downed=1");
    machine.fill("usr/lib64", "libibverbs.so.1=-rdmav34.so;libibverbs/libmlx4-rdmav34.so=");
    paths_under(machine.root(), &mut paths);
    assert!(paths.len() > 50);
    for path in paths {
        let (scratch, host) = (scratch(), machine.host());
        fs::rename(&path, scratch.path().join("original")).unwrap();
        for (index, spoil) in spoilers.iter().enumerate() {
            spoil(&path);
            let folder = scratch.path().join(index.to_string());
            host.snapshot(&folder).unwrap();
            let copy = Host::at(folder).unwrap();
            assert_eq!(
                (copy.adapters(), copy.findings()),
                (host.adapters(), host.findings()),
                "{path:?} {index}"
            );
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
        }
        fs::rename(scratch.path().join("original"), path).unwrap();
    }
    machine.gets("", &[]);
}

#[test]
fn an_unreadable_value_raises_no_alarm() {
    let host = Machine::infiniband();
    host.port(1, "rate=;pkeys/0=?;lid=;phys_state=;link_layer=").fill(HCA, "node_guid=;node_desc=");
    host.fill(PCI, "current_link_width=0").remove("proc/self").gets("", &[]);
    host.port(1, "link_layer=InfiniBand").put("proc/net/route", "garbage").gets("note no-ip-address", &[]);
    host.port(1, "state=").gets("", &[]);
}

#[test]
fn links_stay_inside_the_tree() {
    let (host, outside) = (Machine::roce(), Machine::bare());
    outside.put("text", "outside");
    let climb = Path::new(&"../".repeat(30)).join(outside.path("text").strip_prefix("/").unwrap());
    symlink(outside.path("text"), host.path(&format!("{HCA}/fw_ver"))).unwrap();
    symlink(climb, host.remove(&format!("{HCA}/node_desc")).path(&format!("{HCA}/node_desc"))).unwrap();
    symlink(format!("/{HCA}"), host.remove("sys/class/infiniband/hca0").path("sys/class/infiniband/hca0"))
        .unwrap();
    let adapter = &host.gets("", &[]).host().adapters()[0];
    assert_eq!((&adapter.firmware, &adapter.description, adapter.ports.len()), (&None, &None, 1));
    let copy = outside.path("copy");
    host.host().snapshot(&copy).unwrap();
    assert!(!copy.join(HCA).join("fw_ver").exists() && !copy.join(HCA).join("node_desc").exists());
}

#[test]
fn device_text_stays_text() {
    let host = Machine::infiniband();
    host.put(&format!("{HCA}/node_desc"), "\x1b[2J\nerror\u{9b} Mellanox Technologies");
    fs::rename(host.path("sys/class/net/ib1"), host.path("sys/class/net/a;$(b)")).unwrap();
    host.gets("warning no-ip-address, note default-node-description", &["dev 'a;$(b)'"]);
    let text = host.text();
    assert!(text.contains(r#""\u{1b}[2J\nerror\u{9b} Mellanox"#), "{text}");
    assert!(text.chars().all(|c| c == '\n' || !c.is_control()));
}

#[test]
fn draws_the_tree() {
    let expected = "\
hca0  provider mlx5, GUID 0x0002c90300000010, \"node1 hca0\"
├── PCIe 0000:07:00.0, 8 GT/s x16 (126 Gb/s)
└── port 1 ACTIVE  Ethernet, 25 Gb/s (1X EDR)
    ├── GID 2 fe80::2:c903:0:11, RoCE v2, eth1
    └── interface eth1 up, MTU 9000, 10.0.1.0/24

No problem found.
";
    assert_eq!(Machine::roce().text(), expected);
}

#[test]
fn a_wrong_call_exits_with_2_and_overwrites_nothing() {
    let (host, other) = (Machine::roce(), Machine::bare());
    other.put("rdma-doctor.snapshot", "rdma-doctor snapshot 2");
    for (output, says) in [
        (doctor(&[&"--fix"]), "--fix"),
        (doctor(&[&"--root", &host.path("none")]), "No such file"),
        (doctor(&[&"--root", &host.path("proc/net/route")]), "Not a directory"),
        (doctor(&[&"--root", &other.root()]), "format"),
        (doctor(&[&"--root", &host.root(), &"--snapshot", &other.root()]), "not empty"),
    ] {
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(says), "{output:?}");
    }
    assert_eq!(fs::read_dir(other.root()).unwrap().count(), 2);
}
