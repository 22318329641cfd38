//! Why packets do not arrive: something changed at this end, or the way to the peer drops them.

use std::net::IpAddr;
use std::time::Duration;
use std::{error, fmt};

use safe_rdma::{
    Connected, Context, Error, ErrorKind, Gid, GidEntry, LinkLayer, Mtu, QueuePair, QueuePairState, Status,
};

use super::{Failure, Result, timed_out};

/// The largest MTU whose packets fit in a standard Ethernet frame.
const STANDARD_MTU: usize = 1024;

/// What a connection needs of this host, as it was when the connection was made.
#[derive(Clone)]
pub struct Local {
    context: Context,
    port: Option<u8>,
    gids: Vec<GidEntry>,
    /// That of the TCP or rdma_cm connection.
    address: Option<IpAddr>,
}

impl Local {
    /// Without `port`, it is the only one, or the one that has `gid`.
    pub fn new(context: &Context, port: Option<u8>, gid: Gid, address: Option<IpAddr>) -> Result<Self> {
        let address = address.filter(|&address| host_has(address) == Some(true));
        let mut local = Self { context: context.clone(), port, gids: Vec::new(), address };
        let ports = context.ports()?;
        for candidate in ports.iter().filter(|candidate| port.is_none_or(|port| port == candidate.number())) {
            let gids: Vec<_> = candidate.gids()?.into_iter().filter(|entry| entry.gid == gid).collect();
            if ports.len() == 1 || !gids.is_empty() {
                (local.port, local.gids) = (Some(candidate.number()), gids);
            }
        }
        Ok(local)
    }

    /// Fails if the device, the port or an address has gone since.
    pub fn check(&self) -> Result<()> {
        let name = self.context.name();
        let gone = |address: IpAddr| {
            Err(format!(
                "this end's address {address} went away during the test\n\
                 help: look for what removed it, such as a DHCP client or a network manager"
            )
            .into())
        };
        if self.context.is_removed() {
            return Err(format!("{name} was removed during the test").into());
        }
        if let Some(number) = self.port {
            let port = self.context.port(number)?;
            if !port.is_active() {
                return Err(
                    format!("{name} port {number} went down during the test\nhelp: run rdma-doctor").into()
                );
            }
            let now = port.gids()?;
            if let Some(entry) = self.gids.iter().find(|entry| !now.contains(entry)) {
                return gone(entry.gid.to_ip());
            }
        }
        self.address.filter(|&address| host_has(address) == Some(false)).map_or(Ok(()), gone)
    }

    fn is_roce(&self) -> bool {
        let is_ethernet =
            |number| self.context.port(number).is_ok_and(|port| port.link_layer() == LinkLayer::ETHERNET);
        self.port.is_some_and(is_ethernet) && !self.context.device().is_iwarp()
    }
}

fn host_has(address: IpAddr) -> Option<bool> {
    Some(if_addrs::get_if_addrs().ok()?.iter().any(|interface| interface.ip() == address))
}

/// A wait for the adapter that ran out: what did not happen, and the limit.
#[derive(Debug)]
pub struct Stalled(pub &'static str, pub Duration);

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        timed_out(self.0, self.1).fmt(f)
    }
}

impl error::Error for Stalled {}

/// The completion status behind `failure`.
pub fn status(failure: &Failure) -> Option<Status> {
    failure.downcast_ref().and_then(Error::status)
}

/// Whether `failure` is a request's, on a queue pair that has stopped. siw and bnxt_re refuse one that others flush.
pub fn is_failed_request<T: Connected>(failure: &Failure, pair: &QueuePair<'_, T>) -> bool {
    let may_be_a_post = |error: &Error| matches!(error.kind(), ErrorKind::Broken | ErrorKind::InvalidInput);
    status(failure).is_some() || failure.downcast_ref().is_some_and(may_be_a_post) && has_stopped(pair)
}

pub fn has_stopped<T: Connected>(pair: &QueuePair<'_, T>) -> bool {
    pair.state().is_ok_and(|state| state == QueuePairState::ERROR)
}

/// Whether `failure` says only that the peer's adapter did not answer.
pub fn is_silence(failure: &Failure) -> bool {
    failure.is::<Stalled>()
        || matches!(status(failure), Some(Status::RETRY_EXCEEDED | Status::RESPONSE_TIMEOUT))
}

/// What is known about requests that got no answer from a peer that has not hung up.
pub struct Silence {
    /// `writes` or `messages`.
    pub requests: &'static str,
    pub size: usize,
    /// The longest that got an answer; 0 if none did.
    pub passed: usize,
    pub mtu: Mtu,
    pub rdma_cm: bool,
    pub peer: IpAddr,
}

impl Silence {
    /// The cause that fits the evidence, followed by the symptom, which is `failure`.
    pub fn explain(&self, local: &Local, failure: &Failure) -> Failure {
        let Self { requests, size, passed, mtu, peer, .. } = *self;
        let packet = size.min(mtu.bytes());
        let smaller = match passed {
            256.. => 1 << passed.ilog2(),
            _ if packet > STANDARD_MTU => STANDARD_MTU,
            _ => 256,
        };
        let fix_mtu = match self.rdma_cm {
            true => {
                "raise the MTU of every switch and link on the path, or lower that of both hosts' interfaces"
                    .into()
            }
            false => {
                format!("raise the MTU of every switch and link on the path, or give both ends -m {smaller}")
            }
        };
        let fix_path = match local.is_roce() {
            true => {
                "check that both ends' GIDs are of one type and reach each other, and that no firewall drops UDP port 4791"
            }
            false => "check that both ports are on one fabric and in one partition",
        };
        let (cause, help) = if passed >= packet || local.context.device().is_iwarp() {
            (
                format!(
                    "the peer at {peer} stopped answering without hanging up: its address or link went away, its host is down, or the path loses packets"
                ),
                "see the peer's own output, and run rdma-doctor on both hosts".into(),
            )
        } else if passed > 0 && packet > smaller {
            (
                format!(
                    "the path drops large frames: small {requests} arrive, but those of {size} bytes at MTU {mtu} get no answer"
                ),
                fix_mtu,
            )
        } else if passed == 0 && packet > STANDARD_MTU {
            (
                format!(
                    "no {requests} of {size} bytes reach {peer}: probably the path drops the large frames of MTU {mtu}"
                ),
                format!("{fix_mtu}; if -s 64 fails too, {fix_path}"),
            )
        } else {
            (
                format!("no {requests} reach {peer}, though the peer has not hung up"),
                format!("{fix_path}; run rdma-doctor on both hosts"),
            )
        };
        let symptom = status(failure).map_or_else(|| failure.to_string(), |status| status.to_string());
        format!("{cause} ({symptom})\nhelp: {help}").into()
    }
}
