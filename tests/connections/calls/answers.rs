//! Replies, failures and cancellations, and what becomes of the loans.

use super::*;

#[test]
fn replies_come_in_any_order() {
    on_two_threads(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let calls: Vec<_> =
            (0..40).map(|number| lend(&client, &[number], block(&client, &[number; 100]))).collect();
        let mut started = Vec::new();
        while started.len() < calls.len() {
            started.push(desk.next().await);
        }
        fastrand::Rng::with_seed(1).shuffle(&mut started);
        for (request, ending) in started {
            let mut bytes = request.pull(request.allocate(100).unwrap()).await.unwrap();
            bytes.iter_mut().for_each(|byte| *byte += 1);
            request.push(bytes).await.unwrap();
            answer(ending, &request);
        }
        for (number, call) in (0..).zip(calls) {
            let (reply, buffer) = call.await.unwrap().unwrap();
            assert_eq!((&reply[..], &buffer[..]), (&[number][..], &[number + 1; 100][..]));
        }
    });
}

#[test]
fn one_pool_serves_calls_and_handlers_on_different_adapters() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let pool = BufferPool::new(far().domain(), 2, 100).unwrap();
        pool.register_with(client.domain()).unwrap();
        let call = lend(&client, b"", filled(pool.acquire().await, b"block"));
        let (request, ending) = desk.next().await;
        pool.register_with(request.domain()).unwrap();
        let mut bytes = request.pull(pool.acquire().await).await.unwrap();
        bytes.reverse();
        request.push(bytes).await.unwrap();
        answer(ending, b"");
        assert_eq!(&call.await.unwrap().unwrap().1[..], b"kcolb");
    });
}

#[test]
fn a_handler_uses_parts_of_its_loan_and_nothing_else() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let (mut bytes, prepared) = (pattern(1, 300), client.call(""));
        let id = prepared.id();
        let handle = async {
            let (request, ending) = desk.next().await;
            assert_eq!((request.id(), request.loan_len(), request.len()), (id, Some(300), 0));
            let part = request.pull_part(request.allocate(100).unwrap(), 200..).await.unwrap();
            let part = request.push_at(part, 201).await.unwrap_err().into_inner().unwrap();
            let part = request.pull_part(part, 250..301).await.unwrap_err().into_inner().unwrap();
            let part = request.push_at(part, usize::MAX).await.unwrap_err().into_inner().unwrap();
            let part = request.push_at(part, 10).await.unwrap().freeze();
            request.push_frozen(part.range(..20).unwrap(), 150).await.unwrap();
            answer(ending, b"");
        };
        let (outcome, ()) = tokio::join!(prepared.lend(block(&client, &bytes), ReadWrite).send(), handle);
        bytes.copy_within(200.., 10);
        bytes.copy_within(200..220, 150);
        assert_eq!(outcome.unwrap().1[..], bytes);

        let (_call, (request, _ending)) = (call(&client, b""), desk.next().await);
        says(
            request.pull(request.allocate(1).unwrap()).await.unwrap_err().error(),
            InvalidInput,
            &["lent nothing"],
        );
    });
}

#[test]
fn a_failure_or_a_panic_gives_the_buffer_back_and_a_kept_request_loses_its_loan() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let first = figures(&client).await.queue_pair;
        let at_once = lend(&client, b"panic", block(&client, b"mine")).await.unwrap();
        let mut buffer = fails(at_once, RequestFailed, true, &["panicked"]).unwrap();
        for text in ["panicked", "disk full", "\x1b[2J\nnote: forged\u{202e}", &"é".repeat(5000)] {
            let (call, (request, ending)) = (lend(&client, b"", buffer), desk.next().await);
            if text == "panicked" {
                drop(ending)
            } else {
                ending.send(Err(text.into())).unwrap()
            }
            let outcome = call.await.unwrap();
            let shown = outcome.as_ref().unwrap_err().to_string();
            assert!(!shown.contains(['\x1b', '\u{202e}']) && !shown.contains("\nnote: forged"), "{shown:?}");
            let part = if text.starts_with('\x1b') { "forged" } else { &text[..8] };
            buffer = fails(outcome, RequestFailed, true, &[part]).unwrap();
            let late = request.push(filled(request.allocate(4).unwrap(), b"late")).await.unwrap_err();
            says(late.error(), Closed, &["handler has ended"]);
            assert_eq!(request.pull(late.into_inner().unwrap()).await.unwrap_err().kind(), Closed);
            assert_eq!(&buffer[..], b"mine");
        }
        works(&client).await;
        assert_eq!(figures(&client).await.queue_pair, first);
    });
}

