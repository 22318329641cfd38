//! Two raw queue pairs that are connected to each other: the baseline of connections and of the store.

use std::sync::Arc;
use std::time::Duration;

use safe_rdma::*;

use crate::{Result, counting};

/// The length of a message.
pub const SIZE: usize = 64;
/// On the stand-in a request is over after one poll, so this many mean that it has failed.
const MOST_POLLS: usize = 1000;

/// A raw queue pair and what it needs.
pub struct End {
    pair: QueuePair<'static>,
    queue: Arc<CompletionQueue<'static>>,
    scratch: Scratch,
    /// Messages that are ready to be sent.
    free: Vec<Buffer>,
    domain: Arc<ProtectionDomain<'static>>,
}

pub fn connected() -> Result<[End; 2]> {
    let context = Arc::new(Context::open_default()?);
    let half = || -> Result<_> {
        let (domain, queue) =
            (Arc::new(ProtectionDomain::new(&context)?), Arc::new(CompletionQueue::new(&context, 128)?));
        let pair = QueuePair::builder(&domain)
            .completion_queue(&queue)
            .ack_timeout(Duration::from_millis(268))
            .build()?;
        Ok((pair.endpoint()?, pair, queue, domain))
    };
    let (a, b) = (half()?, half()?);
    let end = |(_, pair, queue, domain): (_, QueuePair<'static, Reliable, Unconnected>, _, _),
               peer|
     -> Result<End> {
        Ok(End { pair: pair.connect(&peer)?, queue, scratch: Scratch::new(16), free: Vec::new(), domain })
    };
    let endpoints = (a.0, b.0);
    Ok([end(a, endpoints.1)?, end(b, endpoints.0)?])
}

impl End {
    /// Polls once, and tells whether a message had arrived. Its buffer is posted again.
    #[inline]
    fn try_receive(&mut self) -> Result<bool> {
        for completion in self.queue.poll(&mut self.scratch)? {
            let is_send = completion.kind() == QueueKind::Send;
            let mut finished = self.pair.complete(completion)?;
            if is_send {
                finished.recycle(&mut self.free)?;
                continue;
            }
            let buffer = finished.next().ok_or("a receive has a result")?.finish()?;
            self.pair.post_receive(Receive::new(buffer))?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Polls until a message arrives.
    #[inline]
    pub fn receive(&mut self) -> Result<()> {
        for _ in 0..MOST_POLLS {
            if self.try_receive()? {
                return Ok(());
            }
        }
        Err(self.pair.explain().into())
    }

    #[inline]
    pub fn send(&mut self) -> Result<()> {
        let buffer = self.free.pop().ok_or("too many messages are unacknowledged")?;
        Ok(self.pair.post(Message::new(buffer))?)
    }

    pub fn prepare(&mut self) -> Result<()> {
        for _ in 0..16 {
            self.pair.post_receive(Receive::new(Buffer::with_capacity(&self.domain, SIZE)?))?;
            self.free.push(MemoryRegion::new(&self.domain, SIZE)?.into_buffer());
        }
        Ok(())
    }
}

/// Gives a function that writes `count` chunks of `len` bytes, four at a time as the store does.
pub fn chunk_writer(count: usize, len: usize) -> Result<impl FnMut() -> Result<()>> {
    let mut ends = connected()?;
    let source = MemoryRegion::new(&ends[0].domain, len)?.into_buffer().freeze();
    let target = MemoryRegion::new(&ends[1].domain, len)?.into_buffer().expose(WriteOnly)?;
    Ok(move || {
        let (End { pair, queue, scratch, .. }, mut left) = (&mut ends[0], count);
        while left > 0 || pair.in_flight() > 0 {
            while left > 0 && pair.in_flight() < 4 {
                pair.post(Write::new(&source, target.remote()))?;
                left -= 1;
            }
            for completion in queue.poll(scratch)? {
                pair.complete(completion)?.check()?;
            }
        }
        Ok(())
    })
}

/// The bytes of this crate's own that a queue pair with these depths takes from the heap.
pub fn heap_per_pair(send_depth: usize, receive_depth: usize) -> Result<usize> {
    let context = Context::open_default()?;
    let (domain, queue) =
        (ProtectionDomain::new(&context)?, CompletionQueue::new(&context, send_depth + receive_depth + 1)?);
    let builder = QueuePair::builder(&domain)
        .completion_queue(&queue)
        .send_depth(send_depth)
        .receive_depth(receive_depth);
    let before = counting::bytes();
    let pair = builder.build()?;
    Ok(counting::bytes() - before + size_of_val(&pair))
}
