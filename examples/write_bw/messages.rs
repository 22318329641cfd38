//! With -R, the exchange travels in sends on a connection of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_rdma::cm::CmId;
use safe_rdma::{BufferPool, ErrorKind, Message, ProtectionDomain, QueuePair, Receive};

use crate::common::cm::{self, Connector};
use crate::common::{Failure, PeerGone, Result, timed_out};
use crate::wire::Encoding;

const DEPTH: usize = 8;
/// On iWARP a message that finds no receive ends the connection, instead of being sent again. These hold a
/// minute of heartbeats, for an end that is busy or paused.
const IWARP_RECEIVES: usize = 600;
/// More than any version of perftest sends at once.
const MAX_MESSAGE: usize = 512;
const REPORT_DELAY: Duration = Duration::from_millis(500);

pub struct Messages {
    pair: QueuePair<'static>,
    pub id: CmId,
    pool: BufferPool,
    timeout: Duration,
    /// rdma_cm says that only once.
    peer_gone: bool,
}

impl Messages {
    pub fn connect(connector: &mut Connector, timeout: Duration) -> Result<Self> {
        let build = |id: &CmId| {
            let domain = Arc::new(ProtectionDomain::new(Arc::new(id.context()?))?);
            let receives = match domain.context() {
                context if context.device().is_iwarp() => {
                    IWARP_RECEIVES.min(context.capabilities().max_queue_depth)
                }
                _ => DEPTH,
            };
            let pool = BufferPool::new(&domain, DEPTH + receives, MAX_MESSAGE)?;
            let mut pair =
                id.queue_pair(&domain).send_depth(DEPTH).receive_depth(receives).windows(false).build()?;
            for _ in 0..receives {
                pair.post_receive(Receive::new(pool.take(Duration::ZERO)?))?;
            }
            Ok((pair, pool))
        };
        let (id, pair, pool) = connector.connect(build, || Ok(()))?;
        Ok(Self { pair, id, pool, timeout, peer_gone: false })
    }

    /// Posts `message`. What arrives while it waits for room goes to `inbox`.
    pub fn send(&mut self, message: &[u8], inbox: &mut Vec<u8>) -> Result<()> {
        self.wait_for_sends(DEPTH - 1, inbox)?;
        let mut buffer = self.pool.take(Duration::ZERO)?;
        buffer.extend_from_slice(message)?;
        self.pair.post(Message::new(buffer)).map_err(|error| self.cause_of(error))
    }

    /// Fails if the connection has ended, or does within `wait`.
    fn check(&mut self, wait: Duration) -> Result<()> {
        if self.peer_gone {
            return Err(PeerGone.into());
        }
        cm::check(&self.id, wait).inspect_err(|failure| self.peer_gone = failure.is::<PeerGone>())
    }

    /// The end of a connection fails its requests, and may be reported only then.
    fn cause_of(&mut self, error: impl Into<safe_rdma::Error>) -> Failure {
        self.check(REPORT_DELAY).err().unwrap_or_else(|| error.into().into())
    }

    /// Waits until at most `most` sends are under way.
    pub fn wait_for_sends(&mut self, most: usize, inbox: &mut Vec<u8>) -> Result<()> {
        let start = Instant::now();
        while self.pair.in_flight() > most {
            if start.elapsed() >= self.timeout {
                return Err(timed_out("the peer took no message", self.timeout));
            }
            self.receive(inbox, Duration::from_millis(10))?;
        }
        Ok(())
    }

    /// Appends to `inbox` a message that has arrived or arrives within `wait`, if there is one.
    pub fn receive(&mut self, inbox: &mut Vec<u8>, wait: Duration) -> Result<()> {
        loop {
            let done = match self.pair.wait(wait) {
                Err(error) if error.kind() == ErrorKind::TimedOut => match self.check(Duration::ZERO) {
                    // Its last message may have come in between.
                    Err(gone) => self.pair.wait(Duration::ZERO).map_err(|_| gone)?,
                    Ok(()) => return Ok(()),
                },
                outcome => outcome?,
            };
            done.check().map_err(|error| self.cause_of(error))?;
            let received = done.is_receive();
            let buffer = done.finish()?;
            if received {
                // Newer versions of perftest have a longer `PairInfo`, whose extra fields are dropped.
                inbox.extend(buffer.iter().take(Encoding::Binary.len()));
                return self.pair.post_receive(Receive::new(buffer)).map_err(|error| self.cause_of(error));
            }
        }
    }
}
