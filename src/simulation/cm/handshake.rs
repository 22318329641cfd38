//! Making and ending connections: request, reply, ready, reject and disconnect.

use std::time::{Duration, Instant};

use super::{Event, Stage};
use crate::simulation::Answer;
use crate::simulation::faults::Call;
use crate::simulation::network::State;
use crate::simulation::objects::Id;
use crate::sys::*;

/// The InfiniBand connection manager's reasons for a refusal.
const TIMED_OUT: i32 = 4;
const NO_SUCH_SERVICE: i32 = 8;
const BY_THE_PROGRAM: i32 = 28;
/// Except on iWARP, private data arrives at the full size of its field, filled up with zeroes.
const REQUEST_DATA: usize = 56;
const REPLY_DATA: usize = 196;
const REJECT_DATA: usize = 148;
/// Linux sends a message 16 times, 4.3 s apart.
const ANSWER_TIME: Duration = Duration::from_secs(69);
/// How long siw waits for a reply.
const IWARP_ANSWER_TIME: Duration = Duration::from_secs(10);

/// What one end tells the other: an `rdma_conn_param`.
#[derive(Clone, Default)]
pub(in crate::simulation) struct Offer {
    pub(in crate::simulation) pair: Id,
    /// The first sequence number that this end expects.
    pub(in crate::simulation) sequence_number: u32,
    pub(in crate::simulation) incoming_reads: u8,
    pub(in crate::simulation) outgoing_reads: u8,
    pub(in crate::simulation) retries: u8,
    pub(in crate::simulation) receiver_retries: u8,
    pub(in crate::simulation) data: Vec<u8>,
}

/// A message between two nodes. It waits while their link is cut.
pub(super) struct Packet {
    nodes: [usize; 2],
    message: Message,
}

enum Message {
    /// From this id.
    Request(Id),
    /// The rest are to the id that they name.
    Reply(Id, Offer),
    Ready(Id),
    Reject(Id, i32, Vec<u8>),
    Disconnect(Id),
    Disconnected(Id),
}

impl State {
    fn is_on_iwarp(&self, id: Id) -> bool {
        self.cm.ids[id].node.is_some_and(|node| self.nodes[node].is_iwarp())
    }

    fn enter(&mut self, id: Id, stage: Stage) {
        self.cm.ids[id].stage = stage;
        let awaits_answer = matches!(stage, Stage::RequestSent | Stage::ReplySent | Stage::DisconnectSent);
        let time = if self.is_on_iwarp(id) { IWARP_ANSWER_TIME } else { ANSWER_TIME };
        self.set_deadline(id, awaits_answer.then(|| Instant::now() + time));
    }

    /// Whether `object` is the id or the queue pair of a request on iWARP that has no answer yet.
    pub(in crate::simulation) fn is_in_unanswered_request(&self, object: Id) -> bool {
        self.cm.ids.iter().any(|(id, own)| {
            own.stage == Stage::RequestSent && self.is_on_iwarp(id) && [id, own.ours.pair].contains(&object)
        })
    }

    fn send(&mut self, id: Id, message: Message) {
        let own = &self.cm.ids[id];
        if let Some(nodes) = own.node.zip(own.remote_node) {
            self.cm.packets.push_back(Packet { nodes: nodes.into(), message });
            self.changed = true;
        }
    }

    fn send_to_peer(&mut self, id: Id, message: impl FnOnce(Id) -> Message) {
        if let Some(peer) = self.cm.ids[id].peer {
            self.send(id, message(peer));
        }
    }

    /// Notes what the peer has offered, and tells the program.
    fn receive_offer(&mut self, id: Id, listener: Option<Id>, kind: u32, mut offer: Offer, field: usize) {
        // One end's outgoing reads are the other's incoming ones.
        (offer.incoming_reads, offer.outgoing_reads) = (offer.outgoing_reads, offer.incoming_reads);
        if !self.is_on_iwarp(id) {
            offer.data.resize(field, 0);
        }
        self.cm.ids[id].theirs = offer.clone();
        self.cm.push_event(Event { id, listener, kind, status: 0, offer });
    }

    /// iWARP takes all the private data that librdmacm can pass.
    fn fits(&self, id: Id, offer: &Offer, field: usize) -> bool {
        offer.data.len() <= field || self.is_on_iwarp(id)
    }

    pub(in crate::simulation) fn connect(&mut self, id: Id, offer: Offer) -> Answer {
        let own = &self.cm.ids[id];
        let node =
            own.node.filter(|_| own.stage == Stage::RouteResolved && self.fits(id, &offer, REQUEST_DATA));
        self.begin(node.ok_or(libc::EINVAL)?, Call::Connect)?;
        self.cm.ids[id].ours = Offer { sequence_number: id, ..offer };
        self.enter(id, Stage::RequestSent);
        self.send(id, Message::Request(id));
        Ok(())
    }

