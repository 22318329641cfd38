//! What a request costs the host, on a device that completes at once.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::cases::{Case, GROUPS, ONE_PAIR, THOUSAND_PAIRS};
use crate::null_device::{NullDevice, Program, Shape};
use crate::table::{Target, bandwidth_rows, heading, medians, number_before, pair, row};

/// The requests in a timed run.
const TIMED: usize = 16_000_000;

/// The folder with the programs of `make build`.
pub fn built() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).ok_or("the benchmark is not in a target folder")?.into())
}

struct Bench {
    device: NullDevice,
    runs: usize,
}

impl Bench {
    fn nanoseconds(&self, programs: [Program; 2], requests: usize, shape: Shape) -> Result<Vec<f64>> {
        medians(self.runs, 2, |index| {
            number_before(&self.device.run(&[], programs[index], requests, shape)?, " ns per")
        })
    }

    /// Prints our loop beside the baseline that takes the fewest instructions.
    fn compare(&self, case: Case, baselines: &[Program], target: Target) -> Result<()> {
        let count = |program| self.device.instructions(program, case.shape);
        let counted = baselines.iter().map(|&program| Ok((count(program)?, program)));
        let counted = counted.collect::<Result<Vec<_>>>()?;
        let (fewest, baseline) =
            counted.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).ok_or("no baseline")?;
        let ours = Program::Ours(case.program);
        row(&format!("{}: instructions", case.name), count(ours)?, fewest, target);
        let times = self.nanoseconds([ours, baseline], TIMED, case.shape)?;
        row("    ns", times[0], times[1], Target::None);
        Ok(())
    }

    /// Millions of writes a second between two processes.
    fn rate(&self, program: &Path) -> Result<f64> {
        let text = pair(|| {
            let mut command = self.device.command(program);
            command.args("-d null0 -F -N -s 2 -Q 100 -n".split(' ')).arg(TIMED.to_string());
            command
        })?;
        Ok(bandwidth_rows(&text).first().ok_or_else(|| format!("no result in: {text}"))?[4])
    }
}

pub fn report(runs: usize) -> Result<()> {
    let bench = Bench { device: NullDevice::build()?, runs };
    let path = &bench.device.build_baseline()?;
    let [extended, classic] = [true, false].map(|extended| Program::C { path, extended });

    for group in GROUPS {
        let (baselines, beside) = match group.classic {
            true => (vec![classic], "C's ibv_post_send loop"),
            false => (vec![extended, classic], "the cheaper C loop"),
        };
        heading(&format!("2-byte writes, {}, beside {beside}", group.name));
        for &case in group.cases {
            bench.compare(case, &baselines, Target::AtMost(group.target))?;
        }
    }

    heading("Scaling");
    let programs = [built()?.join("examples/write_bw"), "ib_write_bw".into()];
    let rates = medians(runs, 2, |index| bench.rate(&programs[index]))?;
    row(
        "write_bw -s 2 -Q 100 beside ib_write_bw: million writes/s",
        rates[0],
        rates[1],
        Target::AtLeast(2.0),
    );
    bench.compare(
        Case { name: "1,000 queue pairs beside 1", ..THOUSAND_PAIRS },
        &[Program::Ours(ONE_PAIR.program)],
        Target::AtMost(1.1),
    )?;
    // A longer run, since the scheduler takes a while to move the two threads to separate cores.
    let times = bench.nanoseconds(
        [Program::Ours("two-threads"), Program::Ours("one-thread")],
        6 * TIMED,
        (100, 1),
    )?;
    row(
        "2 threads beside 1, one domain and pool: million writes/s",
        1e3 / times[0],
        1e3 / times[1],
        Target::AtLeast(1.8),
    );
    Ok(())
}
