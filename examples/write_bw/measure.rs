//! Timing the writes of one size.

use std::mem;
use std::time::{Duration, Instant};

use safe_rdma::{CompletionQueue, Frozen, RemoteSlice, Scratch, Source};

use crate::common::{Result, timed_out};
use crate::options::Options;
use crate::post_loop::{self, Shape, Writer};
use crate::rate::{Sample, peak_rate, rate};
use crate::report::Row;

/// How often the caller gets to check the peer and update the progress bar.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// The posting loop runs for about this long between two readings of the clock.
const CLOCK_INTERVAL: Duration = Duration::from_millis(1);
/// With -D: more writes than any run posts, yet few enough to add up over every writer.
const ENDLESS: u64 = 1 << 49;

/// The part of a timed run that counts. As in perftest, it leaves out a quarter at each end,
/// rounded down to whole seconds. It is extended until it holds a completion.
struct Window {
    duration: Duration,
    from: Option<Sample>,
    to: Option<Sample>,
}

impl Window {
    fn new(duration: Duration) -> Self {
        Self { duration, from: None, to: None }
    }

    /// Takes note of `now`, and says whether to stop posting.
    fn is_over(&mut self, now: Sample) -> bool {
        let margin = Duration::from_secs(self.duration.as_secs() / 4);
        match self.from {
            None if now.time >= margin => self.from = Some(now),
            Some(from) if now.time >= self.duration - margin && now.writes > from.writes => {
                self.to.get_or_insert(now);
            }
            _ => {}
        }
        self.to.is_some() && now.time >= self.duration
    }
}

/// Writes `size` bytes from `source` to each writer's target, as often or as long as `options` say.
/// `on_progress` gets the fraction that is done.
pub fn measure<S: Source + Copy>(
    options: &Options,
    (writers, queue): (&mut [Writer], &CompletionQueue),
    (source, frozen, size): (S, Option<&Frozen>, usize),
    targets: &[RemoteSlice],
    mut on_progress: impl FnMut(f64) -> Result<()>,
) -> Result<Row> {
    let shape = Shape { list: options.list.into(), signal_every: options.signal_every() };
    let each = if options.duration.is_some() { ENDLESS } else { options.iterations };
    let mut total = each * writers.len() as u64;
    for (writer, &target) in writers.iter_mut().zip(targets) {
        writer.start(frozen, target, each, shape)?;
    }
    let left = |writers: &[Writer]| {
        writers.iter().map(|writer| writer.unposted + writer.pair.in_flight() as u64).sum::<u64>()
    };
    // One completion may stand for many large writes, which a slow link needs time for.
    let mebibytes = (size * shape.signal_every * writers.len()) >> 20;
    let time_limit = options.shared.timeout + Duration::from_secs(mebibytes as u64);

    let (post, mut scratch) = (shape.post_fn(), Scratch::new(128));
    let wants_peak = options.wants_peak();
    let samples = || Vec::with_capacity(if wants_peak { total as usize } else { 0 });
    let (mut posts, mut completions) = (samples(), samples());
    let zero = Sample { time: Duration::ZERO, writes: 0 };
    let (mut now, mut progress, mut reported_at) = (zero, zero, Duration::ZERO);
    let mut window = options.duration.map(Window::new);
    let mut rounds = 1u32;
    let start = Instant::now();
    let (from, to) = loop {
        for _ in 0..rounds {
            for writer in &mut *writers {
                while wants_peak && writer.ready() >= shape.list {
                    posts.push(Sample { time: start.elapsed(), writes: (posts.len() * shape.list) as u64 });
                    post(writer, source, shape, shape.list)?;
                }
                post(writer, source, shape, usize::MAX)?;
            }
            if post_loop::poll_completions(writers, queue, &mut scratch)? {
                if wants_peak {
                    completions.push(Sample { time: start.elapsed(), writes: total - left(writers) });
                }
                if writers.iter().all(|writer| writer.unposted == 0 && writer.pair.in_flight() == 0) {
                    break;
                }
            }
        }
        let before = now.time;
        now = Sample { time: start.elapsed(), writes: total.saturating_sub(left(writers)) };
        // Adapt the rounds between clock readings: one takes nanoseconds on an adapter, and
        // milliseconds in an emulator.
        rounds = if now.time - before < CLOCK_INTERVAL { (rounds * 2).min(256) } else { rounds.div_ceil(2) };
        if now.writes > progress.writes {
            progress = now;
        } else if now.time - progress.time > time_limit {
            let stuck = writers.iter().find(|writer| writer.pair.in_flight() > 0).unwrap_or(&writers[0]);
            return Err(
                format!("{}: {}", timed_out("no write completed", time_limit), stuck.pair.explain()).into()
            );
        }
        if window.as_mut().is_some_and(|window| window.is_over(now)) {
            for writer in &mut *writers {
                total -= mem::take(&mut writer.unposted);
                writer.pair.flush()?;
            }
        }
        if left(writers) == 0 {
            break window.and_then(|window| window.from.zip(window.to)).unwrap_or((zero, now));
        }
        if now.time - reported_at >= PROGRESS_INTERVAL {
            reported_at = now.time;
            let by_time = options.duration.map(|duration| now.time.div_duration_f64(duration));
            on_progress(by_time.unwrap_or(now.writes as f64 / total as f64))?;
        }
    };
    writers.iter_mut().for_each(Writer::finish);
    let peak = wants_peak.then(|| peak_rate(&posts, &completions).max(rate(from, to)));
    Ok(Row { size, iterations: to.writes - from.writes, peak_rate: peak, rate: rate(from, to) })
}
