//! Transports, as types.

use crate::sys;

/// How a queue pair delivers: [`Reliable`], [`Unreliable`] or [`Connectionless`].
#[doc(alias = "ibv_qp_type")]
pub trait Transport: sealed::Code + Send + Sync + 'static {}

/// A transport with one fixed peer: [`Reliable`] or [`Unreliable`].
pub trait Connected: Transport {}

pub(crate) mod sealed {
    pub trait Code {
        #[doc(hidden)]
        const CODE: u32;
        #[doc(hidden)]
        const DATAGRAM: bool = false;
    }
}

/// One peer; in order, acknowledged and retried. It has every operation.
#[derive(Debug)]
#[doc(alias = "RC")]
pub enum Reliable {}

/// One peer; in order, but lost messages are not retried. It has sends and writes.
#[derive(Debug)]
#[doc(alias = "UC")]
pub enum Unreliable {}

/// Any number of peers and multicast; [`Datagram`](super::Datagram)s of at most one MTU, which may be lost.
#[derive(Debug)]
#[doc(alias = "UD")]
pub enum Connectionless {}

impl Transport for Reliable {}
impl Transport for Unreliable {}
impl Transport for Connectionless {}
impl Connected for Reliable {}
impl Connected for Unreliable {}

impl sealed::Code for Reliable {
    const CODE: u32 = sys::IBV_QPT_RC;
}

impl sealed::Code for Unreliable {
    const CODE: u32 = sys::IBV_QPT_UC;
}

impl sealed::Code for Connectionless {
    const CODE: u32 = sys::IBV_QPT_UD;
    const DATAGRAM: bool = true;
}
