//! The connection manager: ids, and the channels that their events wait on.
//!
//! `address` binds and resolves, `handshake` connects and disconnects, and `attributes` tells a queue pair
//! what was agreed.
#![forbid(unsafe_code)]

mod address;
mod attributes;
mod handshake;
mod script;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

pub(super) use self::handshake::Offer;
use self::handshake::Packet;
use super::Answer;
use super::network::State;
use super::objects::{Id, Table};
use super::signal::Signal;
use crate::sys;

#[derive(Default)]
pub(super) struct Cm {
    pub(super) ids: Table<CmId>,
    pub(super) channels: Table<EventChannel>,
    /// Messages that are on their way, oldest first.
    packets: VecDeque<Packet>,
    /// How many ports have been picked.
    picked_ports: u32,
}

pub(super) struct EventChannel {
    /// The node whose host it is on; `None` for a host with every adapter.
    home: Option<usize>,
    events: VecDeque<Event>,
    pub(super) signal: Signal,
}

pub(super) struct Event {
    pub(super) id: Id,
    /// Of a request, whose `id` is a new one.
    pub(super) listener: Option<Id>,
    /// An `rdma_cm_event_type`.
    pub(super) kind: u32,
    pub(super) status: i32,
    /// What the peer said, from this end's side.
    pub(super) offer: Offer,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Idle,
    Bound,
    Listening,
    Resolving,
    AddressResolved,
    RouteResolved,
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    Closed,
}

#[derive(Default)]
pub(super) struct CmId {
    pub(super) channel: Id,
    /// The address of its C struct. A request's id has none until its event is read.
    pub(super) raw: usize,
    pub(super) node: Option<usize>,
    pub(super) local: Option<SocketAddr>,
    pub(super) remote: Option<SocketAddr>,
    pub(super) traffic_class: u8,
    pub(super) ack_timeout: Option<u8>,
    stage: Stage,
    remote_node: Option<usize>,
    holds_port: bool,
    /// Whether, on an IPv6 address, it leaves IPv4 to others.
    one_family: bool,
    /// For a listener: how many more requests may wait to be read.
    backlog: usize,
    peer: Option<Id>,
    ours: Offer,
    theirs: Offer,
}

impl Cm {
    pub(super) fn has(&self, id: Id) -> bool {
        self.ids.get(id).is_some() || self.channels.get(id).is_some()
    }

    pub(super) fn len(&self) -> usize {
        self.ids.len() + self.channels.len()
    }

    pub(super) fn set_alarm(&mut self, id: Id, time: Option<Instant>) {
        self.channels[self.ids[id].channel].signal.set_alarm(id, time);
    }

    fn home_of(&self, id: Id) -> Option<usize> {
        self.channels[self.ids[id].channel].home
    }

    pub(super) fn push_event(&mut self, event: Event) {
        let channel = &mut self.channels[self.ids[event.id].channel];
        channel.events.push_back(event);
        channel.signal.set_raised(true);
    }

    /// Adds an event that says nothing but its kind and its status.
    pub(super) fn report(&mut self, id: Id, kind: u32, status: i32) {
        self.push_event(Event { id, listener: None, kind, status, offer: Offer::default() });
    }

    /// Takes the unread events of an id off its channel. For a listener, those include its requests.
    fn take_events(&mut self, id: Id) -> VecDeque<Event> {
        let channel = &mut self.channels[self.ids[id].channel];
        let taken;
        (taken, channel.events) =
            channel.events.drain(..).partition(|event| event.id == id || event.listener == Some(id));
        channel.signal.set_raised(!channel.events.is_empty());
        taken
    }
}

impl State {
    pub(super) fn make_event_channel(&mut self, home: Option<usize>) -> Answer<Id> {
        let (signal, id) = (Signal::new()?, self.next_id());
        self.cm.channels.insert(id, EventChannel { home, events: VecDeque::new(), signal });
        Ok(id)
    }

    pub(super) fn destroy_event_channel(&mut self, channel: Id) {
        if self.cm.ids.iter().any(|(_, id)| id.channel == channel) {
            self.violation(0, "an event channel outlives its ids");
        } else {
            self.cm.channels.remove(channel);
        }
    }

    pub(super) fn next_connection_event(&mut self, channel: Id) -> Answer<Event> {
        let channel = &mut self.cm.channels[channel];
        let event = channel.events.pop_front();
        channel.signal.set_raised(!channel.events.is_empty());
        let event = event.ok_or(libc::EAGAIN)?;
        if let Some(listener) = event.listener {
            self.cm.ids[listener].backlog += 1;
            self.changed = true;
        }
        Ok(event)
    }

    pub(super) fn make_id(&mut self, channel: Id) -> Id {
        let id = self.next_id();
        self.cm.ids.insert(id, CmId { channel, ..CmId::default() });
        id
    }

    pub(super) fn destroy_id(&mut self, id: Id) {
        self.abandon(id);
        self.take_own_events(id);
        self.cm.ids.remove(id);
    }

    /// Takes the unread events of an id, and refuses the requests that a listener has not read.
    fn take_own_events(&mut self, id: Id) -> VecDeque<Event> {
        let mut events = self.cm.take_events(id);
        for request in events.iter().filter(|event| event.listener == Some(id)) {
            self.destroy_id(request.id);
            self.cm.ids[id].backlog += 1;
        }
        events.retain(|event| event.id == id && event.listener.is_none());
        events
    }

    /// Moves an id to another channel. As in Linux, a listener loses the requests that it has not read.
    pub(super) fn migrate_id(&mut self, id: Id, channel: Id) {
        let (events, deadline) = (self.take_own_events(id), self.deadline(id));
        self.set_deadline(id, None);
        self.cm.ids[id].channel = channel;
        self.set_deadline(id, deadline);
        events.into_iter().for_each(|event| self.cm.push_event(event));
    }

    /// Ends every id on the adapter of `node`, and with `whole_host` also those that have no adapter yet.
    pub(super) fn end_ids(&mut self, node: usize, whole_host: bool) {
        let is_there = |id, own: &CmId| match own.node {
            Some(own) => own == node,
            None => whole_host && self.cm.home_of(id).is_none_or(|home| home == node),
        };
        for id in self.cm.ids.ids(is_there) {
            match self.cm.ids.get(id) {
                None => {}
                Some(unread) if unread.raw == 0 => {
                    let request = self.cm.take_events(id).pop_front().and_then(|event| event.listener);
                    request.into_iter().for_each(|listener| self.cm.ids[listener].backlog += 1);
                    self.destroy_id(id);
                }
                Some(_) => {
                    self.abandon(id);
                    self.take_own_events(id);
                    self.cm.ids[id].holds_port = false;
                    self.cm.report(id, sys::RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
                }
            }
        }
    }
}
