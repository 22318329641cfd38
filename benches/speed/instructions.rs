//! `make instructions`: fails if a write or a round trip takes more instructions than are recorded for it.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use crate::cases::{self, COLUMNS, Row};
use crate::meter::Meter;
use crate::running::{in_repository, output};
use crate::{Result, blocks, connections, host};

const RECORD: &str = "benches/speed/instructions.txt";
/// Its tables quote all of the record, rounded.
const MANUAL: &str = "docs/performance.md";
/// It quotes some rows.
const README: &str = "README.md";
const RECORD_COMMAND: &str = "`make instructions ARGS=--record`";
const TOLERANCE_PERCENT: f64 = 3.0;

/// A recorded count.
struct Cell {
    name: String,
    /// Where the manual has it: the first cell of its row, and the index of its column.
    place: (&'static str, usize),
    count: Box<Count>,
}

type Count = dyn Fn(&Meter) -> Result<f64>;

fn cells() -> impl Iterator<Item = Cell> {
    let write = |row: Row, column: usize| Cell {
        name: format!("{}, {}", row.name, COLUMNS[column].name),
        place: (row.name, column),
        count: Box::new(move |meter| host::count(meter, row, COLUMNS[column])),
    };
    let round_trips = connections::ROUND_TRIPS.map(|(row, layer)| Cell {
        name: format!("{row}, a round trip"),
        place: (row, 0),
        count: Box::new(move |meter| connections::count_round_trip(meter, layer)),
    });
    let writes =
        cases::recorded().flat_map(move |row| row.columns.iter().map(move |&column| write(row, column)));
    let (row, work) = blocks::ROWS[0];
    let blocks = blocks::COUNTS.into_iter().enumerate().map(move |(column, count)| Cell {
        name: format!("{row}, one of {count} blocks"),
        place: (row, column),
        count: Box::new(move |meter| blocks::count(meter, work, count)),
    });
    writes.chain(round_trips).chain(blocks)
}

/// Instructions for each write or round trip.
struct Counts {
    compiler: String,
    /// The name and the count of each of [`cells`], in that order.
    rows: Vec<(String, f64)>,
}

impl Counts {
    fn measure() -> Result<Self> {
        let (meter, mut rows) = (Meter::new()?, Vec::new());
        for Cell { name, count, .. } in cells() {
            rows.push((name, count(&meter)?));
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
        for Cell { name, .. } in cells() {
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
            "# Instructions for each write or round trip. {RECORD_COMMAND} writes this file; see {MANUAL}.\ncompiler: {}\n\n",
            self.compiler
        );
        for (name, count) in &self.rows {
            text += &format!("{:<60}{count:>7.2}\n", format!("{name}:"));
        }
        print!("{text}");
        Ok(fs::write(in_repository(RECORD), text)
            .map_err(|error| format!("cannot write {RECORD}: {error}"))?)
    }

    /// Fails unless the tables of the manual and the README give these counts, to the nearest instruction.
    fn check_manual(&self) -> Result<()> {
        let mut stale = String::new();
        for file in [MANUAL, README] {
            let text = read(file)?;
            for (Cell { name, place: (row, column), .. }, (_, count)) in cells().zip(&self.rows) {
                let line = text.lines().find_map(|line| line.strip_prefix(&format!("| {row} |")));
                let quoted = line.and_then(|line| line.split('|').nth(column)?.trim().parse::<f64>().ok());
                let is_due = line.is_some() || file == MANUAL;
                if is_due && !quoted.is_some_and(|quoted| (quoted - count).abs() <= 0.5) {
                    stale += &format!("\n  {file}: {name}: {count:.0}");
                }
            }
        }
        if stale.is_empty() {
            return Ok(());
        }
        Err(format!("the docs differ from {RECORD}. Give them these counts:{stale}").into())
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
    println!("{:<60}{:>10}{:>10}{:>9}", "Instructions", "recorded", "now", "change");
    for ((name, before), (_, after)) in recorded.rows.iter().zip(&now.rows) {
        let percent = (after / before - 1.0) * 100.0;
        println!("{name:<60}{before:>10.2}{after:>10.2}{percent:>+8.1}%");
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
            "The compilers or libmlx5 are not those of the record, which may be the cause.\n  recorded: {}\n  now:      {}\n",
            recorded.compiler, now.compiler
        );
    }
    Err(format!("{message}If that is intended, record it with {RECORD_COMMAND}.").into())
}

/// The C compiler and rdma-core are named too, since the counts include the null device or libmlx5.
fn compiler() -> Result<String> {
    let version = |program: String| -> Result<String> {
        Ok(output(Command::new(program).arg("--version"))?.lines().next().unwrap_or_default().into())
    };
    let rustc = env::var("RUSTC").unwrap_or("rustc".into());
    let libmlx5 = output(Command::new("pkg-config").args(["--modversion", "libmlx5"]))?;
    let (rustc, cc) = (version(rustc)?, version("cc".into())?);
    Ok(format!("{rustc}, {cc}, libmlx5 {}, for {}", libmlx5.trim(), env::consts::ARCH))
}

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(in_repository(file)).map_err(|error| format!("cannot read {file}: {error}"))?)
}
