//! The round trips whose instructions are counted. One thread drives both ends, and the stand-in delivers at each
//! poll, so no spinning is counted.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use safe_rdma::net::{self, Listener, Options};
use safe_rdma::tokio::Connection;

use crate::counting::allocations;
use crate::raw_pair::{SIZE, connected};
use crate::{Result, calls};

/// The stand-in's first adapter.
pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Layer {
    /// A queue pair that recycles its buffers, polls and calls `complete`
    Raw,
    Net,
    /// One task for both ends, so that each message is there when it is asked for
    Tokio,
    /// A task for each end, so that each message is waited for
    TokioWaiting,
    /// Calls of `rpc`, with so many in flight
    OneCall,
    HundredCalls,
    TenThousandCalls,
}

impl Layer {
    /// Gives the allocations between connecting and disconnecting.
    pub fn run(self, trips: usize) -> Result<usize> {
        match self {
            Self::Raw => raw(trips),
            Self::Net => net(trips),
            Self::Tokio => on_a_runtime(|ends| in_one_task(ends, trips)),
            Self::TokioWaiting => on_a_runtime(|ends| in_two_tasks(ends, trips)),
            Self::OneCall => calls::run(1, trips),
            Self::HundredCalls => calls::run(100, trips),
            Self::TenThousandCalls => calls::run(10_000, trips),
        }
    }
}

fn raw(trips: usize) -> Result<usize> {
    let [mut client, mut server] = connected()?;
    client.prepare().and(server.prepare())?;
    let before = allocations();
    for _ in 0..trips {
        client.send()?;
        server.receive()?;
        server.send()?;
        client.receive()?;
    }
    Ok(allocations() - before)
}

pub fn net_pair(options: &Options) -> Result<[net::Connection; 2]> {
    let listener = Listener::bind_with((HOST, 0), options)?;
    thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept());
        let client = net::Connection::connect_with(listener.local_addr(), options)?;
        Ok([client, server.join().map_err(|_| "accepting panicked")??])
    })
}

fn net(trips: usize) -> Result<usize> {
    let [client, server] = net_pair(&Options::new())?;
    let before = allocations();
    for _ in 0..trips {
        client.send_bytes(&[0; SIZE])?;
        server.send_bytes(&server.receive()?)?;
        client.receive()?;
    }
    let made = allocations() - before;
    // A close would wait, and so add a count that varies.
    client.abort();
    server.abort();
    Ok(made)
}

fn on_a_runtime<F>(work: impl FnOnce([Connection; 2]) -> F) -> Result<usize>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    // Callgrind is so slow that the default would end between two messages.
    let [client, server] = net_pair(&Options::new().spin(Duration::from_secs(10)))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let ends = [Connection::from_blocking(client)?, Connection::from_blocking(server)?];
        let before = allocations();
        tokio::spawn(work(ends.clone())).await??;
        let made = allocations() - before;
        ends.iter().for_each(Connection::abort);
        Ok(made)
    })
}

async fn in_one_task([client, server]: [Connection; 2], trips: usize) -> Result<()> {
    for _ in 0..trips {
        client.send_bytes(&[0; SIZE]).await?;
        server.send_bytes(&server.receive().await?).await?;
        client.receive().await?;
    }
    Ok(())
}

async fn in_two_tasks([client, server]: [Connection; 2], trips: usize) -> Result<()> {
    let echo = tokio::spawn(async move {
        for _ in 0..trips {
            server.send_bytes(&server.receive().await?).await?;
        }
        Ok(())
    });
    for _ in 0..trips {
        client.send_bytes(&[0; SIZE]).await?;
        client.receive().await?;
    }
    echo.await?
}
