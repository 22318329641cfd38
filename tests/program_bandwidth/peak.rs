//! The quick search for the peak, against its definition.

use std::time::Duration;

#[path = "../../examples/write_bw/rate.rs"]
mod rate;
use rate::{Sample, peak_rate, rate};

#[test]
fn the_peak_is_the_best_of_all_pairs() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut posts, mut completions) = (Vec::new(), Vec::new());
        let (list, mut time, mut posted, mut completed) = (random.u64(1..5), Duration::ZERO, 0, 0);
        while completed < 60 {
            time += Duration::from_nanos(random.u64(1..5000));
            if completed == posted || random.bool() {
                posts.push(Sample { time, writes: posted });
                posted += list;
            } else {
                completed = random.u64(completed + 1..=posted);
                completions.push(Sample { time, writes: completed });
            }
        }
        let pairs = posts.iter().flat_map(|&from| completions.iter().map(move |&to| (from, to)));
        let best = pairs
            .filter(|(from, to)| from.writes < to.writes)
            .map(|(from, to)| rate(from, to))
            .fold(0.0, f64::max);
        assert!((peak_rate(&posts, &completions) / best - 1.0).abs() < 1e-9, "seed {seed}");
    }
}
