//! Percentiles and a histogram, as text or as JSON.

use std::io::{self, Write};

use safe_rdma::Context;
use serde_json::{Value, json};

use crate::common::SIMULATED;
use crate::options::Options;

const BINS: usize = 10;
const BAR: usize = 40;

/// What one end measured.
pub struct Report {
    device: String,
    simulated: bool,
    /// Round trips in microseconds, shortest first.
    times: Vec<f32>,
}

impl Report {
    pub fn new(context: &Context, mut times: Vec<f32>) -> Self {
        times.sort_unstable_by(f32::total_cmp);
        Self { device: context.name().into(), simulated: context.device().is_simulated(), times }
    }

    /// The shortest time that `per_mille` thousandths of all are within. `None` if there are no times.
    fn quantile(&self, per_mille: usize) -> Option<f64> {
        let rank = (self.times.len() * per_mille).div_ceil(1000);
        self.times.get(rank.saturating_sub(1)).map(|&time| round_to_nanosecond(time.into()))
    }

    fn mean(&self) -> Option<f64> {
        let sum = self.times.iter().map(|&time| f64::from(time)).reduce(|a, b| a + b)?;
        Some(round_to_nanosecond(sum / self.times.len() as f64))
    }

    /// Each bin's upper end and count. The ends grow geometrically, since round trips have a long tail.
    fn histogram(&self) -> Vec<(f64, usize)> {
        let Some((least, most)) = self.quantile(0).zip(self.quantile(1000)) else { return Vec::new() };
        let (bins, least, mut below) = (BINS.min(self.times.len()), least.max(0.001), 0);
        let bin = |index: usize| {
            let end = round_to_nanosecond(least * (most / least).powf(index as f64 / bins as f64));
            let within = self.times.partition_point(|&time| round_to_nanosecond(time.into()) <= end);
            (end, within - std::mem::replace(&mut below, within))
        };
        (1..=bins).map(bin).collect()
    }

    pub fn print(&self, options: &Options) -> io::Result<()> {
        let role = options.shared.role_name();
        let figures = [
            ("minimum", self.quantile(0)),
            ("median", self.quantile(500)),
            ("mean", self.mean()),
            ("p99", self.quantile(990)),
            ("p99.9", self.quantile(999)),
            ("maximum", self.quantile(1000)),
        ];
        let (out, histogram) = (&mut io::stdout(), self.histogram());
        if options.shared.json {
            let bins = histogram.iter().map(|(end, count)| json!({ "up_to_us": end, "count": count }));
            let report = json!({
                "version": 1,
                "role": role,
                "device": self.device,
                "simulated": self.simulated,
                "bytes": options.size,
                "iterations": options.iterations,
                "events": options.events,
                "rdma_cm": options.shared.rdma_cm,
                "round_trip_us": figures.map(|(name, time)| (name.replace('.', "_"), time)).into_iter().collect::<Value>(),
                "histogram": bins.collect::<Value>(),
            });
            return writeln!(out, "{report:#}");
        }
        let (device, Options { size, iterations, .. }) = (self.device.escape_debug(), options);
        let waiting = if options.events { "sleeping on events" } else { "polling" };
        let way = if options.shared.rdma_cm { " through rdma_cm" } else { "" };
        writeln!(out, "Ping-pong: {role} on {device}{way}, {waiting}")?;
        if self.simulated {
            writeln!(out, "{SIMULATED}")?;
        }
        writeln!(out, "Round trips {iterations}, size {size} B")?;
        if self.times.is_empty() {
            return writeln!(out, "The server times from one message to the next, so it needs two.");
        }
        writeln!(out, "\nRound trip [us]")?;
        for (name, time) in figures {
            writeln!(out, "{name:>10} {:>12.2}", time.unwrap_or_default())?;
        }
        writeln!(out, "\nUp to [us]        Count")?;
        let tallest = histogram.iter().map(|bin| bin.1).fold(1, usize::max);
        for (end, count) in histogram {
            let line = format!("{end:>10.2} {count:>12}  {}", "#".repeat((count * BAR).div_ceil(tallest)));
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// `time` is in microseconds.
fn round_to_nanosecond(time: f64) -> f64 {
    (time * 1e3).round() / 1e3
}
