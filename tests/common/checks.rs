//! Assertions about errors, and about what takes a while.

use std::thread;
use std::time::{Duration, Instant};

use safe_rdma::{Error, ErrorKind};

use super::PATIENCE;

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "still waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// Checks an error's kind, and that its text has each of `parts`.
#[track_caller]
pub fn says(error: &Error, kind: ErrorKind, parts: &[&str]) {
    println!("{error}");
    assert_eq!(error.kind(), kind, "{error}");
    contains(&error.to_string(), parts);
}

/// What was asked, the limit, and what is in use.
pub fn numbers(error: &Error) -> [Option<u64>; 3] {
    [error.asked(), error.limit(), error.in_use()]
}
