//! Options, peers and bytes that rails refuse.

use std::net::SocketAddr;

use super::*;

#[test]
fn wrong_peers_and_wrong_options_are_named() {
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let (listener, other) = (hosts.listen().await, hosts.listen().await);
        let (ours, theirs) = (listener.local_addrs(), other.local_addrs());
        let refusal = async |addresses: &[SocketAddr], options: rails::Options| {
            Rails::connect_with(addresses, &options).await.unwrap_err()
        };
        let default = rails::Options::new;
        says(&refusal(&[], default()).await, ErrorKind::InvalidInput, &["number of addresses"]);
        says(&refusal(&[ours[0]; 9], default()).await, ErrorKind::LimitExceeded, &["9", "8"]);
        says(
            &refusal(&ours[..1], hosts.options()).await,
            ErrorKind::InvalidInput,
            &["2 sources for 1 rails"],
        );
        says(
            &refusal(&ours, default().connection(Options::new().plain(true))).await,
            ErrorKind::InvalidInput,
            &["`plain`"],
        );
        says(
            &refusal(&[ours[0], theirs[1]], default()).await,
            ErrorKind::Refused,
            &["rail 1", "of one listener"],
        );
        let stranger = safe_rdma::tokio::Connection::connect(ours[0]).await.unwrap_err();
        says(&stranger, ErrorKind::Refused, &["version 1 of rails"]);

        let plain = safe_rdma::tokio::Listener::bind((hosts.servers[0].address(), 0)).await.unwrap();
        let address = [plain.local_addr()];
        let (error, _) = tokio::join!(refusal(&address, default()), plain.accept());
        says(&error, ErrorKind::Protocol, &["not a `rails::Listener`"]);
        assert!(listener.accept().now_or_never().is_none(), "half a connection was handed out");
    });
}

#[test]
fn a_peer_that_breaks_the_protocol_ends_only_its_own_rails() {
    let frame = |body: &[u8], number: u64, kind: u8| [body, &number.to_be_bytes(), &[kind]].concat();
    let flood: Vec<_> = (0..65).map(|number| frame(b"", number, 1)).collect();
    let cases = [
        (vec![b"short".to_vec()], "malformed"),
        (vec![frame(b"", 0, 9)], "malformed"),
        (vec![frame(b"gap", 1, 1)], "out of turn"),
        (flood, "out of turn"),
        (vec![frame(&[0; 40], 1, 3)], "never sent"),
    ];
    let hosts = Hosts::of(Adapter::connectx());
    hosts.run(async {
        let listener = hosts.listen().await;
        for (id, (frames, cause)) in (0u128..).zip(cases) {
            let hello = [&b"sRL\x01"[..], &id.to_be_bytes(), &[1, 0, 0, 0, 0, 1]].concat();
            let options = Options::new().private_data(&hello);
            let peer = safe_rdma::tokio::Connection::connect_with(listener.local_addrs()[0], &options)
                .await
                .unwrap();
            let server = listener.accept().await.unwrap();
            for frame in frames {
                peer.send_bytes(&frame).await.unwrap();
            }
            says(&server.closed().await, ErrorKind::Protocol, &[cause]);
        }
    });
}

#[test]
fn the_byte_form_of_a_remote_round_trips_or_is_refused() {
    let remote = Remote::new(&[7, 9].map(|key| RemoteSlice::new(0x1000, 64, key).unwrap())).unwrap();
    let bytes =
        [&[1, 2][..], &0x1000u64.to_be_bytes(), &64u64.to_be_bytes(), &[0, 0, 0, 7, 0, 0, 0, 9]].concat();
    assert_eq!((remote.to_bytes(), Remote::from_bytes(&bytes).unwrap()), (bytes.clone(), remote));
    assert!(Remote::new(&[1, 2].map(|len| RemoteSlice::new(0, len, 0).unwrap())).is_err());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut damaged = bytes.clone();
        damaged.resize([26, random.usize(..60)][random.usize(..2)], 0xff);
        damaged
            .iter_mut()
            .for_each(|byte| *byte = [*byte, random.u8(..12), 0xff][random.usize(..20).saturating_sub(17)]);
        match Remote::from_bytes(&damaged) {
            Ok(remote) => assert_eq!(remote.to_bytes(), damaged),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Protocol),
        }
    }
}
