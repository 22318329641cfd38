//! The calls whose instructions are counted: 64 bytes each way, both ends on one thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use safe_rdma::net::Options;
use safe_rdma::rpc::{self, Client, Request};
use safe_rdma::tokio::Listener;
use tokio::task::JoinSet;

use crate::Result;
use crate::counting::allocations;
use crate::raw_pair::SIZE;
use crate::round_trips::HOST;

/// Makes one call from each of `callers` tasks, and then `calls` more between them. Gives the allocations.
pub fn run(callers: usize, calls: usize) -> Result<usize> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // Callgrind is so slow that the default would end between two messages.
        let spinning = Options::new().spin(Duration::from_secs(10));
        let listener = Listener::bind_with((HOST, 0), &spinning).await?;
        let address = listener.local_addr();
        tokio::spawn(rpc::serve(listener, |request: Request| async { Ok(request) }));
        let (client, left) =
            (Client::connect_with(address, &spinning).await?, Arc::new(AtomicUsize::new(calls)));
        let caller = |_| {
            let (client, left) = (client.clone(), Arc::clone(&left));
            async move {
                loop {
                    client.call(&[0; SIZE]).send().await?;
                    if left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
                        return Ok(());
                    }
                }
            }
        };
        let before = allocations();
        let outcomes = (0..callers).map(caller).collect::<JoinSet<_>>().join_all().await;
        outcomes.into_iter().collect::<Result<()>>().map(|()| allocations() - before)
    })
}
