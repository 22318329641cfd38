//! Rates from clock readings.

use std::time::Duration;

/// A count of writes, and when it was reached.
#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Duration,
    pub writes: u64,
}

/// Writes per second between two samples.
pub fn rate(from: Sample, to: Sample) -> f64 {
    (to.writes - from.writes) as f64 / (to.time - from.time).as_secs_f64().max(1e-9)
}

/// The highest rate from any post to any completion that covers it, which is perftest's peak.
///
/// Trying every pair would take quadratic time. Each pass here finds the pair that is furthest
/// ahead of the best rate so far, and takes that pair's rate, until none is ahead.
pub fn peak_rate(posts: &[Sample], completions: &[Sample]) -> f64 {
    let mut best = 0.0;
    loop {
        let lead = |sample: Sample| sample.writes as f64 - best * sample.time.as_secs_f64();
        let mut later = posts.iter().copied().peekable();
        let mut from = posts[0];
        let pairs = completions.iter().map(|&to| {
            while let Some(post) = later.next_if(|post| post.writes < to.writes) {
                from = if lead(post) < lead(from) { post } else { from };
            }
            (lead(to) - lead(from), rate(from, to))
        });
        match pairs.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, rate)) if rate > best => best = rate,
            _ => return best,
        }
    }
}
