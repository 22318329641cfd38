//! The peer of a script's connections, which has no id of its own.

use super::{Event, Offer, Stage};
use crate::simulation::network::State;
use crate::sys;

impl State {
    /// What the peer says, if there is a script.
    pub(super) fn scripted_offer(&self) -> Option<Offer> {
        self.script.as_ref().map(|script| Offer { data: script.peer_data.clone(), ..Offer::default() })
    }

    /// Queues an event for the newest id. A request comes with an id of its own.
    pub(crate) fn raise_connection_event(&mut self, kind: u32) {
        let (newest, _) = self.cm.ids.iter().last().expect("there is an id");
        if kind != sys::RDMA_CM_EVENT_CONNECT_REQUEST {
            return self.cm.report(newest, kind, 0);
        }
        let (id, local) = (self.make_id(self.cm.ids[newest].channel), self.cm.ids[newest].local);
        let own = &mut self.cm.ids[id];
        (own.node, own.remote_node, own.local, own.remote) = (Some(0), Some(0), local, local);
        own.stage = Stage::RequestReceived;
        let offer = self.scripted_offer().unwrap_or_default();
        self.cm.push_event(Event { id, listener: Some(newest), kind, status: 0, offer });
    }
}
