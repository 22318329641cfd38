//! Agreeing on a vendor's options (enhanced connection establishment, ECE), as `rdma_create_qp` does.
//!
//! The request carries what the one adapter offers, and the reply those of them that the other has too. The
//! reply repeats the request's vendor. A peer that knows nothing of ECE sends vendor 0, or no options.

use super::handshake::NewPair;
use super::id::CmId;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, ibv_ece};

const OPERATION: &str = "agree on the adapters' options";

impl CmId {
    /// Has the request, or the reply, carry the options of `pair`.
    pub(super) fn send_ece(&self, pair: &NewPair<'_>) -> Result<()> {
        let Some(mut ours) = pair.ece()? else { return Ok(()) };
        // SAFETY: `locked` gives a live id, and `ours` outlives the call.
        self.ece_call(|id| unsafe { self.rdmacm().rdma_set_local_ece(id, &mut ours) })
    }

    /// Gives `pair` the options in the peer's request or reply. They take hold at its next change of state.
    pub(super) fn take_ece(&self, pair: &mut NewPair<'_>) -> Result<()> {
        let Some(ours) = pair.ece()? else { return Ok(()) };
        let mut theirs = ibv_ece::default();
        // SAFETY: `locked` gives a live id, and `theirs` outlives the call.
        self.ece_call(|id| unsafe { self.rdmacm().rdma_get_remote_ece(id, &mut theirs) })?;
        pair.set_ece(wanted(ours, theirs, self.notes().active)?)
    }

    /// A librdmacm from before ECE lacks the call, which is no failure.
    fn ece_call(&self, call: impl FnOnce(*mut sys::rdma_cm_id) -> i32) -> Result<()> {
        match self.locked(|id| sys::check(call(id))) {
            Err(error) if error.raw_os_error() != Some(libc::EOPNOTSUPP) => Err(Error::os(OPERATION, &error)),
            _ => Ok(()),
        }
    }
}

/// What to ask of our adapter. Another vendor's options mean nothing to it.
fn wanted(ours: ibv_ece, theirs: ibv_ece, is_reply: bool) -> Result<ibv_ece> {
    match theirs.vendor_id {
        vendor if vendor == ours.vendor_id => Ok(theirs),
        vendor if vendor != 0 && is_reply => {
            let cause =
                format!("the peer answered for vendor {vendor:#x}, and was asked for {:#x}", ours.vendor_id);
            Err(Error::new(ErrorKind::Protocol, OPERATION, cause))
        }
        _ => Ok(ibv_ece { options: 0, ..ours }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_vendors_options_are_taken() {
        let ece = |vendor_id, options| ibv_ece { vendor_id, options, comp_mask: 0 };
        let taken = |theirs, is_reply| {
            let wanted = wanted(ece(1, 0b011), theirs, is_reply);
            wanted.map(|ece| (ece.vendor_id, ece.options)).map_err(|error| error.kind())
        };
        for is_reply in [false, true] {
            assert_eq!(taken(ece(1, 0b110), is_reply), Ok((1, 0b110)));
            assert_eq!(taken(ece(0, 0), is_reply), Ok((1, 0)));
        }
        assert_eq!(taken(ece(2, 0b110), false), Ok((1, 0)));
        assert_eq!(taken(ece(2, 0b110), true), Err(ErrorKind::Protocol));
    }
}
