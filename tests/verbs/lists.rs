//! Write lists, and the short ways to take a completion's results.

use std::sync::Arc;

use safe_rdma::*;

use crate::common::*;
use crate::support::{held_back, queue};

/// Two ends, of which the first reports to the queue returned.
fn polled(path: PostingPath) -> (End, End, Arc<CompletionQueue<'static>>) {
    let mut queues = Vec::new();
    let (a, b) = connected_with(path, |builder, domain| {
        queues.push(queue(domain, path, 128));
        builder.send_depth(8).completion_queue(&queues[queues.len() - 1])
    });
    (a, b, queues.swap_remove(0))
}

fn next_completion(queue: &CompletionQueue<'_>) -> Completion {
    queue.wait(&mut Scratch::new(1), PATIENCE).unwrap().next().unwrap()
}

#[test]
fn a_list_is_posted_again_after_a_change_and_can_be_dropped_in_flight() {
    on_every_path(|path| {
        let (mut a, b) = connected(path);
        let (frozen, exposed) =
            (a.holding(b"abcdef").freeze(), b.holding(b"........").expose(WriteOnly).unwrap());
        let at = |offset| exposed.remote().slice(offset..).unwrap();
        let mut list = WriteList::new(&frozen);
        list.push(..2, at(0)).unwrap();
        list.push(4.., at(2)).unwrap();
        list.set_tag(1);
        a.qp.post_list(&mut list).unwrap();
        list.set(0, 2..4, at(4)).unwrap();
        list.push(..1, at(7)).unwrap();
        list.signal(0).unwrap();
        list.set_tag(2);
        a.qp.post_list(&mut list).unwrap();
        drop(list);
        let frozen = frozen.thaw().unwrap_err().into_inner().unwrap();
        let results = [(); 3].map(|()| a.next()).map(|done| (done.tag(), done.outcome()));
        assert_eq!(results, [(1, Outcome::Done), (0, Outcome::Done), (2, Outcome::Done)]);
        a.confirm();
        assert_eq!(&exposed.revoke().unwrap()[..], b"abefcd.a");
        assert_eq!(&frozen.thaw().unwrap()[..], b"abcdef");
    });
}

#[test]
fn a_wrong_list_is_refused_whole() {
    on_every_path(|path| {
        let (mut a, b, _queue) = polled(path);
        let exposed = b.holding(b"....").expose(WriteOnly).unwrap();
        let (mut list, target) = (WriteList::new(&a.holding(b"abcdef").freeze()), exposed.remote());
        for refusal in
            [list.push(.., target), list.push(1..1, target), list.push(5..7, target), list.signal(0)]
        {
            assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        a.qp.post_list(&mut list).unwrap();
        (0..9).for_each(|_| list.push(..1, target).unwrap());
        assert_eq!(a.qp.post_list(&mut list).unwrap_err().kind(), ErrorKind::LimitExceeded);

        let mut foreign = WriteList::new(&b.holding(b"x").freeze());
        foreign.push(.., target).unwrap();
        assert_eq!(a.qp.post_list(&mut foreign).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(a.qp.in_flight(), 0);

        list.clear();
        (0..5).for_each(|_| list.push(..1, target).unwrap());
        a.qp.post_list(&mut list).unwrap();
        assert_eq!(a.qp.post_list(&mut list).unwrap_err().kind(), ErrorKind::QueueFull);
    });
}

mod not_iwarp {
    use super::*;

    #[test]
    fn recycling_stops_at_a_failure_and_loses_nothing() {
        on_every_path(|path| {
            let (mut a, mut b, queue) = polled(path);
            let exposed = b.holding(b".").expose(WriteOnly).unwrap();
            let wrong = RemoteSlice::new(exposed.remote().address() + 1, 1, exposed.remote().key()).unwrap();
            held_back(&mut a, &mut b, |a| {
                a.qp.post(Write::new(a.holding(b"1"), exposed.remote()).signaled(false)).unwrap();
                a.qp.post(Write::new(a.holding(b"2"), exposed.remote())).unwrap();
                a.qp.post(Write::new(a.holding(b"3"), wrong)).unwrap();
                a.qp.post(Write::new(&a.frozen(b"4"), exposed.remote())).unwrap();
            });

            let mut free = Vec::new();
            a.qp.complete(next_completion(&queue)).unwrap().recycle(&mut free).unwrap();
            let error = a.qp.complete(next_completion(&queue)).unwrap().recycle(&mut free).unwrap_err();
            assert_eq!(
                (error.status(), free.iter().map(|buffer| buffer[0]).collect()),
                (Some(Status::REMOTE_ACCESS), b"12".to_vec())
            );
            let left: Vec<_> =
                a.qp.take_done().map(|done| (done.outcome(), done.into_buffer().unwrap()[0])).collect();
            assert_eq!(left, [(Outcome::Failed(Status::REMOTE_ACCESS), b'3')]);

            // The last write has no record, and its failure still shows.
            let error = a.qp.complete(next_completion(&queue)).unwrap().check().unwrap_err();
            assert_eq!(error.status(), Some(Status::REMOTE_ACCESS));
            let left: Vec<_> = a.qp.take_done().map(|done| done.outcome()).collect();
            assert_eq!(left, [Outcome::Flushed(Some(Status::REMOTE_ACCESS))]);
        });
    }
}
