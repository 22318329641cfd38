//! What all verbs objects have in common: an id, parents, pinned memory, and the rules for destroying one.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::Answer;
use super::faults::Call;
use super::network::State;

/// The name of an object in its fabric. It has 24 bits: it is also a queue pair's number, and the
/// upper part of a key.
pub(super) type Id = u32;

pub(super) const PAGE: u64 = 4096;

/// Objects of one kind. Indexing is for ids that are known to be live.
pub(super) struct Table<T>(BTreeMap<Id, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub(super) fn insert(&mut self, id: Id, value: T) {
        self.0.insert(id, value);
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<T> {
        self.0.remove(&id)
    }

    pub(super) fn get(&self, id: Id) -> Option<&T> {
        self.0.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.0.get_mut(&id)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.0.iter().map(|(&id, value)| (id, value))
    }

    /// The ids of those that `wanted` accepts.
    pub(super) fn ids(&self, wanted: impl Fn(Id, &T) -> bool) -> Vec<Id> {
        self.iter().filter(|&(id, value)| wanted(id, value)).map(|(id, _)| id).collect()
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.0[&id]
    }
}

impl<T> IndexMut<Id> for Table<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.0.get_mut(&id).expect("the object is live")
    }
}

pub(super) struct Object {
    pub(super) node: usize,
    /// Its context; a context's own id.
    pub(super) context: Id,
    /// The address of its C struct, which events carry.
    pub(super) raw: usize,
    /// How many events about it were read and not acknowledged.
    pub(super) unacknowledged: u32,
    parents: Vec<Id>,
    children: usize,
    pinned: u64,
}

impl State {
    /// An id that nothing has, and that has not been used for as long as can be.
    pub(super) fn next_id(&mut self) -> Id {
        loop {
            // The lowest numbers and the highest mean special queue pairs.
            self.last_id = if (16..0xff_fffe).contains(&self.last_id) { self.last_id + 1 } else { 16 };
            if self.objects.get(self.last_id).is_none() && !self.cm.has(self.last_id) {
                return self.last_id;
            }
        }
    }

    /// How many objects and connection ids there are.
    pub(crate) fn count_objects(&self) -> usize {
        self.objects.len() + self.cm.len()
    }

    pub(super) fn add_context(&mut self, node: usize) -> Id {
        let id = self.next_id();
        let object = Object {
            node,
            context: id,
            raw: 0,
            unacknowledged: 0,
            parents: Vec::new(),
            children: 0,
            pinned: 0,
        };
        self.objects.insert(id, object);
        id
    }

    /// Makes an object that pins `bytes`. It has at least one parent, and all are of one context.
    pub(super) fn add_object(&mut self, call: Call, parents: &[Id], bytes: u64) -> Answer<Id> {
        let Object { node, context, .. } = self.objects[parents[0]];
        self.begin(node, call)?;
        if parents.iter().any(|&parent| self.objects[parent].context != context) {
            return Err(self.violation(libc::EINVAL, "an object's parents are of one context"));
        }
        let (host, pinned) = (&mut self.nodes[node], bytes.next_multiple_of(PAGE));
        match host.locked_memory_limit.filter(|_| pinned > 0) {
            Some(0) => return Err(libc::EPERM),
            Some(limit) if host.pinned.saturating_add(pinned) > limit => return Err(libc::ENOMEM),
            _ => host.pinned += pinned,
        }
        parents.iter().for_each(|&parent| self.objects[parent].children += 1);
        let (id, parents) = (self.next_id(), parents.to_vec());
        self.objects
            .insert(id, Object { node, context, raw: 0, unacknowledged: 0, parents, children: 0, pinned });
        Ok(id)
    }

    /// Fails unless the object can be destroyed now.
    pub(super) fn begin_destroy(&mut self, id: Id, call: Call) -> Answer {
        let begun = self.begin(self.objects[id].node, call);
        self.watch_destroy(id, begun)?;
        if self.objects[id].children > 0 {
            return Err(self.violation(libc::EBUSY, "an object outlives its children"));
        }
        Ok(())
    }

    /// Removes an object, with the unread events about it.
    pub(super) fn remove_object(&mut self, id: Id) {
        self.retract_events(id);
        if let Some(Object { node, parents, pinned, .. }) = self.objects.remove(id) {
            parents.iter().for_each(|&parent| self.objects[parent].children -= 1);
            self.nodes[node].pinned -= pinned;
        }
    }

    /// Destroys an object that has nothing but its entry in `objects`.
    pub(super) fn destroy_object(&mut self, id: Id, call: Call) -> Answer {
        self.begin_destroy(id, call)?;
        self.remove_object(id);
        Ok(())
    }

    pub(super) fn children_of(&self, parent: Id) -> Vec<Id> {
        self.objects.ids(|_, object| object.parents.contains(&parent))
    }

    /// The node of an object.
    pub(super) fn node_of(&self, id: Id) -> &super::node::Node {
        &self.nodes[self.objects[id].node]
    }
}
