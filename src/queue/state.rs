//! The states of a queue pair: as types, and as the adapter reports them.

mod sealed {
    pub trait Stage {}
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
