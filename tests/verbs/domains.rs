//! The same memory in several domains. It is made on the far adapter, and used on the near one too.

use safe_rdma::*;

use crate::common::*;
use crate::support::*;

/// A pool whose first domain is `first`.
fn shared_pool(first: &Domain, further: &Domain) -> BufferPool {
    let pool = BufferPool::new(first, 8, 128).unwrap();
    pool.register_with(further).unwrap();
    pool
}

fn filled(pool: &BufferPool, bytes: &[u8]) -> Buffer {
    let mut buffer = pool.try_take().unwrap();
    buffer.extend_from_slice(bytes).unwrap();
    buffer
}

#[test]
fn buffers_go_back_and_forth_between_adapters() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let pool = BufferPool::new(&b.domain, 2, 128).unwrap();
        let mut source =
            refused(a.qp.post(Message::new(filled(&pool, b"0"))), ErrorKind::InvalidInput, "register_with");
        source.register_with(&a.domain).unwrap();
        let (mut sink, mut ends) = (pool.try_take().unwrap(), [&mut a, &mut b]);
        for round in 1..=3 {
            source[0] = round;
            ends[1].qp.post_receive(Receive::new(sink)).unwrap();
            ends[0].qp.post(Message::new(source)).unwrap();
            (source, sink) = (ends[0].next().finish().unwrap(), ends[1].next().finish().unwrap());
            assert_eq!(sink[..], [round]);
            ends.reverse();
        }
        // It was last posted in the further domain.
        let frozen = source.freeze();
        a.qp.post_receive(Receive::new(sink)).unwrap();
        b.qp.post(Message::new(&frozen)).unwrap();
        b.next().check().unwrap();
        assert_eq!(a.next().finish().unwrap()[..], [3]);
    });
}

#[test]
fn runs_gathers_lists_and_reads_use_the_key_of_their_queue_pair() {
    on_every_path(|path| {
        let (mut a, mut b) = connected_with(path, |builder, _| builder.max_segments(3));
        let (pool, own) = (shared_pool(&b.domain, &a.domain), a.frozen(b"-"));
        let (text, target) =
            (filled(&pool, b"abcdef").freeze(), b.holding(&[b'.'; 12]).expose(ReadWrite).unwrap());
        let at = |offset| target.remote().slice(offset..).unwrap();
        let write = |index: usize| Write::new(text.range(index..=index).unwrap(), at(index)).signaled(false);
        a.qp.post(write(0)).unwrap();
        a.qp.post(write(1)).unwrap();
        let mut batch = a.qp.batch(3).unwrap();
        batch.push(write(2)).unwrap();
        batch.push(Write::new((&own, &text, [filled(&pool, b"+")]), at(3))).unwrap();
        batch.submit().unwrap();
        a.next().check().unwrap();
        let mut list = WriteList::new(&text);
        list.push(5.., at(11)).unwrap();
        a.qp.post_list(&mut list).unwrap();
        a.next().check().unwrap();
        a.qp.post(Read::new(pool.try_take().unwrap(), target.remote())).unwrap();
        assert_eq!(&a.next().finish().unwrap()[..], b"abc-abcdef+f");

        // The list is changed while it has the further key, and then goes back to the first domain.
        let target = a.holding(b"..").expose(WriteOnly).unwrap();
        list.set(0, ..1, target.remote()).unwrap();
        list.push(4..5, target.remote().slice(1..).unwrap()).unwrap();
        b.qp.post_list(&mut list).unwrap();
        b.next().check().unwrap();
        b.confirm();
        assert_eq!(&target.revoke().unwrap()[..], b"ae");
        drop(list);
        text.thaw().unwrap();
    });
}

