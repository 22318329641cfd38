//! Bytes that are copied into the request, as far as the adapter has room for them.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

#[test]
fn the_default_is_lowered_to_what_the_adapter_has() {
    on_every_path(|path| {
        let (mut a, _b) = connected(path);
        let most = fabric().most_inline.min(32);
        assert_eq!(a.qp.max_inline(), most);
        let error = Error::from(a.qp.post(Message::new(&vec![0; most + 1][..])).unwrap_err());
        says(&error, ErrorKind::LimitExceeded, &["inline", "send a `Buffer`"]);
        assert_eq!(error.limit(), Some(most as u64));
    });
}

#[test]
fn all_that_the_adapter_has_is_copied_during_the_call() {
    on_every_path(|path| {
        let builder = QueuePair::builder(near().domain()).posting_path(path);
        let most = builder.max_inline(usize::MAX).build().unwrap_err().limit().unwrap() as usize;
        let (mut a, mut b) = connected_with(path, |builder, _| builder.max_inline(most));
        let exposed = b.holding(&vec![0; most + 1]).expose(WriteOnly).unwrap();
        (0..2).for_each(|_| b.qp.post_receive(Receive::new(b.empty(most + 1))).unwrap());
        let mut bytes = pattern(1, most);
        a.qp.post(Message::new(&bytes[..])).unwrap();
        let mut batch = a.qp.batch(2).unwrap();
        bytes.copy_from_slice(&pattern(2, most));
        batch.push(Write::new(&bytes[..], exposed.remote())).unwrap();
        bytes.copy_from_slice(&pattern(3, most));
        batch.push(Message::new(&bytes[..])).unwrap();
        bytes.fill(0);
        batch.submit().unwrap();
        for seed in [1, 3] {
            assert_eq!(b.next().finish().unwrap()[..], pattern(seed, most));
        }
        assert_eq!(exposed.revoke().unwrap()[..most], pattern(2, most));
    });
}

mod not_iwarp {
    use super::*;

    #[test]
    fn a_datagram_carries_it_too() {
        on_both_paths(|path| {
            let [mut a, mut b] = both_domains().map(|domain| listening(&domain, builder(&domain, path)));
            let (bytes, address) = (pattern(4, a.max_inline()), a.address(&b.endpoint().unwrap()).unwrap());
            a.post(Datagram::new(&bytes[..], &address)).unwrap();
            assert_eq!(received(&mut b).finish().unwrap()[..], bytes);
        });
    }
}
