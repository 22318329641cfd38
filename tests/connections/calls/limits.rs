//! A server's settings.

use super::*;

#[test]
fn requests_beyond_the_limit_wait_in_the_server_and_then_in_the_client() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new().max_requests(2)).await;
        let mut calls: Vec<_> = (0..6).map(|number| call(&client, &[number])).collect();
        let started = [desk.next().await, desk.next().await];
        desk.stays_quiet().await;
        assert_eq!(figures(&client).await.messages_sent, 4);
        let unsent = client.call("").lend(block(&client, b"mine"), ReadOnly).timeout(BRIEF).send().await;
        assert!(fails(unsent, TimedOut, false, &["room"]).is_some());
        works(&desk.client(&options()).await.unwrap()).await;

        // A full server still hears a cancellation, and that one never starts.
        calls.remove(2).abort();
        while figures(&client).await.messages_received == 0 {
            sleep(BRIEF / 10).await;
        }
        started.into_iter().for_each(|(request, ending)| answer(ending, &request));
        assert_eq!([desk.echo().await, desk.echo().await, desk.echo().await], [[3], [4], [5]]);
        for (number, call) in [0, 1, 3, 4, 5].into_iter().zip(calls) {
            assert_eq!(call.await.unwrap().unwrap()[..], [number]);
        }
    });
}

#[test]
fn a_client_that_is_refused_hears_why() {
    on_one_thread(async {
        let named = |name: &str| options().private_data(name.as_bytes());
        let longest = "n".repeat(41);
        let mut desk =
            Desk::open_at(server_address(), Server::new().max_connections(1), &named(&longest)).await;
        says(&desk.client(&named("blocks")).await.unwrap_err(), Refused, &["speaks only nnn"]);
        let first = desk.client(&named(&longest)).await.unwrap();
        says(&desk.client(&named(&longest)).await.unwrap_err(), Refused, &["limit of 1 connections"]);
        for part in ["speaks only", "limit of 1"] {
            says(&desk.errors.recv().await.unwrap(), Refused, &[part]);
        }
        contains(&desk.client(&named(&"n".repeat(42))).await.unwrap_err().to_string(), &["42", "41"]);
        says(&desk.client(&options().plain(true)).await.unwrap_err(), InvalidInput, &["plain"]);
        works(&first).await;
        drop(first);
        while desk.client(&named(&longest)).await.is_err() {
            sleep(BRIEF / 10).await;
        }
    });
}

#[test]
fn a_limit_that_is_out_of_range_is_refused() {
    on_one_thread(async {
        let new = Server::new;
        for server in [new().max_connections(0), new().max_requests(0), new().max_requests(32_768)] {
            contains(
                &Desk::open(server).await.task.await.unwrap().unwrap_err().to_string(),
                &["the number of"],
            );
        }
        works(&Desk::with_client(new().max_requests(32_767)).await.1).await;
    });
}

#[test]
fn each_connection_can_have_its_own_handler_or_be_refused() {
    on_one_thread(async {
        let listener = Listener::bind_with(server_address(), &options()).await.unwrap();
        let (address, from, mut admitted) = (listener.local_addr(), from_near(&options()), 0);
        tokio::spawn(Server::new().serve_each(listener, move |_| {
            let mut count = 0;
            admitted += 1;
            let handler = move |_| {
                count += 1;
                std::future::ready(Ok([count]))
            };
            if admitted == 2 { Err("not \x1b[2J now".into()) } else { Ok(handler) }
        }));
        let first = Client::connect_with(address, &from).await.unwrap();
        let refusal = Client::connect_with(address, &from).await.unwrap_err();
        assert!(refusal.kind() == Refused && !refusal.to_string().contains('\x1b'), "{refusal}");
        let third = Client::connect_with(address, &from).await.unwrap();
        for (client, count) in [(&first, 1), (&first, 2), (&third, 1)] {
            assert_eq!(client.call("").send().await.unwrap()[..], [count]);
        }
    });
}

#[test]
fn an_ordered_request_holds_back_the_later_ones() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new().in_order(|body| body == b"open")).await;
        let calls = ["early", "open", "read"].map(|body| call(&client, body.as_bytes()));
        let ((_, early), (_, open)) = (desk.next().await, desk.next().await);
        answer(early, b"");
        desk.stays_quiet().await;
        answer(open, b"");
        assert_eq!(desk.echo().await, b"read");
        for call in calls {
            call.await.unwrap().unwrap();
        }
    });
}

#[test]
fn an_idle_connection_is_closed_and_a_busy_one_is_not() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new().idle_timeout(5 * BRIEF)).await;
        let (call, (_, ending)) = (call(&client, b""), desk.next().await);
        let session = client.session().await.unwrap();
        sleep(8 * BRIEF).await;
        let start = std::time::Instant::now();
        answer(ending, b"");
        call.await.unwrap().unwrap();
        until(|| session.has_ended()).await;
        assert!(start.elapsed() >= 5 * BRIEF && desk.errors.is_empty());
        works(&client).await;
    });
}

#[test]
fn a_shutdown_finishes_what_has_started_and_refuses_the_rest() {
    for finishes in [true, false] {
        on_one_thread(async {
            let ((stop, stopped), grace) =
                (oneshot::channel::<()>(), if finishes { PATIENCE } else { 10 * BRIEF });
            let server = Server::new().max_requests(1).shutdown(async { _ = stopped.await }, grace);
            let (mut desk, client) = Desk::with_client(server).await;
            let [started, waiting] = [b"one", b"two"].map(|body| lend(&client, body, block(&client, body)));
            let (request, mut ending) = desk.next().await;
            drop(stop);
            assert!(fails(waiting.await.unwrap(), Closed, false, &["closing"]).is_some());
            if finishes {
                fails(client.call("echo").send().await, Closed, false, &[]);
                assert!(desk.client(&options().connect_timeout(10 * BRIEF)).await.is_err());
                answer(ending, &request.pull(request.allocate(3).unwrap()).await.unwrap());
                assert_eq!(&started.await.unwrap().unwrap().0[..], b"one");
            } else {
                ending.closed().await;
                assert!(is_cut_off(started.await.unwrap()).is_some());
            }
            desk.task.await.unwrap().unwrap();
        });
    }
}
