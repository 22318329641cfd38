//! Both ends of an RDMA connection: `hello [ADDRESS]`, where the address is one of an RDMA interface.
#![forbid(unsafe_code)]

use safe_rdma::net::{Connection, Listener};
use safe_rdma::{Result, WriteOnly};

fn main() -> Result<()> {
    let host = std::env::args().nth(1).unwrap_or("192.0.2.1".into());
    let listener = Listener::bind((host, 0))?;
    let address = listener.local_addr();
    let server = std::thread::spawn(move || serve(listener.accept()?));

    // The client lends 64 bytes, and gets them back when the server is done with them.
    let connection = Connection::connect(address)?;
    let mut buffer = connection.allocate(64)?;
    buffer.resize(64, b' ')?;
    let loan = connection.lend(buffer, WriteOnly, b"world")?;
    assert_eq!(&connection.receive()?[..], b"done");
    println!("{}", String::from_utf8_lossy(&connection.reclaim(loan)?).trim_end());
    server.join().expect("the server does not panic")
}

// The server writes its answer straight into the client's memory.
fn serve(connection: Connection) -> Result<()> {
    let request = connection.receive()?;
    let Some(target) = request.loan() else { return Ok(()) };
    let mut answer = connection.allocate(64)?;
    answer.extend_from_slice(&[b"hello, ", &request[..]].concat())?;
    connection.write(answer, target)?;
    connection.settle(target, b"done")
}
