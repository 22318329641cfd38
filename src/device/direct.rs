//! Whether an adapter has the direct path.

use super::ContextCore;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::sys::mlx5::{Mlx5, device_memory};

fn refusal(action: Action, cause: String) -> Error {
    Error::new(ErrorKind::Unsupported, action, cause).with_help("do without the direct path here")
}

impl ContextCore {
    /// The library that provides this context, if that is libmlx5 and we can drive its rings.
    pub(crate) fn mlx5(&self, action: Action) -> Result<&'static Mlx5> {
        let other = |what: &str| {
            refusal(
                action,
                format!("the direct path needs a ConnectX-4 or later, and {} {what}", self.name()),
            )
        };
        if !device_memory::IS_SUPPORTED {
            return Err(refusal(action, "the direct path needs an x86-64 processor".into()));
        }
        if self.backend().is_simulated() {
            return Err(other("is simulated"));
        }
        if !self.quirks.is_mellanox {
            return Err(other("is of another maker"));
        }
        let mlx5 = Mlx5::load().map_err(|error| {
            refusal(action, format!("the direct path needs libmlx5 of rdma-core 22 or later: {error}"))
                .with_help("install ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora, RHEL)")
        })?;
        // SAFETY: the context is live, and libibverbs made it, since it is not simulated.
        if unsafe { mlx5.provides(self.raw()) } {
            Ok(mlx5)
        } else {
            Err(other("has another provider than libmlx5"))
        }
    }

    pub(crate) fn unknown_rings(&self, action: Action) -> Error {
        refusal(
            action,
            format!("libmlx5 has made rings for {} that the direct path does not know", self.name()),
        )
    }
}