    pub(in crate::simulation) fn accept(&mut self, id: Id, offer: Offer) -> Answer {
        let own = &self.cm.ids[id];
        let node =
            own.node.filter(|_| own.stage == Stage::RequestReceived && self.fits(id, &offer, REPLY_DATA));
        self.begin(node.ok_or(libc::EINVAL)?, Call::Accept)?;
        let client = self.cm.ids[id].peer.map(|peer| self.cm.ids.get(peer).map(|peer| peer.stage));
        if self.is_on_iwarp(id) && client.is_some_and(|stage| stage != Some(Stage::RequestSent)) {
            self.enter(id, Stage::Closed);
            return Err(libc::ECONNRESET);
        }
        // The client's number of retries holds for both.
        let own = &mut self.cm.ids[id];
        own.ours = Offer { sequence_number: id, retries: own.theirs.retries, ..offer };
        let offer = own.ours.clone();
        self.send_to_peer(id, |peer| Message::Reply(peer, offer));
        if self.is_on_iwarp(id) {
            self.start_stream(id);
            self.enter(id, Stage::Established);
            self.cm.report(id, RDMA_CM_EVENT_ESTABLISHED, 0);
        } else {
            self.enter(id, Stage::ReplySent);
        }
        Ok(())
    }

    pub(in crate::simulation) fn establish(&mut self, id: Id) -> Answer {
        if self.cm.ids[id].stage != Stage::ReplyReceived {
            return Err(libc::EINVAL);
        }
        self.enter(id, Stage::Established);
        self.send_to_peer(id, Message::Ready);
        Ok(())
    }

    fn is_connecting(&self, id: Id) -> bool {
        (Stage::RequestSent..Stage::Established).contains(&self.cm.ids[id].stage)
    }

    pub(in crate::simulation) fn reject(&mut self, id: Id, data: Vec<u8>) -> Answer {
        if !self.is_connecting(id) || data.len() > REJECT_DATA {
            return Err(libc::EINVAL);
        }
        let reason = if self.cm.ids[id].stage == Stage::RequestSent { TIMED_OUT } else { BY_THE_PROGRAM };
        self.send_to_peer(id, |peer| Message::Reject(peer, reason, data));
        self.enter(id, Stage::Closed);
        Ok(())
    }

    /// The peer's kernel does not answer by itself: this end hears nothing until the peer's program
    /// disconnects too, or destroys its id.
    pub(in crate::simulation) fn disconnect(&mut self, id: Id) -> Answer {
        match self.cm.ids[id].stage {
            Stage::Established => {
                self.send_to_peer(id, Message::Disconnect);
                if self.is_on_iwarp(id) {
                    self.finish_disconnect(id, 0)
                } else {
                    self.enter(id, Stage::DisconnectSent)
                }
            }
            Stage::DisconnectReceived => {
                self.send_to_peer(id, Message::Disconnected);
                self.enter(id, Stage::Closed);
            }
            stage if stage < Stage::RequestSent => return Err(libc::EINVAL),
            _ => {}
        }
        Ok(())
    }

    fn finish_disconnect(&mut self, id: Id, status: i32) {
        self.enter(id, Stage::Closed);
        // On iWARP the kernel stops the queue pair, so the flush comes before the event.
        if let Some(pair) = self.own_pair(id).filter(|_| self.is_on_iwarp(id)) {
            self.stop(pair);
        }
        self.cm.report(id, RDMA_CM_EVENT_DISCONNECTED, status);
    }

    /// On iWARP, a queue pair that stops ends its connection.
    pub(in crate::simulation) fn end_stream(&mut self, pair: Id) {
        if self.node_of(pair).is_iwarp() {
            for id in self.cm.ids.ids(|_, own| own.ours.pair == pair && own.stage == Stage::Established) {
                let _ = self.disconnect(id);
            }
        }
    }

    /// Tells the peer whatever it must know, now that the id is of no more use.
    pub(super) fn abandon(&mut self, id: Id) {
        let _ = if self.is_connecting(id) { self.reject(id, Vec::new()) } else { self.disconnect(id) };
        self.enter(id, Stage::Closed);
    }

    /// No answer has come in time.
    pub(in crate::simulation) fn give_up_connecting(&mut self, id: Id) {
        let (stage, event) = match self.cm.ids[id].stage {
            Stage::DisconnectSent => return self.finish_disconnect(id, -libc::ETIMEDOUT),
            Stage::Resolving => (Stage::Bound, RDMA_CM_EVENT_ADDR_ERROR),
            _ => (Stage::Closed, RDMA_CM_EVENT_UNREACHABLE),
        };
        self.enter(id, stage);
        self.cm.report(id, event, -libc::ETIMEDOUT);
    }

