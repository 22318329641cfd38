//! The same program through libmlx5 and on the direct path: the adapter must see the same bytes, and the program
//! the same completions and results.

use std::collections::BTreeSet;
use std::ops::Range;

use safe_rdma::*;

use crate::common::*;
use crate::program::*;
use crate::rounds;

/// Returns the cases that the direct path has met.
fn compare(stage: &Stage, seeds: Range<u64>, prepare: impl Fn(&mut Program<'_>)) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for seed in seeds {
        let [(theirs, _), (ours, met)] = [PostingPath::Classic, PostingPath::Direct].map(|path| {
            println!("seed {seed}, {path:?}");
            let mut program = Program::new(stage, path, seed);
            prepare(&mut program);
            (0..1000).for_each(|_| program.step());
            program.finish()
        });
        if let Some(index) =
            (0..theirs.len().max(ours.len())).find(|&index| theirs.get(index) != ours.get(index))
        {
            let show = |(what, bytes): &(String, Vec<u8>)| format!("{what} {}", hex::encode(bytes));
            theirs[index.saturating_sub(6)..index].iter().for_each(|seen| println!("{}", show(seen)));
            panic!("libmlx5: {:?}\ndirect:  {:?}", theirs.get(index).map(show), ours.get(index).map(show));
        }
        all.extend(met);
    }
    all
}

#[track_caller]
fn has_met(met: &BTreeSet<String>, cases: &[&str]) {
    cases.iter().for_each(|&case| assert!(met.contains(case), "this never occurred: {case}"));
}

const WRAPS: &[&str] = &["segments wrap", "inline data wraps", "BlueFlame", "BlueFlame wraps", "an event"];

#[test]
fn random_programs_write_and_read_the_same_bytes_as_libmlx5() {
    let met = compare(&Stage::new(), 1..1 + rounds(48) as u64, |_| {});
    has_met(
        &met,
        &["completions of 64 bytes", "segments wrap", "inline data wraps", "BlueFlame", "an event"],
    );
}

#[test]
fn entries_of_128_bytes_and_every_syndrome_are_read_the_same() {
    alone_with("MLX5_CQE_SIZE", "128", || {
        let met = compare(&Stage::new(), 101..149, |_| {});
        has_met(&met, &[WRAPS, &["completions of 128 bytes"]].concat());
        assert_eq!(met.iter().filter(|case| case.starts_with("syndrome")).count(), 2 * 256);
    });
}

#[test]
fn the_counters_wrap_the_same() {
    has_met(&compare(&Stage::new(), 0..1, |program| program.skip_ahead()), &["the counters wrap"]);
}

fn rings_only_doorbells(without_blue_flame: bool) {
    let mut stage = Stage::new();
    stage.without_blue_flame = without_blue_flame;
    assert!(!compare(&stage, 201..205, |_| {}).iter().any(|case| case.starts_with("BlueFlame")));
}

#[test]
fn blue_flame_can_be_shut_off() {
    alone_with("MLX5_SHUT_UP_BF", "1", || rings_only_doorbells(false));
}

/// libmlx5 would still use it for inline data.
#[test]
fn blue_flame_is_not_used_unless_it_is_preferred() {
    alone_with("MLX5_POST_SEND_PREFER_BF", "0", || rings_only_doorbells(true));
}

/// libmlx5 would use it there, under a lock.
#[test]
fn blue_flame_is_not_used_on_a_shared_register() {
    alone(|| {
        let builder = QueuePair::builder(far().domain());
        let _others = [(); 128].map(|()| builder.build().unwrap());
        rings_only_doorbells(true);
    });
}
