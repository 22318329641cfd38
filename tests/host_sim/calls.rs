//! Calls, loans and a replicating primary, with a fault at every step.

#[path = "../common/replication.rs"]
mod replication;

use self::replication::{Cluster, Fault};
use crate::*;

const SEEDS: u64 = 2;

/// For each profile and seed, calls `round` with step 0, 1, 2…, until its calls have ended before the fault. Gives how many
/// calls failed.
fn at_every_step(
    options: &Options,
    round: impl AsyncFn(&mut Cluster, usize, &Fabric, &[Node]) -> (usize, usize),
) -> usize {
    let mut failures = 0;
    for (index, adapter) in (0..).zip([Adapter::connectx(), Adapter::broadcom(), Adapter::iwarp()]) {
        for seed in index * SEEDS..(index + 1) * SEEDS {
            let fabric = Fabric::new();
            let nodes = [(); 4].map(|()| fabric.add(adapter.clone()));
            let run = async {
                let addresses = nodes.each_ref().map(|node| (node.address(), 0).into());
                let mut cluster = Cluster::start(seed, addresses, options.clone()).await;
                for step in 0.. {
                    println!("{adapter:?}, seed {seed}, step {step}");
                    let (met, failed) = round(&mut cluster, step, &fabric, &nodes).await;
                    failures += failed;
                    if met == 0 {
                        break;
                    }
                }
                cluster.finish().await;
                while fabric.objects() > 0 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime
                .block_on(async { tokio::time::timeout(3 * PATIENCE, run).await })
                .expect("a hang or a leak");
            assert_eq!(fabric.violations(), [""; 0]);
        }
    }
    failures
}

/// No probe comes to the rescue of a lost wake-up.
fn without_probes() -> Options {
    Options::new().keepalive(Duration::from_secs(3600))
}

#[test]
fn cancelling_harms_no_other_call() {
    for options in [without_probes(), without_probes().receive_depth(1).send_depth(1).max_parked(1)] {
        at_every_step(&options, async |cluster, step, _, _| cluster.round(step, Fault::Cancel).await);
    }
}

#[test]
fn a_held_network_only_delays() {
    let failures = at_every_step(&without_probes(), async |cluster, step, fabric, _| {
        cluster.round(step, Fault::Network(&|_, _| fabric.hold(), &|_, _| fabric.release())).await
    });
    assert_eq!(failures, 0);
}

#[test]
fn a_cut_link_loses_only_calls() {
    // The end that sent nothing finds out by a probe.
    let options = Options::new().keepalive(Duration::from_millis(50)).ack_timeout(Duration::from_millis(1));
    let failures = at_every_step(&options, async |cluster, step, fabric, nodes| {
        let mend = |a: usize, b: usize| {
            fabric.exhaust_retries();
            fabric.mend(&nodes[a], &nodes[b]);
        };
        cluster.round(step, Fault::Network(&|a, b| fabric.cut(&nodes[a], &nodes[b]), &mend)).await
    });
    assert!(failures > 0);
}

#[test]
fn a_server_that_is_killed_loses_only_calls() {
    let failures = at_every_step(&without_probes(), async |cluster, step, _, nodes| {
        cluster.round(step, Fault::Restart(&|site| nodes[site].kill())).await
    });
    assert!(failures > 0);
}

#[test]
fn a_restart_or_a_disconnection_loses_only_calls() {
    let failures = at_every_step(&without_probes(), async |cluster, step, _, _| {
        let (_, failed) = cluster.round(step, Fault::Disconnect).await;
        let (met, more) = cluster.round(step, Fault::Restart(&|_| ())).await;
        (met, failed + more)
    });
    assert!(failures > 0);
}

#[test]
fn a_driver_that_fails_loses_only_calls() {
    let failures = at_every_step(&without_probes(), async |cluster, step, _, nodes| {
        let mut totals = (0, 0);
        for call in [Call::Post, Call::PostReceive, Call::Register] {
            let fail = |server: usize, caller| nodes[[server, caller][step % 2]].fail_next(call, libc::EIO);
            let (met, failed) = cluster.round(step, Fault::Network(&fail, &|_, _| ())).await;
            totals = (totals.0 + met, totals.1 + failed);
        }
        totals
    });
    assert!(failures > 0);
}
