//! The posting and polling loop. Nothing here reads a clock, allocates or makes a system call.

use safe_rdma::{
    Completion, CompletionQueue, QueuePair, RemoteSlice, Result, Scratch, Source, Status, Write,
};

/// One queue pair, whose key is its index among the lanes, and the writes that it has yet to post.
pub struct Lane {
    pub pair: QueuePair<'static>,
    target: RemoteSlice,
    pub unposted: u64,
    /// Counts down to the next signalled write.
    until_signal: u64,
}

/// How writes are grouped. A `list` above 1 is a multiple of `signal_every`, and divides the total.
#[derive(Clone, Copy)]
pub struct Shape {
    pub list: usize,
    pub signal_every: usize,
}

/// Posts as many writes as fit, up to a number. Each shape has a loop of its own, so that none
/// tests for another's case.
pub type Fill<S> = fn(&mut Lane, S, Shape, usize) -> Result<()>;

impl Shape {
    pub fn fill<S: Source + Copy>(self) -> Fill<S> {
        match (self.list, self.signal_every) {
            (1, 1) => Lane::all_signaled,
            (1, _) => Lane::some_signaled,
            (list, every) if list == every => Lane::lists::<S, false>,
            _ => Lane::lists::<S, true>,
        }
    }
}

impl Lane {
    pub fn new(pair: QueuePair<'static>) -> Self {
        Self { pair, target: RemoteSlice::default(), unposted: 0, until_signal: 0 }
    }

    pub fn start(&mut self, target: RemoteSlice, writes: u64, shape: Shape) {
        (self.target, self.unposted) = (target, writes);
        self.until_signal = writes.min(shape.signal_every as u64);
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
            let quiet = count.min(self.until_signal - 1);
            for _ in 0..quiet {
                self.pair.post(Write::new(source, target).signaled(false))?;
            }
            (count, self.unposted) = (count - quiet, self.unposted - quiet);
            self.until_signal -= quiet;
            if count > 0 {
                self.pair.post(Write::new(source, target))?;
                (count, self.unposted) = (count - 1, self.unposted - 1);
                // The last write of all is signalled too.
                self.until_signal = self.unposted.min(shape.signal_every as u64);
            }
        }
        Ok(())
    }

    /// A batch signals its last write by itself. With `WITHIN`, writes before that are signalled too.
    #[inline(never)]
    fn lists<S: Source + Copy, const WITHIN: bool>(
        &mut self,
        source: S,
        shape: Shape,
        most: usize,
    ) -> Result<()> {
        let (lists, target) = (self.ready().min(most) / shape.list, self.target);
        self.unposted -= (lists * shape.list) as u64;
        for _ in 0..lists {
            let mut batch = self.pair.batch(shape.list)?;
            let mut until_signal = shape.signal_every;
            for _ in 0..shape.list {
                let mut write = Write::new(source, target);
                if WITHIN {
                    until_signal -= 1;
                    write = write.signaled(until_signal == 0);
                    if until_signal == 0 {
                        until_signal = shape.signal_every;
                    }
                }
                batch.push(write)?;
            }
            batch.submit()?;
        }
        Ok(())
    }

    /// Ends the writes that one completion covers. They own no buffer, so nothing comes back.
    #[inline(always)]
    fn complete(&mut self, completion: Completion) -> Result<()> {
        if completion.status() != Status::SUCCESS {
            return self.fail(completion);
        }
        let _ = self.pair.complete(completion)?;
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn fail(&mut self, completion: Completion) -> Result<()> {
        self.pair.complete(completion)?.try_for_each(|done| done.check())
    }
}

/// Polls once, hands each completion to its lane, and says whether there was any.
#[inline(never)]
pub fn reap(lanes: &mut [Lane], queue: &CompletionQueue, scratch: &mut Scratch) -> Result<bool> {
    let mut completions = queue.poll(scratch)?;
    let any = completions.len() > 0;
    match lanes {
        [only] => completions.try_for_each(|completion| only.complete(completion))?,
        _ => completions.try_for_each(|completion| lanes[completion.key() as usize].complete(completion))?,
    }
    Ok(any)
}
