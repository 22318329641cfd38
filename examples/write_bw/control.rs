//! The connection that carries the exchange, and tells whether the peer is still there.

use std::thread;
use std::time::{Duration, Instant};

use crate::common::path::Local;
use crate::common::tcp::Tcp;
use crate::common::{GRACE_PERIOD, PeerGone, Result, Role, timed_out, unexpected_message};
use crate::memory::Target;
use crate::messages::Messages;
use crate::wire::{Encoding, PairInfo};

/// Sent while writing, if the peer is `write_bw`. No encoded `PairInfo` starts with this byte.
const HEARTBEAT: u8 = b'.';
const PEER_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const LOCAL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long an end works between two looks for the peer's message.
const WORK_INTERVAL: Duration = Duration::from_millis(1);

pub enum Link {
    Tcp(Tcp),
    Cm(Box<Messages>),
}

pub struct Control {
    link: Link,
    pub role: Role,
    pub encoding: Encoding,
    /// Whether the peer is this program, and so sends and understands heartbeats.
    pub peer_is_write_bw: bool,
    /// The memory that perftest writes to. It sends no heartbeats, so changes here show that it is alive.
    pub perftest_target: Option<Target>,
    /// What to look at while the peer is silent.
    pub local: Option<Local>,
    inbox: Vec<u8>,
    timeout: Duration,
}

impl Control {
    pub fn new(link: Link, role: Role, timeout: Duration) -> Self {
        Self {
            link,
            role,
            encoding: Encoding::Binary,
            peer_is_write_bw: false,
            perftest_target: None,
            local: None,
            inbox: Vec::new(),
            timeout,
        }
    }

    fn send(&mut self, message: &[u8]) -> Result<()> {
        match &mut self.link {
            Link::Tcp(tcp) => tcp.send(message),
            Link::Cm(messages) => messages.send(message, &mut self.inbox),
        }
    }

    /// Says whether anything came within `wait`.
    fn receive(&mut self, wait: Duration) -> Result<bool> {
        let before = self.inbox.len();
        match &mut self.link {
            Link::Tcp(tcp) => tcp.receive(&mut self.inbox, wait)?,
            Link::Cm(messages) => messages.receive(&mut self.inbox, wait)?,
        }
        Ok(self.inbox.len() > before)
    }

    fn skip_heartbeats(&mut self) {
        let count = self.inbox.iter().take_while(|&&byte| self.peer_is_write_bw && byte == HEARTBEAT).count();
        self.inbox.drain(..count);
    }

    /// Waits until the inbox holds `len` bytes, for as long as the peer shows signs of life.
    fn expect(&mut self, len: usize, after_heartbeats: bool) -> Result<()> {
        let (mut alive, mut checked) = (Instant::now(), Instant::now());
        loop {
            if after_heartbeats {
                self.skip_heartbeats();
            }
            if self.inbox.len() >= len {
                return Ok(());
            }
            if self.receive(PEER_CHECK_INTERVAL.min(self.timeout))?
                || self.perftest_target.as_mut().map_or(Ok(false), Target::was_written)?
            {
                alive = Instant::now();
            } else if alive.elapsed() >= self.timeout {
                return Err(match self.inbox.is_empty() {
                    true => timed_out("the peer gave no sign of life", self.timeout),
                    false => unexpected_message(&format!("a message of {len} bytes"), &self.inbox),
                });
            } else if alive.max(checked).elapsed() >= LOCAL_CHECK_INTERVAL {
                checked = Instant::now();
                self.local.as_ref().map_or(Ok(()), Local::check)?;
            }
        }
    }

    /// One step of the exchange: the client sends, and the server answers with as many bytes.
    pub fn exchange(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        if self.role == Role::Client {
            self.send(ours)?;
        }
        self.expect(ours.len(), false)?;
        if self.role == Role::Server {
            self.send(ours)?;
        }
        Ok(self.inbox.drain(..ours.len()).collect())
    }

