//! One end of a test, once it is connected: the order of its writes and its messages.

use std::net::IpAddr;
use std::time::Duration;
use std::{mem, thread};

use bytes::Buf;
use safe_rdma::Frozen;
use safe_rdma::cm::CmId;

use crate::common::{PeerGone, Result, Role};
use crate::control::Control;
use crate::cpu::Ticks;
use crate::measure::{Progress, measure};
use crate::memory::{self, Target};
use crate::options::{Options, SAME_FLAGS};
use crate::queues::{Queues, Transport};
use crate::report::{Report, Row, Setup};
use crate::wire::{self, PairInfo};

/// A write of up to this many bytes fits the smallest MTU.
const SMALL: usize = 256;
/// How long --verify gives unreliable writes to arrive after they have left.
const UNRELIABLE_DELAY: Duration = Duration::from_millis(100);

pub struct Session<'a, T: Transport> {
    pub options: &'a Options,
    pub queues: Queues<T>,
    /// With -R, the writers' connections, which end when they are dropped.
    pub ids: Vec<CmId>,
    pub control: Control,
    /// What was exchanged for each queue pair: about this end, and about the peer's.
    pub ours: Vec<PairInfo>,
    pub theirs: Vec<PairInfo>,
    pub page: usize,
    pub setup: Setup,
    pub peer: IpAddr,
    /// The size of the latest writes, and the largest that has completed.
    pub size: usize,
    pub passed: usize,
}

