//! The code of `docs/testing.md`.

#[test]
fn the_page_shows_this_code() {
    let blocks: Vec<_> = include_str!("../../docs/testing.md").split("```rust\n").skip(1).collect();
    assert_eq!(blocks.len(), 3);
    for block in blocks {
        let code = block.split("```").next().unwrap();
        assert!(include_str!("manual.rs").contains(code), "this is not in manual.rs:\n{code}");
    }
}

use std::net::{SocketAddr, TcpStream};
use std::{io, thread};

use safe_rdma::net::{Connection, Listener};
use safe_rdma::sim::{Adapter, Call, Fabric, Node};
use safe_rdma::{ErrorKind, Result};

/// The service under test. It knows nothing of the simulation.
fn echo(connection: Connection) -> Result<()> {
    loop {
        connection.send_bytes(&connection.receive()?)?;
    }
}

/// A fabric with the service running on its second node, and a connection to that from the first.
fn start() -> Result<(Fabric, [Node; 2], Connection)> {
    let fabric = Fabric::new();
    let nodes = [fabric.add(Adapter::connectx()), fabric.add(Adapter::connectx())];
    let listener = Listener::bind((nodes[1].address(), 7471))?;
    let address = listener.local_addr();
    thread::spawn(move || echo(listener.accept()?));
    Ok((fabric, nodes, Connection::connect(address)?))
}

#[test]
fn it_answers() -> Result<()> {
    let (_fabric, _nodes, connection) = start()?;
    connection.send_bytes(b"ping")?;
    assert_eq!(&connection.receive()?[..], b"ping");
    Ok(())
}

#[test]
fn a_slow_network_only_delays_the_answer() -> Result<()> {
    let (fabric, _nodes, connection) = start()?;
    fabric.hold();
    connection.send_bytes(b"ping")?;
    assert!(connection.try_receive()?.is_none());
    fabric.release();
    assert_eq!(&connection.receive()?[..], b"ping");
    Ok(())
}

#[test]
fn a_cut_link_is_reported() -> Result<()> {
    let (fabric, [client, server], connection) = start()?;
    fabric.cut(&client, &server);
    connection.send_bytes(b"ping")?;
    fabric.exhaust_retries();
    assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::ConnectionLost);
    Ok(())
}

#[test]
fn a_lack_of_memory_is_reported() -> Result<()> {
    let (_fabric, [client, _server], connection) = start()?;
    client.fail_next(Call::Register, libc::ENOMEM);
    assert_eq!(connection.allocate(1 << 20).unwrap_err().kind(), ErrorKind::OutOfResources);
    client.limit_locked_memory(client.pinned_bytes());
    assert_eq!(connection.allocate(1 << 20).unwrap_err().kind(), ErrorKind::MemoryLock);
    Ok(())
}

trait Transport: io::Read + io::Write + Send {}
impl<T: io::Read + io::Write + Send> Transport for T {}

/// RDMA where both ends have it, and otherwise TCP. The two have separate ports, so a server can use one number.
fn connect(address: SocketAddr) -> io::Result<Box<dyn Transport>> {
    use ErrorKind::{NoDevice, NotListening, TimedOut, Unreachable, Unsupported};
    let no_rdma = [NoDevice, Unsupported, NotListening, Unreachable, TimedOut];
    match Connection::connect(address) {
        Ok(connection) => Ok(Box::new(connection.into_stream())),
        Err(error) if no_rdma.contains(&error.kind()) => {
            eprintln!("using TCP: {error}");
            Ok(Box::new(TcpStream::connect(address)?))
        }
        Err(error) => Err(error.into()),
    }
}

#[test]
fn without_an_adapter_it_uses_tcp() -> io::Result<()> {
    let node = Fabric::new().add(Adapter::connectx());
    node.unplug();
    let _on_the_node = node.enter();
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    connect(listener.local_addr()?)?.write_all(b"ping")?;
    assert_eq!(io::read_to_string(listener.accept()?.0)?, "ping");
    Ok(())
}
