//! A warm connection allocates nothing for a request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};

use safe_rdma::ReadWrite;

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

/// Runs a round 50 times to warm up, then 50 times more. A list may still grow when a wait first
/// takes a rare turn; an allocation for each request would count at least 50.
macro_rules! allocates_nothing {
    ($round:block) => {
        let mut before = 0;
        for round in 0..100 {
            if round == 50 {
                before = ALLOCATIONS.get();
            }
            $round
        }
        let count = ALLOCATIONS.get() - before;
        println!("{count} allocations");
        assert!(count <= 2, "{count} allocations");
    };
}

#[test]
fn blocking_requests_allocate_nothing() {
    let (client, server) = pair(&options().windows(true));
    // A buffer with a registration of its own, which a window can cover on any adapter.
    let mut lent = holding(&client, &[0; 8192]);
    allocates_nothing!({
        let loan = client.lend(lent, ReadWrite, b"request").unwrap();
        let remote = server.receive().unwrap().loan().unwrap().slice(..64).unwrap();
        let bytes = server.read(server.allocate(64).unwrap(), remote).unwrap();
        server.send(server.write(bytes, remote).unwrap()).unwrap();
        server.settle(loan.remote(), b"done").unwrap();
        (0..2).for_each(|_| drop(client.receive().unwrap()));
        lent = client.reclaim(loan).unwrap();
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
        let (client, server) = on_tokio::pair(&options().windows(true)).await;
        let mut lent = filled(client.allocate(8192).unwrap(), &[0; 8192]);
        allocates_nothing!({
            let loan = client.lend(lent, ReadWrite, b"request").await.unwrap();
            let remote = server.receive().await.unwrap().loan().unwrap().slice(..64).unwrap();
            let bytes = server.read(server.allocate(64).unwrap(), remote).await.unwrap();
            server.send(server.write(bytes, remote).await.unwrap()).await.unwrap();
            server.settle(loan.remote(), b"done").await.unwrap();
            drop((client.receive().await.unwrap(), client.receive().await.unwrap()));
            lent = client.reclaim(loan).await.unwrap();
        });
    });
}
