//! What a test can break.
#![forbid(unsafe_code)]

use super::Answer;
use super::network::State;
use super::objects::Id;
use crate::sys;

/// A call on an adapter, for [`Node::fail_next`](crate::sim::Node::fail_next).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// Opening the device.
    Open,
    /// Making a protection domain.
    MakeDomain,
    /// Registering memory, which exposing it does too.
    Register,
    /// Deregistering memory, which revoking a key does too.
    Deregister,
    /// Making a memory window, for a loan.
    MakeWindow,
    /// Making a completion channel.
    MakeChannel,
    /// Making or resizing a completion queue.
    MakeCompletionQueue,
    /// Making a queue pair.
    MakeQueuePair,
    /// Making a shared receive queue.
    MakeSharedQueue,
    /// Making an address handle.
    MakeAddressHandle,
    /// Changing the state of a queue pair: initialising, connecting or stopping it.
    ModifyQueuePair,
    /// Joining a multicast group.
    JoinGroup,
    /// Destroying anything but a memory region, or leaving a multicast group.
    Destroy,
    /// Posting to a send queue.
    Post,
    /// Posting a receive.
    PostReceive,
    /// Polling a completion queue.
    Poll,
    /// Binding a connection id to one of the adapter's addresses.
    Bind,
    /// Asking for a connection.
    Connect,
    /// Accepting a connection.
    Accept,
}

impl State {
    /// Fails if the adapter is gone, or the test has asked for this call to fail.
    pub(super) fn begin(&mut self, node: usize, call: Call) -> Answer {
        let node = &mut self.nodes[node];
        // These three only touch the process's own memory.
        if node.unplugged && !matches!(call, Call::Post | Call::PostReceive | Call::Poll) {
            return Err(libc::EIO);
        }
        match node.failures.iter().position(|&(failing, _)| failing == call) {
            Some(index) => Err(node.failures.remove(index).1),
            None => self.count_call(call),
        }
    }

    /// Fails if the adapter of an object is gone.
    pub(super) fn check_present(&self, id: Id) -> Answer {
        if self.node_of(id).unplugged { Err(libc::EIO) } else { Ok(()) }
    }

    pub(crate) fn fail_next(&mut self, node: usize, call: Call, errno: i32) {
        self.nodes[node].failures.push((call, if errno == 0 { libc::EIO } else { errno.saturating_abs() }));
    }

    pub(crate) fn set_held(&mut self, held: bool) {
        (self.held, self.changed) = (held, true);
    }

    /// The adapter falls silent, to its own host too: nothing is flushed. Its descriptors stay readable,
    /// and reading them fails.
    pub(crate) fn unplug(&mut self, node: usize) {
        if std::mem::replace(&mut self.nodes[node].unplugged, true) {
            return;
        }
        for id in self.contexts.ids(|id, _| self.objects[id].node == node) {
            self.raise_event(sys::IBV_EVENT_DEVICE_FATAL, id);
        }
        for id in self.channels.ids(|id, _| self.objects[id].node == node) {
            self.channels[id].signal.set_raised(true);
        }
        self.end_ids(node, false);
        self.changed = true;
    }

    /// Forgets the objects that are left under `parent`, a channel or a context of an adapter that is gone.
    pub(super) fn discard_under(&mut self, parent: Id) {
        for id in self.children_of(parent) {
            // It may have gone with another of its parents.
            if self.objects.get(id).is_none() {
                continue;
            }
            self.discard_under(id);
            if self.pairs.get(id).is_some() {
                self.forget_pair(id);
            }
            self.remove_object(id);
            self.regions.remove(id);
            self.windows.remove(id);
            self.completion_queues.remove(id);
            self.shared_queues.remove(id);
            self.routes.remove(id);
        }
    }

    /// Does what the kernel does when the node's programs are killed.
    pub(crate) fn kill(&mut self, node: usize) {
        self.end_ids(node, true);
        for id in self.pairs.ids(|id, _| self.objects[id].node == node) {
            self.stop(id);
        }
    }
}
