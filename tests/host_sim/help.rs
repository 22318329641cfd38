//! The help that a connection gives is of use to a program that has no queue pair.

use safe_rdma::{CompletionQueue, Error, Outcome, Status};

use crate::*;

/// Checks that `error` has a help which names `part`, and nothing that only a queue pair's owner can use.
#[track_caller]
fn helps(error: &Error, part: &str) {
    let help = error.help().unwrap_or_else(|| panic!("no help: {error}"));
    contains(help, &[part]);
    assert!(!["QueuePair", "EventChannel", "CmId"].iter().any(|name| help.contains(name)), "{error}");
}

#[test]
fn a_status_helps_the_user_of_a_connection() {
    let too_short = [Status::LOCAL_LENGTH, Status::LOCAL_OPERATION, Status::REMOTE_OPERATION];
    for status in too_short {
        helps(&Outcome::Failed(status).check().unwrap_err(), "`Options::message_size`");
    }
    helps(&Outcome::Flushed(None).check().unwrap_err(), "on the connection");
    helps(&Outcome::Failed(Status::REMOTE_ACCESS).check().unwrap_err(), "or lent");
}

#[test]
fn options_from_the_wrong_place_name_the_option_that_mends_them() {
    let two = Two::connectx();
    let listener = Listener::bind((two.b.address(), 0)).unwrap();
    let failure = |options: Options| Connection::connect_with(listener.local_addr(), &options).unwrap_err();
    let queue = CompletionQueue::new(Arc::new(two.a.open().unwrap()), 256).unwrap();
    helps(&failure(Options::new().completion_queue(Arc::new(queue))), "`Options::domain`");
    helps(
        &failure(Options::new().domain(domain(&two.fabric.add(Adapter::connectx())))),
        "one domain for each device",
    );
    let elsewhere = Two::connectx();
    helps(&failure(Options::new().source((elsewhere.a.address(), 0).into())), "`Node::enter`");
}
