//! Transports and states, as types.

use crate::sys;

/// How a queue pair delivers: [`Reliable`], [`Unreliable`] or [`Connectionless`].
#[doc(alias = "ibv_qp_type")]
pub trait Transport: sealed::Code + Send + Sync + 'static {}

/// A transport with one fixed peer: [`Reliable`] or [`Unreliable`].
pub trait Connected: Transport {}

pub(super) mod sealed {
    pub trait Stage {}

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

/// How far a queue pair has come: [`Unconnected`] or [`Ready`].
pub trait State: sealed::Stage + Send + Sync + 'static {}

impl State for Unconnected {}
impl State for Ready {}
impl sealed::Stage for Unconnected {}
impl sealed::Stage for Ready {}

/// The state of a queue pair that takes receives, but cannot send until it is connected.
#[derive(Debug)]
pub enum Unconnected {}

/// The state of a queue pair that can send.
#[derive(Debug)]
pub enum Ready {}

open_enum! {
    /// The state of a queue pair, as the adapter sees it.
    #[doc(alias = "ibv_qp_state")]
    QueuePairState(u32) {
        RESET = 0, "reset";
        INIT = 1, "not connected";
        READY_TO_RECEIVE = 2, "ready to receive";
        READY_TO_SEND = 3, "ready to send";
        DRAINING = 4, "draining";
        SEND_ERROR = 5, "stopped sending after an error";
        ERROR = 6, "stopped";
    }
}
