//! What no program reaches in a test's time: id ranges that are used up, and positions that wrap.

use std::rc::Rc;
use std::sync::Arc;

use super::*;
use crate::completion::QueueKind;
use crate::request::WorkRequest;

const DEPTH: usize = 8;

fn ring(left: u64) -> Ring {
    Ring::for_sends(IdRange::new(QueueKind::Send, 7).unwrap().nearly_exhausted(left), DEPTH, 1)
}

/// Does what a send queue does for a signalled request with a tag, and returns its id.
fn post(ring: &mut Ring, tag: u64, source: Option<&Arc<u64>>) -> u64 {
    let (id, work) = (ring.next_id(), WorkRequest { tag: Some(tag), ..WorkRequest::no_op() });
    assert!(ring.room() > 0 && ring.fits(&work, &()));
    let mut holds = ring.holds(1);
    if let Some(source) = source.filter(|source| !holds.same_source(source)) {
        holds.new_source(Arc::clone(source));
    }
    // SAFETY: it fits, and has the next id.
    unsafe { ring.push(id, &work, (), 0, true) };
    id
}

fn tags(ring: &mut Ring) -> Vec<u64> {
    std::iter::from_fn(|| ring.take_done()).map(|done| done.tag()).collect()
}

#[test]
fn an_id_range_is_used_up_with_requests_in_flight() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ring = ring(random.u64(0..20));
        let (first_range, sources) = (ring.id_range(), [Arc::new(0), Arc::new(1)]);
        // The id as the adapter knows it, and the tag and source unless it is a no-op.
        let mut flying = VecDeque::<(u64, Option<(u64, usize)>)>::new();
        let mut stale = Vec::new();
        for tag in 0..100 {
            if ring.room() > 0 {
                let source = random.usize(..2);
                flying.push_back((post(&mut ring, tag, Some(&sources[source])), Some((tag, source))));
                if random.u8(..5) == 0 {
                    flying.push_back((ring.next, None));
                    ring.push_no_op();
                }
            }
            if ring.room() == 0 || random.u8(..4) == 0 {
                let ended: Vec<_> = flying.drain(..=random.usize(..flying.len())).collect();
                let (id, request) = ended[ended.len() - 1];
                ring.retire(ring.find(id).unwrap());
                assert_eq!(ring.last_no_op != ring.retired - 1, request.is_some(), "seed {seed}");
                let expected: Vec<_> = ended.iter().filter_map(|(_, request)| Some((*request)?.0)).collect();
                assert_eq!(tags(&mut ring), expected, "seed {seed}");
                stale.extend(ended.iter().map(|(id, _)| *id));
            }
            assert!(stale.iter().all(|&id| ring.find(id).is_none()), "seed {seed}");
            assert_eq!((ring.in_flight(), ring.unsignaled()), (flying.len(), 0), "seed {seed}");
            assert_eq!(ring.room(), DEPTH.saturating_sub(flying.len()), "seed {seed}");
            for (index, source) in sources.iter().enumerate() {
                let used = flying.iter().any(|(_, request)| request.is_some_and(|(_, used)| used == index));
                assert_eq!(Arc::strong_count(source) > 1, used, "seed {seed}");
            }
        }
        assert_ne!(ring.id_range(), first_range);
    }
}

#[test]
fn a_result_left_for_many_id_ranges_can_still_be_taken() {
    let mut ring = ring(1);
    post(&mut ring, 5, None);
    // As if whole ranges of unrecorded requests had followed it.
    ring.records.iter_mut().for_each(|(record, _)| record.id = 1);
    let id = post(&mut ring, 6, None);
    ring.retire(id);
    assert!(ring.records.iter().all(|record| IdRange::number(record.id) == ring.id_range()));
    assert_eq!(tags(&mut ring), [5, 6]);
}

#[test]
fn a_run_that_a_forgotten_batch_began_is_held_for_later_requests() {
    let (mut ring, source) = (ring(1000), Arc::new(0));
    ring.holds(4).new_source(Arc::clone(&source));
    let id = post(&mut ring, 0, Some(&source));
    assert!(ring.holds(1).same_source(&source));
    ring.withdraw();
    assert_eq!(Arc::strong_count(&source), 2);
    ring.retire(id);
    assert_eq!(Arc::strong_count(&source), 1);
}

#[test]
fn a_fifo_agrees_with_a_deque_across_the_end_of_its_positions() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (alive, mut model) = (Rc::new(()), VecDeque::new());
        let mut fifo = Fifo::new(random.usize(1..10)).starting_at(usize::MAX - random.usize(..20));
        for step in 0..200 {
            let (count, tail, ready) = (random.usize(..4), fifo.tail(), random.u8(..4) > 0);
            assert_eq!(fifo.room(), fifo.capacity() - model.len());
            match random.u8(..3) {
                0 if count <= fifo.room() => {
                    for index in 0..count {
                        // SAFETY: `count` entries fit.
                        unsafe { fifo.stage(tail.wrapping_add(index), ((step, index), Rc::clone(&alive))) };
                        model.push_back((step, index));
                    }
                    // SAFETY: they were just staged.
                    unsafe { fifo.commit(tail.wrapping_add(count)) };
                }
                1 => assert_eq!(
                    fifo.pop_back_if(|_| ready).map(|(value, _)| value),
                    ready.then(|| model.pop_back()).flatten()
                ),
                _ => assert_eq!(
                    fifo.pop_if(|_| ready).map(|(value, _)| value),
                    ready.then(|| model.pop_front()).flatten()
                ),
            }
            assert!(fifo.iter().map(|(value, _)| value).eq(&model), "seed {seed}");
            assert!(fifo.iter_mut().map(|((value, _), _)| &*value).eq(&model), "seed {seed}");
            assert_eq!(Rc::strong_count(&alive), 1 + model.len());
        }
        drop(fifo);
        assert_eq!(Rc::strong_count(&alive), 1);
    }
}
