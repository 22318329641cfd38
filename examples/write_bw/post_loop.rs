//! The posting and polling loop. Nothing here reads a clock, allocates or makes a system call.

use safe_rdma::{
    CompletionQueue, Connected, Frozen, QueuePair, Receive, RemoteSlice, Result, Scratch, Source, Write,
    WriteList,
};

/// One queue pair, whose key is its index among the writers, and the writes that it has yet to post.
pub struct Writer<T: Connected> {
    pub pair: QueuePair<'static, T>,
    target: RemoteSlice,
    pub unposted: u64,
    /// Counts down to the next signalled write.
    until_signal: u64,
    /// The writes of one doorbell, built once. `None` for inline writes.
    list: Option<WriteList>,
    /// Whether the peer's writes take receives, and how many have.
    takes_immediates: bool,
    pub received: u64,
}

/// How writes are grouped. A `list` above 1 is a multiple of `signal_every`, and divides the total.
#[derive(Clone, Copy)]
pub struct Shape {
    pub list: usize,
    pub signal_every: usize,
    pub immediates: bool,
}

/// Posts as many writes as fit, up to a number. Each shape has a loop of its own, so that none
/// tests for another's case.
pub type PostFn<T, S> = fn(&mut Writer<T>, S, Shape, usize) -> Result<()>;

impl Shape {
    pub fn post_fn<T: Connected, S: Source + Copy>(self) -> PostFn<T, S> {
        match (self.list, self.signal_every) {
            _ if self.immediates => Writer::with_immediates,
            (1, 1) => Writer::all_signaled,
            (1, _) => Writer::some_signaled,
            _ => Writer::lists,
        }
    }
}

impl<T: Connected> Writer<T> {
    pub fn new(pair: QueuePair<'static, T>, takes_immediates: bool) -> Result<Self> {
        let target = RemoteSlice::default();
        let mut writer =
            Self { pair, target, unposted: 0, until_signal: 0, list: None, takes_immediates, received: 0 };
        writer.replace_receives()?;
        Ok(Self { received: 0, ..writer })
    }

    /// Posts a receive for each one that a write with immediate data has taken.
    pub fn replace_receives(&mut self) -> Result<()> {
        while self.takes_immediates && self.pair.receive_room() > 0 {
            self.pair.post_receive(Receive::new(()))?;
            self.received += 1;
        }
        Ok(())
    }

    /// `frozen` is the source, unless the writes are inline.
    pub fn start(
        &mut self,
        frozen: Option<&Frozen>,
        target: RemoteSlice,
        writes: u64,
        shape: Shape,
    ) -> Result<()> {
        (self.target, self.unposted) = (target, writes);
        self.until_signal = writes.min(shape.signal_every as u64);
        self.list = frozen.map(WriteList::new);
        if let Some(list) = &mut self.list {
            (0..shape.list).try_for_each(|_| list.push(.., target))?;
            (0..shape.list)
                .skip(shape.signal_every - 1)
                .step_by(shape.signal_every)
                .try_for_each(|index| list.signal(index))?;
        }
        Ok(())
    }

    /// Drops the list, and with it a reference to the source.
    pub fn finish(&mut self) {
        self.list = None;
    }

    /// How many writes it could post now.
    #[inline]
    pub fn ready(&self) -> usize {
        self.unposted.min(self.pair.room() as u64) as usize
    }

    #[inline(never)]
    fn all_signaled<S: Source + Copy>(&mut self, source: S, _: Shape, most: usize) -> Result<()> {
        let (count, target) = (self.ready().min(most), self.target);
        self.unposted -= count as u64;
        for _ in 0..count {
            self.pair.post(Write::new(source, target))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn some_signaled<S: Source + Copy>(&mut self, source: S, shape: Shape, most: usize) -> Result<()> {
        let (mut count, target) = (self.ready().min(most) as u64, self.target);
        while count > 0 {
            let unsignaled = count.min(self.until_signal - 1);
            for _ in 0..unsignaled {
                self.pair.post(Write::new(source, target).signaled(false))?;
            }
            (count, self.unposted) = (count - unsignaled, self.unposted - unsignaled);
            self.until_signal -= unsignaled;
            if count > 0 {
                self.pair.post(Write::new(source, target))?;
                (count, self.unposted) = (count - 1, self.unposted - 1);
                // The last write of all is signalled too.
                self.until_signal = self.unposted.min(shape.signal_every as u64);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn lists<S: Source + Copy>(&mut self, source: S, shape: Shape, most: usize) -> Result<()> {
        let lists = self.ready().min(most) / shape.list;
        self.unposted -= (lists * shape.list) as u64;
        if let Some(list) = &mut self.list {
            return (0..lists).try_for_each(|_| self.pair.post_list(list));
        }
        for _ in 0..lists {
            let mut batch = self.pair.batch(shape.list)?;
            for count in 1..=shape.list {
                batch.push(Write::new(source, self.target).signaled(count % shape.signal_every == 0))?;
            }
            batch.submit()?;
        }
        Ok(())
    }

    #[inline(never)]
    fn with_immediates<S: Source + Copy>(&mut self, source: S, shape: Shape, most: usize) -> Result<()> {
        self.replace_receives()?;
        for _ in 0..self.ready().min(most) / shape.list {
            let mut batch = self.pair.batch(shape.list)?;
            for _ in 0..shape.list {
                (self.unposted, self.until_signal) = (self.unposted - 1, self.until_signal - 1);
                batch.push(Write::new(source, self.target).immediate(0).signaled(self.until_signal == 0))?;
                if self.until_signal == 0 {
                    self.until_signal = self.unposted.min(shape.signal_every as u64);
                }
            }
            batch.submit()?;
        }
        Ok(())
    }
}

/// Polls once, hands each completion to its writer, and says whether there was any.
#[inline(never)]
pub fn poll_completions<T: Connected>(
    writers: &mut [Writer<T>],
    queue: &CompletionQueue,
    scratch: &mut Scratch,
) -> Result<bool> {
    let completions = queue.poll(scratch)?;
    let any = !completions.is_empty();
    if let [only] = writers {
        for completion in completions {
            only.pair.complete(completion)?.check()?;
        }
    } else {
        for completion in completions {
            writers[completion.key() as usize].pair.complete(completion)?.check()?;
        }
    }
    Ok(any)
}
