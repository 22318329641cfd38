use std::net::IpAddr;
use std::sync::Arc;

use super::wire;
use crate::error::Result;
use crate::net::{self, SharedDomains};

/// The settings of [`Rails`](super::Rails), for either end.
///
/// All that are made with one `Options`, or with its clones, share a protection domain for each adapter. So memory is
/// pinned once for an adapter, whatever the number of peers, and each of those peers can use any key of it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    connection: net::Options,
    pub(super) sources: Vec<IpAddr>,
    domains: Arc<SharedDomains>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Those of each rail. They set how soon its death is noticed, and the longest message. Its
        /// [`connect_timeout`](net::Options::connect_timeout) also limits the wait for the peer to confirm a death.
        /// `plain`, `source`, `domain`, `completion_queue` and `private_data` are refused.
        connection: net::Options;
    }

    /// The local address that each rail leaves from, in the order of the rails. By default the routing table decides, which
    /// gives rails in one subnet the same adapter. A listener ignores this.
    #[must_use]
    pub fn sources(self, sources: impl IntoIterator<Item = IpAddr>) -> Self {
        Self { sources: sources.into_iter().collect(), ..self }
    }

    pub(super) fn of_a_rail(&self) -> Result<net::Options> {
        self.connection.clone().for_rails(&self.domains, wire::TRAILER_LEN, wire::LONGEST_STATUS)
    }
}
