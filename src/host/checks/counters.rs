//! The ports' error counters. They count from the last reset, and a healthy link has a few.

use super::{Checker, port_name};
use crate::host::Severity::{Note, Warning};
use crate::host::text::quote;
use crate::host::{Adapter, Code, Port, PortState};

/// A counter's file under the port, and the count from which it is worth a finding.
type Counter = (&'static str, u64);

/// What a bad cable, connector or transceiver raises. Each restart of the other end takes the link down once.
const OF_THE_LINK: [Counter; 7] = [
    ("counters/link_downed", 20),
    ("counters/link_error_recovery", 20),
    ("counters/symbol_error", 1000),
    ("counters/port_rcv_errors", 1000),
    // These two stop at 15.
    ("counters/local_link_integrity_errors", 10),
    ("counters/excessive_buffer_overrun_errors", 10),
    ("hw_counters/rx_icrc_encapsulated", 1000),
];

/// What congestion, or a fault further along the path, raises.
const OF_THE_PATH: [Counter; 4] = [
    ("counters/port_xmit_discards", 10_000),
    ("counters/port_rcv_remote_physical_errors", 1000),
    ("hw_counters/packet_seq_err", 10_000),
    ("hw_counters/out_of_sequence", 10_000),
];

pub(super) fn check(checker: &mut Checker) {
    for (adapter, port) in checker.ports().filter(|(adapter, _)| !adapter.is_software()) {
        let down = port.state == PortState::Down;
        // A port without a cable counts noise as symbol errors.
        let of_the_link = if down { &OF_THE_LINK[..1] } else { &OF_THE_LINK };
        let (severity, counts, meaning, remedy) = if let Some(counts) = high(checker, port, of_the_link) {
            let remedy = "reseat or replace the cable and its transceivers, or try another switch port";
            (
                if down { Note } else { Warning },
                counts,
                "the link has failed or damaged packets often",
                remedy,
            )
        } else if let Some(counts) = high(checker, port, &OF_THE_PATH).filter(|_| !down) {
            let remedy =
                "look for congestion or a bad link in the switches' counters; on RoCE, check PFC and ECN";
            (Note, counts, "many packets were lost on the way", remedy)
        } else {
            continue;
        };
        let message = format!("{meaning} since the counters were last reset ({counts})");
        let fix = format!("{}; if they still rise, {remedy}", watch(adapter, port));
        checker.report(Code::LinkErrors, severity, &port_name(adapter, port), &message, &fix);
    }
}

/// Those of `counters` that have reached their count, if any has.
fn high(checker: &Checker, port: &Port, counters: &[Counter]) -> Option<String> {
    let show = |&(file, many): &Counter| {
        let count = checker.tree.number::<u64>(port.path.join(file)).filter(|&count| count >= many)?;
        Some(format!("{}={count}", file.split_once('/')?.1))
    };
    Some(counters.iter().filter_map(show).collect::<Vec<_>>().join(", ")).filter(|counts| !counts.is_empty())
}

fn watch(adapter: &Adapter, port: &Port) -> String {
    let (name, number) = (quote(&adapter.name), port.number);
    match port.interfaces.first() {
        _ if adapter.is_omni_path() => "watch them with `opapmaquery`".into(),
        // A counter that has reached its top stays there.
        _ if port.is_infiniband() => format!("reset them with `sudo perfquery -R -C {name} -P {number}`"),
        own => format!(
            "watch them with `rdma statistic show link {name}/{number}` and `ethtool -S {}`",
            quote(own.map_or("INTERFACE", |own| &own.name))
        ),
    }
}
