//! Connections that end under their calls.

use super::replication::{Cluster, Fault};
use super::*;

#[test]
fn the_client_comes_back_with_its_domain_and_repeats_nothing() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let (session, pool) =
            (client.session().await.unwrap(), BufferPool::new(client.domain(), 1, 64).unwrap());
        let cut_off = lend(&client, b"once", filled(pool.acquire().await, &[7; 64]));
        let (first, mut ending) = desk.next().await;
        desk.stop().await;
        ending.closed().await;
        let buffer = is_cut_off(cut_off.await.unwrap()).unwrap();
        assert!(session.has_ended() && !session.call("").send().await.unwrap_err().may_have_run());
        let unsent = client.call("never").lend(buffer, ReadOnly).timeout(BRIEF).send().await;
        let waiting = lend(&client, b"next", fails(unsent, TimedOut, false, &["connection"]).unwrap());

        let (first_id, ()) = (first.id(), drop(first));
        let mut desk = Desk::open_at(desk.address, Server::new(), &options()).await;
        let (request, ending) = desk.next().await;
        assert!(&request[..] == b"next" && request.id() > first_id);
        answer(ending, &request.pull(request.allocate(64).unwrap()).await.unwrap());
        assert_eq!(waiting.await.unwrap().unwrap().0[..], [7; 64]);
        assert!(Arc::ptr_eq(client.session().await.unwrap().connection().domain(), client.domain()));
        desk.stays_quiet().await;
    });
}

#[test]
fn calls_fail_once_connecting_has_been_tried_for_long_enough() {
    on_one_thread(async {
        let mut desk = Desk::open(Server::new()).await;
        let client = desk.client(&options().connect_timeout(15 * BRIEF)).await.unwrap();
        let session = client.session().await.unwrap();
        desk.stop().await;
        until(|| session.has_ended()).await;
        for call in [b"a", b"b"].map(|body| lend(&client, body, block(&client, body))) {
            assert!(fails(call.await.unwrap(), NotListening, false, &[]).is_some());
        }
        let _desk = Desk::open_at(desk.address, Server::new(), &options()).await;
        works(&client).await;
    });
}

#[test]
fn a_replicating_primary_outlives_cancellations_disconnections_and_restarts() {
    on_one_thread(async {
        let mut cluster =
            Cluster::start(1, [near(), far(), near(), near()].map(|it| it.address(0)), options()).await;
        for step in 0..12 {
            cluster.round(step * step / 2, Fault::Cancel).await;
        }
        for step in [1, 4, 9, 30] {
            cluster.round(step, Fault::Disconnect).await;
            cluster.round(step, Fault::Restart(&|_| ())).await;
        }
        cluster.finish().await;
    });
}

#[test]
fn a_call_that_finds_the_connection_over_takes_no_reply_from_another() {
    // More than a task takes in one turn.
    const CALLS: usize = 200;
    on_one_thread(async {
        let options = options().receive_depth(CALLS).send_depth(CALLS).message_size(16);
        let listener = listener(server_address(), &options);
        let (address, accepting) = (listener.local_addr(), std::thread::spawn(move || listener.accept()));
        let client = Client::connect_with(address, &from_near(&options)).await.unwrap();
        let (server, session) = (accepting.join().unwrap().unwrap(), client.session().await.unwrap());
        let twice = |session: safe_rdma::rpc::Session| async move {
            let first = session.call("first").send().await;
            assert!(session.call("second").send().await.is_err());
            first
        };
        let calls: Vec<_> = (0..CALLS).map(|_| tokio::spawn(twice(session.clone()))).collect();
        let mut frames = Vec::new();
        until(|| {
            frames.extend(std::iter::from_fn(|| server.try_receive().unwrap()));
            frames.len() == CALLS
        })
        .await;
        // The client's tasks get no turn until every reply has arrived, and the end behind them.
        frames.iter().for_each(|frame| server.send_bytes(frame).unwrap());
        server.close().unwrap();
        std::thread::sleep(BRIEF);
        for call in calls {
            assert_eq!(&call.await.unwrap().unwrap()[..], b"first");
        }
    });
}

#[test]
fn a_stalled_server_loses_its_connection_and_the_cancelled_loans() {
    on_two_threads(async {
        let listener = replication::bind(server_address(), &options()).await;
        let (address, (resume, resumed)) = (listener.local_addr(), std::sync::mpsc::channel::<()>());
        let resumed = Arc::new(std::sync::Mutex::new(resumed));
        tokio::spawn(safe_rdma::rpc::serve(listener, move |request: Request| {
            if &request[..] == b"stall" {
                tokio::task::block_in_place(|| resumed.lock().unwrap().recv().unwrap_err());
            }
            async move { Ok(request.to_vec()) }
        }));
        let client = Client::connect_with(address, &from_near(&options().timeout(BRIEF))).await.unwrap();
        let pool = BufferPool::new(client.domain(), 1, 64).unwrap();
        let stalled = client.call("stall").lend(filled(pool.acquire().await, b"mine"), ReadOnly);
        assert!(fails(stalled.timeout(10 * BRIEF).send().await, TimedOut, true, &[]).is_none());
        fails(
            client.call("behind").send().await,
            ConnectionLost,
            true,
            &["cancellation unanswered", "stopped"],
        );
        until(|| pool.available() == 1).await;
        drop(resume);
        works(&client).await;
    });
}
