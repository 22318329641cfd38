//! Running things in turn, and printing each figure beside its baseline.

use std::process::{Child, Command, Output, Stdio};

use crate::Result;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

pub fn heading(title: &str) {
    println!("\n{title}\n{:<62}{:>10}{:>10}{:>7}  target", "", "ours", "baseline", "ratio");
}

pub fn row(name: &str, ours: f64, baseline: f64, target: Target) {
    let ratio = ours / baseline;
    let verdict = |met| if met { "met" } else { "MISSED" };
    let target = match target {
        Target::AtMost(most) => format!("<= {most}  {}", verdict(ratio <= most)),
        Target::AtLeast(least) => format!(">= {least}  {}", verdict(ratio >= least)),
        Target::None => String::new(),
    };
    let digits = if baseline < 1.0 { 4 } else { 1 };
    println!("{name:<62}{ours:>10.digits$}{baseline:>10.digits$}{ratio:>7.2}  {target}");
}

/// Calls `measure` for each of `count` things in turn, `runs` times over, and gives each one's median.
pub fn medians(runs: usize, count: usize, mut measure: impl FnMut(usize) -> Result<f64>) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); count];
    for run in 0..runs {
        // Each gets to go first, so that none always follows the same one.
        for index in (0..count).map(|index| (index + run) % count) {
            samples[index].push(measure(index)?);
        }
    }
    let median = |mut samples: Vec<f64>| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    };
    Ok(samples.into_iter().map(median).collect())
}

/// Both outputs of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let Output { status, stdout, stderr } =
        command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    if status.success() { Ok(text) } else { Err(format!("{command:?} failed: {text}").into()) }
}

/// The number in the word ahead of `marker`.
pub fn number_before(text: &str, marker: &str) -> Result<f64> {
    let word = text.split_once(marker).and_then(|(before, _)| before.split_whitespace().next_back());
    Ok(word.ok_or_else(|| format!("no `{marker}` in: {text}"))?.parse()?)
}

/// The rows of a bandwidth table: bytes, iterations, peak, average, millions of messages a second.
pub fn bandwidth_rows(text: &str) -> Vec<[f64; 5]> {
    let row = |line: &str| {
        line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>()?.try_into().ok()
    };
    text.lines().filter_map(row).collect()
}

/// A server, which ends with this value.
pub struct Server(Child);

impl Server {
    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a program as a server, and then as its client on this host. Gives the client's output.
pub fn pair(program: impl Fn() -> Command) -> Result<String> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let command = || {
        let mut command = program();
        command.args(["-p", &port.to_string()]);
        command
    };
    let _server = Server::start(&mut command())?;
    // Connecting to look would use up the server's one client.
    let listening = |table| {
        let sockets = std::fs::read_to_string(table).unwrap_or_default();
        sockets.lines().any(|line| line.contains(&format!(":{port:04X} ")) && line.contains(" 0A "))
    };
    for _ in (0..1000).take_while(|_| !listening("/proc/net/tcp") && !listening("/proc/net/tcp6")) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    output(command().arg("127.0.0.1"))
}