    pub(in crate::simulation) fn deliver_messages(&mut self) {
        let mut delayed = std::collections::VecDeque::new();
        while let Some(Packet { nodes: [from, to], message }) = self.cm.packets.pop_front() {
            let undelivered =
                if self.linked(from, to) { self.receive([to, from], message) } else { Some(message) };
            let is_lost = self.nodes[from].unplugged || self.nodes[to].unplugged;
            delayed.extend(
                undelivered.filter(|_| !is_lost).map(|message| Packet { nodes: [from, to], message }),
            );
        }
        self.cm.packets.append(&mut delayed);
    }

    /// Acts on a message, or gives it back if it has to wait. An answer goes between the nodes of `back`.
    fn receive(&mut self, back: [usize; 2], message: Message) -> Option<Message> {
        let stage = |id: Id| self.cm.ids.get(id).map(|own| own.stage);
        match message {
            Message::Request(client) if stage(client) == Some(Stage::RequestSent) => {
                return (!self.receive_request(client, back)).then_some(message);
            }
            Message::Reply(id, offer) if stage(id) == Some(Stage::RequestSent) => {
                let is_stopped = self.own_pair(id).is_none_or(|pair| self.pairs[pair].state() == IBV_QPS_ERR);
                if self.is_on_iwarp(id) && is_stopped {
                    self.send_to_peer(id, Message::Disconnect);
                    self.enter(id, Stage::Closed);
                    self.cm.report(id, RDMA_CM_EVENT_CONNECT_ERROR, -libc::EINVAL);
                } else if self.is_on_iwarp(id) {
                    self.receive_offer(id, None, RDMA_CM_EVENT_ESTABLISHED, offer, REPLY_DATA);
                    self.start_stream(id);
                    self.enter(id, Stage::Established);
                } else {
                    self.receive_offer(id, None, RDMA_CM_EVENT_CONNECT_RESPONSE, offer, REPLY_DATA);
                    self.enter(id, Stage::ReplyReceived);
                }
            }
            Message::Ready(id) if stage(id) == Some(Stage::ReplySent) => {
                self.enter(id, Stage::Established);
                self.cm.report(id, RDMA_CM_EVENT_ESTABLISHED, 0);
            }
            Message::Reject(id, mut status, mut data) if stage(id).is_some() && self.is_connecting(id) => {
                if self.is_on_iwarp(id) {
                    // As cxgb4 and irdma report them.
                    status = if status == NO_SUCH_SERVICE { -libc::ECONNRESET } else { -libc::ECONNREFUSED }
                } else {
                    data.resize(REJECT_DATA, 0)
                }
                self.enter(id, Stage::Closed);
                let (kind, offer) = (RDMA_CM_EVENT_REJECTED, Offer { data, ..Offer::default() });
                self.cm.push_event(Event { id, listener: None, kind, status, offer });
            }
            // On iWARP a server is connected as soon as it accepts, and finds the client gone.
            Message::Disconnect(id) | Message::Reject(id, ..)
                if stage(id) == Some(Stage::Established) && self.is_on_iwarp(id) =>
            {
                self.finish_disconnect(id, 0);
            }
            Message::Disconnect(id) if stage(id) == Some(Stage::Established) => {
                self.enter(id, Stage::DisconnectReceived);
                self.cm.report(id, RDMA_CM_EVENT_DISCONNECTED, 0);
            }
            Message::Disconnect(id) | Message::Disconnected(id)
                if stage(id) == Some(Stage::DisconnectSent) =>
            {
                self.finish_disconnect(id, 0);
            }
            _ => {}
        }
        None
    }

    /// Gives a request to its listener; `false` if that has too many unread ones.
    fn receive_request(&mut self, client: Id, [node, client_node]: [usize; 2]) -> bool {
        let address = self.cm.ids[client].remote;
        let Some(listener) = address.and_then(|address| self.listener_for(node, address)) else {
            let refusal = Message::Reject(client, NO_SUCH_SERVICE, Vec::new());
            let message = self.scripted_offer().map_or(refusal, |offer| Message::Reply(client, offer));
            self.cm.packets.push_back(Packet { nodes: [node, client_node], message });
            return true;
        };
        let Some(backlog) = self.cm.ids[listener].backlog.checked_sub(1) else { return false };
        self.cm.ids[listener].backlog = backlog;
        let id = self.make_id(self.cm.ids[listener].channel);
        let theirs = &mut self.cm.ids[client];
        theirs.peer = Some(id);
        let (remote, traffic_class, ack_timeout, offer) =
            (theirs.local, theirs.traffic_class, theirs.ack_timeout, theirs.ours.clone());
        let own = &mut self.cm.ids[id];
        (own.node, own.remote_node, own.peer) = (Some(node), Some(client_node), Some(client));
        (own.local, own.remote, own.traffic_class, own.ack_timeout) =
            (address, remote, traffic_class, ack_timeout);
        (own.stage, own.ours.retries) = (Stage::RequestReceived, offer.retries);
        self.receive_offer(id, Some(listener), RDMA_CM_EVENT_CONNECT_REQUEST, offer, REQUEST_DATA);
        true
    }
}