    pub fn send_info(&mut self, info: &PairInfo) -> Result<()> {
        self.send(&info.encode(self.encoding))
    }

    /// Over TCP, this end adopts the encoding that the peer used.
    pub fn receive_info(&mut self) -> Result<PairInfo> {
        if self.encoding != Encoding::Binary {
            self.expect(Encoding::Short.len(), true)?;
            self.encoding =
                if self.inbox[Encoding::Short.len() - 1] != 0 { Encoding::WithGid } else { Encoding::Short };
        }
        self.expect(self.encoding.len(), true)?;
        PairInfo::decode(self.inbox.drain(..self.encoding.len()).as_slice(), self.encoding)
    }

    pub fn exchange_info(&mut self, ours: &PairInfo) -> Result<PairInfo> {
        match self.role {
            Role::Client => self.send_info(ours).and_then(|()| self.receive_info()),
            Role::Server => self.receive_info().and_then(|theirs| self.send_info(ours).map(|()| theirs)),
        }
    }

    /// As `exchange_info`, but calls `work` over and over until the peer's message starts to arrive. `work` says
    /// whether it saw a sign of life.
    pub fn exchange_info_while(
        &mut self,
        ours: &PairInfo,
        mut work: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        if self.role == Role::Client {
            self.send_info(ours)?;
        }
        let mut alive = Instant::now();
        self.skip_heartbeats();
        while self.inbox.is_empty() {
            let (start, mut is_alive) = (Instant::now(), false);
            while start.elapsed() < WORK_INTERVAL {
                is_alive |= work()?;
            }
            if self.receive(Duration::ZERO)? || is_alive {
                alive = Instant::now();
            } else if alive.elapsed() >= self.timeout {
                return Err(timed_out("the peer gave no sign of life", self.timeout));
            }
            self.skip_heartbeats();
        }
        self.receive_info()?;
        if self.role == Role::Server { self.send_info(ours) } else { Ok(()) }
    }

    /// Waits a moment for the peer to hang up. A process that is killed may lose its queue pairs and its memory first.
    pub fn peer_hangs_up(&mut self) -> bool {
        let start = Instant::now();
        while start.elapsed() < GRACE_PERIOD.min(self.timeout / 2) {
            self.inbox.clear();
            if let Err(failure) = self.receive(PEER_CHECK_INTERVAL) {
                return failure.is::<PeerGone>();
            }
        }
        false
    }

    /// To be called while this end writes: sends a heartbeat if the peer understands them, and fails
    /// if the peer is gone.
    pub fn send_heartbeat(&mut self) -> Result<()> {
        if self.peer_is_write_bw {
            self.send(&[HEARTBEAT])?;
        }
        self.check()
    }

    /// Fails if the peer is gone.
    pub fn check(&mut self) -> Result<()> {
        while self.receive(Duration::ZERO)? {
            self.skip_heartbeats();
            // A peer that has finished its writes sends one message and waits.
            if self.inbox.len() > Encoding::WithGid.len() {
                return Err(unexpected_message("a single message", &self.inbox));
            }
        }
        Ok(())
    }

    /// Waits until `is_done`, unless the peer goes. `failure` starts the error for a wait that runs out.
    pub fn wait_until(&mut self, failure: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            if start.elapsed() >= self.timeout {
                return Err(timed_out(failure, self.timeout));
            }
            self.check()?;
            thread::yield_now();
        }
        Ok(())
    }

    /// Ends a finished test. What the peer does from here on no longer matters.
    pub fn close(mut self) {
        self.timeout = self.timeout.min(Duration::from_secs(1));
        let _ = match &mut self.link {
            // perftest writes this too, and fails if the connection has been reset by then.
            Link::Tcp(tcp) => tcp.send(b"done\0").and_then(|()| self.expect(5, false)),
            Link::Cm(messages) => messages.wait_for_sends(0, &mut self.inbox),
        };
    }
}
