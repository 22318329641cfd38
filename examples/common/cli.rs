//! Reading the command line, and ending with one line if something is wrong.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use safe_rdma::Mtu;

use super::Result;

/// Parses the command line and runs `program`. The status is 2 for a bad flag, 1 for any other failure.
pub fn main<O: Parser>(program: impl FnOnce(O) -> Result<()>) -> ExitCode {
    let (message, status) = match O::try_parse().map(program) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(failure)) => (format!("error: {failure}"), 1),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(usage) => {
            let text = usage.to_string();
            let first_paragraph = text.lines().take_while(|line| !line.is_empty()).map(str::trim);
            (first_paragraph.collect::<Vec<_>>().join(" ") + " (see --help)", 2)
        }
    };
    eprintln!("{}", message.replace(|c: char| c.is_control() && c != '\n', "?"));
    ExitCode::from(status)
}

/// A number of bytes. `K`, `KB` and `KiB` all mean 1024, as `K` does to perftest.
pub fn size(text: &str) -> Result<usize> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(size @ 1..=0x8000_0000) => Ok(size as usize),
        _ => Err("expected a size from 1 to 2G, such as 4096, 64K or 1MiB".into()),
    }
}

/// An MTU in bytes.
pub fn mtu(text: &str) -> Result<Mtu> {
    let mtu = size(text).ok().and_then(|bytes| Mtu::new(bytes).ok());
    mtu.ok_or_else(|| "expected 256, 512, 1024, 2048 or 4096".into())
}

/// A time in seconds, with or without its `s`.
pub fn seconds(text: &str) -> Result<Duration> {
    match text.trim().trim_end_matches(['s', 'S']).trim_end().parse() {
        Ok(seconds @ 0.001..=1e7) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds from 0.001 to 10000000, such as 10 or 0.5".into()),
    }
}

/// A host name or an address. An IPv6 address may be in brackets.
pub fn host(text: &str) -> Result<String> {
    let text = text.trim();
    if text.contains("]:") || text.matches(':').count() == 1 {
        return Err("give the port with -p".into());
    }
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text) {
        "" => Err("expected a host name or an address".into()),
        host => Ok(host.into()),
    }
}
