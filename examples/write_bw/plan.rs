//! What follows from the flags, and which of them do not fit together.

use std::path::Path;
use std::time::Duration;

use safe_rdma::{Context, MemoryOptions};

use crate::common::{Meeting, Result, Role};
use crate::options::Options;

/// Writes in flight without -t, as in perftest.
const DEFAULT_DEPTH: u16 = 128;
/// Between the rows of --run_infinitely without -D, as in perftest.
const DEFAULT_PERIOD: Duration = Duration::from_secs(5);

impl Options {
    /// Drops the flags that perftest lets pass without effect, and says so. Then refuses what does not fit.
    pub fn reconcile(&mut self) -> Result<()> {
        if self.endless {
            self.duration.get_or_insert(DEFAULT_PERIOD);
        }
        for (flag, is_idle, reason) in [
            (&mut self.all, self.endless, "-a has no effect with --run_infinitely"),
            (&mut self.output.cpu, self.duration.is_none(), "--cpu_util has no effect without -D"),
            (&mut self.output.report_both, !self.bidirectional, "--report-both has no effect without -b"),
            (&mut self.warm_up, self.immediates, "--perform_warm_up has no effect with --write_with_imm"),
            (&mut self.reversed, self.bidirectional, "--reversed has no effect with -b"),
        ] {
            if *flag && is_idle {
                *flag = false;
                eprintln!("note: {reason}");
            }
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        let (list, every) = (self.posting.list, self.signal_every());
        let timed = self.duration.filter(|_| !self.endless);
        let problem = if self.duration.is_none() && !self.iterations.is_multiple_of(list.into()) {
            format!("-n {} is not a multiple of -l {list}", self.iterations)
        } else if list > self.tx_depth() {
            format!("-l {list} is more than -t {}, so a list would never fit", self.tx_depth())
        } else if list > 1 && !usize::from(list).is_multiple_of(every) {
            format!("-l {list} is not a multiple of -Q {every}")
        } else if let Some((duration, margin)) =
            timed.zip(self.margin).filter(|&(all, margin)| 2 * margin >= all)
        {
            format!("-f {margin:?} at each end leaves nothing of -D {duration:?}")
        } else if self.network.unreliable && self.shared.rdma_cm {
            "rdma_cm makes no unreliable connections: leave out -c UC or -R".into()
        } else if self.network.ipv6_addr && self.network.source.is_some_and(|source| source.is_ipv4()) {
            "--bind_source_ip is an IPv4 address, and --ipv6-addr asks for IPv6".into()
        } else {
            return Ok(());
        };
        Err(problem.into())
    }

    /// Changes the defaults that the device cannot meet. What a flag asks for stays.
    pub fn fit_to(&mut self, context: &Context) -> Result<()> {
        let lacks = [
            (self.network.unreliable, "-c UC", "has only reliable connections"),
            (self.immediates, "--write_with_imm", "has no immediate data"),
            (self.reversed, "--reversed", "lets no server be the first to write"),
        ];
        if let Some((_, flag, reason)) = lacks.iter().find(|lack| lack.0 && context.device().is_iwarp()) {
            return Err(
                format!("cannot use {flag}: {} is an iWARP device, which {reason}", context.name()).into()
            );
        }
        self.shared.use_cm_on_iwarp(context, self.network.gid_index, self.network.mtu)?;
        if self.network.tos.is_some() && !self.shared.rdma_cm {
            return Err("-T is rdma_cm's type of service: add -R on both ends, or use --tclass".into());
        }
        // A queue pair keeps one slot of its send queue for itself.
        let most = context.capabilities().max_queue_depth.saturating_sub(1);
        self.posting.tx_depth.get_or_insert(most.clamp(1, DEFAULT_DEPTH.into()) as u16);
        self.check()
    }

    /// The same writes, but only `iterations` of them, and not timed.
    fn untimed(&self, iterations: u64) -> Self {
        let mut options =
            Self { iterations, duration: None, endless: false, immediates: false, ..self.clone() };
        (options.output.no_peak, options.output.cpu) = (true, false);
        options
    }

    /// As in perftest: a full send queue, or one list.
    pub fn for_warm_up(&self) -> Self {
        self.untimed(if self.posting.list == 1 { self.depth() as u64 } else { self.posting.list.into() })
    }

    pub fn for_one_write(&self) -> Self {
        let mut options = self.untimed(1);
        options.posting.list = 1;
        options
    }

    pub fn meeting(&self) -> Meeting {
        let (source, only_ipv6) = (self.network.source, self.network.ipv6_addr);
        Meeting { source, only_ipv6, class: self.traffic_class(), ..self.shared.meeting() }
    }

    pub fn traffic_class(&self) -> Option<u8> {
        self.network.tos.or(self.network.tclass)
    }

    /// To the adapter 0 means for ever. The library's longest wait is over two hours.
    pub fn ack_timeout(&self) -> Option<Duration> {
        self.network.qp_timeout.map(|power| Duration::from_nanos(4096 << if power == 0 { 31 } else { power }))
    }

    pub fn writes(&self, role: Role) -> bool {
        self.bidirectional || (role == Role::Client) != self.reversed
    }

    pub fn is_written_to(&self, role: Role) -> bool {
        self.bidirectional || !self.writes(role)
    }

    fn tx_depth(&self) -> u16 {
        self.posting.tx_depth.unwrap_or(DEFAULT_DEPTH)
    }

    /// As in perftest, even what the peer writes is relaxed. All writes of one size carry the same bytes.
    pub fn memory_options(&self) -> MemoryOptions {
        let options = MemoryOptions::new().relaxed_ordering(!self.memory.strict_order);
        options.huge_pages(self.memory.huge_pages).on_demand(self.memory.on_demand)
    }

    pub fn sizes(&self) -> Vec<usize> {
        if self.all { (1..=23).map(|power| 1 << power).collect() } else { vec![self.size] }
    }

    pub fn largest(&self) -> usize {
        self.sizes().into_iter().fold(0, usize::max)
    }

    pub fn depth(&self) -> usize {
        let writes = if self.duration.is_some() { u64::MAX } else { self.iterations };
        writes.min(self.tx_depth().into()) as usize
    }

    pub fn signal_every(&self) -> usize {
        let default = match self.posting.list {
            1 if self.size > 8192 && !self.all && !self.posting.events => 1,
            1 => 100,
            list => list,
        };
        usize::from(self.posting.cq_mod.unwrap_or(default)).min(self.depth())
    }

    /// The first limit is perftest's. The second bounds the memory that the clock readings take.
    pub fn wants_peak(&self) -> bool {
        let few =
            self.iterations <= 20_000 && self.iterations * u64::from(self.posting.queue_pairs) <= 1 << 22;
        few && !self.output.no_peak && self.duration.is_none()
    }

    /// The unit of bandwidth: its name, and the bytes per second in one.
    pub fn unit(&self) -> (&'static str, f64) {
        if self.output.gigabits { ("Gb/s", 125e6) } else { ("MiB/s", 1_048_576.0) }
    }

    /// Where perftest's JSON report goes.
    pub fn json_file(&self) -> Option<&Path> {
        self.output
            .out_json_file
            .as_deref()
            .or(self.output.out_json.then_some(Path::new("perftest_out.json")))
    }
}
