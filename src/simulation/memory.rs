//! Regions and windows, and what their keys allow.
#![forbid(unsafe_code)]

use super::Answer;
use super::faults::Call;
use super::network::State;
use super::objects::{Id, PAGE};
use super::profile::Windows;
use super::spans::Span;
use crate::sys;

const PEERS_WRITE: u32 = sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_ATOMIC;

/// The addresses that a key opens, and for what.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) access: u32,
}

impl Grant {
    fn allows(&self, start: u64, len: u64, access: u32) -> bool {
        self.access & access == access && len <= self.len && start.wrapping_sub(self.start) <= self.len - len
    }
}

/// Invariant: until the region is removed or its adapter unplugged, its bytes at `memory` can be read, and
/// written if it has local write access. That is the condition of `ibv_reg_mr`.
pub(super) struct Region {
    pub(super) domain: Id,
    pub(super) grant: Grant,
    /// 0 for another device's memory.
    pub(super) memory: usize,
}

pub(super) struct Window {
    domain: Id,
    pub(super) key: u32,
    pub(super) binding: Option<Binding>,
}

/// What a window is bound to. The grant lies within the region's.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub(super) grant: Grant,
    pub(super) region: Id,
    /// The only queue pair through which the key works.
    pub(super) pair: Id,
}

/// A region's local and remote key, and a window's first.
pub(super) fn key_of(id: Id) -> u32 {
    id << 8
}

impl State {
    pub(super) fn register(&mut self, region: Region) -> Answer<Id> {
        let (Grant { len, access, .. }, profile) = (region.grant, &self.node_of(region.domain).profile);
        if access & sys::IBV_ACCESS_ON_DEMAND != 0 && !profile.on_demand_paging {
            return Err(
                self.violation(libc::EOPNOTSUPP, "on-demand paging is asked only of an adapter that has it")
            );
        }
        if access & sys::IBV_ACCESS_MW_BIND != 0 && (profile.windows == Windows::Absent || region.memory == 0)
        {
            return Err(self.violation(libc::EINVAL, "a region allows binds only where windows can be bound"));
        }
        if len == 0 || access & PEERS_WRITE != 0 && access & sys::IBV_ACCESS_LOCAL_WRITE == 0 {
            return Err(
                self.violation(libc::EINVAL, "a region has bytes, and local write access if peers write")
            );
        }
        let is_pinned = region.memory != 0 && access & sys::IBV_ACCESS_ON_DEMAND == 0;
        let pinned = if is_pinned { region.memory as u64 % PAGE + len } else { 0 };
        let id = self.add_object(Call::Register, &[region.domain], pinned)?;
        self.regions.insert(id, region);
        Ok(id)
    }

    pub(super) fn deregister(&mut self, id: Id) -> Answer {
        self.begin_destroy(id, Call::Deregister)?;
        if self.windows.iter().any(|(_, window)| window.binding.is_some_and(|bound| bound.region == id)) {
            return Err(self.violation(libc::EBUSY, "a region outlives the windows that are bound to it"));
        }
        self.remove_object(id);
        self.regions.remove(id);
        Ok(())
    }

    pub(super) fn make_window(&mut self, domain: Id) -> Answer<Id> {
        let Windows::UpTo(_) = self.node_of(domain).profile.windows else { return Err(libc::EOPNOTSUPP) };
        let id = self.add_object(Call::MakeWindow, &[domain], 0)?;
        let key = self.script.as_ref().and_then(|script| script.window_key).unwrap_or(key_of(id));
        self.windows.insert(id, Window { domain, key, binding: None });
        Ok(id)
    }

    pub(super) fn destroy_window(&mut self, id: Id) -> Answer {
        self.destroy_object(id, Call::Destroy)?;
        self.windows.remove(id);
        Ok(())
    }

    /// Binds window `id` under `key`; `false` if that is not allowed.
    pub(super) fn bind_window(&mut self, id: Id, key: u32, binding: Binding) -> bool {
        let (Binding { grant, region, pair }, domain) = (binding, self.pairs[binding.pair].domain);
        let writes = if grant.access & PEERS_WRITE != 0 { sys::IBV_ACCESS_LOCAL_WRITE } else { 0 };
        let fits = matches!(self.node_of(pair).profile.windows, Windows::UpTo(most) if grant.len <= most);
        let region_allows = self.regions.get(region).is_some_and(|region| {
            region.domain == domain
                && region.grant.allows(grant.start, grant.len, sys::IBV_ACCESS_MW_BIND | writes)
        });
        match self.windows.get_mut(id) {
            Some(window) if fits && region_allows && window.domain == domain && window.binding.is_none() => {
                (window.key, window.binding) = (key, Some(binding));
                true
            }
            _ => false,
        }
    }

    /// Ends the window with `key`; `false` unless it is bound to `pair`.
    pub(super) fn invalidate_window(&mut self, pair: Id, key: u32) -> bool {
        let window = self.windows.get_mut(key >> 8).filter(|window| window.key == key);
        window.and_then(|window| window.binding.take_if(|bound| bound.pair == pair)).is_some()
    }

    /// The memory at `start`, if the key of a region of `domain` allows `access` to its `len` bytes.
    pub(super) fn reach_region(
        &self,
        domain: Id,
        key: u32,
        start: u64,
        len: u64,
        access: u32,
    ) -> Option<Span> {
        let region = self.regions.get(key >> 8).filter(|_| key == key_of(key >> 8))?;
        (region.domain == domain && region.grant.allows(start, len, access)).then(|| {
            let offset = (start - region.grant.start) as usize;
            Span { address: if region.memory == 0 { 0 } else { region.memory + offset }, len: len as usize }
        })
    }

    /// As [`reach_region`](Self::reach_region), for the peer of `pair`, which may also have a window's key.
    pub(super) fn reach_remotely(
        &self,
        pair: Id,
        key: u32,
        start: u64,
        len: u64,
        access: u32,
    ) -> Option<Span> {
        let domain = self.pairs[pair].domain;
        match self.windows.get(key >> 8) {
            // The key of an empty request is not looked at.
            _ if len == 0 => Some(Span::default()),
            None => self.reach_region(domain, key, start, len, access),
            Some(window) => {
                let bound = window.binding.filter(|bound| window.key == key && bound.pair == pair)?;
                let region = bound.grant.allows(start, len, access).then_some(bound.region)?;
                self.reach_region(domain, key_of(region), start, len, 0)
            }
        }
    }
}
