//! What a direct queue pair may be, and taking over its rings.

use std::env;

use super::builder::QueuePairBuilder;
use super::core::PairCore;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::memory::ThreadDomain;
use crate::post::{DirectReceives, DirectSends, Limits, PostingPath};
use crate::request::transport::Transport;
use crate::sys;
use crate::sys::mlx5::Mlx5;

const CREATE: Action = Action::MakeQueuePair;

impl QueuePairBuilder<'_> {
    pub(super) fn is_direct(&self) -> bool {
        self.settings.posting_path == Some(PostingPath::Direct)
    }

    /// Refuses what the direct path lacks, and a mix of it and the provider's on one completion queue.
    pub(super) fn check_direct<T: Transport>(&self) -> Result<()> {
        if self.is_direct() {
            self.domain.context().mlx5(CREATE)?;
            let lacking = [
                (T::CODE != sys::IBV_QPT_RC, "has reliable connections only"),
                (self.shared.is_some(), "cannot use a shared receive queue"),
                (
                    env::var_os("MLX5_QP_SIGNATURE").is_some(),
                    "cannot sign requests, as MLX5_QP_SIGNATURE asks",
                ),
            ];
            if let Some((_, what)) = lacking.into_iter().find(|&(is_asked, _)| is_asked) {
                return Err(Error::new(ErrorKind::Unsupported, CREATE, format!("the direct path {what}"))
                    .with_help("leave `posting_path` out"));
            }
        }
        if self.completions.iter().flatten().all(|queue| queue.is_direct() == self.is_direct()) {
            return Ok(());
        }
        let (cause, help) = match self.is_direct() {
            true => ("it is direct, and its completion queue is not", "build that with `direct(true)`"),
            false => {
                ("its completion queue is direct, and it is not", "add `posting_path(PostingPath::Direct)`")
            }
        };
        Err(Error::invalid(CREATE, cause).with_help(help))
    }
}

/// Whether libmlx5's own variables allow BlueFlame, which some virtual machines make slow.
fn wants_blue_flame() -> bool {
    let is_on = |name| env::var_os(name).map(|value| value != "0");
    is_on("MLX5_SHUT_UP_BF") != Some(true) && is_on("MLX5_POST_SEND_PREFER_BF") != Some(false)
}

impl PairCore {
    /// Takes over the queues, which have slots for `sends` and `receives`, and tells the completion queues of them.
    ///
    /// # Safety
    /// `mlx5` made the queue pair, on direct completion queues. Nothing has been posted, nothing but the results will
    /// post, and the queue pair outlives them.
    pub(super) unsafe fn take_rings(
        &self,
        mlx5: &Mlx5,
        [sends, receives]: [usize; 2],
        limits: &Limits,
    ) -> Result<(DirectSends, DirectReceives)> {
        // SAFETY: the caller's promise.
        let memory = unsafe { mlx5.pair_memory(self.raw()) }
            .map_err(|error| self.context().failure(CREATE, &error))?;
        if self.thread_domain().is_none() && memory.blue_flame_size != 0 {
            let cause = "the direct path needs a thread domain, and the kernel has none to give";
            return Err(
                Error::new(ErrorKind::Unsupported, CREATE, cause).with_help("leave `posting_path` out")
            );
        }
        let blue_flame = self.thread_domain().is_some_and(ThreadDomain::is_own) && wants_blue_flame();
        // SAFETY: the caller's promise. Nobody else copies into the register, and with `blue_flame` nobody else has it.
        let rings = unsafe {
            DirectSends::new(&memory, self.number, sends, limits, blue_flame).zip(DirectReceives::new(
                &memory,
                receives,
                limits.segments,
            ))
        };
        let (sends, receives) = rings.ok_or_else(|| self.context().unknown_rings(CREATE))?;
        let [for_sends, for_receives] = self.reservations();
        for_sends.open_lane(self.number, false, sends.ids());
        for_receives.open_lane(self.number, true, receives.ids());
        Ok((sends, receives))
    }
}
