//! What a write costs the host, in instructions.

use std::env::current_exe;
use std::path::Path;

use crate::Result;
use crate::cases::{COLUMNS, Column, ON_LIBMLX5, ON_NULL_DEVICE, Program, Row};
use crate::meter::{Device, Meter, instructions_for_each};
use crate::running::{built, number_before, output, pair};

/// The writes of the shorter run: a multiple of every column's numbers.
const WRITES: usize = 32_000;

/// The instructions for each write of one cell.
pub fn count(meter: &Meter, row: Row, column: Column) -> Result<f64> {
    let Column { signal_every, list, .. } = column;
    let flags = format!("-N -s 2 -t 128 -Q {signal_every} -l {list} -n");
    let loop_of = |program: &Path, before: &[&str], after: &[&str]| {
        instructions_for_each(WRITES, |writes| {
            let shape = [writes, signal_every, list].map(|number| number.to_string());
            let text = output(meter.counted(row.device, program).args(before).args(shape).args(after))?;
            if row.device == Device::Null && number_before(&text, " requests,")? < writes as f64 {
                return Err(format!("{} posted fewer than {writes} requests", row.name).into());
            }
            Ok(text)
        })
    };
    match row.program {
        Program::Loop(work, path) => loop_of(&current_exe()?, &["loop", work, path], &[]),
        Program::VerbsInC(last) => loop_of(&meter.compile("write_baseline", &["-libverbs"])?, &[], last),
        Program::RingsInC => loop_of(&meter.compile("direct_baseline", &["-libverbs", "-lmlx5"])?, &[], &[]),
        Program::WriteBw => instructions_for_each(WRITES, |writes| {
            let mut command = meter.counted(row.device, &built()?.join("examples/write_bw"));
            command
                .args(["--loopback", "--verify"])
                .args((row.device == Device::Rings).then_some("--direct"));
            output(command.args(flags.split(' ')).arg(writes.to_string()))
        }),
        // It has no loopback. The client is counted, and the stand-in completes its writes. It also spins for a
        // fixed time to learn the processor's speed, so it needs longer runs.
        Program::Perftest => instructions_for_each(10 * WRITES, |writes| {
            let program = Path::new("ib_write_bw");
            let mut ends = [meter.command(row.device, program), meter.counted(row.device, program)];
            for end in &mut ends {
                end.arg("-F").args(flags.split(' ')).arg(writes.to_string());
            }
            pair(ends)
        }),
    }
}

/// Prints the tables of the manual, in its form.
pub fn report() -> Result<()> {
    let meter = Meter::new()?;
    for (title, rows) in [("On libmlx5", ON_LIBMLX5), ("On the null device", ON_NULL_DEVICE)] {
        let [first, second, third] = COLUMNS.map(|column| column.name);
        println!("\n{title}: instructions for each 2-byte write\n");
        println!("| {:<44} | {first:>19} | {second:>19} | {third:>19} |", "");
        for &row in rows {
            let mut cells = [const { String::new() }; COLUMNS.len()];
            for &index in row.columns {
                cells[index] = format!("{:.0}", count(&meter, row, COLUMNS[index])?);
            }
            let [first, second, third] = cells;
            println!("| {:<44} | {first:>19} | {second:>19} | {third:>19} |", row.name);
        }
    }
    Ok(())
}
