//! The module `sim`, as a user's tests use it. `verbs` and `connections` show that operations work on it.
#![forbid(unsafe_code)]

mod blocks;
mod calls;
#[allow(dead_code, reason = "each test binary uses a part")]
#[path = "../common/checks.rs"]
mod checks;
mod connections;
mod domains;
mod environment;
mod fabrics;
mod faults;
mod help;
mod links;
mod listeners;
mod manual;
mod profiles;
mod rails;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use safe_rdma::net::{Connection, Listener, Options};
use safe_rdma::prelude::*;
use safe_rdma::sim::{Adapter, Call, Fabric, Node};

use self::checks::*;

const PATIENCE: Duration = Duration::from_secs(20);

/// A fabric with two nodes. When it is dropped, no call may have broken a rule of libibverbs.
struct Two {
    fabric: Fabric,
    a: Node,
    b: Node,
}

impl Two {
    fn of(adapter: Adapter) -> Self {
        let fabric = Fabric::new();
        Self { a: fabric.add(adapter.clone()), b: fabric.add(adapter), fabric }
    }

    fn connectx() -> Self {
        Self::of(Adapter::connectx())
    }

    /// The end on `a`, and the end on `b`.
    fn connections(&self, options: &Options) -> Result<(Connection, Connection)> {
        let mut listener = Listener::bind_with((self.b.address(), 0), options)?;
        listener.set_timeout(PATIENCE);
        let address = listener.local_addr();
        let accepting = thread::spawn(move || listener.accept());
        Ok((Connection::connect_with(address, options)?, accepting.join().unwrap()?))
    }

    /// Connected queue pairs, on `a` and on `b`.
    fn ends(&self, tune: impl Fn(QueuePairBuilder<'static>) -> QueuePairBuilder<'static>) -> (End, End) {
        let [(a, a_domain), (b, b_domain)] = [&self.a, &self.b].map(|node| {
            let domain = domain(node);
            (tune(QueuePair::builder(&domain)).build().unwrap(), domain)
        });
        let b = b.connect(&a.endpoint().unwrap()).unwrap();
        let a = a.connect(&b.endpoint().unwrap()).unwrap();
        (End { qp: a, domain: a_domain }, End { qp: b, domain: b_domain })
    }
}

impl Drop for Two {
    fn drop(&mut self) {
        assert!(thread::panicking() || self.fabric.violations().is_empty(), "{:?}", self.fabric.violations());
    }
}

struct End {
    qp: QueuePair<'static>,
    domain: Arc<ProtectionDomain<'static>>,
}

impl End {
    fn holding(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = Buffer::with_capacity(&self.domain, bytes.len()).unwrap();
        buffer.extend_from_slice(bytes).unwrap();
        buffer
    }

    /// Whether no request has ended.
    fn is_quiet(&mut self) -> bool {
        self.qp.wait(Duration::ZERO).is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    }
}

fn domain(node: &Node) -> Arc<ProtectionDomain<'static>> {
    Arc::new(ProtectionDomain::new(Arc::new(node.open().unwrap())).unwrap())
}

/// The README's exchange: the client lends a buffer, and the server fills it with `answer`.
fn lend_and_fill(client: &Connection, server: &Connection, answer: &[u8]) -> Result<Vec<u8>> {
    let mut buffer = client.allocate(answer.len())?;
    buffer.resize(answer.len(), 0)?;
    let loan = client.lend(buffer, WriteOnly, b"fill")?;
    let target = server.receive()?.loan().expect("the message has a loan");
    let mut source = server.allocate(answer.len())?;
    source.extend_from_slice(answer)?;
    server.write(source, target)?;
    server.settle(target, b"done")?;
    assert_eq!(&client.receive()?[..], b"done");
    Ok(client.reclaim(loan)?.to_vec())
}
