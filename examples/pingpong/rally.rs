//! The messages going back and forth.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_rdma::{
    Buffer, CompletionChannel, CompletionQueue, Context, Done, Frozen, MemoryRegion, Message,
    ProtectionDomain, QueuePair, QueuePairBuilder, Receive, Scratch,
};

use crate::common::cm::NewPair;
use crate::common::{Result, Role, timed_out};
use crate::options::Options;

/// One buffer can be on its way back while the other waits for the next message.
const BUFFERS: usize = 2;
/// Messages up to this size are copied into the request, which every adapter allows.
const INLINE: usize = 32;
/// How long a wait lasts before the peer is looked for.
const QUIET: Duration = Duration::from_millis(100);

/// All that one end needs but its queue pair.
pub struct Court<'a> {
    options: &'a Options,
    pub domain: Arc<ProtectionDomain<'static>>,
    queue: Arc<CompletionQueue<'static>>,
    channel: Arc<CompletionChannel<'static>>,
    scratch: Scratch,
}

impl<'a> Court<'a> {
    pub fn new(options: &'a Options, context: &Context) -> Result<Self> {
        let context = Arc::new(context.clone());
        let channel = Arc::new(CompletionChannel::new(&context)?);
        let queue = Arc::new(CompletionQueue::builder(&context, 2 * BUFFERS + 1).channel(&channel).build()?);
        let domain = Arc::new(ProtectionDomain::new(&context)?);
        Ok(Self { options, domain, queue, channel, scratch: Scratch::new(2) })
    }

    /// A queue pair with its receives posted.
    pub fn pair(&self, builder: QueuePairBuilder<'static>) -> Result<NewPair> {
        let builder = builder.completion_queue(&self.queue).max_inline(INLINE).windows(false);
        let mut pair = builder.send_depth(BUFFERS).receive_depth(BUFFERS).build()?;
        for _ in 0..BUFFERS {
            pair.post_receive(Receive::new(Buffer::with_capacity(&self.domain, self.options.size)?))?;
        }
        Ok(pair)
    }

    /// Plays every round, and returns the microseconds from each message to the next. The server,
    /// which has no start for the first round, has one fewer. `look` fails if the peer is gone.
    pub fn play(
        mut self,
        mut pair: QueuePair,
        role: Role,
        mut look: impl FnMut() -> Result<()>,
    ) -> Result<Vec<f32>> {
        let (size, rounds) = (self.options.size, self.options.iterations);
        let ping = (role == Role::Client).then(|| self.ping()).transpose()?;
        let mut times = Vec::new();
        times
            .try_reserve_exact(rounds as usize)
            .map_err(|error| format!("cannot keep {rounds} times: {error}"))?;
        let (mut posted, mut sent, mut received) = (0, 0, 0);
        let mut last = ping.as_ref().map(|_| Instant::now());
        while sent < rounds || received < rounds {
            if let Some(ping) = ping.as_ref().filter(|_| posted == sent && posted == received) {
                if size <= INLINE {
                    pair.post(Message::new(&ping[..]))
                } else {
                    pair.post(Message::new(ping))
                }?;
                posted += 1;
            }
            let done = self.next(&mut pair, &mut look)?;
            done.check()?;
            let free = if done.is_receive() {
                let message = done.finish()?;
                if message.len() != size {
                    return Err(format!(
                        "the peer sent {} bytes, not {size}; give both ends the same -s",
                        message.len()
                    )
                    .into());
                }
                received += 1;
                let free = match &ping {
                    Some(ping) if received == rounds && message[..] != ping[..] => {
                        return Err("the last answer does not hold the bytes that were sent".into());
                    }
                    Some(_) => Some(message),
                    None if size <= INLINE => {
                        pair.post(Message::new(&message[..])).map(|()| Some(message))?
                    }
                    None => pair.post(Message::new(message)).map(|()| None)?,
                };
                let now = Instant::now();
                times.extend(last.replace(now).map(|last| (now - last).as_secs_f32() * 1e6));
                free
            } else {
                sent += 1;
                done.into_buffer()
            };
            if let Some(buffer) = free {
                pair.post_receive(Receive::new(buffer))?;
            }
        }
        Ok(times)
    }

    /// What the client sends, and expects back.
    fn ping(&self) -> Result<Frozen> {
        let mut buffer = MemoryRegion::new(&self.domain, self.options.size)?.into_buffer();
        fastrand::fill(&mut buffer);
        Ok(buffer.freeze())
    }

    /// The next request to end. Every one is signalled, so each completion ends exactly one.
    fn next(&mut self, pair: &mut QueuePair, look: &mut impl FnMut() -> Result<()>) -> Result<Done> {
        // A slow link needs time for a large message.
        let patience = self.options.timeout + Duration::from_secs(self.options.size as u64 >> 20);
        let (mut since, mut looked, mut armed) = (None, Duration::ZERO, false);
        let mut peer = Ok(());
        loop {
            for _ in 0..if self.options.events { 1 } else { 4096 } {
                if let Some(completion) = self.queue.poll(&mut self.scratch)?.next()
                    && let Some(done) = pair.complete(completion)?.next()
                {
                    return Ok(done);
                }
            }
            // Only now, since the peer may have left after a message that the last poll missed.
            mem::replace(&mut peer, Ok(()))?;
            if self.options.events {
                // A completion that came before the arming gives no event, so a poll goes in between.
                armed = if armed {
                    self.channel.next_event(QUIET)?.is_none()
                } else {
                    self.queue.arm().map(|()| true)?
                };
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited >= patience {
                return Err(format!(
                    "{}: {}",
                    timed_out("the peer did not answer", patience),
                    pair.explain()
                )
                .into());
            }
            if waited - looked >= QUIET {
                looked = waited;
                peer = look();
            }
        }
    }
}
