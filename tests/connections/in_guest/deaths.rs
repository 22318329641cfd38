//! Peers that are killed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use safe_rdma::ErrorKind::*;
use safe_rdma::net::Connection;
use safe_rdma::{Error, ReadWrite, Result};

use super::Running;
use crate::support::*;

/// Runs the calling test again as the peer, and returns once it says that it is ready.
fn peer(role: &str) -> Running {
    let mut child = Running(this_test("exec").env("ROLE", role).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(child.0.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
    child
}

#[test]
fn a_killed_peer_ends_an_idle_wait_without_a_probe() {
    assert_guest();
    if is_child() {
        println!("ready");
        let connection = Connection::connect(far().address(7410)).unwrap();
        connection.send(holding(&connection, b"last words")).unwrap();
        return drop(connection.receive());
    }
    let listener = listener(far().address(7410), &options());
    let child = peer("");
    let server = listener.accept().unwrap();
    assert_eq!(&server.receive().unwrap()[..], b"last words");
    thread::scope(|scope| {
        scope.spawn(|| (thread::sleep(BRIEF), drop(child)));
        says(
            &within(PATIENCE / 2, || server.receive().unwrap_err()),
            ConnectionLost,
            &["went away without closing"],
        );
    });
}

fn ask(connection: Connection) -> Result<()> {
    for seed in (0..=255).cycle() {
        let loan = connection.lend(holding(&connection, &pattern(seed, 9000)), ReadWrite, b"")?;
        connection.receive()?;
        assert!(connection.reclaim(loan)?[..] == pattern(!seed, 9000));
    }
    Ok(())
}

fn serve(connection: Connection) -> Result<()> {
    loop {
        let remote = connection.receive()?.loan().unwrap();
        let mut bytes = connection.read(connection.allocate(remote.len())?, remote)?;
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
        connection.write(bytes, remote)?;
        connection.settle(remote, b"")?;
    }
}

#[test]
fn killing_either_end_at_random_moments_never_hangs_the_other() {
    assert_guest();
    let address = far().address(7411);
    let options = options().connect_timeout(Duration::from_secs(3));
    let play = |serving: bool, ready: &dyn Fn()| -> Error {
        let listener = serving.then(|| listener(address, &options));
        ready();
        let outcome = match listener {
            Some(mut listener) => {
                listener.set_timeout(if is_child() { PATIENCE } else { 5 * BRIEF });
                listener.accept().and_then(serve)
            }
            None => Connection::connect_with(address, &from_near(&options)).and_then(ask),
        };
        outcome.unwrap_err()
    };
    if is_child() {
        return drop(play(env::var("ROLE").unwrap() == "server", &|| println!("ready")));
    }
    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..12 {
        let (serving, delay) = (round % 2 == 0, Duration::from_millis(random.u64(..200 << (round % 6 / 2))));
        let error = thread::scope(|scope| {
            let (sender, started) = std::sync::mpsc::channel::<Running>();
            scope.spawn(move || started.recv().inspect(|_| thread::sleep(delay)).map(drop));
            let start = || sender.send(peer(if serving { "client" } else { "server" })).unwrap();
            within(PATIENCE / 2, || play(serving, &start))
        });
        println!("{error}");
        // A dying process's memory can go before its queue pair, and a dying listener refuses.
        let connecting = error.operation().contains("connect");
        assert!(connecting || matches!(error.kind(), ConnectionLost | RequestFailed), "{error}");
    }
}
