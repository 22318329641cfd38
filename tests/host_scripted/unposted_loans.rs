//! A bind or an invalidation counts only if it may have reached the adapter.

use safe_rdma::*;

use crate::script::*;

fn lend(rig: &Rig, qp: &mut QueuePair<'_>) -> Loan {
    qp.lend(rig.holding(b"lent"), ReadWrite).unwrap()
}

#[test]
fn those_of_a_dropped_batch_can_be_posted_again() {
    for windows in [true, false] {
        scripted(|| {
            let rig = Rig::new();
            let (mut qp, adapter) = rig.connect(rig.builder().windows(windows));
            let loan = lend(&rig, &mut qp);
            let mut batch = qp.batch(2).unwrap();
            batch.push(Bind::new(&loan)).unwrap();
            batch.push(Invalidate::new(&loan)).unwrap();
            drop(batch);
            assert!(qp.post(Invalidate::new(&loan)).unwrap_err().to_string().contains("has not been bound"));
            qp.post(Bind::new(&loan)).unwrap();

            qp.batch(1).unwrap().push(Invalidate::new(&loan)).unwrap();
            assert!(qp.post(Bind::new(&loan)).unwrap_err().to_string().contains("already bound"));
            assert!(qp.take_done().all(|done| done.outcome() == Outcome::NotPosted));
            qp.post(Invalidate::new(&loan)).unwrap();
            assert_eq!(adapter.run().len(), 2);
            let proof = rig.reap(&mut qp).pop().unwrap();
            assert_eq!(&qp.reclaim(loan, &proof).unwrap()[..], b"lent");
        });
    }
}

#[test]
fn those_that_the_provider_refuses_can_be_posted_again() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        let loan = lend(&rig, &mut qp);
        fail_post(0, NAMES_IT, libc::EINVAL);
        assert_eq!(qp.post(Bind::new(&loan)).unwrap_err().error().errno(), Some(libc::EINVAL));
        qp.post(Bind::new(&loan)).unwrap();
        fail_post(0, NAMES_IT, libc::EINVAL);
        assert_eq!(qp.post(Invalidate::new(&loan)).unwrap_err().error().errno(), Some(libc::EINVAL));
        qp.post(Invalidate::new(&loan)).unwrap();
        assert_eq!(adapter.run().len(), 2);
    });
}

#[test]
fn of_a_batch_that_is_refused_in_part_only_the_accepted_count() {
    for accepted in 0..3 {
        scripted(|| {
            let rig = Rig::new();
            let (mut qp, _) = rig.pair(PostingPath::Classic);
            let loans = [(); 3].map(|()| lend(&rig, &mut qp));
            let mut batch = qp.batch(3).unwrap();
            loans.iter().for_each(|loan| batch.push(Bind::new(loan)).unwrap());
            fail_post(accepted, NAMES_IT, libc::EINVAL);
            batch.submit().unwrap_err();
            for (index, loan) in loans.iter().enumerate() {
                assert_eq!(qp.post(Bind::new(loan)).is_ok(), index >= accepted, "{index} of {accepted}");
            }
        });
    }
}

#[test]
fn a_refused_push_leaves_the_rest_of_its_batch_counted() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let loan = lend(&rig, &mut qp);
        let mut batch = qp.batch(2).unwrap();
        batch.push(Bind::new(&loan)).unwrap();
        (0..2).for_each(|_| assert_refused(batch.push(Bind::new(&loan)), ErrorKind::InvalidInput));
        batch.submit().unwrap();
        assert_refused(qp.post(Bind::new(&loan)), ErrorKind::InvalidInput);
    });
}

#[test]
fn one_that_finds_the_queue_full_of_results_can_be_posted_again() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, adapter) = rig.pair(PostingPath::Classic);
        let loan = lend(&rig, &mut qp);
        qp.post(Bind::new(&loan)).unwrap();
        while qp.post(Message::new(()).tag(1)).is_ok() {
            adapter.run();
            rig.poll().into_iter().for_each(|completion| _ = qp.complete(completion).unwrap());
        }
        assert_refused(qp.post(Invalidate::new(&loan)), ErrorKind::InUse);
        assert_refused(qp.batch(1).unwrap().push(Invalidate::new(&loan)), ErrorKind::InUse);
        assert!(qp.take_done().count() > 0);
        qp.post(Invalidate::new(&loan)).unwrap();
    });
}

#[test]
fn a_forgotten_bind_is_withdrawn_although_a_message_has_taken_its_id() {
    scripted(|| {
        let rig = Rig::new();
        let (mut qp, _) = rig.pair(PostingPath::Classic);
        let loan = lend(&rig, &mut qp);
        let mut batch = qp.batch(1).unwrap();
        batch.push(Bind::new(&loan)).unwrap();
        std::mem::forget(batch);
        let mut batch = qp.batch(1).unwrap();
        batch.push(Message::new(())).unwrap();
        batch.submit().unwrap();

        let mut batch = qp.batch(1).unwrap();
        batch.push(Bind::new(&loan)).unwrap();
        batch.submit().unwrap();
        assert_refused(qp.post(Bind::new(&loan)), ErrorKind::InvalidInput);
    });
}
