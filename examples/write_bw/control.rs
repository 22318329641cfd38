//! The connection that carries the exchange, and tells whether the peer is still there.

use std::time::{Duration, Instant};

use crate::common::tcp::Tcp;
use crate::common::{Result, Role, garbled, timed_out};
use crate::memory::Target;
use crate::messages::Messages;
use crate::wire::{Form, Key};

/// What this program sends to another of its kind while it writes. No key starts with it.
const HEARTBEAT: u8 = b'.';
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub enum Link {
    Tcp(Tcp),
    Cm(Box<Messages>),
}

pub struct Control {
    link: Link,
    pub role: Role,
    pub form: Form,
    /// Whether the peer is this program, and so sends and understands heartbeats.
    pub own_kind: bool,
    /// The memory that perftest writes to, which is the only sign of life that it gives.
    pub watched: Option<Target>,
    inbox: Vec<u8>,
    timeout: Duration,
}

impl Control {
    pub fn new(link: Link, role: Role, timeout: Duration) -> Self {
        Self { link, role, form: Form::Binary, own_kind: false, watched: None, inbox: Vec::new(), timeout }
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
        let count = self.inbox.iter().take_while(|&&byte| self.own_kind && byte == HEARTBEAT).count();
        self.inbox.drain(..count);
    }

    /// Waits until the inbox holds `len` bytes, for as long as the peer shows signs of life.
    fn expect(&mut self, len: usize, after_heartbeats: bool) -> Result<()> {
        let mut alive = Instant::now();
        loop {
            if after_heartbeats {
                self.skip_heartbeats();
            }
            if self.inbox.len() >= len {
                return Ok(());
            }
            if self.receive(LOOK_EVERY.min(self.timeout))?
                || self.watched.as_mut().map_or(Ok(false), Target::was_written)?
            {
                alive = Instant::now();
            } else if alive.elapsed() >= self.timeout {
                return Err(match self.inbox.is_empty() {
                    true => timed_out("the peer gave no sign of life", self.timeout),
                    false => garbled(&format!("a message of {len} bytes"), &self.inbox),
                });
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

    pub fn send_key(&mut self, key: &Key) -> Result<()> {
        self.send(&key.encode(self.form))
    }

    /// Over TCP, later keys are sent in the form that this one came in.
    pub fn receive_key(&mut self) -> Result<Key> {
        if self.form != Form::Binary {
            self.expect(Form::Short.len(), true)?;
            self.form = if self.inbox[Form::Short.len() - 1] != 0 { Form::WithGid } else { Form::Short };
        }
        self.expect(self.form.len(), true)?;
        Key::decode(self.inbox.drain(..self.form.len()).as_slice(), self.form)
    }

    pub fn exchange_keys(&mut self, ours: &Key) -> Result<Key> {
        match self.role {
            Role::Client => self.send_key(ours).and_then(|()| self.receive_key()),
            Role::Server => self.receive_key().and_then(|theirs| self.send_key(ours).map(|()| theirs)),
        }
    }

    /// To be called while this end writes: gives a sign of life, and fails if the peer is gone.
    pub fn keep_in_touch(&mut self) -> Result<()> {
        if self.own_kind {
            self.send(&[HEARTBEAT])?;
        }
        self.check()
    }

    /// Fails if the peer is gone.
    pub fn check(&mut self) -> Result<()> {
        while self.receive(Duration::ZERO)? {
            self.skip_heartbeats();
            // A peer that is ahead sends one message and waits.
            if self.inbox.len() > Form::WithGid.len() {
                return Err(garbled("a single message", &self.inbox));
            }
        }
        Ok(())
    }

    /// Ends a finished test. What the peer does from here on no longer matters.
    pub fn close(mut self) {
        self.timeout = self.timeout.min(Duration::from_secs(1));
        let _ = match &mut self.link {
            // perftest writes this too, and fails if the connection has been reset by then.
            Link::Tcp(tcp) => tcp.send(b"done\0").and_then(|()| self.expect(5, false)),
            Link::Cm(messages) => messages.settle(0, &mut self.inbox),
        };
    }
}
