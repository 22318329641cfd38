//! `make instructions`: fails if a write takes more instructions than are recorded for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Result;
use crate::cases::{self, THOUSAND_PAIRS};
use crate::null_device::{NullDevice, Program};
use crate::table::output;

const RECORD: &str = "benches/speed/instructions.txt";
/// Its tables quote the record, rounded.
const MANUAL: &str = "docs/performance.md";
const RECORD_COMMAND: &str = "`make instructions ARGS=--record`";
const TOLERANCE_PERCENT: f64 = 3.0;

/// Instructions for each request.
struct Counts {
    compiler: String,
    /// The name and the count of each of `cases::all`, in that order.
    rows: Vec<(String, f64)>,
}

impl Counts {
    fn measure() -> Result<Self> {
        let (device, mut rows) = (NullDevice::build()?, Vec::new());
        for (name, case) in cases::all() {
            rows.push((name, device.instructions(Program::Ours(case.program), case.shape)?));
        }
        Ok(Self { compiler: compiler()?, rows })
    }

    fn read() -> Result<Self> {
        Self::parse(&read(RECORD)?)
            .map_err(|error| format!("{RECORD}: {error}; {RECORD_COMMAND} writes the file anew").into())
    }

    fn parse(text: &str) -> Result<Self> {
        let mut values = BTreeMap::new();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (name, value) = line.split_once(':').ok_or(format!("{line:?} is not `name: value`"))?;
            if values.insert(name, value.trim()).is_some() {
                return Err(format!("{name:?} is there twice").into());
            }
        }
        let mut take = |name: &str| {
            values.remove(name).filter(|value| !value.is_empty()).ok_or(format!("{name:?} is missing"))
        };
        let (compiler, mut rows) = (take("compiler")?.into(), Vec::new());
        for (name, _) in cases::all() {
            let value = take(&name)?;
            match value.parse::<f64>() {
                Ok(count) if count.is_finite() && count > 0.0 => rows.push((name, count)),
                _ => return Err(format!("{name:?} has {value:?}, which is not a count").into()),
            }
        }
        match values.keys().next() {
            Some(name) => Err(format!("{name:?} is not a row of the benchmark").into()),
            None => Ok(Self { compiler, rows }),
        }
    }

    fn write(&self) -> Result<()> {
        let mut text = format!(
            "# Instructions for each write. {RECORD_COMMAND} writes this file; see {MANUAL}.\ncompiler: {}\n\n",
            self.compiler
        );
        for (name, count) in &self.rows {
            text += &format!("{:<44}{count:>7.2}\n", format!("{name}:"));
        }
        print!("{text}");
        Ok(fs::write(path(RECORD), text).map_err(|error| format!("cannot write {RECORD}: {error}"))?)
    }

    /// Fails unless the manual's tables give these counts, to the nearest instruction.
    fn check_manual(&self) -> Result<()> {
        let manual = read(MANUAL)?;
        let cell = |line: &str, column: usize| line.split('|').nth(column)?.trim().parse::<f64>().ok();
        let first_table = manual.lines().skip_while(|line| !line.contains("| Instructions |")).skip(2);
        let mut quoted: Vec<_> =
            first_table.take_while(|line| line.starts_with('|')).map(|line| cell(line, 3)).collect();
        // One row of the table on scaling has the last two counts.
        if let Some(line) =
            manual.lines().find(|line| line.starts_with(&format!("| {}", THOUSAND_PAIRS.name)))
        {
            quoted.extend([cell(line, 2), cell(line, 3)]);
        }
        if quoted.len() != self.rows.len() {
            let (found, expected) = (quoted.len(), self.rows.len());
            return Err(format!("the tables of {MANUAL} have {found} of our counts, not {expected}").into());
        }
        let mut stale = String::new();
        for ((name, count), quoted) in self.rows.iter().zip(quoted) {
            if !quoted.is_some_and(|quoted| (quoted - count).abs() <= 0.5) {
                stale += &format!("\n  {name}: {count:.0}");
            }
        }
        if stale.is_empty() {
            return Ok(());
        }
        Err(format!("{MANUAL} differs from {RECORD}. Give it these counts, and their ratios:{stale}").into())
    }
}

/// Counts anew, and replaces the record.
pub fn record() -> Result<()> {
    Counts::measure()?.write()?;
    Counts::read()?.check_manual()
}

/// Counts anew, and compares with the record.
pub fn check() -> Result<()> {
    let (recorded, now) = (Counts::read()?, Counts::measure()?);
    let (mut grown, mut fallen) = (String::new(), String::new());
    println!("{:<44}{:>10}{:>10}{:>9}", "Instructions for each write", "recorded", "now", "change");
    for ((name, before), (_, after)) in recorded.rows.iter().zip(&now.rows) {
        let percent = (after / before - 1.0) * 100.0;
        println!("{name:<44}{before:>10.2}{after:>10.2}{percent:>+8.1}%");
        if percent > TOLERANCE_PERCENT {
            grown += &format!("\n  {name}");
        } else if percent < -TOLERANCE_PERCENT {
            fallen += &format!("\n  {name}");
        }
    }
    if !fallen.is_empty() {
        println!("\nThese counts fell by more than {TOLERANCE_PERCENT}%:{fallen}");
        println!("Record them with {RECORD_COMMAND}, so that the gain is guarded too.");
    }
    if grown.is_empty() {
        return recorded.check_manual();
    }
    let mut message = format!("these counts grew by more than {TOLERANCE_PERCENT}%:{grown}\n");
    if recorded.compiler != now.compiler {
        message += &format!(
            "The compiler is not that of the record, which may be the cause.\n  recorded: {}\n  now:      {}\n",
            recorded.compiler, now.compiler
        );
    }
    Err(format!("{message}If that is intended, record it with {RECORD_COMMAND}.").into())
}

/// The C compiler is named too, since the counts include the null device.
fn compiler() -> Result<String> {
    let version = |program: String| -> Result<String> {
        Ok(output(Command::new(program).arg("--version"))?.lines().next().unwrap_or_default().into())
    };
    let rustc = env::var("RUSTC").unwrap_or("rustc".into());
    Ok(format!("{}, {}, for {}", version(rustc)?, version("cc".into())?, env::consts::ARCH))
}

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(path(file)).map_err(|error| format!("cannot read {file}: {error}"))?)
}
