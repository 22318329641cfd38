//! The module `rpc`.

mod answers;
mod limits;
mod other_peers;
#[path = "../../common/replication.rs"]
mod replication;
mod restarts;

use std::net::SocketAddr;
use std::sync::Arc;

use safe_rdma::ErrorKind::{self, *};
use safe_rdma::net::Options;
use safe_rdma::rpc::{CallError, Client, Failure, Reply, Request, Server};
use safe_rdma::tokio::{Connection, Listener};
use safe_rdma::{Buffer, BufferPool, ReadOnly, ReadWrite, WriteOnly};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::on_tokio::{on_one_thread, on_two_threads, until};
use crate::support::*;

/// Ends a handler. It is closed once that has been dropped.
type Ending = oneshot::Sender<Result<Vec<u8>, Failure>>;

/// A server whose handlers pass their requests to the test, and end as that says. They answer `echo…` at once, and
/// panic for `panic` and when their `Ending` is dropped.
struct Desk {
    address: SocketAddr,
    requests: mpsc::UnboundedReceiver<(Request, Ending)>,
    errors: mpsc::UnboundedReceiver<safe_rdma::Error>,
    task: JoinHandle<safe_rdma::Result<()>>,
}

impl Desk {
    async fn open(server: Server) -> Self {
        Self::open_at(server_address(), server, &options()).await
    }

    async fn open_at(address: SocketAddr, server: Server, options: &Options) -> Self {
        let listener = replication::bind(address, options).await;
        let ((pass, requests), (report, errors)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let handler = move |request: Request| {
            assert_ne!(&request[..], b"panic");
            let (ending, ended) = oneshot::channel();
            match request.starts_with(b"echo") {
                true => ending.send(Ok(request.to_vec())).unwrap(),
                false => pass.send((request, ending)).unwrap(),
            }
            async { ended.await.unwrap() }
        };
        let server = server.on_error(move |_, error| _ = report.send(error.clone()));
        Self {
            address: listener.local_addr(),
            requests,
            errors,
            task: tokio::spawn(server.serve(listener, handler)),
        }
    }

    async fn with_client(server: Server) -> (Self, Client) {
        let desk = Self::open(server).await;
        let client = desk.client(&options()).await.unwrap();
        (desk, client)
    }

    async fn client(&self, options: &Options) -> safe_rdma::Result<Client> {
        Client::connect_with(self.address, &from_near(options)).await
    }

    async fn next(&mut self) -> (Request, Ending) {
        self.requests.recv().await.unwrap()
    }

    /// Answers the next request with its own body, and gives that.
    async fn echo(&mut self) -> Vec<u8> {
        let (request, ending) = self.next().await;
        answer(ending, &request);
        request.to_vec()
    }

    async fn stays_quiet(&mut self) {
        sleep(BRIEF).await;
        assert!(self.requests.is_empty());
    }

    async fn stop(&mut self) {
        self.task.abort();
        assert!((&mut self.task).await.unwrap_err().is_cancelled());
    }
}

fn answer(ending: Ending, body: &[u8]) {
    ending.send(Ok(body.to_vec())).unwrap();
}

fn call(client: &Client, body: &[u8]) -> JoinHandle<Result<Reply, CallError>> {
    let (client, body) = (client.clone(), body.to_vec());
    tokio::spawn(async move { client.call(&body).send().await })
}

fn lend(client: &Client, body: &[u8], buffer: Buffer) -> JoinHandle<Result<(Reply, Buffer), CallError>> {
    let (client, body) = (client.clone(), body.to_vec());
    tokio::spawn(async move { client.call(&body).lend(buffer, ReadWrite).send().await })
}

fn block(client: &Client, bytes: &[u8]) -> Buffer {
    filled(Buffer::with_capacity(client.domain(), bytes.len().max(1)).unwrap(), bytes)
}

async fn works(client: &Client) {
    assert_eq!(&client.call("echo").send().await.unwrap()[..], b"echo");
}

async fn figures(client: &Client) -> safe_rdma::net::Stats {
    client.session().await.unwrap().connection().stats()
}

/// Checks a call's error, and gives its buffer.
#[track_caller]
fn fails<T>(
    outcome: Result<T, CallError>,
    kind: ErrorKind,
    may_have_run: bool,
    parts: &[&str],
) -> Option<Buffer> {
    let error = outcome.map(drop).unwrap_err();
    says(error.error(), kind, parts);
    assert_eq!(error.may_have_run(), may_have_run, "{error}");
    contains(&error.to_string(), &[if may_have_run { "may have run" } else { "did not run" }]);
    error.into_buffer()
}

/// As [`fails`], for a call that was sent before its connection ended.
#[track_caller]
fn is_cut_off<T>(outcome: Result<T, CallError>) -> Option<Buffer> {
    let is_closed = outcome.as_ref().is_err_and(|error| error.kind() == Closed);
    fails(outcome, if is_closed { Closed } else { ConnectionLost }, true, &[])
}
