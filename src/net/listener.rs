use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::setup::{or_unspecified, version};
use super::wire::Version;
use super::{Connection, Options, SharedDomains};
use crate::cm::{self, CmId, ConnectRequest};
use crate::device::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::ProtectionDomain;
use crate::support::Deadline;

/// Takes connections on an address. Its descriptor is readable while a request may be waiting.
#[derive(Debug)]
pub struct Listener {
    id: CmId,
    pub(crate) options: Options,
    timeout: Duration,
    domains: Arc<SharedDomains>,
}

impl Listener {
    /// Listens on `address`: one of an RDMA interface, or `0.0.0.0` or `[::]` for all. Port 0 picks a free one.
    /// Of a name's addresses it takes the first that works, and never a loopback one.
    ///
    /// # Errors
    /// If the address is in use, is not this host's, or has no RDMA device behind it.
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a loopback address, such as `localhost`, because Linux
    /// would open that listener to the whole network.
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(address, &Options::new())
    }

    /// As [`bind`](Self::bind), with the options that its connections get.
    ///
    /// # Errors
    /// Those of `bind`, and if an option is out of range.
    pub fn bind_with(address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        options.check()?;
        options.greeting(Version::Immediate, &options.private_data, cm::MAX_ACCEPT_DATA)?;
        let id = CmId::listening_except_on_loopback(address, |id| options.configure(id))?;
        Ok(Self {
            id,
            options: options.clone(),
            timeout: Duration::MAX,
            domains: options.domains.clone().unwrap_or_default(),
        })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        or_unspecified(self.id.local_addr())
    }

    /// The device that it listens on.
    ///
    /// # Errors
    /// [`NoDevice`](ErrorKind::NoDevice) on `0.0.0.0` or `[::]`, where each request brings its own.
    pub fn context(&self) -> Result<Context> {
        self.id.context()
    }

    /// The domain that its connections share, to make pools before the first request. The listener does not
    /// keep it alive, so that it holds up no device's removal: the domain lasts while anything uses it.
    ///
    /// ```
    /// use safe_rdma::BufferPool;
    /// use safe_rdma::net::{Listener, Options};
    ///
    /// let listener = Listener::bind_with("192.0.2.1:0", &Options::new().share_domain(true))?;
    /// let for_every_connection = BufferPool::new(listener.domain()?, 16, 4096)?;
    /// # Ok::<(), safe_rdma::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) without [`Options::share_domain`] or [`Options::domain`], and
    /// those of [`context`](Self::context): on `0.0.0.0` or `[::]`, use [`Incoming::domain`].
    pub fn domain(&self) -> Result<Arc<ProtectionDomain<'static>>> {
        shared_domain(&self.domains, &self.options, &self.id)
    }

    /// Limits how long [`accept`](Self::accept) and [`next_request`](Self::next_request) wait. At
    /// first there is no limit.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Accepts the next request. It does not wait for the peer to finish connecting, so a slow one
    /// holds up no other.
    ///
    /// # Errors
    /// Those of [`next_request`](Self::next_request) and [`Incoming::accept`]. The listener goes on working.
    pub fn accept(&self) -> Result<Connection> {
        let deadline = Deadline::after(self.timeout);
        loop {
            if let Some(connection) = self.request_by(deadline)?.accept_unless_gone()? {
                return Ok(connection);
            }
        }
    }

    /// The next request, to look at first. One with a wrong handshake is refused and passed over.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), or [`DeviceGone`](ErrorKind::DeviceGone), which ends the listener. Any other,
    /// such as a lack of descriptors, costs only that request.
    pub fn next_request(&self) -> Result<Incoming> {
        self.request_by(Deadline::after(self.timeout))
    }

    fn request_by(&self, deadline: Deadline) -> Result<Incoming> {
        self.poll_request(deadline)?.ok_or_else(|| {
            Error::new(
                ErrorKind::TimedOut,
                "accept a connection",
                format!("no request came within {:?}", self.timeout),
            )
        })
    }

    pub(crate) fn poll_request(&self, deadline: Deadline) -> Result<Option<Incoming>> {
        while let Some(request) = self.id.poll_request(deadline.left())? {
            let version = version(request.id())?;
            match self.options.read_greeting(version, request.private_data()) {
                Ok(greeting) => {
                    let data =
                        greeting.map_or_else(|| request.private_data().to_vec(), |greeting| greeting.data);
                    let (options, domains) = (self.options.clone(), Arc::clone(&self.domains));
                    return Ok(Some(Incoming { request, data, options, domains }));
                }
                Err(_) => {
                    let reason = format!(
                        "this listener speaks only version {} of the safe-rdma handshake",
                        version as u8
                    );
                    drop(request.reject(reason.as_bytes()));
                }
            }
        }
        Ok(None)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.channel().as_fd()
    }
}

