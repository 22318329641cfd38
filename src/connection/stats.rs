//! What a connection is doing, in numbers and in words.

use super::{Engine, Line, Link};

/// The state of a connection at one moment, and its totals. Bytes count from when their request is posted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The name of its device.
    pub device: String,
    /// The number of its queue pair, as `rdma resource show qp` lists it.
    pub queue_pair: u32,
    /// How many more messages the peer has room for; `None` on a plain connection.
    pub credits: Option<usize>,
    /// The requests in flight, the protocol's own included.
    pub requests: usize,
    /// The messages that have been taken in, and that the program has not received.
    pub unread_messages: usize,
    /// The calls that wait.
    pub waiters: usize,
    /// The loans that are open, parked ones included.
    pub loans: usize,
    /// The bytes in loans that were dropped and are not over yet.
    pub parked_bytes: usize,
    /// The bytes of the connection's own message buffers.
    pub pinned_bytes: usize,
    /// The messages sent, those that lend or settle included.
    pub messages_sent: u64,
    /// Their bytes.
    pub bytes_sent: u64,
    /// The messages that have been taken in.
    pub messages_received: u64,
    /// Their bytes.
    pub bytes_received: u64,
    /// The bytes that this end has written to the peer's memory.
    pub bytes_written: u64,
    /// The bytes that this end has read from there.
    pub bytes_read: u64,
}

impl Stats {
    pub(super) fn new(device: &str, queue_pair: u32) -> Self {
        Self { device: device.into(), queue_pair, ..Self::default() }
    }

    pub(super) fn sent(&mut self, len: usize) {
        (self.messages_sent, self.bytes_sent) = (self.messages_sent + 1, self.bytes_sent + len as u64);
    }

    pub(super) fn received(&mut self, len: usize) {
        self.messages_received += 1;
        self.bytes_received += len as u64;
    }
}

impl Engine {
    fn snapshot(&self) -> Stats {
        Stats {
            credits: self.protocol.credits(),
            requests: if self.is_over() { 0 } else { self.protocol.in_flight() },
            unread_messages: self.inbox.len(),
            waiters: self.slots.waiters()
                + self.runs.waiters()
                + Line::ALL.into_iter().map(|line| self.lines.len(line)).sum::<usize>(),
            loans: self.protocol.loans.len(),
            parked_bytes: self.protocol.loans.parked(),
            pinned_bytes: self.message_pool.bytes(),
            ..self.stats.clone()
        }
    }
}

impl Link {
    pub(crate) fn stats(&self) -> Stats {
        self.engine().snapshot()
    }

    pub(crate) fn explain(&self) -> String {
        let engine = self.engine();
        let Stats { device, queue_pair, requests, unread_messages, loans, parked_bytes, .. } =
            engine.snapshot();
        let mut lines = vec![
            format!("{self:?} on {device}, queue pair {queue_pair}: {}", engine.protocol.describe()),
            format!(
                "requests in flight: {requests}; unread messages: {unread_messages}; \
                 open loans: {loans}, with {parked_bytes} bytes parked"
            ),
        ];
        if engine.protocol.credits() == Some(0) {
            lines.push("this end cannot send until the peer receives its messages".into());
        }
        if engine.protocol.peer_is_stalled() {
            lines.push("the peer cannot send or settle until this end receives its messages".into());
        }
        for line in Line::ALL.into_iter().filter(|&line| engine.lines.len(line) > 0) {
            let goal = match line {
                Line::Receive | Line::StreamRead => "to receive",
                Line::Message | Line::StreamWrite => "to send",
                Line::Loan => "to lend",
                Line::Write => "to write",
                Line::Read => "to read",
                Line::Delivery => "to flush or close",
                Line::End => "for the end",
            };
            let reason = engine.obstacle(line).map_or(String::new(), |reason| format!(", since {reason}"));
            lines.push(format!("calls that wait {goal}: {}{reason}", engine.lines.len(line)));
        }
        if let own @ 1.. = engine.slots.waiters() + engine.runs.waiters() {
            lines.push(format!("calls that wait for their own request or loan: {own}"));
        }
        lines.join("\n")
    }
}
