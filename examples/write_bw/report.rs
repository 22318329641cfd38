//! What the user sees: the table or the JSON object, and the progress bar.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use safe_rdma::{Gid, Mtu, Port};
use serde_json::{Value, json};

use crate::common::{Failure, Result, SIMULATED};
use crate::options::{Figure, Options, Posting};
use crate::{perftest_json, plot};

/// The figures for one size. Rates are in writes per second.
#[derive(Clone, Copy, Default)]
pub struct Row {
    pub size: usize,
    pub iterations: u64,
    pub peak_rate: Option<f64>,
    pub rate: f64,
    /// With --cpu_util, this host's processor use in percent.
    pub cpu: Option<f64>,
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
    /// `None` where rdma_cm chooses it.
    pub port: Option<Port>,
    pub mtu: Mtu,
    /// `None` if none was sent.
    pub gid: Option<Gid>,
    /// Whether writes are posted with the `ibv_wr` calls.
    pub extended: bool,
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
    /// With --report-both, this end's and the peer's part of each row.
    parts: Vec<[Row; 2]>,
}

impl<'a> Report<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { silent: false, ..Self::silent(options) }
    }

    /// For the server's end of `--loopback`.
    pub fn silent(options: &'a Options) -> Self {
        Self { options, silent: true, setup: None, rows: Vec::new(), parts: Vec::new() }
    }

    fn print(&self, text: String) -> Result<()> {
        if self.silent || self.options.shared.json || self.options.output.only.is_some() {
            return Ok(());
        }
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    pub fn start(&mut self, setup: Setup, writes: bool) -> Result<()> {
        let (options, device) = (self.options, setup.device.escape_debug());
        let ways = [
            (options.bidirectional, ", both ways"),
            (options.reversed, ", reversed"),
            (options.network.unreliable, ", UC"),
            (options.immediates, ", with immediate data"),
        ];
        let ways: String = ways.into_iter().filter_map(|(is_on, text)| is_on.then_some(text)).collect();
        let peer = if options.shared.loopback { String::new() } else { format!(" of {}", setup.peer()) };
        self.print(format!("RDMA write bandwidth{ways}: {}{peer}", options.shared.role_name()))?;
        let gid = setup.gid.map_or(String::new(), |gid| format!(", GID {}", gid.to_ip()));
        self.print(match &setup.port {
            Some(port) => {
                format!("{device} port {}, {}, MTU {}{gid}", port.number(), port.link_layer(), setup.mtu)
            }
            None => format!("{device} through rdma_cm"),
        })?;
        if setup.simulated {
            self.print(SIMULATED.into())?;
            if options.output.only.is_some() && !self.silent {
                eprintln!("note: {SIMULATED}");
            }
        }
        if writes || options.shared.loopback {
            let Posting { queue_pairs, list, inline, .. } = options.posting;
            let (depth, every) = (options.depth(), options.signal_every());
            self.print(format!(
                "Queue pairs {queue_pairs}, depth {depth}, signal every {every}, post list {list}, inline {inline} B"
            ))?;
        }
        self.setup = Some(setup);
        self.print(format!("\n{}", self.heading()))
    }

    fn heading(&self) -> String {
        let [peak, average] = ["peak", "average"].map(|name| format!("BW {name}[{}]", self.options.unit().0));
        let cpu = if self.options.output.cpu { "  CPU_Util[%]" } else { "" };
        columns(["#bytes", "#iterations", &peak, &average, "MsgRate[Mpps]"]) + cpu
    }

    /// A bar from 0 to 100 on standard error, drawn only on a terminal, and gone once it is dropped.
    pub fn progress(&self, size: usize) -> ProgressBar {
        if self.silent || self.options.endless {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{msg:>10} [{bar:40}] {percent:>3}%").expect("it is valid");
        ProgressBar::new(100)
            .with_style(style.progress_chars("=> "))
            .with_message(BinaryBytes(size as u64).to_string())
            .with_finish(ProgressFinish::AndClear)
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        let Some(setup) = self.setup.as_ref().filter(|_| !self.silent) else { return Ok(()) };
        if !self.options.endless {
            self.rows.push(row);
        }
        if let Some(path) = self.options.json_file() {
            let report = perftest_json::report(self.options, setup, row);
            fs::write(path, format!("{report:#}\n")).map_err(|error| unwritable(path, error))?;
        }
        let figure = match self.options.output.only {
            Some(Figure::Bandwidth) => row.average() / self.options.unit().1,
            Some(Figure::MessageRate) => row.rate / 1e6,
            None => return self.print(self.line(row)),
        };
        Ok(writeln!(io::stdout(), "{figure:.6}")?)
    }

    /// Adds the sum of both directions.
    pub fn add_both(&mut self, ours: Row, theirs: Row) -> Result<()> {
        self.parts.extend(self.options.output.report_both.then_some([ours, theirs]));
        self.add(ours.plus(theirs))
    }

    fn line(&self, row: Row) -> String {
        let [peak, average] =
            [row.peak().unwrap_or(0.0), row.average()].map(|bytes| bytes / self.options.unit().1);
        let digits = if average < 0.1 { 6 } else { 2 };
        columns([
            &row.size.to_string(),
            &row.iterations.to_string(),
            &format!("{peak:.digits$}"),
            &format!("{average:.digits$}"),
            &format!("{:.6}", row.rate / 1e6),
        ]) + &row.cpu.map_or(String::new(), |cpu| format!(" {cpu:>12.2}"))
    }

    /// `complete` is false if the test failed after the rows so far.
    pub fn finish(self, complete: bool) -> Result<()> {
        let Some(setup) = self.setup.as_ref().filter(|_| !self.rows.is_empty()) else { return Ok(()) };
        for (end, name) in ["Local", "Remote"].into_iter().enumerate().filter(|_| !self.parts.is_empty()) {
            self.print(format!("\n{name} results:\n{}", self.heading()))?;
            self.parts.iter().try_for_each(|parts| self.print(self.line(parts[end])))?;
        }
        if setup.verify && complete {
            self.print("\nVerified: the bytes that arrived are those that were written.".into())?;
        }
        if self.options.shared.json {
            writeln!(io::stdout(), "{:#}", self.json(setup, complete))?;
        }
        let Some(path) = &self.options.output.plot else { return Ok(()) };
        let ways = if self.options.bidirectional { ", both ways" } else { "" };
        let note = if setup.simulated { " (simulated: no network's)" } else { "" };
        let title = format!("RDMA write bandwidth on {}{ways}{note}", setup.device.escape_debug());
        fs::write(path, plot::svg(&title, self.options.unit(), &self.rows)?)
            .map_err(|error| unwritable(path, error))
    }

    fn json(&self, setup: &Setup, complete: bool) -> Value {
        let (options, (unit, scale)) = (self.options, self.options.unit());
        let result = |row: &Row| {
            let mut result = json!({
                "bytes": row.size,
                "iterations": row.iterations,
                "peak": row.peak().map(|peak| peak / scale),
                "average": row.average() / scale,
                "messages_per_second": row.rate,
            });
            if let Some(cpu) = row.cpu {
                result["cpu_percent"] = cpu.into();
            }
            result
        };
        let mut report = json!({
            "version": 1,
            "role": options.shared.role_name(),
            "peer": setup.peer(),
            "device": setup.device,
            "simulated": setup.simulated,
            "port": setup.port.as_ref().map(Port::number),
            "mtu": setup.port.as_ref().map(|_| setup.mtu.bytes()),
            "gid": setup.gid.map(|gid| gid.to_ip().to_string()),
            "rdma_cm": options.shared.rdma_cm,
            "queue_pairs": options.posting.queue_pairs,
            "depth": options.depth(),
            "signal_every": options.signal_every(),
            "post_list": options.posting.list,
            "inline": options.posting.inline,
            "bidirectional": options.bidirectional,
            "verified": setup.verify,
            "complete": complete,
            "unit": unit,
            "results": self.rows.iter().map(result).collect::<Value>(),
        });
        for (end, name) in ["local", "remote"].into_iter().enumerate().filter(|_| !self.parts.is_empty()) {
            report[name] = self.parts.iter().map(|parts| result(&parts[end])).collect();
        }
        report
    }
}

/// Fails now, and not after the test, if a file cannot be written.
pub fn check_files(options: &Options) -> Result<()> {
    let plot = options.output.plot.as_deref();
    if let Some(path) =
        plot.filter(|path| !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg")))
    {
        return Err(format!("--plot draws SVG, so its file must end in .svg, which {path:?} does not").into());
    }
    plot.into_iter().chain(options.json_file()).try_for_each(check_writable)
}

fn check_writable(path: &Path) -> Result<()> {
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
