//! A warm connection allocates nothing for a request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};

use safe_rdma::{Features, ReadWrite};

use crate::support::*;

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Ours for a loan, and those inside a simulated adapter.
const FOR_A_REGISTRATION: usize = 6;

/// Runs a round 50 times to warm up, then 50 times more. Some lists may still grow when a wait first
/// takes a rare turn; an allocation for each request would count at least 50. A round that `registers` memory
/// may allocate for that.
macro_rules! allocates_nothing {
    ($round:block) => {
        allocates_nothing!(registers: false, $round)
    };
    (registers: $registers:expr, $round:block) => {
        let mut before = 0;
        for round in 0..100 {
            if round == 50 {
                before = ALLOCATIONS.get();
            }
            $round
        }
        let count = ALLOCATIONS.get() - before;
        println!("{count} allocations");
        assert!(count <= 8 + 50 * FOR_A_REGISTRATION * usize::from($registers), "{count} allocations");
    };
}

#[test]
fn a_transfer_allocates_nothing_for_a_block() {
    let (client, server) = pair(&options());
    let (source, target) =
        (holding(&client, &[0; 64]).freeze(), holding(&server, &[0; 64]).expose(ReadWrite).unwrap());
    let [_warming, few, many] = [100, 10, 1000].map(|blocks| {
        let before = ALLOCATIONS.get();
        client.write_many((0..blocks).map(|_| (&source, target.remote()))).wait().unwrap();
        ALLOCATIONS.get() - before
    });
    // One for each run would make 20 more.
    assert!(few <= 12 && many <= 12, "{few} and {many} allocations");
}

#[test]
fn blocking_requests_allocate_nothing() {
    let (client, server) = pair(&options());
    let exposed = holding(&client, &[0; 64]).expose(ReadWrite).unwrap();
    allocates_nothing!(registers: is_iwarp(), {
        client.send_bytes(b"request").unwrap();
        drop(server.receive().unwrap());
        let bytes = server.read(server.allocate(64).unwrap(), exposed.remote()).unwrap();
        server.send(server.write(bytes, exposed.remote()).unwrap()).unwrap();
        drop(client.receive().unwrap());
    });
    let (mut client, mut server) = (client.into_stream(), server.into_stream());
    allocates_nothing!({
        client.write_all(b"ping").unwrap();
        server.read_exact(&mut [0; 4]).unwrap();
        std::mem::swap(&mut client, &mut server);
    });
}

#[cfg(feature = "tokio")]
#[test]
fn async_requests_allocate_nothing() {
    on_tokio::on_one_thread(async {
        let (client, server) = on_tokio::pair(&options()).await;
        let exposed = filled(client.allocate(64).unwrap(), &[0; 64]).expose(ReadWrite).unwrap();
        allocates_nothing!(registers: is_iwarp(), {
            client.send_bytes(b"request").await.unwrap();
            drop(server.receive().await.unwrap());
            let bytes = server.read(server.allocate(64).unwrap(), exposed.remote()).await.unwrap();
            server.send(server.write(bytes, exposed.remote()).await.unwrap()).await.unwrap();
            drop(client.receive().await.unwrap());
        });
    });
}

fn has_windows() -> bool {
    fabric().features.contains(Features::WINDOWS) && !only_direct()
}

#[test]
fn blocking_loans_allocate_nothing() {
    let (client, server) = pair(&options().windows(true));
    // A buffer with a registration of its own, which a window can cover on any adapter.
    let mut lent = holding(&client, &[0; 8192]);
    allocates_nothing!(registers: !has_windows(), {
        let loan = client.lend(lent, ReadWrite, b"request").unwrap();
        server.settle(server.receive().unwrap().loan().unwrap(), b"done").unwrap();
        drop(client.receive().unwrap());
        lent = client.reclaim(loan).unwrap();
    });
}

#[cfg(feature = "tokio")]
#[test]
fn async_loans_allocate_nothing() {
    on_tokio::on_one_thread(async {
        let (client, server) = on_tokio::pair(&options().windows(true)).await;
        let mut lent = filled(client.allocate(8192).unwrap(), &[0; 8192]);
        allocates_nothing!(registers: !has_windows(), {
            let loan = client.lend(lent, ReadWrite, b"request").await.unwrap();
            server.settle(server.receive().await.unwrap().loan().unwrap(), b"done").await.unwrap();
            drop(client.receive().await.unwrap());
            lent = client.reclaim(loan).await.unwrap();
        });
    });
}

#[cfg(feature = "tokio")]
#[test]
fn a_warm_client_allocates_nothing_for_a_call() {
    use safe_rdma::rpc::{Client, Request, Server};

    let (options, (tell, told)) = (options().windows(true), std::sync::mpsc::channel());
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    // Allocations count by thread, so the server has its own.
    let serve = async {
        let listener = safe_rdma::tokio::Listener::bind_with(server_address(), &options).await.unwrap();
        tell.send(listener.local_addr()).unwrap();
        let server = Server::new().shutdown(async { _ = stopped.await }, BRIEF);
        server.serve(listener, async |request: Request| Ok(request.into_buffer())).await.unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| on_tokio::on_one_thread(serve));
        on_tokio::on_one_thread(async {
            let client = Client::connect_with(told.recv().unwrap(), &from_near(&options)).await.unwrap();
            let block =
                || filled(safe_rdma::Buffer::with_capacity(client.domain(), 8192).unwrap(), &[0; 8192]);
            let (mut lent, frozen, _stops) = (block(), block().freeze(), stop);
            allocates_nothing!({
                client.call(&[0; 64]).timeout(PATIENCE).send().await.unwrap();
            });
            allocates_nothing!(registers: !has_windows(), {
                lent = client.call("put").lend(lent, ReadWrite).send().await.unwrap().1;
            });
            allocates_nothing!(registers: !has_windows(), {
                client.call("put").lend_shared(frozen.range(..).unwrap()).send().await.unwrap();
            });
        });
    });
}
