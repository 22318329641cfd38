//! Why the round trips failed.

use std::net::IpAddr;

use safe_rdma::{Mtu, Status};

use crate::common::path::{self, Local, Silence, Stalled};
use crate::common::{Failure, PeerGone};
use crate::options::Options;

/// The flags that both ends must share, as they are typed. rdma_cm sees to the MTU.
pub fn flags(options: &Options, mtu: Option<Mtu>) -> String {
    let mtu = mtu.map_or(String::new(), |mtu| format!(" -m {mtu}"));
    format!("-s {} -n {}{mtu}", options.size, options.iterations)
}

/// What is known after a failure.
pub struct Evidence<'a> {
    pub options: &'a Options,
    pub local: Local,
    pub peer: IpAddr,
    pub mtu: Mtu,
    /// This end's [`flags`], and what the peer said of its own, if anything.
    pub flags: (&'a str, &'a [u8]),
    /// Whether this end would hear of the peer's end. `ibv_rc_pingpong` hangs up after connecting.
    pub is_watched: bool,
    /// Whether a request failed or stalled, and the peer is known to have ended before.
    pub peer_gone: bool,
    /// Whether any message has got through.
    pub passed: bool,
}

impl Evidence<'_> {
    pub fn explain(&self, failure: Failure) -> Failure {
        let (size, ours) = (self.options.size, self.flags.0);
        let theirs = self.flags.1.split(|&byte| byte == 0).next().filter(|flags| flags.starts_with(b"-s "));
        if let Err(changed) = self.local.check() {
            return changed;
        }
        if let Some(theirs) = theirs.filter(|&theirs| self.could_be_the_cause(theirs, &failure)) {
            let theirs = theirs.escape_ascii();
            return format!(
                "this end has {ours} and the peer has {theirs}; give both ends the same -s, -n and -m"
            )
            .into();
        }
        match path::status(&failure) {
            Some(Status::LOCAL_LENGTH | Status::LOCAL_OPERATION) if !self.passed => {
                format!("the peer sent more than {size} bytes; give both ends the same -s").into()
            }
            Some(Status::REMOTE_INVALID_REQUEST | Status::REMOTE_OPERATION) if !self.passed => {
                format!("the peer refused a message of {size} bytes; give both ends the same -s and -m")
                    .into()
            }
            _ if self.peer_gone => PeerGone.into(),
            Some(Status::FLUSHED) if !self.passed => {
                "the adapter refused the peer's first message; give both ends the same -s and -m".into()
            }
            None if failure.is::<Stalled>() && !self.is_watched => {
                format!("{failure}: it was killed, has another -s, -n or -m, or cannot be reached").into()
            }
            Some(_) if path::is_silence(&failure) && self.passed && !self.is_watched => format!(
                "the peer at {} stopped answering: it was killed, has a lower -n, or lost its address or link",
                self.peer
            )
            .into(),
            _ if path::is_silence(&failure) => {
                let (passed, rdma_cm) = (if self.passed { size } else { 0 }, self.options.shared.rdma_cm);
                Silence { requests: "messages", size, passed, mtu: self.mtu, rdma_cm, peer: self.peer }
                    .explain(&self.local, &failure)
            }
            _ => failure,
        }
    }

    /// A first message that gets no answer has nothing to do with the peer's -n.
    fn could_be_the_cause(&self, theirs: &[u8], failure: &Failure) -> bool {
        theirs != self.flags.0.as_bytes() && (self.passed || !path::is_silence(failure))
    }
}
