//! The loops and shapes whose instructions are counted, in the order of `docs/performance.md`.

use crate::null_device::Shape;

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    /// One of `loops::Name`.
    pub program: &'static str,
    pub shape: Shape,
}

/// The cases that share a source of data and a posting path.
pub struct Group {
    pub name: &'static str,
    /// Whether it posts with `ibv_post_send`, and so is compared with that C loop alone.
    pub classic: bool,
    /// The most instructions that it should take for each one of C's.
    pub target: f64,
    pub cases: &'static [Case],
}

pub const GROUPS: [Group; 3] = [
    Group {
        name: "frozen",
        classic: false,
        target: 1.3,
        cases: &[
            Case { name: "signalled every 100", program: "frozen", shape: (100, 1) },
            Case { name: "every one signalled", program: "frozen", shape: (1, 1) },
            Case { name: "a WriteList of 32", program: "list", shape: (32, 32) },
            Case { name: "a Batch of 32", program: "frozen", shape: (32, 32) },
        ],
    },
    Group {
        name: "owned buffers",
        classic: false,
        target: 1.7,
        cases: &[
            Case { name: "signalled every 100", program: "owned", shape: (100, 1) },
            Case { name: "every one signalled", program: "owned", shape: (1, 1) },
            Case { name: "a Batch of 32", program: "owned", shape: (32, 32) },
        ],
    },
    Group {
        name: "frozen, ibv_post_send",
        classic: true,
        target: 1.3,
        cases: &[
            Case { name: "signalled every 100", program: "classic", shape: (100, 1) },
            Case { name: "every one signalled", program: "classic", shape: (1, 1) },
            Case { name: "a WriteList of 32", program: "classic-list", shape: (32, 32) },
            Case { name: "a Batch of 32", program: "classic", shape: (32, 32) },
        ],
    },
];

pub const THOUSAND_PAIRS: Case = Case { name: "1,000 queue pairs", program: "thousand-pairs", shape: (1, 1) };
pub const ONE_PAIR: Case = Case { name: "one queue pair", program: "one-pair", shape: (1, 1) };

/// Every case, with a name that no other has.
pub fn all() -> Vec<(String, Case)> {
    let mut all = Vec::new();
    for group in GROUPS {
        all.extend(group.cases.iter().map(|&case| (format!("{}, {}", group.name, case.name), case)));
    }
    all.extend([THOUSAND_PAIRS, ONE_PAIR].map(|case| (case.name.into(), case)));
    all
}
