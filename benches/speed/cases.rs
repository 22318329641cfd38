//! The writes whose instructions are counted: the rows and columns of `docs/performance.md`.

use crate::meter::Device::{self, Libmlx5, Null, Rings};

/// A column: how often a write is signalled, and how many share a doorbell.
#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    pub signal_every: usize,
    pub list: usize,
}

pub const COLUMNS: [Column; 3] = [
    Column { name: "signalled every 100", signal_every: 100, list: 1 },
    Column { name: "every one signalled", signal_every: 1, list: 1 },
    Column { name: "lists of 32", signal_every: 32, list: 32 },
];

#[derive(Clone, Copy)]
pub enum Program {
    /// One of `loops::Work`, on one of `loops::Path`. Only these are recorded.
    Loop(&'static str, &'static str),
    /// `write_baseline.c`, with these last arguments.
    VerbsInC(&'static [&'static str]),
    /// `direct_baseline.c`.
    RingsInC,
    /// Our example `write_bw`.
    WriteBw,
    /// perftest's `ib_write_bw`.
    Perftest,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// Its first cell in the manual, which no other row has.
    pub name: &'static str,
    pub device: Device,
    pub program: Program,
    /// The indices of the `COLUMNS` that it has.
    pub columns: &'static [usize],
}

const fn row(name: &'static str, device: Device, program: Program) -> Row {
    Row { name, device, program, columns: &[0, 1, 2] }
}

const fn only(columns: &'static [usize], row: Row) -> Row {
    Row { columns, ..row }
}

pub const ON_LIBMLX5: &[Row] = &[
    row("Direct, frozen source", Rings, Program::Loop("frozen", "direct")),
    only(&[2], row("Direct, frozen source in a `Batch`", Rings, Program::Loop("frozen-batch", "direct"))),
    row("Direct, owned buffers", Rings, Program::Loop("owned", "direct")),
    row("C on the bare rings", Rings, Program::RingsInC),
    row("Through libmlx5, frozen source", Libmlx5, Program::Loop("frozen", "extended")),
    only(
        &[2],
        row(
            "Through libmlx5, frozen source in a `Batch`",
            Libmlx5,
            Program::Loop("frozen-batch", "extended"),
        ),
    ),
    row("Through libmlx5, owned buffers", Libmlx5, Program::Loop("owned", "extended")),
    row("C on libibverbs", Libmlx5, Program::VerbsInC(&["wr"])),
    row("C on libibverbs, with a thread domain", Libmlx5, Program::VerbsInC(&["td"])),
    row("`write_bw --direct`", Rings, Program::WriteBw),
    row("`write_bw`", Libmlx5, Program::WriteBw),
    row("perftest's `ib_write_bw`", Libmlx5, Program::Perftest),
];

pub const ON_NULL_DEVICE: &[Row] = &[
    row("`ibv_wr_*`, frozen source", Null, Program::Loop("frozen", "extended")),
    row("`ibv_wr_*`, owned buffers", Null, Program::Loop("owned", "extended")),
    row("C with `ibv_wr_*`", Null, Program::VerbsInC(&["wr"])),
    row("`ibv_post_send`, frozen source", Null, Program::Loop("frozen", "classic")),
    row("C with `ibv_post_send`", Null, Program::VerbsInC(&[])),
    only(&[1], row("1,000 queue pairs, found by key", Null, Program::Loop("thousand-pairs", "extended"))),
    only(&[1], row("One queue pair, found by key", Null, Program::Loop("one-pair", "extended"))),
];

/// The rows that `make instructions` guards.
pub fn recorded() -> impl Iterator<Item = Row> {
    ON_LIBMLX5.iter().chain(ON_NULL_DEVICE).copied().filter(|row| matches!(row.program, Program::Loop(..)))
}