impl<T: Transport> Session<'_, T> {
    pub fn run(mut self, report: &mut Report) -> Result<()> {
        report.start(self.setup.clone(), self.writes())?;
        let outcome = match (self.control.peer_is_write_bw, self.options.bidirectional) {
            (true, _) => self.with_write_bw(report),
            (false, true) => self.with_perftest_both_ways(report),
            (false, false) if self.options.immediates => self.with_perftest_and_immediates(report),
            (false, false) => self.with_perftest_one_way(report),
        };
        match outcome.map_err(|failure| self.cause_of(failure)) {
            Ok(()) => self.control.close(),
            // That is the only way for such a test to end.
            Err(failure) if failure.is::<PeerGone>() && self.options.endless && !self.writes() => {
                eprintln!("note: the peer has ended the test");
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    fn writes(&self) -> bool {
        self.options.writes(self.control.role)
    }

    fn source(&self, size: usize) -> Result<Frozen> {
        memory::source(&self.queues.domain, size, &self.options.memory_options())
    }

    /// Memory for the peer's writes, if it makes any.
    pub fn target(&self, size: usize) -> Result<Option<Target>> {
        let (slots, memory) = (self.options.posting.queue_pairs.into(), self.options.memory_options());
        let written = self.options.is_written_to(self.control.role);
        written.then(|| Target::new(&self.queues.domain, size, self.page, slots, &memory)).transpose()
    }

    /// Returns once the peer has got this far. Until then its writes may need receives.
    fn barrier(&mut self) -> Result<()> {
        match self.queues.receive_depth {
            0 => self.control.exchange_info(&self.ours[0]).map(drop),
            _ => self.control.exchange_info_while(&self.ours[0], || self.queues.receive()),
        }
    }

    /// Each size gets new memory. So each can be verified, both ends print it, and a sweep gets as
    /// far as the locked-memory limit allows.
    fn with_write_bw(&mut self, report: &mut Report) -> Result<()> {
        // On iWARP the end that accepted a connection may not be the first to send on it.
        let mut client_goes_first =
            self.options.bidirectional && self.control.role == Role::Server && self.is_iwarp();
        for size in self.options.sizes() {
            let target = self.target(size)?;
            let source = self.writes().then(|| self.source(size)).transpose()?;
            for index in 0..self.ours.len() {
                let info = with_slot(self.ours[index], target.as_ref(), index)?;
                self.theirs[index] = self.control.exchange_info(&info)?;
            }
            if let Some(target) = target.as_ref().filter(|_| mem::take(&mut client_goes_first)) {
                self.control.wait_until("the peer wrote nothing", || target.all_written())?;
            }
            let ticks = Ticks::now(self.options.output.cpu);
            let ours = source.map(|source| self.write(&source, report)).transpose()?;
            self.barrier()?;
            if self.setup.verify {
                self.verify(target, size)?;
            }
            self.report_both_ends(ours, ticks, report)?;
        }
        self.barrier()
    }

    fn with_perftest_both_ways(&mut self, report: &mut Report) -> Result<()> {
        let options = self.options;
        if options.immediates && options.duration.is_some() {
            return Err("--write_with_imm with -b and -D needs this program on both ends, and the peer is ib_write_bw".into());
        }
        for size in options.sizes() {
            let source = self.source(size)?;
            if !options.endless {
                self.barrier()?;
            }
            let ours = self.write(&source, report)?;
            if options.all {
                self.barrier()?;
            } else if options.immediates {
                let all_came = || Ok(!self.queues.receive()? && self.queues.received() >= ours.iterations);
                self.control.wait_until("the peer's writes did not all come", all_came)?;
            }
            self.report_both_ends(Some(ours), None, report)?;
        }
        self.barrier()
    }

    /// perftest's exchange gives the target the figures of the last size only.
    fn with_perftest_one_way(&mut self, report: &mut Report) -> Result<()> {
        let (mut last, ticks) = (None, Ticks::now(self.options.output.cpu));
        for size in if self.writes() { self.options.sizes() } else { Vec::new() } {
            let row = self.write(&self.source(size)?, report)?;
            report.add(row)?;
            last = Some(row);
        }
        self.barrier()?;
        match last {
            Some(_) => self.exchange_rows(last).map(drop)?,
            None => self.report_both_ends(None, ticks, report)?,
        }
        self.barrier()
    }

    /// Here perftest exchanges no figures: the target counts what comes.
    fn with_perftest_and_immediates(&mut self, report: &mut Report) -> Result<()> {
        for size in self.options.sizes() {
            self.barrier()?;
            let ticks = Ticks::now(self.options.output.cpu);
            let ours = self.writes().then(|| self.write(&self.source(size)?, report)).transpose()?;
            // With one size, this is the last of the test.
            self.barrier()?;
            let theirs = Row { cpu: Ticks::percent_since(ticks), ..self.queues.take_arrivals(size)? };
            report.add(ours.unwrap_or(theirs))?;
        }
        if self.options.all { self.barrier() } else { Ok(()) }
    }

    pub fn is_iwarp(&self) -> bool {
        self.queues.domain.context().device().is_iwarp()
    }

    fn write(&mut self, source: &Frozen, report: &mut Report) -> Result<Row> {
        let (options, size) = (self.options, source.len());
        // If the large writes then get no answer, this one tells a path that drops large frames from no path.
        if self.passed == 0 && size > SMALL && !options.network.unreliable && !self.is_iwarp() {
            self.write_part(&options.for_one_write(), source, 1, report)?;
        }
        if options.warm_up {
            self.write_part(&options.for_warm_up(), source, size, report)?;
        }
        self.write_part(options, source, size, report)
    }

    /// Writes the first `size` bytes of `source`.
    fn write_part(
        &mut self,
        options: &Options,
        source: &Frozen,
        size: usize,
        report: &mut Report,
    ) -> Result<Row> {
        self.size = size;
        let targets = self.theirs.iter().map(|info| info.memory(size)).collect::<Result<Vec<_>>>()?;
        let bar = report.progress(size);
        let on_progress = &mut |progress| match progress {
            Progress::Answered => {
                self.passed = size;
                Ok(())
            }
            Progress::Done(fraction) => {
                bar.set_position((fraction * 100.0) as u64);
                self.control.send_heartbeat()
            }
            // No figures are exchanged, so perftest takes the other direction to be as fast.
            Progress::Period(row) => report.add(if options.bidirectional { row.plus(row) } else { row }),
        };
        if size <= options.posting.inline {
            measure(options, &mut self.queues, (&source[..size], None, size), &targets, on_progress)
        } else {
            let whole = Some(source).filter(|source| source.len() == size);
            measure(options, &mut self.queues, (source.range(..size)?, whole, size), &targets, on_progress)
        }
    }

    /// Each end compares what it was sent, and tells the other.
    fn verify(&mut self, target: Option<Target>, size: usize) -> Result<()> {
        if self.options.network.unreliable {
            thread::sleep(UNRELIABLE_DELAY);
        }
        let here = target.map_or(Ok(0), |target| target.wrong_bytes(size))?;
        let there = self.control.exchange(&here.to_be_bytes())?.as_slice().get_u64();
        if (here, there) == (0, 0) {
            return Ok(());
        }
        Err(format!(
            "--verify failed for writes of {size} bytes: {here} bytes are wrong here, {there} on the peer"
        )
        .into())
    }

    /// Sends our figures, if we wrote, and returns the peer's if they make sense.
    fn exchange_rows(&mut self, ours: Option<Row>) -> Result<Option<Row>> {
        let mut theirs = [0; 5];
        for (theirs, word) in
            theirs.iter_mut().zip(wire::encode_row(ours.unwrap_or_default(), self.options.unit().1))
        {
            *theirs = self.control.exchange(&word.to_be_bytes())?.as_slice().get_u64();
        }
        Ok(wire::decode_row(theirs))
    }

    /// Reports the figures of the ends that wrote. An end that did not has used the processor since `ticks`.
    fn report_both_ends(
        &mut self,
        ours: Option<Row>,
        ticks: Option<Ticks>,
        report: &mut Report,
    ) -> Result<()> {
        match (ours, self.exchange_rows(ours)?) {
            (Some(ours), _) if !self.options.bidirectional => report.add(ours),
            (None, Some(theirs)) => report.add(Row { cpu: Ticks::percent_since(ticks), ..theirs }),
            (Some(ours), Some(theirs)) if ours.size == theirs.size => report.add_both(ours, theirs),
            (Some(ours), Some(theirs)) => Err(format!(
                "this end wrote {} bytes at a time and the peer {}; {SAME_FLAGS}",
                ours.size, theirs.size
            )
            .into()),
            (_, None) => Err(format!("the peer's figures are not those of this test; {SAME_FLAGS}").into()),
        }
    }
}

/// Adds the memory that queue pair `index` of the peer may write to, if there is any.
pub fn with_slot(info: PairInfo, target: Option<&Target>, index: usize) -> Result<PairInfo> {
    target.map_or(Ok(info), |target| Ok(info.with_memory(target.slot(index)?)))
}
