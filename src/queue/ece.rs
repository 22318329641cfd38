//! A queue pair's options for enhanced connection establishment (ECE): a vendor's own features, such as
//! selective repeat, which are used only if both adapters have them.

use std::io;

use super::pair::QueuePair;
use super::state::Unconnected;
use crate::error::{Action, Error, Result};
use crate::request::transport::Reliable;
use crate::sys;

impl QueuePair<'_, Reliable, Unconnected> {
    /// What it offers; after [`set_ece`](Self::set_ece) and a change of state, what it uses. `None` if the
    /// provider or the library has no ECE.
    pub(crate) fn ece(&self) -> Result<Option<sys::ibv_ece>> {
        let (core, mut ece) = (self.core(), sys::ibv_ece::default());
        // SAFETY: the queue pair is live, and `ece` outlives the call.
        match sys::check(unsafe { core.domain().verbs().ibv_query_ece(core.raw(), &mut ece) }) {
            Ok(()) => Ok(Some(ece).filter(|ece| ece.vendor_id != 0)),
            Err(error) => self.ece_failure(&error).map_or(Ok(None), Err),
        }
    }

    /// Asks for these options. At the next change of state the adapter takes those that it has.
    pub(crate) fn set_ece(&mut self, mut ece: sys::ibv_ece) -> Result<()> {
        let core = self.core();
        // SAFETY: the queue pair is live, `ece` outlives the call, and `&mut self` keeps other calls away
        // from the provider's unlocked fields.
        sys::check(unsafe { core.domain().verbs().ibv_set_ece(core.raw(), &mut ece) })
            .or_else(|error| self.ece_failure(&error).map_or(Ok(()), Err))
    }

    /// Having no ECE is no failure.
    fn ece_failure(&self, error: &io::Error) -> Option<Error> {
        (error.raw_os_error() != Some(libc::EOPNOTSUPP))
            .then(|| self.core().context().failure(Action::ConnectQueuePair, error))
    }
}
