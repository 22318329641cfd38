//! The direct path beside libmlx5's, on the stand-in. `verbs` and `connections` run on that path too.

#[path = "../common/mod.rs"]
mod common;

mod adapter;
mod comparison;
mod lifecycle;
mod program;
mod refusals;
mod sharing;

/// `full`, or much less under valgrind.
fn rounds(full: usize) -> usize {
    if std::env::var_os("SAFE_RDMA_TEST_VALGRIND").is_some_and(|value| value == "1") {
        full / 24
    } else {
        full
    }
}
