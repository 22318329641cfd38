//! Why nothing moves on a queue pair.
#![forbid(unsafe_code)]

use std::time::Duration;

use super::core::PairCore;
use super::state::QueuePairState;
use crate::error::{Action, Error, ErrorKind};
use crate::inflight::Ring;
use crate::request::Operation;

pub(super) fn describe(core: &PairCore, sends: Option<&Ring>, receives: Option<&Ring>) -> String {
    let state = core.state();
    let sending = matches!(state, Ok(QueuePairState::READY_TO_SEND));
    let state = state
        .map_or_else(|error| format!("in an unknown state ({})", error.reason()), |state| state.to_string());
    let mut facts = vec![format!("queue pair {} on {} is {state}", core.number, core.context().name())];
    if let Err(removed) = core.context().check_present("") {
        facts.push(removed.reason().into());
    } else if let Some(port) = core.port.again().ok().filter(|port| !port.is_active()) {
        facts.push(format!("its port {} is {}", port.number(), port.state()));
    }
    if let Some(ring) = sends {
        let oldest = ring.oldest();
        facts.push(match ring.in_flight() {
            0 => "no request is in flight".into(),
            count => {
                let noun = oldest.map_or(Operation::Unrecorded, |(operation, _)| operation).noun();
                let tag = oldest.map_or_else(|| "no tag".into(), |(_, tag)| format!("tag {tag}"));
                format!("{count} of {} requests are in flight, the oldest {noun} with {tag}", ring.depth())
            }
        });
        if ring.unsignaled() > 0 {
            facts.push(format!(
                "the last {} are unsignalled and give no completion until `flush`",
                ring.unsignaled()
            ));
        }
        let waits = sending && oldest.is_none_or(|(operation, _)| operation == Operation::Send);
        if ring.in_flight() > ring.unsignaled() && waits && core.settings.receiver_retries() == 7 {
            facts.push("if it is a send, it waits without end while the peer has no receive posted".into());
        }
    }
    facts.extend(receives.map(|ring| match ring.in_flight() {
        _ if core.is_shared() => "receives come from a shared queue".into(),
        0 => "no receive is posted, so no message can arrive".into(),
        count => format!("{count} of {} receives are posted", ring.depth()),
    }));
    let rings = || sends.into_iter().chain(receives);
    let untaken: usize = rings().map(Ring::untaken).sum();
    facts.extend((untaken > 0).then(|| format!("{untaken} results wait behind `take_done`")));
    facts.extend(rings().any(Ring::is_poisoned).then(|| "a failed post has broken it".into()));
    facts.extend(
        core.first_failure
            .get()
            .map(|status| format!("its first failure: {}", status.error("", "").reason())),
    );
    facts.join("; ")
}

pub(super) fn timed_out(timeout: Duration, explanation: String) -> Error {
    Error::new(
        ErrorKind::TimedOut,
        Action::WaitForCompletion,
        format!("none came within {timeout:?}: {explanation}"),
    )
}
