//! Multicast groups, which Soft-RoCE joins through the kernel's IP stack.

use std::net::{IpAddr, UdpSocket};

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

fn gid(text: &str) -> Gid {
    text.parse().unwrap()
}

#[test]
fn multicast_reaches_the_members_of_a_group() {
    assert_guest();
    on_both_paths(|path| {
        for ([ours, theirs], group) in
            fabric().gid_pairs().into_iter().zip(["239.1.2.3", "ff0e::1234"].map(gid))
        {
            let [here, there] = both_domains();
            // Soft-RoCE gets its packets from the IP stack, which must be a member too.
            let socket =
                UdpSocket::bind(if group.to_ip().is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap();
            match (group.to_ip(), theirs.gid.to_ip()) {
                (IpAddr::V4(group), IpAddr::V4(member)) => socket.join_multicast_v4(&group, &member).unwrap(),
                (IpAddr::V6(group), _) => socket.join_multicast_v6(&group, theirs.interface).unwrap(),
                other => panic!("two families: {other:?}"),
            }
            let mut a = listening(&here, builder(&here, path).gid_index(ours.index));
            let mut members =
                [(); 2].map(|()| listening(&there, builder(&there, path).gid_index(theirs.index)));
            members.iter_mut().for_each(|member| member.join(group, 0).unwrap());
            let address = a.group_address(group, 0).unwrap();
            a.post(Datagram::new(b"to both", &address)).unwrap();
            for member in &mut members {
                let done = received(member);
                assert_eq!(done.sender().unwrap().gid(), Some(a.endpoint().unwrap().gid()));
                assert_eq!(&done.finish().unwrap()[..], b"to both");
            }
            let [mut leaving, mut staying] = members;
            leaving.leave(group, 0).unwrap();
            a.post(Datagram::new(b"to one", &address)).unwrap();
            assert_eq!(&received(&mut staying).finish().unwrap()[..], b"to one");
            assert_eq!(leaving.wait(A_MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
            fails(leaving.leave(group, 0), ErrorKind::InvalidInput, "has not joined");
            fails(leaving.join(ours.gid, 0), ErrorKind::InvalidInput, "not a multicast address");
            // A queue pair that is still in a group cannot be destroyed.
            assert_eq!(staying.close().unwrap().len(), 2);
        }
    });
}
