//! A client, a primary and two replicas on `rpc`, whose seeded calls meet a fault at a chosen step.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use safe_rdma::net::Options;
use safe_rdma::rpc::{self, CallError, Client, Failure, Request};
use safe_rdma::tokio::Listener;
use safe_rdma::{Buffer, BufferPool, ErrorKind, ReadOnly, WriteOnly};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::sleep;

const BLOCK: usize = 9000;
const CALLS: usize = 4;
const PAUSE: Duration = Duration::from_millis(1);
/// The sites. The replicas are 2 and 3.
const CLIENT: usize = 0;
const PRIMARY: usize = 1;

/// What a call does. The first byte of its body says so, and the rest is a seed that no other call has.
const PUT: u8 = 0;
const PUT_SHARED: u8 = 1;
const GET: u8 = 2;
const ECHO: u8 = 3;
const FAIL: u8 = 4;

type Body = [u8; 9];

pub enum Fault<'a> {
    /// The caller drops some of its calls.
    Cancel,
    /// The client's connection is aborted.
    Disconnect,
    /// A server is dropped and started again. The function is first told its site.
    Restart(&'a dyn Fn(usize)),
    /// The first function is given a server's site and its client's. Some calls are dropped, and the second follows.
    Network(&'a dyn Fn(usize, usize), &'a dyn Fn(usize, usize)),
}

/// What has happened, by site and body. Handlers cannot assert, since their panics are caught.
#[derive(Default)]
struct Ledger {
    started: HashSet<(usize, Body)>,
    stored: HashSet<(usize, Body)>,
    said_not_to_run: HashSet<(usize, Body)>,
    wrongs: Vec<String>,
}

#[derive(Clone, Default)]
struct Record(Arc<Mutex<Ledger>>);

impl Record {
    fn with<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        change(&mut self.0.lock().unwrap())
    }

    fn check(&self, holds: bool, what: &str, site: usize, body: Body) {
        self.with(|it| it.wrongs.extend((!holds).then(|| format!("{what}: {body:?} at site {site}"))));
    }

    fn note<T>(&self, site: usize, body: Body, outcome: Result<T, CallError>) -> Result<T, CallError> {
        if outcome.as_ref().is_err_and(|error| !error.may_have_run()) {
            self.with(|it| it.said_not_to_run.insert((site, body)));
        }
        outcome
    }
}

/// The block of a call. Half are short enough to travel inside a request or a completion.
fn bytes_of([_, seed @ ..]: Body) -> Vec<u8> {
    let mut random = Rng::with_seed(u64::from_le_bytes(seed));
    let most = if random.bool() { 64 } else { BLOCK };
    let mut bytes = vec![0; random.usize(1..=most)];
    random.fill(&mut bytes);
    bytes
}

fn filled(mut buffer: Buffer, bytes: &[u8]) -> Buffer {
    buffer.extend_from_slice(bytes).unwrap();
    buffer
}

/// Listens, once the connections of an earlier server have let go of the port.
pub async fn bind(address: SocketAddr, options: &Options) -> Listener {
    loop {
        match Listener::bind_with(address, options).await {
            Err(error) if error.kind() == ErrorKind::AddressInUse => sleep(PAUSE).await,
            outcome => return outcome.unwrap(),
        }
    }
}

struct Service {
    site: usize,
    pool: BufferPool,
    replicas: Option<[Client; 2]>,
    record: Record,
}

impl Service {
    async fn handle(self: Arc<Self>, request: Request) -> Result<Body, Failure> {
        let (body, site, record): (Body, _, _) = (request[..].try_into()?, self.site, &self.record);
        record.check(record.with(|it| it.started.insert((site, body))), "it ran twice", site, body);
        match body[0] {
            ECHO => {}
            GET => drop(request.push(filled(self.pool.acquire().await, &bytes_of(body))).await?),
            kind => {
                let block = request.pull(self.pool.acquire().await).await?.freeze();
                record.check(block[..] == bytes_of(body), "wrong bytes were pulled", site, body);
                record.with(|it| it.stored.insert((site, body)));
                if let Some([left, right]) = &self.replicas {
                    let copy =
                        |replica| Client::call(replica, &body).lend_shared(block.range(..).unwrap()).send();
                    let left = async { record.note(2, body, copy(left).await) };
                    tokio::try_join!(left, async { record.note(3, body, copy(right).await) })?;
                } else if kind == FAIL && site == 2 {
                    return Err("as asked".into());
                }
            }
        }
        Ok(body)
    }
}

/// Makes one call, and checks its reply. Says whether it ended as it would without a fault.
async fn call(client: Client, pool: BufferPool, record: Record, body: Body) -> bool {
    let (call, bytes, buffer) = (client.call(&body), bytes_of(body), pool.acquire().await);
    let is_back = |(reply, buffer): (_, Buffer)| {
        record.check(buffer[..] == bytes, "wrong bytes came back", CLIENT, body);
        reply
    };
    let outcome = match body[0] {
        ECHO => call.send().await,
        GET => call.lend(filled(buffer, &vec![0; bytes.len()]), WriteOnly).send().await.map(is_back),
        PUT_SHARED => call.lend_shared(filled(buffer, &bytes).freeze().range(..).unwrap()).send().await,
        _ => call.lend(filled(buffer, &bytes), ReadOnly).send().await.map(is_back),
    };
    match record.note(PRIMARY, body, outcome) {
        Ok(reply) => {
            let is_stored = record.with(|it| (1..4).all(|site| it.stored.contains(&(site, body))));
            record.check(reply[..] == body && (is_stored || body[0] >= GET), "a wrong reply", CLIENT, body);
            body[0] != FAIL
        }
        Err(error) => body[0] == FAIL && error.to_string().contains("as asked"),
    }
}

