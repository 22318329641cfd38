//! A device is renamed, and another takes its name.

use std::sync::Arc;

use safe_rdma::cm::CmId;
use safe_rdma::net::{Connection, Options};
use safe_rdma::{Context, ErrorKind, ProtectionDomain};

use crate::common::*;

/// Makes a device called `spare` on `link`, and listens on it.
fn add_spare(link: &str, ip: &str) -> CmId {
    sh(&format!("ip address add {ip}/24 dev {link}; rdma link add spare type rxe netdev {link}"));
    eventually("the port is ready", || CmId::listening((ip, 0)).is_ok());
    CmId::listening((ip, 0)).unwrap()
}

#[test]
fn a_new_device_is_not_taken_for_the_one_that_had_its_name() {
    let _links = change(
        "ip link add first up type dummy; ip link add second up type dummy",
        "ip link delete first; ip link delete second",
    );
    in_child("timeout 40", || {
        let old_id = add_spare("first", "198.51.100.1");
        let old = old_id.context().unwrap();
        sh("rdma dev set spare name renamed");
        let new_id = add_spare("second", "203.0.113.1");
        let new = new_id.context().unwrap();

        let guid = |context: &Context| context.device().guid();
        assert_ne!(guid(&new), guid(&old));
        assert_eq!(guid(&Context::open("spare").unwrap()), guid(&new));
        assert_eq!(guid(&Context::open("renamed").unwrap()), guid(&old));
        assert_eq!(old_id.device_name().unwrap(), "renamed");
        assert_eq!(old_id.context().unwrap().as_raw(), old.as_raw());
        assert!(!old.is_removed());

        let options = Options::new().domain(Arc::new(ProtectionDomain::new(old).unwrap()));
        let error = Connection::connect_with(new_id.local_addr().unwrap(), &options).unwrap_err();
        says(&error, ErrorKind::InvalidInput, &["through spare", "an earlier device of that name"]);
    });
}