/// A peer's request for a connection. It can move to another thread, and dropping it refuses.
#[derive(Debug)]
#[must_use = "dropping it refuses"]
pub struct Incoming {
    request: ConnectRequest,
    data: Vec<u8>,
    options: Options,
    domains: Arc<SharedDomains>,
}

impl Incoming {
    /// The most data that [`reject`](Self::reject) takes; 12 bytes more if plain.
    pub const MAX_REJECT_DATA: usize = cm::MAX_REJECT_DATA - super::wire::GREETING_LEN;

    /// The peer's address.
    pub fn peer_addr(&self) -> SocketAddr {
        or_unspecified(self.request.id().peer_addr())
    }

    /// What the peer gave to [`Options::private_data`]; in plain mode, padded with zeroes.
    pub fn private_data(&self) -> &[u8] {
        &self.data
    }

    /// The device that the request came in on. A domain for the connection must be on it.
    ///
    /// # Errors
    /// Those of [`Context::open`].
    pub fn context(&self) -> Result<Context> {
        self.request.id().context()
    }

    /// The domain that the connection will share with the listener's others on its device. While the program
    /// holds one such `Arc`, it gets that same one again, so [`Arc::ptr_eq`] finds the device's pools. Drop
    /// them when their context [is removed](Context::is_removed).
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) without [`Options::share_domain`] or [`Options::domain`], and
    /// those of [`ProtectionDomain::new`].
    pub fn domain(&self) -> Result<Arc<ProtectionDomain<'static>>> {
        shared_domain(&self.domains, &self.options, self.request.id())
    }

    /// The options that the connection will get: at first, the listener's.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Gives the connection other options, such as the caller's own domain and completion queue.
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Accepts.
    ///
    /// # Errors
    /// [`ConnectionLost`](ErrorKind::ConnectionLost) if the peer has gone; otherwise whatever this
    /// host lacks, such as lockable memory. The request is then refused.
    pub fn accept(mut self) -> Result<Connection> {
        if self.options.share_domain {
            self.options.domain = Some(self.domain()?);
        }
        Ok(Connection::new(self.options.answer(self.request)?, &self.options))
    }

    /// As `accept`, where a peer that has gone is no error.
    pub(crate) fn accept_unless_gone(self) -> Result<Option<Connection>> {
        match self.accept() {
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionLost | ErrorKind::Unreachable) => {
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Refuses, with up to [`MAX_REJECT_DATA`](Self::MAX_REJECT_DATA) bytes that the peer finds in its error.
    ///
    /// # Errors
    /// If the data is too long, in which case the request is refused without it, or the peer has gone.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        // A refusal has no room for an announcement.
        let options = Options { announcement: Default::default(), ..self.options };
        let greeting = options.greeting(version(self.request.id())?, private_data, cm::MAX_REJECT_DATA)?;
        self.request.reject(&greeting)
    }

    /// The request itself, to accept a plain peer on a queue pair of the caller's making.
    pub fn into_request(self) -> ConnectRequest {
        self.request
    }
}

/// The domain that a listener's `options` give the connections on the device of `id`.
fn shared_domain(
    domains: &SharedDomains,
    options: &Options,
    id: &CmId,
) -> Result<Arc<ProtectionDomain<'static>>> {
    match &options.domain {
        Some(domain) => Ok(Arc::clone(domain)),
        None if options.share_domain => domains.get(id),
        None => Err(Error::invalid("get the listener's domain", "each of its connections has its own")
            .with_help("bind with `Options::share_domain`, or ask the connection for its `domain`")),
    }
}
