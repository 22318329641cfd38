//! What the user sees: the table or the JSON object, and the progress bar.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use safe_rdma::{Mtu, Port};
use serde_json::{Value, json};

use crate::common::{Failure, Result, SIMULATED};
use crate::options::Options;
use crate::plot;

/// The figures for one size. Rates are in writes per second.
#[derive(Clone, Copy, Default)]
pub struct Row {
    pub size: usize,
    pub iterations: u64,
    pub peak_rate: Option<f64>,
    pub rate: f64,
}

impl Row {
    /// In bytes per second.
    pub fn peak(&self) -> Option<f64> {
        self.peak_rate.map(|rate| rate * self.size as f64)
    }

    /// In bytes per second.
    pub fn average(&self) -> f64 {
        self.rate * self.size as f64
    }

    /// Both directions together. As in perftest, the iterations stay those of this end.
    pub fn plus(self, other: Self) -> Self {
        let peak_rate = self.peak_rate.zip(other.peak_rate).map(|(a, b)| a + b);
        Self { peak_rate, rate: self.rate + other.rate, ..self }
    }
}

/// What was found or agreed while connecting.
#[derive(Clone)]
pub struct Setup {
    pub device: String,
    pub simulated: bool,
    /// `None` where rdma_cm chooses them.
    pub path: Option<(Port, Mtu)>,
    pub peer_is_write_bw: bool,
    pub verify: bool,
}

impl Setup {
    fn peer(&self) -> &'static str {
        if self.peer_is_write_bw { "write_bw" } else { "ib_write_bw" }
    }
}

pub struct Report<'a> {
    options: &'a Options,
    silent: bool,
    setup: Option<Setup>,
    rows: Vec<Row>,
}

impl<'a> Report<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { silent: false, ..Self::silent(options) }
    }

    /// For the server's end of `--loopback`.
    pub fn silent(options: &'a Options) -> Self {
        Self { options, silent: true, setup: None, rows: Vec::new() }
    }

    fn print(&self, text: String) -> Result<()> {
        if self.silent || self.options.shared.json {
            return Ok(());
        }
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    pub fn start(&mut self, setup: Setup) -> Result<()> {
        let (options, device) = (self.options, setup.device.escape_debug());
        let ways = if options.bidirectional { ", both ways" } else { "" };
        let peer = if options.shared.loopback { String::new() } else { format!(" of {}", setup.peer()) };
        self.print(format!("RDMA write bandwidth{ways}: {}{peer}", options.shared.role_name()))?;
        self.print(match &setup.path {
            Some((port, mtu)) => format!("{device} port {}, {}, MTU {mtu}", port.number(), port.link_layer()),
            None => format!("{device} through rdma_cm"),
        })?;
        if setup.simulated {
            self.print(SIMULATED.into())?;
        }
        if options.shared.role_name() != "server" || options.bidirectional {
            let Options { queue_pairs, list, inline, .. } = options;
            let (depth, every) = (options.depth(), options.signal_every());
            self.print(format!(
                "Queue pairs {queue_pairs}, depth {depth}, signal every {every}, post list {list}, inline {inline} B"
            ))?;
        }
        let [peak, average] = ["peak", "average"].map(|name| format!("BW {name}[{}]", options.unit().0));
        self.print(format!("\n{}", columns(["#bytes", "#iterations", &peak, &average, "MsgRate[Mpps]"])))?;
        self.setup = Some(setup);
        Ok(())
    }

    /// A bar from 0 to 100 on standard error, drawn only on a terminal, and gone once it is dropped.
    pub fn progress(&self, size: usize) -> ProgressBar {
        if self.silent {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{msg:>10} [{bar:40}] {percent:>3}%").expect("it is valid");
        ProgressBar::new(100)
            .with_style(style.progress_chars("=> "))
            .with_message(BinaryBytes(size as u64).to_string())
            .with_finish(ProgressFinish::AndClear)
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        self.rows.push(row);
        let [peak, average] =
            [row.peak().unwrap_or(0.0), row.average()].map(|bytes| bytes / self.options.unit().1);
        let digits = if average < 0.1 { 6 } else { 2 };
        self.print(columns([
            &row.size.to_string(),
            &row.iterations.to_string(),
            &format!("{peak:.digits$}"),
            &format!("{average:.digits$}"),
            &format!("{:.6}", row.rate / 1e6),
        ]))
    }

    /// `complete` is false if the test failed after the rows so far.
    pub fn finish(self, complete: bool) -> Result<()> {
        let Some(setup) = self.setup.as_ref().filter(|_| !self.rows.is_empty()) else { return Ok(()) };
        if setup.verify && complete {
            self.print("\nVerified: the bytes that arrived are those that were written.".into())?;
        }
        if self.options.shared.json {
            writeln!(io::stdout(), "{:#}", self.json(setup, complete))?;
        }
        let Some(path) = &self.options.plot else { return Ok(()) };
        let ways = if self.options.bidirectional { ", both ways" } else { "" };
        let note = if setup.simulated { " (simulated: no network's)" } else { "" };
        let title = format!("RDMA write bandwidth on {}{ways}{note}", setup.device.escape_debug());
        fs::write(path, plot::svg(&title, self.options.unit(), &self.rows)?)
            .map_err(|error| unwritable(path, error))
    }

    fn json(&self, setup: &Setup, complete: bool) -> Value {
        let (options, (unit, scale)) = (self.options, self.options.unit());
        let result = |row: &Row| {
            json!({
                "bytes": row.size,
                "iterations": row.iterations,
                "peak": row.peak().map(|peak| peak / scale),
                "average": row.average() / scale,
                "messages_per_second": row.rate,
            })
        };
        json!({
            "version": 1,
            "role": options.shared.role_name(),
            "peer": setup.peer(),
            "device": setup.device,
            "simulated": setup.simulated,
            "port": setup.path.as_ref().map(|(port, _)| port.number()),
            "mtu": setup.path.as_ref().map(|(_, mtu)| mtu.bytes()),
            "rdma_cm": options.shared.rdma_cm,
            "queue_pairs": options.queue_pairs,
            "depth": options.depth(),
            "signal_every": options.signal_every(),
            "post_list": options.list,
            "inline": options.inline,
            "bidirectional": options.bidirectional,
            "verified": setup.verify,
            "complete": complete,
            "unit": unit,
            "results": self.rows.iter().map(result).collect::<Value>(),
        })
    }
}

/// Fails now, and not after the test, if the plot cannot be written.
pub fn check_plot(options: &Options) -> Result<()> {
    let Some(path) = &options.plot else { return Ok(()) };
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")) {
        return Err(format!("--plot draws SVG, so its file must end in .svg, which {path:?} does not").into());
    }
    let existed = path.symlink_metadata().is_ok();
    OpenOptions::new().append(true).create(true).open(path).map_err(|error| unwritable(path, error))?;
    if !existed {
        fs::remove_file(path)?;
    }
    Ok(())
}

fn columns([size, iterations, peak, average, rate]: [&str; 5]) -> String {
    format!("{size:>10} {iterations:>13} {peak:>16} {average:>19} {rate:>15}")
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    format!("cannot write {path:?}: {error}").into()
}
