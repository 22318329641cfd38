//! The steps that connect a queue pair through an id, and that disconnect it.

use std::io;

use super::id::CmId;
use super::unanswered::Unanswered;
use super::{MAX_CONNECT_DATA, explain};
use crate::error::{Action, Error, ErrorKind, Rejected, Result, at_most};
use crate::queue::{Done, QueuePair, Reliable, Unconnected, WITHOUT_END};
use crate::sys;

pub(super) type NewPair<'pd> = QueuePair<'pd, Reliable, Unconnected>;

impl CmId {
    /// Asks the peer for a connection to `pair`, with up to [`MAX_CONNECT_DATA`] bytes for it to look at.
    ///
    /// On iWARP, Linux cannot withdraw the request. Dropping the id or the queue pair before the answer does not wait,
    /// but both last until it comes or the driver gives up. Soft-iWARP makes its TCP connection inside this call.
    ///
    /// C: [`rdma_connect`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_connect.3).
    ///
    /// # Errors
    /// If the route has not been resolved, `pair` is on another device or has a [setting](super#settings) that cannot
    /// hold, or the data is too long. Soft-iWARP says [`NotListening`](ErrorKind::NotListening) here.
    #[doc(alias = "rdma_connect")]
    pub fn start_connect(&mut self, pair: &NewPair<'_>, private_data: &[u8]) -> Result<()> {
        const OPERATION: &str = "ask for a connection";
        at_most(
            OPERATION,
            "the private data's length",
            private_data.len(),
            MAX_CONNECT_DATA + self.extra_data,
        )?;
        let mut parameters = self.parameters(pair, private_data, (u8::MAX, u8::MAX), OPERATION)?;
        if self.is_unanswered() {
            return Err(Error::invalid(OPERATION, "the id has asked already"));
        }
        self.advance(pair, &[sys::IBV_QPS_INIT])?;
        self.send_ece(pair)?;
        self.change_notes(|notes| notes.active = true);
        if self.device(OPERATION)?.iwarp {
            if let Some(class) = self.class_on_iwarp(pair, OPERATION)? {
                self.set_traffic_class(class)?;
            }
            let refusal_errno = pair.cm_parameters().domain.context().quirks.refusal_errno;
            self.channel().0.unanswered.add(self.as_raw(), Unanswered { _pair: pair.hold(), refusal_errno });
        }
        // SAFETY: `locked` gives a live id, which has a device, and the data outlives the call.
        let asked = self.locked(|id| sys::check(unsafe { self.rdmacm().rdma_connect(id, &mut parameters) }));
        asked.map_err(|error| match self.channel().0.unanswered.take(self.as_raw()) {
            Some(_) => explain::failed_on_iwarp(self.peer_addr(), &error),
            None => Error::os(explain::connecting_to(self.peer_addr()), &error),
        })
    }

    /// Whether it is on iWARP, and no answer to its request has been read.
    pub(super) fn is_unanswered(&self) -> bool {
        self.channel().0.unanswered.has(self.as_raw())
    }

    /// The traffic class that the program wants for the TCP connection, unless the adapter would ignore it.
    pub(super) fn class_on_iwarp(&self, pair: &NewPair<'_>, operation: &'static str) -> Result<Option<u8>> {
        let ours = pair.cm_parameters();
        let (class, context) = (ours.traffic_class.or(self.notes().traffic_class), ours.domain.context());
        if class.is_some_and(|class| class != 0) && !context.quirks.traffic_classes {
            return Err(Error::unsupported(operation, context.name(), "traffic classes")
                .with_help("leave `traffic_class` out"));
        }
        Ok(class)
    }

