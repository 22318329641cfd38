//! All the steps in one call, for an id with a channel of its own.
#![forbid(unsafe_code)]

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

use super::channel::EventChannel;
use super::event::CmEventKind;
use super::explain;
use super::handshake::NewPair;
use super::id::CmId;
use super::lookup::{lookup, lookup_failure, with_free_port};
use super::request::ConnectRequest;
use crate::backend::Backend;
use crate::device::quirks::PRESENCE_CHECK;
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::queue::{Done, QueuePair};
use crate::support::{Deadline, lock};
use crate::sys;

/// The most that Linux allows by default.
const BACKLOG: usize = 1024;

impl CmId {
    /// Makes an id with a channel of its own, as the blocking calls need.
    ///
    /// # Errors
    /// Those of [`EventChannel::new`].
    pub fn standalone() -> Result<Self> {
        Self::standalone_in(Backend::current()?)
    }

    /// A standalone id that can bind to `address`, or connect to it, even if that is a simulated one.
    pub(crate) fn standalone_for(address: SocketAddr) -> Result<Self> {
        Self::standalone_in(Backend::of_address(address.ip())?)
    }

    fn standalone_in(backend: Backend) -> Result<Self> {
        let mut id = Self::new(&EventChannel::of_backend(backend)?, 0)?;
        id.standalone = true;
        Ok(id)
    }

    /// A [standalone](Self::standalone) id that listens on the first address of `address` that works.
    /// **A loopback address opens it to the whole network**: see [`bind`](Self::bind).
    ///
    /// # Errors
    /// Those of [`bind`](Self::bind), if the name has no address, and on a host with only EFA.
    pub fn listening(address: impl ToSocketAddrs) -> Result<Self> {
        Self::listening_with(address, |_| Ok(()))
    }

    fn listening_with(
        address: impl ToSocketAddrs,
        configure: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        lookup(address, |address| {
            with_free_port(address.port(), || {
                let mut id = Self::standalone_for(address)?;
                explain::check_reachable(id.backend(), address)?;
                configure(&mut id)?;
                id.bind(address)?;
                id.listen(BACKLOG)?;
                Ok(id)
            })
        })
    }

    /// As [`listening`](Self::listening), but passes over loopback addresses, and fails if there is no other.
    /// `configure` gets the id before it listens.
    pub(crate) fn listening_except_on_loopback(
        address: impl ToSocketAddrs,
        configure: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let addresses = address.to_socket_addrs().map_err(|error| lookup_failure(&error))?;
        let (loopback, others): (Vec<_>, Vec<_>) =
            addresses.partition(|address| address.ip().to_canonical().is_loopback());
        match loopback.first() {
            Some(&address) if others.is_empty() => {
                // A host without RDMA says that first, since no other address would work there either.
                Err(explain::loopback(Self::standalone_for(address)?.backend(), address))
            }
            _ => Self::listening_with(&others[..], configure),
        }
    }

    /// A [standalone](Self::standalone) id with a route to the first address of `address` that has one.
    ///
    /// # Errors
    /// Those of [`resolve`](Self::resolve), and if the name has no address.
    pub fn resolved(address: impl ToSocketAddrs, timeout: Duration) -> Result<Self> {
        let deadline = Deadline::after(timeout);
        lookup(address, |address| {
            let mut id = Self::standalone_for(address)?;
            id.resolve(address, deadline.left())?;
            Ok(id)
        })
    }

    /// Finds the device and the path that reach `peer`.
    ///
    /// # Errors
    /// [`NoDevice`](ErrorKind::NoDevice) if the way to it is not through an RDMA device, with the
    /// addresses that would work; [`Unreachable`](ErrorKind::Unreachable) if it does not answer in time.
    pub fn resolve(&mut self, peer: SocketAddr, timeout: Duration) -> Result<()> {
        let backend = self.backend().clone();
        let (deadline, late) =
            (Deadline::after(timeout), || explain::resolve(&backend, Some(peer), libc::ETIMEDOUT));
        self.start_resolve_address(peer, timeout)?;
        self.expect(deadline, |kind| matches!(kind, CmEventKind::AddressResolved).then_some(()))?
            .ok_or_else(late)?;
        self.start_resolve_route(deadline.left())?;
        self.expect(deadline, |kind| matches!(kind, CmEventKind::RouteResolved).then_some(()))?
            .ok_or_else(late)
    }

