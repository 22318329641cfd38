//! Real transfers, on the host's device or on Soft-RoCE in the guest.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use safe_rdma::Context;
use safe_rdma::net::Options;

use crate::host::built;
use crate::table::{Server, Target, bandwidth_rows, heading, medians, number_before, output, pair, row};
use crate::{Result, plot, round_trips};

const BANDWIDTH: [&str; 2] = ["write_bw", "ib_write_bw"];

/// Runs [`report`] through rdma-lab.
pub fn launch(runs: usize) -> Result<()> {
    let (built, mut lab) = (built()?, Command::new(built()?.join("rdma-lab")));
    for example in ["write_bw", "pingpong", "object_store"] {
        lab.arg("--with").arg(built.join("examples").join(example));
    }
    let plot = built.join("bandwidth.svg");
    lab.args(["--time-limit", "30m", "--out"]).arg(&plot).arg(std::env::current_exe()?);
    let status = lab.args(["transfers", "--runs", &runs.to_string()]).arg(plot).status()?;
    if status.success() { Ok(()) } else { Err(format!("the transfers ended with {status}").into()) }
}

/// The device, and the GID that our programs would pick on it.
struct Device {
    name: String,
    gid_index: String,
    host: IpAddr,
}

impl Device {
    fn find() -> Result<Self> {
        let context = Context::open_default()?;
        let gids = context.active_port()?.gids()?;
        let entry = gids
            .iter()
            .rfind(|entry| entry.gid.to_ip().is_ipv4())
            .ok_or("the transfers need a RoCE port with an IPv4 address")?;
        Ok(Self { name: context.name().into(), gid_index: entry.index.to_string(), host: entry.gid.to_ip() })
    }

    /// Runs `program` against itself. `gid_flag` is its flag for the GID index.
    fn run(&self, program: &str, gid_flag: &str, flags: &str) -> Result<String> {
        pair(|| {
            let mut command = Command::new(program);
            command.args(["-d", &self.name, gid_flag, &self.gid_index]).args(flags.split(' '));
            command
        })
    }

    /// The size and the average MiB/s of each row.
    fn bandwidth(&self, program: &str, flags: &str) -> Result<Vec<(f64, f64)>> {
        // For small writes the message rate has more digits than the average.
        let point = |[size, _, _, average, rate]: [f64; 5]| {
            (size, if size < 4096.0 { size * rate * 1e6 / 1048576.0 } else { average })
        };
        let text = self.run(program, "-x", &format!("-F -N {flags}"))?;
        let points: Vec<_> = bandwidth_rows(&text).into_iter().map(point).collect();
        if points.is_empty() { Err(format!("no result in: {text}").into()) } else { Ok(points) }
    }

    fn round_trip(&self, ours: bool) -> Result<f64> {
        let flags = "-s 64 -n 2000";
        if !ours {
            return number_before(&self.run("ibv_rc_pingpong", "-g", flags)?, " usec/iter");
        }
        figure(&self.run("pingpong", "-g", &format!("{flags} --json"))?, "/round_trip_us/mean")
    }
}

/// A number of the JSON object that `text` starts with.
fn figure(text: &str, pointer: &str) -> Result<f64> {
    let json: serde_json::Value =
        serde_json::Deserializer::from_str(text).into_iter().next().ok_or("no JSON")??;
    Ok(json
        .pointer(pointer)
        .and_then(serde_json::Value::as_f64)
        .ok_or_else(|| format!("no {pointer} in: {text}"))?)
}

pub fn report(runs: usize, plot: &Path) -> Result<()> {
    let device = Device::find()?;
    heading(&format!("On {}, beside perftest and rdma-core", device.name));
    for (name, size, count) in
        [("2 B", 2, 10_000), ("4 KiB", 4096, 5000), ("64 KiB", 65536, 600), ("1 MiB", 1 << 20, 40)]
    {
        let flags = format!("-s {size} -n {count}");
        let rates = medians(runs, 2, |index| Ok(device.bandwidth(BANDWIDTH[index], &flags)?[0].1))?;
        row(&format!("write_bw at {name}: MiB/s"), rates[0], rates[1], Target::AtLeast(0.95));
    }
    let times = medians(runs, 2, |index| device.round_trip(index == 0))?;
    row("pingpong of 64 B: µs", times[0], times[1], Target::AtMost(1.05));

    layers(runs, device.host)?;
    store(runs, device.host)?;
    println!();
    for (sends, receives) in [(16, 16), (64, 63), (128, 128)] {
        let bytes = round_trips::heap_per_pair(sends, receives)?;
        println!("a queue pair for {sends} sends and {receives} receives takes {bytes} bytes of heap");
    }
    let curves =
        BANDWIDTH.map(|program| device.bandwidth(program, "-a -n 16").map(|points| (program, points)));
    plot::draw(plot, &device.name, &curves.into_iter().collect::<Result<Vec<_>>>()?)?;
    println!("bandwidth against size: {}", plot.display());
    Ok(())
}

fn layers(runs: usize, host: IpAddr) -> Result<()> {
    heading("Beside our own raw queue pair, which polls without end");
    let (default, polling) = (Options::new(), Options::new().spin(Duration::from_secs(1)));
    let layers: [(&str, &dyn Fn() -> Result<round_trips::Trip>); 6] = [
        ("raw", &|| round_trips::raw(false)),
        ("raw, yielding", &|| round_trips::raw(true)),
        ("net, polling too", &|| round_trips::net(host, &polling)),
        ("tokio, polling too", &|| round_trips::asynchronous(host, &polling)),
        ("net, default spin", &|| round_trips::net(host, &default)),
        ("tokio, default spin", &|| round_trips::asynchronous(host, &default)),
    ];
    let mut allocations = [0f64; 6];
    let times = medians(runs, layers.len(), |index| {
        let trip = layers[index].1()?;
        allocations[index] = allocations[index].max(trip.allocations);
        Ok(trip.microseconds)
    })?;
    for ((name, _), &time) in layers.iter().zip(&times).skip(2) {
        row(&format!("round trip of 64 B, {name}: µs"), time, times[0].min(times[1]), Target::AtMost(1.15));
    }
    for ((name, _), allocations) in layers.iter().zip(allocations) {
        println!(
            "{:<62}{allocations:>10.3}{:>17}  0  {}",
            format!("allocations per round trip, {name}"),
            "",
            if allocations == 0.0 { "met" } else { "MISSED" }
        );
    }
    Ok(())
}

fn store(runs: usize, host: IpAddr) -> Result<()> {
    const SIZE: usize = 16 << 20;
    let (folder, address) = (tempfile::tempdir()?, format!("{host}:7471"));
    let _server = Server::start(
        Command::new("object_store").arg("serve").arg(folder.path()).args(["--listen", &address]),
    )?;
    let bench = || {
        output(Command::new("object_store").args([
            "bench",
            &address,
            "--json",
            "--rounds=1",
            "--requests=1",
            &format!("--size={SIZE}"),
        ]))
    };
    // The first try waits for the server.
    let chunk = figure(&bench().or_else(|_| bench())?, "/chunk")? as usize;
    let times = medians(runs, 2, |index| match index {
        0 => Ok(1e3 * (SIZE >> 20) as f64 / figure(&bench()?, "/get_mib_per_s")?),
        _ => round_trips::bulk(SIZE, chunk),
    })?;
    row("object_store get of 16 MiB, beside bare writes: ms", times[0], times[1], Target::AtMost(1.15));
    Ok(())
}
