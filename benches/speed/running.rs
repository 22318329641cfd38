//! Finding and running other programs.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use crate::Result;

pub fn in_repository(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

/// The folder with the programs of `make build`.
pub fn built() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).ok_or("the benchmark is not in a target folder")?.into())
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

/// Runs a server with perftest's flags, and then its client on this host. Gives the client's output.
pub fn pair([mut server, mut client]: [Command; 2]) -> Result<String> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let _server = Server::start(server.args(["-p", &port.to_string()]))?;
    // Connecting to look would use up the server's one client.
    let listening = |table| {
        let sockets = std::fs::read_to_string(table).unwrap_or_default();
        sockets.lines().any(|line| line.contains(&format!(":{port:04X} ")) && line.contains(" 0A "))
    };
    for _ in (0..1000).take_while(|_| !listening("/proc/net/tcp") && !listening("/proc/net/tcp6")) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    output(client.args(["-p", &port.to_string(), "127.0.0.1"]))
}
