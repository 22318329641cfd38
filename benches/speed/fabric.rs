//! One timed transfer, on the host's device or on Soft-RoCE in the guest: a check that nothing is grossly wrong.

use std::process::Command;

use safe_rdma::Context;

use crate::running::{built, pair};
use crate::{Result, raw_pair};

const PROGRAMS: [&str; 2] = ["write_bw", "ib_write_bw"];
const RUNS: usize = 5;

/// Runs [`report`] through rdma-lab.
pub fn launch() -> Result<()> {
    let mut lab = Command::new(built()?.join("rdma-lab"));
    lab.arg("--with").arg(built()?.join("examples/write_bw")).args(["--time-limit", "10m"]);
    let status = lab.arg(std::env::current_exe()?).arg("transfer").status()?;
    if status.success() { Ok(()) } else { Err(format!("the transfer ended with {status}").into()) }
}

/// The average MiB/s of `program` against itself, with writes of 64 KiB.
fn bandwidth(program: &str, device: &str, gid_index: &str) -> Result<f64> {
    let text = pair([(); 2].map(|()| {
        let mut command = Command::new(program);
        command.args(["-d", device, "-x", gid_index]).args("-F -N -s 65536 -n 600".split(' '));
        command
    }))?;
    // The row has the size, the count, the peak, the average and the rate.
    let average = |line: &str| line.trim().strip_prefix("65536 ")?.split_whitespace().nth(2)?.parse().ok();
    Ok(text.lines().find_map(average).ok_or_else(|| format!("no result in: {text}"))?)
}

pub fn report() -> Result<()> {
    let context = Context::open_default()?;
    let gids = context.active_port()?.gids()?;
    let entry = gids.iter().rfind(|entry| entry.gid.to_ip().is_ipv4());
    let gid_index = entry.ok_or("the transfer needs a RoCE port with an IPv4 address")?.index.to_string();

    let mut rates = [Vec::new(), Vec::new()];
    for run in 0..RUNS {
        // Each gets to go first in turn.
        for index in [run % 2, 1 - run % 2] {
            rates[index].push(bandwidth(PROGRAMS[index], context.name(), &gid_index)?);
        }
    }
    println!(
        "\nOn {}: MiB/s with writes of 64 KiB, the median and the range of {RUNS} runs\n",
        context.name()
    );
    for (program, mut rates) in PROGRAMS.into_iter().zip(rates) {
        rates.sort_by(f64::total_cmp);
        println!("{program:<12} {:>6.0} ({:.0} to {:.0})", rates[RUNS / 2], rates[0], rates[RUNS - 1]);
    }

    println!();
    for (sends, receives) in [(16, 16), (64, 63), (128, 128)] {
        let bytes = raw_pair::heap_per_pair(sends, receives)?;
        println!("a queue pair for {sends} sends and {receives} receives takes {bytes} bytes of heap");
    }
    Ok(())
}
