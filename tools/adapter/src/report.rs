//! The report. It is written anew after each suite, so that a run which is cut short leaves one too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::adapter::Adapter;
use crate::suite::{self, Outcome};

pub struct Report {
    path: PathBuf,
    /// A line for each suite so far.
    results: String,
    /// The sections after the results.
    details: String,
}

impl Report {
    pub fn begin(path: &Path, adapter: &Adapter) -> Result<Self> {
        let left_out = adapter.left_out().into_iter().map(|(name, reason)| format!("{name:18} {reason}\n"));
        let doctor = match suite::output(Command::new("rdma-doctor").arg("--json")) {
            Ok((_, text)) => text,
            Err(error) => format!("cannot run it: {error}"),
        };
        let details = [
            section("Left out: the tests with this in their names", &left_out.collect::<String>()),
            section("Versions", &versions()),
            section("Adapter", &describe(adapter)),
            section("rdma-doctor --json", &doctor),
        ];
        let report = Self { path: path.into(), results: String::new(), details: details.concat() };
        report.write(false).map(|()| report)
    }

    pub fn add(&mut self, outcome: Outcome) -> Result<()> {
        self.results += &format!("{}\n", outcome.summary);
        if let Some(text) = outcome.failure {
            self.details += &section(&format!("Output of {}", outcome.name), &text);
        }
        self.write(false)
    }

    pub fn finish(self) -> Result<()> {
        self.write(true)
    }

    fn write(&self, finished: bool) -> Result<()> {
        let end = if finished { "" } else { "UNFINISHED: the run ended in the next suite" };
        let text = section("safe-rdma on an adapter", &format!("{}{end}", self.results)) + &self.details;
        fs::write(&self.path, text).with_context(|| format!("cannot write the report {:?}", self.path))
    }
}

fn section(title: &str, text: &str) -> String {
    format!("== {title} ==\n{}\n\n", text.trim_end())
}

fn versions() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (release, maps) = (read("/etc/os-release"), read("/proc/self/maps"));
    let build = env::var("SAFE_RDMA_TEST_BUILD").unwrap_or_default();
    let mut lines = vec![format!("safe-rdma {} {build}", env!("CARGO_PKG_VERSION"))];
    lines.extend(release.lines().filter_map(|line| line.strip_prefix("PRETTY_NAME=")).map(str::to_owned));
    lines.push(format!("{} on {}", read("/proc/version").trim(), env::consts::ARCH));
    // The names of these files end in rdma-core's version.
    let files = maps.lines().filter_map(|line| line.rsplit(' ').next());
    let libraries: BTreeSet<_> =
        files.filter(|file| file.contains("/libibverbs.so") || file.contains("/librdmacm.so")).collect();
    lines.extend(libraries.into_iter().map(str::to_owned));
    lines.join("\n")
}

fn describe(Adapter { context, port, interface, ipv4, ipv6 }: &Adapter) -> String {
    let ipv6 = ipv6.map_or("no IPv6".into(), |ip| ip.to_string());
    let iwarp = if context.device().is_iwarp() { ", iWARP" } else { "" };
    let (name, number, link_layer) = (context.name(), port.number(), port.link_layer());
    format!(
        "{name} port {number}, {link_layer}{iwarp}, {interface}, {ipv4}, {ipv6}\n{:#?}",
        context.capabilities()
    )
}
