//! What this crate keeps in an id's context pointer. Events carry it, and a request starts with its listener's.
#![forbid(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Notes {
    pub(super) key: u32,
    /// It asked for the connection.
    pub(super) active: bool,
    /// An event has said that it is connected.
    pub(super) established: bool,
    /// An event has said that its device is being removed.
    pub(super) removed: bool,
    /// What the program set.
    pub(super) traffic_class: Option<u8>,
    /// The traffic class when the listener began to listen. On iWARP its connections have no other.
    pub(super) listening_class: u8,
}

impl Notes {
    pub(super) fn from_pointer(context: *mut c_void) -> Self {
        let [key @ .., flags, class, listening_class, _] = context.addr().to_le_bytes();
        let [active, established, removed, has_class] = [0, 1, 2, 3].map(|bit| flags & 1 << bit != 0);
        let (key, traffic_class) = (u32::from_le_bytes(key), has_class.then_some(class));
        Self { key, active, established, removed, traffic_class, listening_class }
    }

    pub(super) fn to_pointer(self) -> *mut c_void {
        let flags = [self.active, self.established, self.removed, self.traffic_class.is_some()];
        let flags = flags.into_iter().enumerate().map(|(bit, flag)| u8::from(flag) << bit).sum();
        let mut bytes = [0, 0, 0, 0, flags, self.traffic_class.unwrap_or(0), self.listening_class, 0];
        bytes[..4].copy_from_slice(&self.key.to_le_bytes());
        ptr::without_provenance_mut(usize::from_le_bytes(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let notes = Notes {
                key: random.u32(..),
                active: random.bool(),
                established: random.bool(),
                removed: random.bool(),
                traffic_class: random.bool().then(|| random.u8(..)),
                listening_class: random.u8(..),
            };
            assert_eq!(Notes::from_pointer(notes.to_pointer()), notes);
        }
    }
}
