//! Sending the messages back and forth, and timing each round trip.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_rdma::{
    Buffer, CompletionChannel, CompletionQueue, Context, Done, Frozen, MemoryRegion, Message,
    ProtectionDomain, QueuePair, QueuePairBuilder, Receive, Scratch, Source,
};

use crate::common::cm::UnconnectedPair;
use crate::common::path::{Local, Stalled};
use crate::common::{Result, Role};
use crate::options::Options;

/// Receive buffers. The server can be sending one back while the other is posted for the next message.
const BUFFERS: usize = 2;
/// How often a waiting end checks that its peer is still there.
const PEER_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The protection domain, completion queue and completion channel of one end.
pub struct Resources<'a> {
    options: &'a Options,
    pub domain: Arc<ProtectionDomain<'static>>,
    queue: Arc<CompletionQueue<'static>>,
    channel: Arc<CompletionChannel<'static>>,
    scratch: Scratch,
    /// Whether any message has got through.
    pub passed: bool,
}

impl<'a> Resources<'a> {
    pub fn new(options: &'a Options, context: &Context) -> Result<Self> {
        let context = Arc::new(context.clone());
        let channel = Arc::new(CompletionChannel::new(&context)?);
        let queue = Arc::new(CompletionQueue::builder(&context, 2 * BUFFERS + 1).channel(&channel).build()?);
        let domain = Arc::new(ProtectionDomain::new(&context)?);
        Ok(Self { options, domain, queue, channel, scratch: Scratch::new(2), passed: false })
    }

    /// A queue pair with its receives posted.
    pub fn build_pair(&self, builder: QueuePairBuilder<'static>) -> Result<UnconnectedPair> {
        let builder = builder.completion_queue(&self.queue).windows(false);
        let mut pair = builder.send_depth(BUFFERS).receive_depth(BUFFERS).build()?;
        for _ in 0..BUFFERS {
            pair.post_receive(Receive::new(Buffer::with_capacity(&self.domain, self.options.size)?))?;
        }
        Ok(pair)
    }

    /// Makes every round trip, and returns the microseconds from each message to the next. The server
    /// cannot time the first, so it has one fewer. `check_peer` fails if the peer is gone.
    pub fn run(
        &mut self,
        pair: &mut QueuePair,
        role: Role,
        local: &Local,
        mut check_peer: impl FnMut() -> Result<()>,
    ) -> Result<Vec<f32>> {
        let (size, rounds) = (self.options.size, self.options.iterations);
        let ping = (role == Role::Client).then(|| self.ping()).transpose()?;
        let mut times = Vec::new();
        times
            .try_reserve_exact(rounds as usize)
            .map_err(|error| format!("cannot keep {rounds} times: {error}"))?;
        let (mut posted, mut sent, mut received) = (0, 0, 0);
        let inline = size <= pair.max_inline();
        let mut last = ping.as_ref().map(|_| Instant::now());
        let mut unanswered: Option<Buffer> = None;
        while sent < rounds || received < rounds {
            // Sending only once the last send has completed leaves a receive posted for the peer's next
            // message. On iWARP, one that finds none ends the connection.
            if posted == sent {
                if let Some(ping) = ping.as_ref().filter(|_| posted == received) {
                    if inline { send(pair, &ping[..]) } else { send(pair, ping) }?;
                    posted += 1;
                } else if let Some(message) = unanswered.take() {
                    if inline {
                        send(pair, &message[..])?;
                        receive_into(pair, message)?;
                    } else {
                        send(pair, message)?;
                    }
                    posted += 1;
                }
            }
            let done = self.next_done(pair, local, &mut check_peer)?;
            done.check()?;
            self.passed = true;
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
                    None if unanswered.is_some() => {
                        return Err("the peer sent a message before it had the answer to the last".into());
                    }
                    None => {
                        unanswered = Some(message);
                        None
                    }
                };
                let now = Instant::now();
                times.extend(last.replace(now).map(|last| (now - last).as_secs_f32() * 1e6));
                free
            } else {
                sent += 1;
                done.into_buffer()
            };
            if let Some(buffer) = free {
                receive_into(pair, buffer)?;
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

    /// Waits for the next send or receive to complete. All are signalled, so each has its own completion.
    fn next_done(
        &mut self,
        pair: &mut QueuePair,
        local: &Local,
        check_peer: &mut impl FnMut() -> Result<()>,
    ) -> Result<Done> {
        // A slow link needs time for a large message.
        let time_limit = self.options.shared.timeout + Duration::from_secs(self.options.size as u64 >> 20);
        let (mut since, mut checked_at, mut armed) = (None, Duration::ZERO, false);
        let mut peer_status = Ok(());
        loop {
            for _ in 0..if self.options.events { 1 } else { 4096 } {
                if let Some(completion) = self.queue.poll(&mut self.scratch)?.next()
                    && let Some(done) = pair.complete(completion)?.next()
                {
                    return Ok(done);
                }
            }
            // A departed peer is reported only after one more poll: its last message may have
            // arrived between the previous poll and the check.
            mem::replace(&mut peer_status, Ok(()))?;
            if self.options.events {
                // A completion that came before the arming gives no event, so a poll goes in between.
                armed = if armed {
                    self.channel.next_event(PEER_CHECK_INTERVAL)?.is_none()
                } else {
                    self.queue.arm().map(|()| true)?
                };
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited >= time_limit {
                return Err(Stalled("the peer did not answer", time_limit).into());
            }
            if waited - checked_at >= PEER_CHECK_INTERVAL {
                if waited.as_secs() > checked_at.as_secs() {
                    local.check()?;
                }
                checked_at = waited;
                peer_status = check_peer();
            }
        }
    }
}

/// These two drop a refused buffer, so that a failure is an `Error` whatever was posted.
fn send(pair: &mut QueuePair, source: impl Source) -> safe_rdma::Result<()> {
    Ok(pair.post(Message::new(source))?)
}

fn receive_into(pair: &mut QueuePair, buffer: Buffer) -> safe_rdma::Result<()> {
    Ok(pair.post_receive(Receive::new(buffer))?)
}
