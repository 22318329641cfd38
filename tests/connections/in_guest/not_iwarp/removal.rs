//! A device that is removed.

use std::thread;

use safe_rdma::ErrorKind::*;
use safe_rdma::cm::{CmEventKind, CmId};

use crate::support::*;

#[test]
fn a_removed_device_ends_every_wait_and_the_removal_finishes() {
    assert_guest();
    let _device = change(
        "ip link add own0 type veth peer name own1; ip address add 198.51.100.1/24 dev own0
         ip link set own0 up; ip link set own1 up; rdma link add rxe2 type rxe netdev own0",
        "ip link delete own0",
    );
    // The process that used the device must not have to end for the removal to finish.
    in_child("timeout 40", || {
        eventually("the port is ready", || CmId::listening("198.51.100.1:0").is_ok());
        let listener = listener("198.51.100.1:0", &options());
        let id = CmId::listening("198.51.100.1:0").unwrap();
        let (client, server) = join(&listener, &options().keepalive(BRIEF));
        passes(&client, &server);
        let removal = thread::spawn(|| sh("rdma link delete rxe2"));
        for end in [client, server] {
            let error = end.receive().unwrap_err();
            assert!(matches!(error.kind(), DeviceGone | ConnectionLost), "{error}");
        }
        (0..2).for_each(|_| says(&listener.accept().unwrap_err(), DeviceGone, &["removed"]));
        assert!(matches!(
            id.channel().next_event(PATIENCE).unwrap().unwrap().kind,
            CmEventKind::DeviceRemoved
        ));
        drop((id, listener));
        eventually("the removal finishes", || removal.is_finished());
        let (client, server) = pair(&options());
        passes(&client, &server);
    });
}