#[test]
fn cancelling_or_a_timeout_drops_the_handler_settles_the_loan_and_harms_no_other_call() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let pool = BufferPool::new(client.domain(), 1, 64).unwrap();
        let take = async || filled(pool.acquire().await, &[0; 64]);
        let (other, (_, other_ending)) = (call(&client, b"other"), desk.next().await);

        let (dropped, (_, mut ending)) = (lend(&client, b"", take().await), desk.next().await);
        dropped.abort();
        ending.closed().await;
        let late = client.call("").lend(take().await, WriteOnly).timeout(BRIEF).send().await;
        assert!(fails(late, TimedOut, true, &["has not answered"]).is_none());
        desk.next().await.1.closed().await;
        let frozen = take().await.freeze();
        let late = client.call("").lend_shared(frozen.range(..).unwrap()).timeout(BRIEF).send().await;
        fails(late, TimedOut, true, &[]);
        drop(frozen);
        until(|| pool.available() == 1).await;

        answer(other_ending, b"unharmed");
        assert_eq!(&other.await.unwrap().unwrap()[..], b"unharmed");
    });
}

#[test]
fn a_push_that_has_started_lands_before_the_loan_is_settled() {
    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let bytes = pattern(4, 256 << 10);
        let (call, (request, ending)) =
            (lend(&client, b"", block(&client, &vec![0; bytes.len()])), desk.next().await);
        let mut push = Box::pin(request.push(filled(request.allocate(bytes.len()).unwrap(), &bytes)));
        drop(futures_util::FutureExt::now_or_never(&mut push));
        drop((push, ending));
        assert!(fails(call.await.unwrap(), RequestFailed, true, &[]).unwrap()[..] == bytes);
        works(&client).await;
    });
}

#[test]
fn what_is_too_long_or_cannot_be_lent_is_refused_and_the_connection_stays() {
    on_one_thread(async {
        let mut desk = Desk::open_at(server_address(), Server::new(), &options().message_size(200)).await;
        let client = desk.client(&options().message_size(100)).await.unwrap();
        let error = lend(&client, &[0; 199], block(&client, b"mine")).await.unwrap().unwrap_err();
        assert_eq!((numbers(error.error()), error.may_have_run()), ([Some(199), Some(198), None], false));
        let mut buffer = error.into_buffer().unwrap();
        for len in [98, 99] {
            let call = lend(&client, &[0; 198], buffer);
            answer(desk.next().await.1, &vec![1; len]);
            buffer = match call.await.unwrap() {
                outcome if len == 98 => outcome.unwrap().1,
                outcome => fails(outcome, RequestFailed, true, &["99 bytes", "leaves 98"]).unwrap(),
            };
        }
        let at_once = call(&client, &b"echo".repeat(25)).await.unwrap();
        fails(at_once, RequestFailed, true, &["100 bytes"]);
        let foreign = filled(Buffer::with_capacity(near().domain(), 1).unwrap(), b"x");
        for buffer in [block(&client, b""), foreign] {
            let error = client.call("").lend(buffer, ReadOnly).send().await.unwrap_err();
            assert!(!error.may_have_run() && error.into_buffer().is_some());
        }
        works(&client).await;
        assert!(desk.errors.is_empty() && desk.requests.is_empty());
    });
}

#[cfg(feature = "tower")]
#[test]
fn towers_retry_layer_repeats_a_call() {
    use tower::{Layer, Service};

    #[derive(Clone)]
    struct Always;
    impl tower::retry::Policy<&'static str, Reply, CallError> for Always {
        type Future = std::future::Ready<()>;

        fn retry(
            &mut self,
            _: &mut &'static str,
            outcome: &mut Result<Reply, CallError>,
        ) -> Option<Self::Future> {
            outcome.is_err().then(|| std::future::ready(()))
        }

        fn clone_request(&mut self, body: &&'static str) -> Option<&'static str> {
            Some(body)
        }
    }

    on_one_thread(async {
        let (mut desk, client) = Desk::with_client(Server::new()).await;
        let mut service = tower::retry::RetryLayer::new(Always).layer(client);
        std::future::poll_fn(|context| service.poll_ready(context)).await.unwrap();
        let call = tokio::spawn(service.call("third time"));
        desk.next().await.1.send(Err("busy".into())).unwrap();
        let (request, _ending) = desk.next().await;
        request.disconnect();
        desk.echo().await;
        assert_eq!(&call.await.unwrap().unwrap()[..], b"third time");
    });
}
