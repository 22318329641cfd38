//! The same small round trip through each layer, and bulk writes on a raw queue pair. The two ends
//! are two threads of this process.

use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use safe_rdma::net::{Connection, Listener, Options};
use safe_rdma::*;

use crate::{Result, counting};

const WARM_UP: usize = 200;
const TRIPS: usize = 1000;
const SIZE: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(30);

/// What one round trip took on average.
pub struct Trip {
    pub microseconds: f64,
    /// By both ends together.
    pub allocations: f64,
}

/// Times the trips after the warm-up, leaving out the last, in which the other end may be closing.
struct Meter(Option<(Instant, usize)>, Option<Trip>);

impl Meter {
    const ROUNDS: usize = WARM_UP + TRIPS + 1;

    fn before(&mut self, round: usize) {
        match self.0 {
            None if round == WARM_UP => self.0 = Some((Instant::now(), counting::allocations())),
            Some((start, allocations)) if round == WARM_UP + TRIPS => {
                let microseconds = start.elapsed().as_secs_f64() * 1e6 / TRIPS as f64;
                self.1 = Some(Trip {
                    microseconds,
                    allocations: (counting::allocations() - allocations) as f64 / TRIPS as f64,
                });
            }
            _ => {}
        }
    }
}

/// Runs the server's end beside the client's, which gets a meter.
fn both(
    server: impl FnOnce() -> Result<()> + Send,
    client: impl FnOnce(&mut Meter) -> Result<()>,
) -> Result<Trip> {
    thread::scope(|scope| {
        let (server, mut meter) = (scope.spawn(server), Meter(None, None));
        client(&mut meter)?;
        server.join().map_err(|_| "the server panicked")??;
        Ok(meter.1.ok_or("too few round trips")?)
    })
}

/// A raw queue pair and what it needs.
struct End {
    pair: QueuePair<'static>,
    queue: Arc<CompletionQueue<'static>>,
    scratch: Scratch,
    domain: Arc<ProtectionDomain<'static>>,
}

fn connected() -> Result<[End; 2]> {
    let context = Arc::new(Context::open_default()?);
    let half = || -> Result<_> {
        let (domain, queue) =
            (Arc::new(ProtectionDomain::new(&context)?), Arc::new(CompletionQueue::new(&context, 128)?));
        let pair = QueuePair::builder(&domain)
            .completion_queue(&queue)
            .ack_timeout(Duration::from_millis(268))
            .build()?;
        Ok((pair.endpoint()?, pair, queue, domain))
    };
    let (a, b) = (half()?, half()?);
    let end = |(_, pair, queue, domain): (_, QueuePair<'static, Reliable, Unconnected>, _, _),
               peer|
     -> Result<End> {
        Ok(End { pair: pair.connect(&peer)?, queue, scratch: Scratch::new(16), domain })
    };
    let endpoints = (a.0, b.0);
    Ok([end(a, endpoints.1)?, end(b, endpoints.0)?])
}

impl End {
    /// Polls until a message arrives, and posts its buffer again.
    fn receive(&mut self, yielding: bool) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < TIMEOUT {
            for completion in self.queue.poll(&mut self.scratch)? {
                if completion.kind() == QueueKind::Send {
                    self.pair.complete(completion)?.check()?;
                    continue;
                }
                let buffer =
                    self.pair.complete(completion)?.next().ok_or("a receive has a result")?.finish()?;
                return Ok(self.pair.post_receive(Receive::new(buffer))?);
            }
            if yielding {
                thread::yield_now();
            }
        }
        Err(self.pair.explain().into())
    }

    fn prepare(&mut self) -> Result<Frozen> {
        for _ in 0..16 {
            self.pair.post_receive(Receive::new(Buffer::with_capacity(&self.domain, SIZE)?))?;
        }
        Ok(MemoryRegion::new(&self.domain, SIZE)?.into_buffer().freeze())
    }
}

/// Both ends poll without end, and give way to other threads in between if `yielding`.
pub fn raw(yielding: bool) -> Result<Trip> {
    let [mut client, mut server] = connected()?;
    let (ping, pong) = (client.prepare()?, server.prepare()?);
    both(
        || {
            (0..Meter::ROUNDS).try_for_each(|_| {
                server.receive(yielding).and_then(|()| Ok(server.pair.post(Message::new(&pong))?))
            })
        },
        |meter| {
            (0..Meter::ROUNDS).try_for_each(|round| {
                meter.before(round);
                client.pair.post(Message::new(&ping))?;
                client.receive(yielding)
            })
        },
    )
}

fn net_pair(host: IpAddr, options: &Options) -> Result<[Connection; 2]> {
    let listener = Listener::bind_with((host, 0), options)?;
    let address = listener.local_addr();
    thread::scope(|scope| {
        let server = scope.spawn(|| listener.accept());
        Ok([Connection::connect_with(address, options)?, server.join().map_err(|_| "accepting panicked")??])
    })
}

pub fn net(host: IpAddr, options: &Options) -> Result<Trip> {
    let [client, server] = net_pair(host, options)?;
    both(
        || (0..Meter::ROUNDS).try_for_each(|_| Ok(server.send_bytes(&server.receive()?)?)),
        |meter| {
            (0..Meter::ROUNDS).try_for_each(|round| {
                meter.before(round);
                client.send_bytes(&[0; SIZE])?;
                Ok(client.receive().map(drop)?)
            })
        },
    )
}

/// Each end is a task on a single-threaded runtime of its own.
pub fn asynchronous(host: IpAddr, options: &Options) -> Result<Trip> {
    let [client, server] = net_pair(host, options)?;
    let runtime = || ::tokio::runtime::Builder::new_current_thread().enable_all().build();
    both(
        || {
            runtime()?.block_on(async {
                let server = tokio::Connection::from_blocking(server)?;
                for _ in 0..Meter::ROUNDS {
                    server.send_bytes(&server.receive().await?).await?;
                }
                Ok(())
            })
        },
        |meter| {
            runtime()?.block_on(async {
                let client = tokio::Connection::from_blocking(client)?;
                for round in 0..Meter::ROUNDS {
                    meter.before(round);
                    client.send_bytes(&[0; SIZE]).await?;
                    client.receive().await?;
                }
                Ok(())
            })
        },
    )
}

/// The milliseconds that `total` bytes take as RDMA writes of `chunk`, four at a time.
pub fn bulk(total: usize, chunk: usize) -> Result<f64> {
    let [mut writer, target] = connected()?;
    let source = MemoryRegion::new(&writer.domain, chunk)?.into_buffer().freeze();
    let exposed = MemoryRegion::new(&target.domain, chunk)?.into_buffer().expose(WriteOnly)?;
    let (start, mut left) = (Instant::now(), total / chunk);
    while left > 0 || writer.pair.in_flight() > 0 {
        while left > 0 && writer.pair.in_flight() < 4 {
            writer.pair.post(Write::new(&source, exposed.remote()))?;
            left -= 1;
        }
        writer.pair.wait(TIMEOUT)?.check()?;
    }
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// The bytes of this crate's own that a queue pair with these depths takes from the heap.
pub fn heap_per_pair(send_depth: usize, receive_depth: usize) -> Result<usize> {
    let context = Context::open_default()?;
    let (domain, queue) =
        (ProtectionDomain::new(&context)?, CompletionQueue::new(&context, send_depth + receive_depth + 1)?);
    let builder = QueuePair::builder(&domain)
        .completion_queue(&queue)
        .send_depth(send_depth)
        .receive_depth(receive_depth);
    let before = counting::bytes();
    let pair = builder.build()?;
    Ok(counting::bytes() - before + size_of_val(&pair))
}
