use std::io;
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Connection;
use crate::connection::{Engine, Line};
use crate::support::lock;

/// A [`Connection`] as a stream of bytes, with the methods of [`std::net::TcpStream`].
///
/// Each write is copied into one message. The peer has room for
/// [`receive_depth`](super::Options::receive_depth) of them while it is in no call of its own, so
/// buffer small writes. As with TCP, there is no timeout until one is set; a dead peer is an error
/// all the same. `flush` waits until the peer's adapter has all that was written.
///
/// ```
/// use safe_rdma::net::{Listener, Stream};
/// use std::io::{Read, Write};
///
/// let listener = Listener::bind("192.0.2.1:0")?;
/// let address = listener.local_addr();
/// std::thread::spawn(move || listener.accept()?.into_stream().write_all(b"bytes"));
/// let mut text = String::new();
/// Stream::connect(address)?.read_to_string(&mut text)?;
/// assert_eq!(text, "bytes");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Stream(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    connection: Connection,
    read_timeout: Mutex<Option<Duration>>,
    write_timeout: Mutex<Option<Duration>>,
}

fn set(slot: &Mutex<Option<Duration>>, timeout: Option<Duration>) -> io::Result<()> {
    if timeout == Some(Duration::ZERO) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "cannot set a timeout of 0"));
    }
    *lock(slot) = timeout;
    Ok(())
}

#[allow(clippy::missing_errors_doc, reason = "they are `TcpStream`'s")]
impl Stream {
    pub(super) fn new(connection: Connection) -> Self {
        let (read_timeout, write_timeout) = (Mutex::default(), Mutex::default());
        Self(Arc::new(Shared { connection, read_timeout, write_timeout }))
    }

    /// Connects with the default options.
    ///
    /// # Errors
    /// Those of [`Connection::connect`].
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        Ok(Connection::connect(address)?.into_stream())
    }

    /// Another handle to the same stream, which closes with the last one. It never fails.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(Arc::clone(&self.0)))
    }

    /// Ends one direction or both. After `Write` the peer reads the end of the stream. It never fails.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        let mut engine = self.0.connection.link().engine();
        if how != Shutdown::Read {
            engine.finish_sending();
        }
        if how != Shutdown::Write {
            engine.stop_reading();
        }
        Ok(())
    }

    /// This end's address. It never fails.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.connection.local_addr())
    }

    /// The peer's address. It never fails.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.connection.peer_addr())
    }

    /// Limits how long a read waits; a timeout of 0 is an error.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        set(&self.0.read_timeout, timeout)
    }

    /// Limits how long a write or a flush waits; a timeout of 0 is an error.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        set(&self.0.write_timeout, timeout)
    }

    /// How long a read waits. It never fails.
    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        Ok(*lock(&self.0.read_timeout))
    }

    /// How long a write waits. It never fails.
    pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
        Ok(*lock(&self.0.write_timeout))
    }

    /// Does nothing, since no write is ever delayed. It never fails.
    pub fn set_nodelay(&self, _nodelay: bool) -> io::Result<()> {
        Ok(())
    }
}

impl io::Read for &Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (link, timeout) = (self.0.connection.link(), self.read_timeout()?.unwrap_or(Duration::MAX));
        Ok(link.block_until(timeout, "read from the stream", Line::StreamRead, |engine| {
            engine.read_stream(out)
        })?)
    }
}

impl io::Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (link, timeout) = (self.0.connection.link(), self.write_timeout()?.unwrap_or(Duration::MAX));
        let bytes = link.first_message(bytes);
        Ok(link.block_until(timeout, "write to the stream", Line::StreamWrite, |engine| {
            engine.write_stream(bytes)
        })?)
    }

    fn flush(&mut self) -> io::Result<()> {
        let (link, timeout) = (self.0.connection.link(), self.write_timeout()?.unwrap_or(Duration::MAX));
        let mut mark = None;
        let flushed = |engine: &mut Engine| engine.flushed(&mut mark);
        Ok(link.block(timeout, |timeout| link.until(timeout, "flush the stream", Line::Delivery, flushed))??)
    }
}

impl io::Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        (&*self).read(out)
    }
}

impl io::Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}
