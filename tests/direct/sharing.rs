//! One direct queue under several threads, and a direct end against an ordinary one. The stand-in is the adapter.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use safe_rdma::PostingPath::{Classic, Direct, Extended};
use safe_rdma::*;

use crate::common::*;
use crate::rounds;

/// Two connected queue pairs on one completion queue.
fn sharing() -> (Domain, Arc<CompletionQueue<'static>>, [QueuePair<'static>; 2]) {
    let domain = near().domain();
    let queue = Arc::new(queue_builder(domain.context(), Direct, 128).build().unwrap());
    let builder = QueuePair::builder(&domain).posting_path(Direct).completion_queue(&queue);
    let builder = builder.send_depth(32).receive_depth(31);
    (domain, queue, join_pairs(builder.build().unwrap(), builder.build().unwrap()).into())
}

#[test]
fn four_halves_on_four_threads_wait_on_one_queue() {
    let ((domain, _, pairs), count) = (sharing(), rounds(3000));
    thread::scope(|scope| {
        for (mut send, mut receive) in pairs.map(QueuePair::split) {
            scope.spawn(move || {
                for number in 0..count {
                    while send.room() == 0 {
                        send.wait(PATIENCE).unwrap().check().unwrap();
                    }
                    send.post(Message::new(&number.to_be_bytes())).unwrap();
                }
                while send.in_flight() > 0 {
                    send.wait(PATIENCE).unwrap().check().unwrap();
                }
            });
            let pool = BufferPool::new(&domain, 31, 8).unwrap();
            scope.spawn(move || {
                for number in 0..count {
                    while let Some(buffer) = pool.try_take() {
                        receive.post(Receive::new(buffer)).unwrap();
                    }
                    assert_eq!(receive.wait(PATIENCE).unwrap().finish().unwrap()[..], number.to_be_bytes());
                }
            });
        }
    });
}

#[test]
fn of_several_pollers_exactly_one_gets_each_completion() {
    let ((_, queue, [mut qp, _peer]), count, over) = (sharing(), rounds(6000), AtomicBool::new(false));
    let ((found, completions), mut ids) = (mpsc::channel(), HashSet::new());
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !over.load(Relaxed) {
                    queue.poll(&mut Scratch::new(3)).unwrap().for_each(|entry| found.send(entry).unwrap());
                    thread::yield_now();
                }
            });
        }
        let posting = scope.spawn(move || {
            let mut posted = 0;
            while ids.len() < count {
                while qp.room() > 0 && posted < count {
                    qp.post(Write::new((), RemoteSlice::default())).unwrap();
                    posted += 1;
                }
                let completion: Completion = completions.recv_timeout(PATIENCE).unwrap();
                assert!(ids.insert(completion.as_raw().wr_id), "it came twice");
                // One that another poller's has overtaken is refused.
                qp.complete(completion).into_iter().for_each(|finished| finished.check().unwrap());
            }
            assert_eq!(qp.in_flight(), 0);
        });
        let outcome = posting.join();
        over.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn a_direct_end_talks_to_an_ordinary_one() {
    for [near_path, far_path] in [[Direct, Extended], [Classic, Direct]] {
        let options = |path| net::Options::new().timeout(PATIENCE).posting_path(path);
        let listener = net::Listener::bind_with(far().address(0), &options(far_path)).unwrap();
        let (address, options) = (listener.local_addr(), options(near_path).source(near().address(0)));
        let client = thread::spawn(move || net::Connection::connect_with(address, &options).unwrap());
        let ends = [(listener.accept().unwrap(), far_path), (client.join().unwrap(), near_path)];
        for [(lender, path), (borrower, _)] in [[&ends[0], &ends[1]], [&ends[1], &ends[0]]] {
            let mut windows = HashSet::new();
            for seed in 0..5 {
                let [mut lent, mut source] = [lender, borrower].map(|end| end.allocate(5000).unwrap());
                lent.extend_from_slice(&pattern(seed, 5000)).unwrap();
                source.extend_from_slice(&pattern(!seed, 5000)).unwrap();
                let loan = lender.lend(lent, ReadWrite, b"take").unwrap();
                let remote = borrower.receive().unwrap().loan().unwrap();
                assert_eq!(
                    borrower.read(borrower.allocate(5000).unwrap(), remote).unwrap()[..],
                    pattern(seed, 5000)
                );
                borrower.write(source, remote).unwrap();
                borrower.settle(remote, b"done").unwrap();
                assert_eq!(&lender.receive().unwrap()[..], b"done");
                assert_eq!(lender.reclaim(loan).unwrap()[..], pattern(!seed, 5000));
                windows.insert(remote.key() >> 8);
            }
            // Only the ordinary end lends by a window, which the direct end's message ends.
            assert_eq!(windows.len() == 1, *path != Direct);
        }
    }
}
