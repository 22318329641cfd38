//! The client and the server of 0.1.0, played from their bytes.

use std::time::Duration;

use safe_rdma::ReadWrite;
use safe_rdma::net::Options;
use safe_rdma::tokio::{Connection, Listener};
use tokio::sync::oneshot;

use crate::client::Client;
use crate::fixture::{PATIENCE, Server, any_port, get, put};

const DATA: &[u8] = b"123456789";
const PAGE: &[u8] = b"\x01\x01\x01a\x01\x09";

fn options() -> Options {
    Options::new().message_size(512).send_depth(32).private_data(b"object_store 1")
}

#[derive(Clone, Copy)]
enum Loan {
    None,
    Pulled(&'static [u8]),
    Pushed(&'static [u8]),
}

/// A request, its loan and its reply: a put, a get, a list, a delete, and a delete that fails. 0.1.0 gives a close the id
/// of its open.
const TALK: [(&[u8], Loan, &[u8]); 10] = [
    (b"\x01\x00\x02\x01a\x09", Loan::None, b"\x01\x00\x01"),
    (b"\x01\x01\x03\x00\x00\xa6\xf2\xd0\xdf\x0c", Loan::Pulled(DATA), b"\x01\x01\x01"),
    (b"\x01\x02\x04\x00", Loan::None, b"\x01\x02\x01"),
    (b"\x01\x00\x05\x00", Loan::None, b"\x01\x00\x01"),
    (b"\x01\x04\x00\x01a", Loan::None, b"\x01\x04\x02\x09"),
    (b"\x01\x05\x01\x04\x00", Loan::Pushed(DATA), b"\x01\x05\x03\x09\xa6\xf2\xd0\xdf\x0c"),
    (b"\x01\x04\x05\x04", Loan::None, b"\x01\x04\x01"),
    (b"\x01\x07\x06\x00", Loan::Pushed(PAGE), b"\x01\x07\x03\x06\xa1\xa8\xc0\xb4\x0d"),
    (b"\x01\x08\x07\x01a", Loan::None, b"\x01\x08\x01"),
    (b"\x01\x09\x07\x01a", Loan::None, b"\x01\x09\x00\x17there is no such object"),
];

#[tokio::test]
async fn its_client_gets_the_same_bytes_from_this_server() {
    let server = Server::start(&[]);
    let connection = Connection::connect_with(&server.address, &options()).await.unwrap();
    assert_eq!(connection.private_data(), b"object_store 1");
    for (request, loan, reply) in TALK {
        let (Loan::Pulled(bytes) | Loan::Pushed(bytes)) = loan else {
            connection.send_bytes(request).await.unwrap();
            assert_eq!(&connection.receive().await.unwrap()[..], reply);
            continue;
        };
        let mut buffer = connection.allocate(bytes.len()).unwrap();
        buffer.extend_from_slice(bytes).unwrap();
        if let Loan::Pushed(_) = loan {
            buffer.fill(0);
        }
        let loan = connection.lend(buffer, ReadWrite, request).await.unwrap();
        assert_eq!(&connection.receive().await.unwrap()[..], reply);
        assert_eq!(&connection.reclaim(loan).await.unwrap()[..], bytes);
    }
}

/// Expects `request` under any id, and answers under that, as the server of 0.1.0 does.
async fn answer(connection: &Connection, (request, loan, reply): (&[u8], Loan, &[u8])) {
    let message = connection.receive().await.unwrap();
    assert_eq!((message[0], &message[2..]), (1, &request[2..]));
    let (reply, mut buffer) = ([&message[..2], &reply[2..]].concat(), connection.allocate(64).unwrap());
    match (loan, message.loan()) {
        (Loan::None, None) => return connection.send_bytes(&reply).await.unwrap(),
        (Loan::Pulled(bytes), Some(remote)) => {
            assert_eq!(&connection.read(buffer, remote).await.unwrap()[..], bytes)
        }
        (Loan::Pushed(bytes), Some(remote)) => {
            buffer.extend_from_slice(bytes).unwrap();
            connection.write(buffer, remote).await.unwrap();
        }
        _ => panic!("{request:?} has the wrong loan"),
    }
    connection.settle(message.loan().unwrap(), &reply).await.unwrap();
}

#[tokio::test]
async fn its_server_gets_the_same_bytes_from_this_client_and_no_cancellation() {
    let listener = Listener::bind_with(any_port(), &options()).await.unwrap();
    let (address, (tell, asked)) = (listener.local_addr().to_string(), oneshot::channel());
    let ((put_closed, after_put), (get_closed, after_get)) = (oneshot::channel(), oneshot::channel());
    let server = async {
        let (connection, mut closes) = (listener.accept().await.unwrap(), vec![get_closed, put_closed]);
        for step in TALK {
            answer(&connection, step).await;
            if step.0[2] == 5 {
                closes.pop().unwrap().send(()).unwrap();
            }
        }
        // This open stays unanswered. The next frame closes it, since 0.1.0 would hang up on a cancellation.
        assert_eq!(&connection.receive().await.unwrap()[..], b"\x01\x0a\x00\x01a");
        tell.send(()).unwrap();
        assert_eq!(&connection.receive().await.unwrap()[..], b"\x01\x0b\x05\x0a");
    };
    let client = async {
        let client = Client::connect(&address, PATIENCE).await.unwrap();
        put(&client, "a", DATA).await.unwrap();
        after_put.await.unwrap();
        assert_eq!(get(&client, "a").await.unwrap(), DATA);
        after_get.await.unwrap();
        assert_eq!(client.list("").await.unwrap(), [("a".into(), Some(9))]);
        client.delete("a").await.unwrap();
        assert_eq!(client.delete("a").await.unwrap_err().to_string(), "there is no such object");
        tokio::select! {
            outcome = get(&client, "a") => panic!("{outcome:?}"),
            _ = asked => client,
        }
    };
    tokio::time::timeout(Duration::from_secs(120), async { tokio::join!(server, client) }).await.unwrap();
}