pub struct Cluster {
    random: Rng,
    addresses: [SocketAddr; 4],
    options: Options,
    client: Option<Client>,
    servers: [Option<JoinHandle<safe_rdma::Result<()>>>; 4],
    /// Every pool that there has been. The client's is the fourth.
    pools: Vec<BufferPool>,
    record: Record,
    /// How many calls had not ended when their fault came.
    interrupted: usize,
}

impl Cluster {
    /// `addresses` are those of the sites, with port 0.
    pub async fn start(seed: u64, addresses: [SocketAddr; 4], options: Options) -> Self {
        let (client, servers, pools, record, interrupted) = Default::default();
        let random = Rng::with_seed(seed);
        let mut cluster = Self { random, addresses, options, client, servers, pools, record, interrupted };
        for site in [3, 2, PRIMARY] {
            cluster.serve(site).await;
        }
        let options = cluster.options.clone().source(addresses[CLIENT]);
        let client = Client::connect_with(cluster.addresses[PRIMARY], &options).await.unwrap();
        cluster.pools.push(BufferPool::new(client.domain(), CALLS, BLOCK).unwrap());
        Self { client: Some(client), ..cluster }
    }

    async fn serve(&mut self, site: usize) {
        let listener = bind(self.addresses[site], &self.options.clone().share_domain(true)).await;
        self.addresses[site] = listener.local_addr();
        let domain = listener.domain().unwrap();
        // One too few, so that a handler also waits for a buffer.
        let (pool, mut replicas) = (BufferPool::new(&domain, CALLS - 1, BLOCK).unwrap(), None);
        if site == PRIMARY {
            let options = self.options.clone().source((self.addresses[site].ip(), 0).into()).domain(domain);
            let connect =
                async |site: usize| Client::connect_with(self.addresses[site], &options).await.unwrap();
            replicas = Some([connect(2).await, connect(3).await]);
        }
        self.pools.push(pool.clone());
        let service = Arc::new(Service { site, pool, replicas, record: self.record.clone() });
        self.servers[site] =
            Some(tokio::spawn(rpc::serve(listener, move |it| Arc::clone(&service).handle(it))));
    }

    fn call(&mut self, kind: u8) -> JoinHandle<bool> {
        let mut body = [kind; 9];
        self.random.fill(&mut body[1..]);
        tokio::spawn(call(self.client.clone().unwrap(), self.pools[3].clone(), self.record.clone(), body))
    }

    /// Starts some calls, lets every task take `step` turns, and brings the fault. Then all must recover. Gives how many
    /// calls the fault met, and how many of those that were not dropped failed.
    pub async fn round(&mut self, step: usize, fault: Fault<'_>) -> (usize, usize) {
        let kinds = [PUT, PUT_SHARED, GET, self.random.u8(..=FAIL)];
        let first = self.random.usize(..CALLS);
        let calls: Vec<_> = (0..CALLS).map(|index| self.call(kinds[(first + index) % CALLS])).collect();
        turns(step).await;
        let (met, site) = (calls.iter().filter(|call| !call.is_finished()).count(), self.random.usize(1..4));
        match fault {
            Fault::Cancel => calls[..2].iter().for_each(JoinHandle::abort),
            Fault::Disconnect => self.client.as_ref().unwrap().session().await.unwrap().connection().abort(),
            Fault::Restart(before) => {
                before(site);
                self.stop(site).await;
                self.serve(site).await;
            }
            Fault::Network(begin, end) => {
                let caller = if site == PRIMARY { CLIENT } else { PRIMARY };
                begin(site, caller);
                turns(self.random.usize(..6)).await;
                calls[..self.random.usize(..3)].iter().for_each(JoinHandle::abort);
                turns(self.random.usize(..6)).await;
                end(site, caller);
            }
        }
        let mut failed = 0;
        for call in calls {
            let outcome = call.await.inspect_err(|error| assert!(error.is_cancelled(), "{error}"));
            failed += usize::from(outcome.is_ok_and(|is_fine| !is_fine));
        }
        assert!(
            failed == 0 || !matches!(fault, Fault::Cancel),
            "cancelling at step {step} harmed another call"
        );
        while !self.call(PUT).await.unwrap() {
            assert!(!matches!(fault, Fault::Cancel), "cancelling at step {step} harmed a later call");
            sleep(PAUSE).await;
        }
        self.check().await;
        self.interrupted += met;
        (met, failed)
    }

    async fn stop(&mut self, site: usize) {
        let task = self.servers[site].take().unwrap();
        task.abort();
        let _ = task.await;
    }

    /// Waits until every buffer is back, and checks the ledger.
    async fn check(&self) {
        while self.pools.iter().any(|pool| pool.available() < pool.count()) {
            sleep(PAUSE).await;
        }
        let ledger = self.record.0.lock().unwrap();
        assert!(ledger.wrongs.is_empty(), "{:#?}", ledger.wrongs);
        assert_eq!(ledger.started.intersection(&ledger.said_not_to_run).next(), None, "it did run");
    }

    pub async fn finish(mut self) {
        self.client = None;
        for site in 1..4 {
            self.stop(site).await;
        }
        self.check().await;
        assert!(self.interrupted > 0, "no fault met a call");
    }
}

async fn turns(count: usize) {
    for _ in 0..count {
        yield_now().await;
    }
}
