//! Open devices, and their asynchronous events.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use super::Answer;
use super::faults::Call;
use super::network::State;
use super::objects::Id;
use super::signal::Signal;

pub(super) struct Context {
    /// Each one's `ibv_event_type`, and the object that it is about: for the device, the context.
    events: VecDeque<(u32, Id)>,
    pub(super) signal: Signal,
}

impl State {
    pub(super) fn open_context(&mut self, node: usize) -> Answer<Id> {
        self.begin(node, Call::Open)?;
        let signal = Signal::new()?;
        let id = self.add_context(node);
        self.contexts.insert(id, Context { events: VecDeque::new(), signal });
        Ok(id)
    }

    pub(super) fn close_context(&mut self, id: Id) -> Answer {
        // Closing works on a device that is gone, too.
        match self.node_of(id).unplugged {
            true => self.discard_under(id),
            false => self.begin_destroy(id, Call::Destroy)?,
        }
        self.remove_object(id);
        self.contexts.remove(id);
        Ok(())
    }

    pub(super) fn raise_event(&mut self, kind: u32, about: Id) {
        let context = &mut self.contexts[self.objects[about].context];
        context.events.push_back((kind, about));
        context.signal.set_raised(true);
    }

    /// Takes back the unread events about an object.
    pub(super) fn retract_events(&mut self, about: Id) {
        let (unplugged, context) =
            (self.node_of(about).unplugged, &mut self.contexts[self.objects[about].context]);
        context.events.retain(|&(_, subject)| subject != about);
        context.signal.set_raised(unplugged || !context.events.is_empty());
    }

    /// The oldest event's kind, and the address of the C struct that it is about, unless that is the device.
    /// Destroying that object waits until the event is acknowledged.
    pub(super) fn next_event(&mut self, id: Id) -> Answer<(u32, Option<usize>)> {
        self.delay_event(self.contexts[id].events.front().copied())?;
        let (unplugged, context) = (self.node_of(id).unplugged, &mut self.contexts[id]);
        let (kind, about) =
            context.events.pop_front().ok_or(if unplugged { libc::EIO } else { libc::EAGAIN })?;
        context.signal.set_raised(unplugged || !context.events.is_empty());
        if about == id {
            return Ok((kind, None));
        }
        self.objects[about].unacknowledged += 1;
        Ok((kind, Some(self.objects[about].raw)))
    }
}
