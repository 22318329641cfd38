//! What connections and the object store cost the host, on libmlx5 over the stand-in.

use std::env::current_exe;

use crate::Result;
use crate::meter::{Device, Meter, instructions_for_each};
use crate::running::{number_before, output};
use crate::store_get::CHUNKS;

/// Each row's first cell in the manual, and its `round_trips::Layer`. `make instructions` guards them.
pub const ROUND_TRIPS: [(&str, &str); 3] =
    [("Raw queue pairs", "raw"), ("In `net`", "net"), ("In `tokio`", "tokio")];
/// These are not guarded, since they vary from run to run.
const WAITING: [(&str, &str); 4] = [
    ("In `tokio`, waiting for each message", "tokio-waiting"),
    ("A call of `rpc`", "one-call"),
    ("The same, 100 in flight", "hundred-calls"),
    ("The same, 10,000 in flight", "ten-thousand-calls"),
];
/// The same with `store_get::Work`. The first is ours, and the sum of the rest is its baseline.
const STORE: [(&str, &str); 3] =
    [("The store's get", "get"), ("Bare writes", "writes"), ("File read and checksum", "read-and-checksum")];

/// The round trips and the gets of the shorter run.
const TRIPS: usize = 2000;
const GETS: usize = 3;
/// How many gets the fastest is taken from.
const TIMED_GETS: usize = 300;

fn count(meter: &Meter, arguments: [&str; 2], units: usize) -> Result<f64> {
    instructions_for_each(units, |units| {
        output(meter.counted(Device::Libmlx5, &current_exe()?).args(arguments).arg(units.to_string()))
    })
}

/// The number ahead of `unit` in what a run without callgrind prints.
fn figure(meter: &Meter, arguments: [&str; 2], units: usize, unit: &str) -> Result<f64> {
    let mut command = meter.command(Device::Libmlx5, current_exe()?);
    number_before(&output(command.args(arguments).arg(units.to_string()))?, unit)
}

/// The instructions for a round trip, both ends together.
pub fn count_round_trip(meter: &Meter, layer: &str) -> Result<f64> {
    count(meter, ["round-trips", layer], TRIPS)
}

/// Prints the tables of the manual, in its form.
pub fn report() -> Result<()> {
    let (meter, mut raw) = (Meter::new()?, None);
    println!("\n| {:<38} | Instructions | Ratio | Allocations |", "A round trip of 64 bytes");
    for (name, layer) in ROUND_TRIPS.into_iter().chain(WAITING) {
        let instructions = count_round_trip(&meter, layer)?;
        let ratio = instructions / *raw.get_or_insert(instructions);
        let allocations = |trips| figure(&meter, ["round-trips", layer], trips, " allocations");
        let allocations = (allocations(2 * TRIPS)? - allocations(TRIPS)?) / TRIPS as f64;
        println!("| {name:<38} | {instructions:>12.0} | {ratio:>5.2} | {allocations:>11.2} |");
    }

    println!("\n| {:<38} | Instructions | {:>5} |", "A chunk of 256 KiB", "µs");
    let mut rows = Vec::new();
    for (name, work) in STORE {
        let instructions = count(&meter, ["store", work], GETS)? / CHUNKS as f64;
        let time = figure(&meter, ["store", work], TIMED_GETS, " µs")? / CHUNKS as f64;
        println!("| {name:<38} | {instructions:>12.0} | {time:>5.1} |");
        rows.push([instructions, time]);
    }
    let [instructions, time] = [0, 1].map(|column| rows[0][column] / (rows[1][column] + rows[2][column]));
    println!("| {:<38} | {instructions:>12.2} | {time:>5.2} |", "Ratio of the get to the other two");
    Ok(())
}