    /// Makes the queue pair of [`start_connect`](Self::start_connect) ready, once the peer has accepted.
    ///
    /// C: [`rdma_establish`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_establish.3.md).
    ///
    /// # Errors
    /// If it has not, or a [setting](super#settings) does not fit the path. The queue pair is then closed, and its
    /// receives come back.
    #[doc(alias = "rdma_establish", alias = "rdma_init_qp_attr")]
    pub fn establish<'pd>(&mut self, mut pair: NewPair<'pd>) -> Result<QueuePair<'pd>, Rejected<Vec<Done>>> {
        const OPERATION: &str = "establish a connection";
        let outcome = self.device(OPERATION).and_then(|device| {
            if device.iwarp {
                // The kernel moves the queue pair.
                return if self.notes().established { Ok(()) } else { Err(out_of_turn(OPERATION)) };
            }
            self.take_ece(&mut pair)?;
            self.advance(&pair, &[sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS])?;
            // SAFETY: `locked` gives a live id.
            self.locked(|id| sys::check(unsafe { self.rdmacm().rdma_establish(id) }))
                .map_err(|error| wrong_state(OPERATION, &error))
        });
        pair.into_ready(outcome)
    }

    /// Tells the peer that the connection is over, or answers its request to disconnect. Stop the queue pair too.
    ///
    /// C: [`rdma_disconnect`](https://github.com/linux-rdma/rdma-core/blob/master/librdmacm/man/rdma_disconnect.3).
    ///
    /// # Errors
    /// If the id was never connected.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&self) -> Result<()> {
        if self.is_unanswered() {
            return Err(out_of_turn("disconnect")); // The kernel would wait for the answer.
        }
        // SAFETY: `locked` gives a live id.
        self.locked(|id| sys::check(unsafe { self.rdmacm().rdma_disconnect(id) }))
            .map_err(|error| wrong_state("disconnect", &error))
    }

    /// What to tell the peer about `pair`, with at most `reads` incoming and outgoing RDMA reads.
    pub(super) fn parameters(
        &self,
        pair: &NewPair<'_>,
        data: &[u8],
        reads: (u8, u8),
        operation: &'static str,
    ) -> Result<sys::rdma_conn_param> {
        let (device, ours) = (self.device(operation)?, pair.cm_parameters());
        let domain_device = ours.domain.context().device();
        if !self.is_on(&device, domain_device) {
            let name = self.device_name().unwrap_or_default();
            let other = if domain_device.name() == name {
                "an earlier device of that name"
            } else {
                domain_device.name()
            };
            return Err(Error::invalid(
                operation,
                format!("the peer is reached through {name}, and the domain is on {other}"),
            )
            .with_help(
                "keep one domain for each device; a `Listener` does so with `Options::share_domain`",
            ));
        }
        let mut parameters = sys::rdma_conn_param::default();
        (parameters.private_data, parameters.private_data_len) = (data.as_ptr().cast(), data.len() as u8);
        (parameters.responder_resources, parameters.initiator_depth) =
            (ours.incoming_reads.min(reads.0), ours.outgoing_reads.min(reads.1));
        // The second is for the peer's queue pair.
        (parameters.retry_count, parameters.rnr_retry_count, parameters.flow_control) =
            (ours.retries, WITHOUT_END, 1);
        (parameters.srq, parameters.qp_num) = (ours.shared_receives.into(), pair.number());
        Ok(parameters)
    }

    /// Takes `pair` through `states`, with the attributes that the kernel has agreed with the peer.
    pub(super) fn advance(&self, pair: &NewPair<'_>, states: &[u32]) -> Result<()> {
        const OPERATION: &str = Action::ConnectQueuePair.text();
        // Old kernels set bits 21 to 24, which only they know.
        const KERNEL_ONLY: u32 = 0xf << 21;
        states.iter().try_for_each(|&state| {
            let (mut attributes, mut mask) = (sys::ibv_qp_attr::default(), 0);
            attributes.qp_state = state;
            self.locked(|id| {
                // SAFETY: `locked` gives a live id, and both values outlive the call.
                sys::check(unsafe { self.rdmacm().rdma_init_qp_attr(id, &mut attributes, &mut mask) })
            })
            .map_err(|error| wrong_state(OPERATION, &error))?;
            pair.apply_cm_step(attributes, mask as u32 & !KERNEL_ONLY, self.notes().traffic_class)
        })
    }
}

/// The kernel answers `EINVAL` to any step that does not fit the connection's state, and iWARP drivers pass on TCP's errors.
pub(super) fn wrong_state(operation: &'static str, error: &io::Error) -> Error {
    match error.raw_os_error() {
        errno @ Some(libc::EINVAL | libc::ECONNRESET | libc::EPIPE) => {
            out_of_turn(operation).with_errno(errno)
        }
        _ => Error::os(operation, error),
    }
}

fn out_of_turn(operation: &'static str) -> Error {
    let cause = "the peer has gone, or the connection has not reached that step";
    Error::new(ErrorKind::ConnectionLost, operation, cause)
}