    /// Connects `pair`, and returns it with the private data of the listener's answer.
    ///
    /// # Errors
    /// [`NotListening`](ErrorKind::NotListening), [`Refused`](ErrorKind::Refused) with the refusal's
    /// data, [`TimedOut`](ErrorKind::TimedOut), and those of [`start_connect`](Self::start_connect). The
    /// queue pair is then closed, and its receives come back.
    pub fn connect<'pd>(
        &mut self,
        pair: NewPair<'pd>,
        private_data: &[u8],
        timeout: Duration,
    ) -> Result<(QueuePair<'pd>, Vec<u8>), Rejected<Vec<Done>>> {
        let answer = self.start_connect(&pair, private_data).and_then(|()| {
            let accepted = |kind| {
                if let CmEventKind::Accepted { private_data: data } = kind { Some(data) } else { None }
            };
            self.expect(Deadline::after(timeout), accepted)?
                .ok_or_else(|| explain::silent(self.peer_addr(), ErrorKind::TimedOut, self.is_unanswered()))
        });
        match answer {
            Ok(data) => Ok((self.establish(pair)?, data)),
            Err(error) => pair.into_ready(Err(error)).map(|pair| (pair, Vec::new())),
        }
    }

    /// The next request to this listener, whose id is a [standalone](Self::standalone) one.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), or [`DeviceGone`](ErrorKind::DeviceGone).
    pub fn next_request(&self, timeout: Duration) -> Result<ConnectRequest> {
        self.poll_request(timeout)?.ok_or_else(|| {
            Error::new(
                ErrorKind::TimedOut,
                "accept a connection",
                format!("no request came within {timeout:?}"),
            )
        })
    }

    pub(crate) fn poll_request(&self, timeout: Duration) -> Result<Option<ConnectRequest>> {
        self.check_standalone()?;
        let removed = || explain::device_removed().with_operation("accept a connection");
        // Two threads take turns, so that none reads an event of a request that the other has yet to move.
        let deadline = Deadline::after(timeout);
        loop {
            let mut accepting = lock(&self.channel().0.accepting);
            if !self.has_device() {
                accepting.check(self.channel());
            }
            match self.channel().next_event(Duration::ZERO)?.map(|event| event.kind) {
                Some(CmEventKind::Request(mut request)) => {
                    request.id_mut().move_to(&EventChannel::of_backend(self.backend().clone())?)?;
                    request.id_mut().standalone = true;
                    return Ok(Some(request));
                }
                Some(CmEventKind::DeviceRemoved) => return Err(removed()),
                Some(_) => continue,
                None if self.device_is_gone() => return Err(removed()),
                None if deadline.passed() => return Ok(None),
                None => drop(accepting),
            }
            sys::wait_readable([self.channel().as_fd()], deadline.left().min(PRESENCE_CHECK))
                .map_err(|error| Error::os("accept a connection", &error))?;
        }
    }

    /// Waits until the peer of an accepted request is ready.
    ///
    /// # Errors
    /// [`ConnectionLost`](ErrorKind::ConnectionLost) or [`TimedOut`](ErrorKind::TimedOut).
    pub fn wait_established(&mut self, timeout: Duration) -> Result<()> {
        let established = self.expect(Deadline::after(timeout), |kind| {
            matches!(kind, CmEventKind::Established).then_some(())
        })?;
        established.ok_or_else(|| {
            Error::new(
                ErrorKind::TimedOut,
                "accept a connection",
                format!("the peer was not ready within {timeout:?}"),
            )
        })
    }

    fn check_standalone(&self) -> Result<()> {
        if self.standalone {
            return Ok(());
        }
        Err(Error::invalid("wait for an id's event", "its channel may hold the events of other ids")
            .with_help("use `CmId::standalone`, or read the channel and use the `start_` calls"))
    }

    /// Waits for the event that `wanted` accepts; `None` when the time is up.
    fn expect<T>(&self, deadline: Deadline, wanted: impl Fn(CmEventKind) -> Option<T>) -> Result<Option<T>> {
        self.check_standalone()?;
        while let Some(event) = self.channel().next_event(deadline.left())? {
            match event.kind {
                CmEventKind::Failed(error) => return Err(error),
                CmEventKind::DeviceRemoved => return Err(explain::device_removed()),
                CmEventKind::Disconnected => {
                    return Err(Error::new(ErrorKind::ConnectionLost, "connect", "the peer disconnected"));
                }
                kind => {
                    if let Some(value) = wanted(kind) {
                        return Ok(Some(value));
                    }
                }
            }
        }
        Ok(None)
    }
}
