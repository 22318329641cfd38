//! What one piece of memory has in each domain that it is registered with.
#![forbid(unsafe_code)]

use std::iter;

use once_cell::sync::OnceCell;

use crate::error::Result;

/// A value for each of one or more domains, by [id](super::DomainCore::id). It only grows, and reading takes no lock.
///
/// Each value must keep its domain alive, so that no other gets that id.
pub(super) struct PerDomain<T> {
    domain: usize,
    value: T,
    next: Link<T>,
}

struct Link<T>(OnceCell<Box<PerDomain<T>>>);

impl<T> PerDomain<T> {
    pub(super) fn new(domain: usize, value: T) -> Self {
        Self { domain, value, next: Link(OnceCell::new()) }
    }

    /// The value that it was made with.
    #[inline]
    pub(super) fn first(&self) -> &T {
        &self.value
    }

    #[inline]
    pub(super) fn first_domain(&self) -> usize {
        self.domain
    }

    #[inline]
    pub(super) fn get(&self, domain: usize) -> Option<&T> {
        let mut node = self;
        while node.domain != domain {
            node = node.next.0.get()?;
        }
        Some(&node.value)
    }

    /// Adds what `make` gives, unless `domain` has a value. Callers take turns, so no value is made in vain.
    pub(super) fn add(&self, domain: usize, make: impl Fn() -> Result<T>) -> Result<()> {
        let mut node = self;
        while node.domain != domain {
            node = node.next.0.get_or_try_init(|| make().map(|value| Box::new(Self::new(domain, value))))?;
        }
        Ok(())
    }

    /// The first value, and the others.
    pub(super) fn into_values(self) -> (T, impl Iterator<Item = T>) {
        let Self { value, mut next, .. } = self;
        (value, iter::from_fn(move || next.pop()))
    }
}

impl<T> Link<T> {
    fn pop(&mut self) -> Option<T> {
        let PerDomain { value, mut next, .. } = *self.0.take()?;
        self.0 = std::mem::take(&mut next.0);
        Some(value)
    }
}

impl<T> Drop for Link<T> {
    /// A loop, since a server may have more domains than the stack has room for a recursion.
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
