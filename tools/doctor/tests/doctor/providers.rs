//! Provider libraries that are missing, or present and of no use.

use std::fs;

use crate::machine::{Machine, PCI, scratch};

const LIB: &str = "usr/lib/x86_64-linux-gnu";
const ABI: &str = "sys/class/infiniband_verbs/uverbs0/abi_version";

/// A RoCE adapter on a host with rdma-core 44, and these of its providers.
fn host(driver: &str, providers: &[&str]) -> Machine {
    let host = Machine::adapter(driver, "rxe");
    host.ethernet_port(1).route("eth1", [10, 0, 1, 0]);
    host.put(&format!("{LIB}/libibverbs.so.1.14.44.0"), "\x7fELF\0private\0lib%s-rdmav34.so\0");
    host.link(&format!("{LIB}/libibverbs.so.1"), &format!("{LIB}/libibverbs.so.1.14.44.0"));
    for provider in providers {
        host.put(&format!("etc/libibverbs.d/{provider}.driver"), &format!("driver {provider}"));
        host.put(&format!("{LIB}/libibverbs/lib{provider}-rdmav34.so"), "");
    }
    host
}

#[test]
fn a_provider_needs_its_library_and_its_line() {
    let host = Machine::roce();
    host.put("usr/lib64/libibverbs/librxe-rdmav34.so", "")
        .gets("error provider-missing", &["mlx5", "apt install"]);
    host.put("usr/lib64/libibverbs/libmlx5-rdmav34.so", "").gets("", &[]);
    host.put("etc/libibverbs.d/mlx5.driver", "# driver mlx5")
        .gets("error provider-missing", &["echo driver mlx5"]);
    host.remove("etc/libibverbs.d").remove("usr").gets("error provider-missing", &["ibverbs-providers"]);
    Machine::adapter("mlx5_core.sf", "mlx4").gets("error provider-missing", &["mlx5"]);
}

#[test]
fn a_link_that_leads_nowhere_is_no_provider_except_in_a_snapshot_of_0_1_0() {
    let host = host("mlx5_core", &["mlx5"]);
    let provider = format!("{LIB}/libibverbs/libmlx5-rdmav34.so");
    host.remove(&provider).link(&provider, &format!("{LIB}/libmlx5.so.1.24.44.0"));
    host.gets("error provider-missing", &[]);
    // That version saved the providers' links, but neither their targets nor libibverbs.
    host.remove(&format!("{LIB}/libibverbs.so.1")).remove(&format!("{LIB}/libibverbs.so.1.14.44.0"));
    host.put("rdma-doctor.snapshot", "rdma-doctor snapshot 1").gets("", &[]);
}

#[test]
fn an_adapter_that_is_newer_than_the_providers() {
    host("ionic", &["mlx5"])
        .gets("error provider-missing", &["ionic", "release 61"])
        .is_not_told("apt install");
    let host = host("novel_en", &["mlx5"]);
    host.fill(PCI, "vendor=0x1234").gets("error provider-missing", &["novel_en"]);
    host.put("etc/libibverbs.d/other.driver", "driver other").gets("note provider-missing", &["may not"]);
    host.put("etc/libibverbs.d/novel.driver", "driver novel_re").gets("", &[]);
}

#[test]
fn a_provider_for_another_libibverbs() {
    let host = host("mlx5_core", &["mlx5", "mlx4", "rxe"]);
    let rename = |from: &str, to: &str| {
        fs::rename(host.path(&format!("{LIB}/{from}")), host.path(&format!("{LIB}/{to}")))
    };
    let stale =
        || host.gets("error provider-mismatch", &["libmlx5-rdmav25.so is for", "only libmlx5-rdmav34.so"]);
    host.gets("", &[]);
    rename("libibverbs/libmlx5-rdmav34.so", "libibverbs/libmlx5-rdmav25.so").unwrap();
    stale();
    assert!(host.host().listing_finding(Some("hca0")).unwrap().message.contains("another libibverbs"));
    // If libibverbs cannot be read, its name tells; if it is not found, the other providers do.
    host.put(&format!("{LIB}/libibverbs.so.1.14.44.0"), "").remove(&format!("{LIB}/libibverbs.so.1"));
    stale();
    rename("libibverbs.so.1.14.44.0", "libibverbs.so.1.8.28.0").unwrap();
    host.gets("", &[]).remove(&format!("{LIB}/libibverbs.so.1.8.28.0"));
    stale();
}

#[test]
fn a_provider_for_another_kernel_driver() {
    for (driver, provider, newest) in [("bnxt_en", "bnxt_re", 1), ("ice", "irdma", 5), ("qede", "qedr", 8)] {
        let host = host(driver, &[provider]);
        host.put(ABI, &newest.to_string()).gets("", &[]);
        host.put(ABI, "9").gets("error provider-mismatch", &[provider, "version 9", "modinfo"]);
    }
    host("qede", &["qedr"]).put(ABI, "7").gets("note provider-mismatch", &["only 8"]);
    host("cxgb4", &["cxgb4"]).put(ABI, "9").gets("", &[]);
}

#[test]
fn a_vendors_provider_serves_its_driver_once_nothing_hides_it() {
    let host = host("bnxt_en", &["bnxt_re"]);
    let packaged = format!("{LIB}/libibverbs/libbnxt_re-rdmav34.so");
    host.put(ABI, "6").put("usr/local/lib/libbnxt_re-rdmav34.so", "");
    host.gets("error provider-mismatch", &[&format!("sudo mv /{packaged} /{packaged}.off")]);
    fs::rename(host.path(&packaged), host.path(&format!("{packaged}.off"))).unwrap();
    host.gets("", &[]);
    host.link(&packaged, "usr/local/lib/libbnxt_re-rdmav34.so").gets("", &[]);
    host.remove(&packaged)
        .put(&packaged, "")
        .put("etc/libibverbs.d/bnxt_re.driver", "driver /usr/local/lib/libbnxt_re");
    host.gets("", &[]);
}

#[test]
fn a_snapshot_keeps_only_what_it_needs_of_the_libraries() {
    let (host, copy) = (host("mlx5_core", &["mlx5"]), scratch());
    host.put(&format!("{LIB}/libprivate.so"), "").host().snapshot(copy.path()).unwrap();
    assert_eq!(fs::read_to_string(copy.path().join(LIB).join("libibverbs.so.1")).unwrap(), "rdmav34\n");
    assert!(!copy.path().join(LIB).join("libprivate.so").exists());
}
