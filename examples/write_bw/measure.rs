//! Timing the writes of one size.

use std::mem;
use std::time::{Duration, Instant};

use safe_rdma::{Frozen, RemoteSlice, Scratch, Source};

use crate::common::Result;
use crate::common::path::Stalled;
use crate::cpu::Ticks;
use crate::options::Options;
use crate::post_loop::{self, Shape, Writer};
use crate::queues::{Queues, Transport};
use crate::rate::{Sample, peak_rate, rate};
use crate::report::Row;

/// How often the caller gets to check the peer and update the progress bar.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// The posting loop runs for about this long between two readings of the clock.
const CLOCK_INTERVAL: Duration = Duration::from_millis(1);
/// With -D: more writes than any run posts, yet few enough to add up over every writer.
const ENDLESS: u64 = 1 << 49;

/// What a measurement tells while it runs.
pub enum Progress {
    /// The first write has completed.
    Answered,
    /// This fraction is done.
    Done(f64),
    /// With --run_infinitely, the figures since the last such.
    Period(Row),
}

/// The part of a timed run that counts. As in perftest, it leaves out -f at each end, or a quarter
/// rounded down to whole seconds. It is extended until it holds a completion.
struct Window {
    duration: Duration,
    margin: Duration,
    wants_cpu: bool,
    from: Option<(Sample, Option<Ticks>)>,
    row: Option<Row>,
}

impl Window {
    fn new(options: &Options, duration: Duration) -> Self {
        let margin = options.margin.unwrap_or(Duration::from_secs(duration.as_secs() / 4));
        let margin = if options.endless { Duration::ZERO } else { margin };
        Self { duration, margin, wants_cpu: options.output.cpu, from: None, row: None }
    }

    /// Takes note of `now`, and says whether its time is up.
    fn is_over(&mut self, now: Sample, size: usize) -> bool {
        match self.from {
            None if now.time >= self.margin => self.from = Some((now, Ticks::now(self.wants_cpu))),
            Some((from, ticks)) if now.time >= self.duration - self.margin && now.writes > from.writes => {
                self.row
                    .get_or_insert_with(|| Row { cpu: Ticks::percent_since(ticks), ..row(size, from, now) });
            }
            _ => {}
        }
        self.row.is_some() && now.time >= self.duration
    }

    /// Starts again at `now`, for another `period`, and returns the figures so far.
    fn restart(&mut self, now: Sample, period: Duration) -> Row {
        (self.from, self.duration) = (Some((now, Ticks::now(self.wants_cpu))), now.time + period);
        self.row.take().unwrap_or_default()
    }
}

fn row(size: usize, from: Sample, to: Sample) -> Row {
    Row { size, iterations: to.writes - from.writes, rate: rate(from, to), ..Row::default() }
}

/// Writes `size` bytes from `source` to each writer's target, as often or as long as `options` say.
pub fn measure<T: Transport, S: Source + Copy>(
    options: &Options,
    queues: &mut Queues<T>,
    (source, frozen, size): (S, Option<&Frozen>, usize),
    targets: &[RemoteSlice],
    on_progress: &mut dyn FnMut(Progress) -> Result<()>,
) -> Result<Row> {
    let (list, immediates) = (options.posting.list.into(), options.immediates);
    let shape = Shape { list, signal_every: options.signal_every(), immediates };
    let writers = &mut queues.writers[..];
    let each = if options.duration.is_some() { ENDLESS } else { options.iterations };
    let mut total = each * writers.len() as u64;
    for (writer, &target) in writers.iter_mut().zip(targets) {
        writer.start(frozen, target, each, shape)?;
    }
    let left = |writers: &[Writer<T>]| {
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
    let mut window = options.duration.map(|duration| Window::new(options, duration));
    let mut rounds = 1u32;
    let start = Instant::now();
    let row = loop {
        let (writers, queue) = (&mut queues.writers[..], &*queues.completions);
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
        let before = now;
        now = Sample { time: start.elapsed(), writes: total.saturating_sub(left(writers)) };
        // Adapt the rounds between clock readings: one takes nanoseconds on an adapter, and
        // milliseconds in an emulator.
        let is_quick = now.time - before.time < CLOCK_INTERVAL && !options.posting.events;
        rounds = if is_quick { (rounds * 2).min(256) } else { rounds.div_ceil(2) };
        if now.writes > progress.writes {
            if mem::replace(&mut progress, now).writes == 0 {
                on_progress(Progress::Answered)?;
            }
        } else if now.time - progress.time > time_limit {
            return Err(Stalled("no write completed", time_limit).into());
        }
        if let Some((window, period)) = window.as_mut().zip(options.duration)
            && window.is_over(now, size)
        {
            if options.endless {
                on_progress(Progress::Period(window.restart(now, period)))?;
            } else {
                for writer in &mut *writers {
                    total -= mem::take(&mut writer.unposted);
                    writer.pair.flush()?;
                }
            }
        }
        if left(writers) == 0 {
            break window.and_then(|window| window.row).unwrap_or(row(size, zero, now));
        }
        if now.time - reported_at >= PROGRESS_INTERVAL {
            reported_at = now.time;
            let by_time = options.duration.map(|duration| now.time.div_duration_f64(duration));
            on_progress(Progress::Done(by_time.unwrap_or(now.writes as f64 / total as f64)))?;
        }
        if options.posting.events && now.writes == before.writes {
            writers.iter_mut().try_for_each(Writer::replace_receives)?;
            queues.sleep()?;
        }
    };
    queues.writers.iter_mut().for_each(Writer::finish);
    Ok(Row { peak_rate: wants_peak.then(|| peak_rate(&posts, &completions).max(row.rate)), ..row })
}
