//! Small helpers that every layer uses.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A `tracing` event, when that feature is on. Never used on the posting or polling path.
macro_rules! trace {
    ($($field:tt)*) => {
        #[cfg(feature = "tracing")]
        ::tracing::debug!($($field)*);
    };
}

/// Declares a value from C as a newtype with named constants, so that an unknown one is harmless.
macro_rules! open_enum {
    ($(#[$meta:meta])* $name:ident($int:ty) { $($(#[$doc:meta])* $constant:ident = $value:literal, $text:literal;)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name(pub(crate) $int);

        impl $name {
            $(#[doc = concat!("Value ", $value, ": ", $text, ".")] $(#[$doc])* pub const $constant: Self = Self($value);)*

            /// The number that C uses.
            pub const fn code(self) -> u32 {
                self.0 as u32
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                match self.0 {
                    $($value => f.pad($text),)*
                    other => write!(f, "unknown ({other})"),
                }
            }
        }

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                match self.0 {
                    $($value => f.write_str(stringify!($constant)),)*
                    other => write!(f, "{}({other})", stringify!($name)),
                }
            }
        }
    };
}

/// Declares builder methods that store their argument in the field of the same name.
macro_rules! setters {
    ($($(#[$meta:meta])* $name:ident: $type:ty $(=> $($path:ident).+)?;)*) => {$(
        $(#[$meta])*
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self$($(.$path)+)?.$name = $name.into();
            self
        }
    )*};
}

/// Locks a mutex. No critical section of ours leaves its data half changed, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Marks the branch that calls it as unlikely.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}

/// The end of a wait. A timeout too long for the clock never ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    /// With `None` it never ends.
    pub(crate) const fn at(end: Option<Instant>) -> Self {
        Self(end)
    }

    pub(crate) fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn passed(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }
}

/// Hashes a number with one multiplication, for a map whose keys no peer chooses.
#[derive(Default)]
pub(crate) struct Spread(u64);

impl std::hash::Hasher for Spread {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u32(&mut self, key: u32) {
        self.write_u64(key.into());
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = (self.0 ^ key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0.rotate_left(32)
    }
}
