//! A peer's request for a connection.

use super::handshake::{NewPair, wrong_state};
use super::id::CmId;
use super::{MAX_ACCEPT_DATA, MAX_REJECT_DATA};
use crate::error::{Error, Rejected, Result, at_most};
use crate::queue::{Done, QueuePair};
use crate::sys;

/// A peer's request for a connection. It can move to another thread, and dropping it refuses.
#[derive(Debug)]
#[must_use = "dropping it refuses"]
pub struct ConnectRequest {
    id: CmId,
    data: Vec<u8>,
    /// How many reads the peer would have us serve, and how many it serves.
    reads: (u8, u8),
}

impl ConnectRequest {
    pub(super) fn new(id: CmId, data: Vec<u8>, reads: (u8, u8)) -> Self {
        Self { id, data, reads }
    }

    /// The new connection's id, which knows the device and both addresses.
    pub fn id(&self) -> &CmId {
        &self.id
    }

    /// The id, to give it a key, a channel or options of its own before accepting.
    pub fn id_mut(&mut self) -> &mut CmId {
        &mut self.id
    }

    /// What the peer sent with its request; except on iWARP, padded with zeroes.
    pub fn private_data(&self) -> &[u8] {
        &self.data
    }

    /// Connects `pair` to the peer, and answers with up to [`MAX_ACCEPT_DATA`] bytes.
    ///
    /// Post receives first. Send only after the id's [`Established`](super::CmEventKind::Established)
    /// event or the peer's first message.
    ///
    /// C: [`rdma_accept`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_accept.3).
    ///
    /// # Errors
    /// If the peer has gone, `pair` is on another device or has a [setting](super#settings) that cannot hold, or the
    /// data is too long. The request is then refused, the queue pair closed, and its receives come back.
    #[doc(alias = "rdma_accept")]
    pub fn accept<'pd>(
        self,
        mut pair: NewPair<'pd>,
        private_data: &[u8],
    ) -> Result<(CmId, QueuePair<'pd>), Rejected<Vec<Done>>> {
        const OPERATION: &str = "accept a connection";
        let outcome = at_most(
            OPERATION,
            "the private data's length",
            private_data.len(),
            MAX_ACCEPT_DATA + self.id.extra_data,
        )
        .and_then(|()| {
            let mut parameters = self.id.parameters(&pair, private_data, self.reads, OPERATION)?;
            self.check_traffic_class(&pair, OPERATION)?;
            self.id.take_ece(&mut pair)?;
            self.id.advance(&pair, &[sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS])?;
            self.id.send_ece(&pair)?;
            // SAFETY: `locked` gives a live id, which has a device, and the data outlives the call.
            let accepted =
                self.id.locked(|id| sys::check(unsafe { self.id.rdmacm().rdma_accept(id, &mut parameters) }));
            accepted.map_err(|error| wrong_state(OPERATION, &error))
        });
        Ok((self.id, pair.into_ready(outcome)?))
    }

    /// On iWARP the TCP connection is there already, with the class of the listener.
    fn check_traffic_class(&self, pair: &NewPair<'_>, operation: &'static str) -> Result<()> {
        if !self.id.device(operation)?.iwarp {
            return Ok(());
        }
        let has = self.id.notes().listening_class;
        match self.id.class_on_iwarp(pair, operation)? {
            Some(wanted) if wanted != has => Err(Error::invalid(
                operation,
                format!("`traffic_class` is {wanted}, and on iWARP a connection has its listener's, which is {has}"),
            )
            .with_help("set it on the listener, before that listens")),
            _ => Ok(()),
        }
    }

    /// Refuses, with up to [`MAX_REJECT_DATA`] bytes that say why.
    ///
    /// C: [`rdma_reject`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_reject.3).
    ///
    /// # Errors
    /// If the data is too long, in which case the request is refused without it, or the peer has gone.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        const OPERATION: &str = "refuse a connection";
        at_most(OPERATION, "the private data's length", private_data.len(), MAX_REJECT_DATA)?;
        self.id
            .locked(|id| {
                // SAFETY: `locked` gives a live id, and the data outlives the call.
                sys::check(unsafe {
                    self.id.rdmacm().rdma_reject(id, private_data.as_ptr().cast(), private_data.len() as u8)
                })
            })
            .map_err(|error| wrong_state(OPERATION, &error))
    }
}
