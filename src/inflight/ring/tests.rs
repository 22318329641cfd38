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

/// Ids just behind the old range's last would otherwise pass for requests posted since the change.
#[test]
fn only_ids_that_were_in_flight_at_a_change_of_range_are_translated() {
    let mut ring = ring(0);
    let last = post(&mut ring, 0, None);
    ring.retire(last);
    post(&mut ring, 1, None);
    assert_eq!(ring.find(last + 1), None);
}

#[test]
fn only_ids_of_the_present_range_count_as_used() {
    let mut ring = ring(0);
    let old = post(&mut ring, 0, None);
    ring.retire(old);
    let new = post(&mut ring, 1, None);
    assert!(ring.has_used_since(new, 0));
    for (id, since) in [(old, 0), (new - 1, 0), (new + 1, 0), (new, new + 1)] {
        assert!(!ring.has_used_since(id, since));
    }
}

#[test]
fn a_handle_is_held_across_a_change_of_range_until_its_request_ends() {
    let (mut ring, handle) = (ring(0), Arc::new(0));
    let first = post(&mut ring, 0, None);
    ring.holds(1).address(&handle);
    let second = post(&mut ring, 1, None);
    ring.retire(first);
    assert_eq!(Arc::strong_count(&handle), 2);
    ring.retire(ring.find(second).unwrap());
    assert_eq!(Arc::strong_count(&handle), 1);
}

/// It uses up the id ranges of its process, so it runs again in a child.
#[test]
fn no_id_is_used_twice_even_when_the_ranges_run_out() {
    if std::env::var_os("RANGES_MAY_RUN_OUT").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let child = child.arg("when_the_ranges_run_out").env("RANGES_MAY_RUN_OUT", "1").output().unwrap();
        let report = String::from_utf8_lossy(&child.stdout);
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    let new_range = || IdRange::new(QueueKind::Send, 0).unwrap();

    // A ring that moves into a used range renumbers its requests to just below its first id there.
    let (moving, used) = (new_range(), new_range());
    let unused_from = used.first() + 10;
    used.release(unused_from);
    let successor = moving.successor().unwrap();
    assert_eq!(IdRange::number(successor.first()), IdRange::number(unused_from));
    assert!(successor.first() - u64::from(u32::MAX) >= unused_from);

    let exhausted = new_range();
    let end = exhausted.exhausted_at();
    exhausted.release(end - 1);
    assert_ne!(IdRange::number(new_range().first()), IdRange::number(end));

    let mut ring = ring(0);
    assert!((0..1 << 20).any(|_| IdRange::new(QueueKind::Send, 0).is_err()));
    let id = post(&mut ring, 0, None);
    ring.retire(id);
    assert!(ring.is_poisoned());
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