#[test]
fn a_shared_receive_queue_takes_a_buffer_of_a_further_domain() {
    let ([here, there], path) = (both_domains(), every_path()[0]);
    let (pool, queue) = (shared_pool(&there, &here), queue(&here, fabric().paths[0], 64));
    let shared = std::sync::Arc::new(SharedReceiveQueue::new(&here, 1).unwrap());
    shared.post(Receive::new(pool.try_take().unwrap())).unwrap();
    let server = builder(&here, fabric().paths[0]).send_depth(1).shared_receive_queue(&shared);
    let (_server, mut client) = reliable(server.completion_queue(&queue), builder(&there, path));
    client.post(Message::new(filled(&pool, b"shared"))).unwrap();
    let [completion] = completions(&queue);
    assert_eq!(&shared.complete(completion).unwrap().finish().unwrap()[..], b"shared");
}

#[test]
fn an_arena_is_source_sink_and_target_on_both_adapters() {
    on_every_path(|path| {
        let (mut a, mut b) = connected(path);
        let bytes = pattern(1, 100);
        let arena = Arena::from_owner(&b.domain, vec![0u8; 500], ReadWrite).unwrap();
        arena.register_with(&a.domain).unwrap();
        arena.copy_in(0, &bytes).unwrap();
        let page = |index: usize| index * 100..(index + 1) * 100;
        let (on_a, on_b) = (arena.remote_in(&a.domain).unwrap(), arena.remote().unwrap());
        // Each step copies a page to the next.
        for (end, peer, first) in [(&mut a, on_b, 0), (&mut b, on_a, 2)] {
            let [source, sink] = [first, first + 2].map(|index| arena.range(page(index)).unwrap());
            let middle = peer.slice(page(first + 1)).unwrap();
            end.qp.post(Write::new(source, middle).signaled(false)).unwrap();
            end.qp.post(Read::new(sink, middle).tag(1)).unwrap();
            end.next().check().unwrap();
        }
        assert_eq!(arena.into_owner::<Vec<u8>>().unwrap(), bytes.repeat(5));
    });
}

#[test]
fn an_arena_that_is_not_exposed_takes_long_reads_only() {
    use ErrorKind::InvalidInput;
    on_every_path(|path| {
        let (mut a, b) = connected(path);
        let source = b.holding(&pattern(2, 65)).expose(ReadOnly).unwrap();
        let arena = Arena::with_options(&b.domain, 100, &ArenaOptions::new()).unwrap();
        let (sink, short) = (arena.range(3..).unwrap(), source.remote().slice(..64).unwrap());
        refused(a.qp.post(Read::new(sink, source.remote())), InvalidInput, "register_with");
        arena.register_with(&a.domain).unwrap();
        refused(a.qp.post(Read::new(sink, short)), InvalidInput, "arena or device memory must be longer");
        refused(a.qp.post_receive(Receive::new(sink)), InvalidInput, "cannot fill an arena");
        a.qp.post(Read::new(sink, source.remote()).tag(1)).unwrap();
        a.next().check().unwrap();
        let mut bytes = [9; 100];
        arena.copy_out(0, &mut bytes).unwrap();
        assert_eq!(bytes[..], [&[0; 3], &source[..], &[0; 32]].concat());
    });
}

mod not_iwarp {
    use super::*;

    #[test]
    fn atomics_and_datagrams_work_in_a_further_domain() {
        on_every_path(|path| {
            let (mut a, b) = connected(path);
            let (pool, word) = (shared_pool(&b.domain, &a.domain), Arena::new(&b.domain, 8, Atomic).unwrap());
            word.copy_in(0, &7u64.to_ne_bytes()).unwrap();
            a.qp.post(FetchAdd::new(pool.try_take().unwrap(), word.remote().unwrap(), 0)).unwrap();
            assert_eq!(a.next().previous(), Some(7));
        });
        on_both_paths(|path| {
            let [here, there] = both_domains();
            let (pool, mut qp) =
                (shared_pool(&there, &here), builder(&here, path).build_connectionless().unwrap());
            let address = qp.address(&qp.endpoint().unwrap()).unwrap();
            qp.post_receive(Receive::new(pool.try_take().unwrap())).unwrap();
            qp.post(Datagram::new(&filled(&pool, b"datagram").freeze(), &address)).unwrap();
            assert_eq!(&received(&mut qp).finish().unwrap()[..], b"datagram");
        });
    }
}
