//! What a request costs the host, on a device that completes at once.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::table::{Target, bandwidth_rows, heading, medians, number_before, output, pair, row};

/// Instructions are the difference between these two runs, so that start-up drops out.
const FEW: usize = 160_000;
const MANY: usize = 320_000;
const TIMED: usize = 16_000_000;

/// Signal every so many, in lists of so many.
type Shape = (usize, usize);
const SHAPES: [(&str, Shape); 3] =
    [("signal every 100", (100, 1)), ("signal every 1", (1, 1)), ("batches of 32", (32, 32))];

/// The folder with the programs of `make build`.
pub fn built() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).ok_or("the benchmark is not in a target folder")?.into())
}

struct Bench {
    device: PathBuf,
    floor: PathBuf,
    runs: usize,
}

#[derive(Clone, Copy)]
enum Program {
    /// One of `loops::Name`.
    Ours(&'static str),
    /// The C floor, with `ibv_wr_*` or with `ibv_post_send`.
    Floor { extended: bool },
}

impl Bench {
    /// Runs `program` under `wrapper`, and checks that the device saw every request.
    fn run(
        &self,
        wrapper: &[&str],
        program: Program,
        requests: usize,
        (every, list): Shape,
    ) -> Result<String> {
        let mut command = Command::new("env");
        command.args(wrapper).env("LD_PRELOAD", &self.device);
        let numbers = [requests, every, list].map(|number| number.to_string());
        match program {
            Program::Ours(name) => command.arg(std::env::current_exe()?).args(["loop", name]).args(numbers),
            Program::Floor { extended } => {
                command.arg(&self.floor).args(numbers).args(extended.then_some("wr"))
            }
        };
        let text = output(&mut command)?;
        if number_before(&text, " requests,")? < requests as f64 {
            return Err(format!("{command:?} posted fewer than {requests} requests").into());
        }
        Ok(text)
    }

    fn instructions(&self, program: Program, shape: Shape) -> Result<f64> {
        let count = |requests| -> Result<f64> {
            let text = self.run(
                &["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"],
                program,
                requests,
                shape,
            )?;
            let count = text.split_once("Collected : ").and_then(|(_, rest)| rest.split_whitespace().next());
            Ok(count.ok_or("callgrind gave no count")?.parse()?)
        };
        Ok((count(MANY)? - count(FEW)?) / (MANY - FEW) as f64)
    }

    fn nanoseconds(&self, programs: [Program; 2], requests: usize, shape: Shape) -> Result<Vec<f64>> {
        medians(self.runs, 2, |index| {
            number_before(&self.run(&[], programs[index], requests, shape)?, " ns per")
        })
    }

    /// Prints our loop beside the baseline that takes the fewest instructions.
    fn compare(
        &self,
        name: &str,
        ours: &'static str,
        baselines: &[Program],
        shape: Shape,
        target: Target,
    ) -> Result<()> {
        let counted = baselines.iter().map(|&program| Ok((self.instructions(program, shape)?, program)));
        let counted = counted.collect::<Result<Vec<_>>>()?;
        let (floor, baseline) =
            counted.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).ok_or("no baseline")?;
        row(&format!("{name}: instructions"), self.instructions(Program::Ours(ours), shape)?, floor, target);
        let times = self.nanoseconds([Program::Ours(ours), baseline], TIMED, shape)?;
        row("    ns", times[0], times[1], Target::None);
        Ok(())
    }

    /// Millions of writes a second between two processes.
    fn rate(&self, program: &Path) -> Result<f64> {
        let text = pair(|| {
            let mut command = Command::new(program);
            command.args("-d null0 -F -N -s 2 -Q 100 -n".split(' ')).arg(TIMED.to_string());
            command.env("LD_PRELOAD", &self.device);
            command
        })?;
        Ok(bandwidth_rows(&text).first().ok_or_else(|| format!("no result in: {text}"))?[4])
    }
}

pub fn report(runs: usize) -> Result<()> {
    let (sources, scratch) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/speed"), tempfile::tempdir()?);
    let bench = Bench {
        device: scratch.path().join("null_device.so"),
        floor: scratch.path().join("write_floor"),
        runs,
    };
    let compile = |source: &str, to: &Path, flags: &[&str]| {
        output(Command::new("cc").arg("-O2").arg(sources.join(source)).arg("-o").arg(to).args(flags))
    };
    compile("null_device.c", &bench.device, &["-shared", "-fPIC"])?;
    compile("write_floor.c", &bench.floor, &["-libverbs"])?;
    let (either, classic) =
        ([true, false].map(|extended| Program::Floor { extended }), [Program::Floor { extended: false }]);

    for (title, ours, listed, baselines, most) in [
        (
            "2-byte writes from a frozen source, beside the cheaper C loop",
            "frozen",
            Some("list"),
            &either[..],
            1.3,
        ),
        ("The same with owned buffers", "owned", None, &either, 1.7),
        (
            "The same, frozen, on ibv_post_send, beside C's ibv_post_send loop",
            "classic",
            Some("classic-list"),
            &classic,
            1.3,
        ),
    ] {
        heading(title);
        for (name, shape) in SHAPES {
            bench.compare(name, ours, baselines, shape, Target::AtMost(most))?;
        }
        if let Some(listed) = listed {
            bench.compare("a WriteList of 32", listed, baselines, (32, 32), Target::AtMost(most))?;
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
        "1,000 queue pairs beside 1",
        "thousand-pairs",
        &[Program::Ours("one-pair")],
        (1, 1),
        Target::AtMost(1.1),
    )?;
    // Longer, so that the time until the scheduler has parted the two threads drops out.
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
