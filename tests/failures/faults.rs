//! A bad network, a peer that is killed, and children of a process that has memory registered.

use std::io::{self, Read as _, Write as _};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use safe_rdma::*;

use crate::common::*;
use crate::requests::failed;

fn netem(rule: &str) -> Change {
    change(
        &format!("for end in net0 net1; do tc qdisc add dev $end root netem {rule}; done"),
        "for end in net0 net1; do tc qdisc delete dev $end root; done",
    )
}

/// Writes and sends in requests of `piece` bytes, reads in one, and compares every byte.
fn transfer(piece: usize) {
    const LEN: usize = 12_000;
    on_both_paths(|path| {
        let pair = || connected_with(path, |builder, _| builder.mtu(Mtu::new(1024).unwrap()));
        // Reads have their own connection: behind a write or send that was resent, Soft-RoCE can
        // report a read as successful with most of its bytes missing.
        let ((mut a, mut b), (mut reader, source)) = (pair(), pair());
        let (target, mut placed) = (b.holding(&[0; LEN]).expose(WriteOnly).unwrap(), vec![0; LEN]);
        let mut keys = Vec::new();
        for round in 0..8 {
            let [written, sent, read] = [0, 1, 2].map(|kind| pattern(3 * round + kind, LEN));
            let readable = source.holding(&read).expose(ReadOnly).unwrap();
            for (index, (written, sent)) in written.chunks(piece).zip(sent.chunks(piece)).enumerate() {
                let place = target.remote().slice(index * piece..).unwrap();
                b.qp.post_receive(Receive::new(b.empty(piece))).unwrap();
                a.qp.post(Write::new(a.holding(written), place)).unwrap();
                a.qp.post(Message::new(a.holding(sent))).unwrap();
            }
            reader.qp.post(Read::new(reader.empty(LEN), readable.remote())).unwrap();
            for sent in sent.chunks(piece) {
                (0..2).for_each(|_| a.next().check().unwrap());
                assert!(b.next().finish().unwrap()[..] == *sent, "send {round}");
            }
            target.copy_out(0, &mut placed).unwrap();
            assert!(placed == written, "write {round}");
            assert!(reader.next().finish().unwrap()[..] == read, "read {round}");
            // A resent read may still be on its way.
            keys.push(readable);
        }
    });
}

/// How often the two devices have seen a packet out of sequence.
fn out_of_sequence() -> u64 {
    let counters = sh("cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/out_of_seq_request");
    counters.lines().map(|count| count.parse::<u64>().unwrap()).sum()
}

#[test]
fn lost_packets_change_no_byte() {
    let _netem = netem("loss 3%");
    transfer(12_000);
    let statistics = sh("tc -s qdisc show dev net0");
    assert!(statistics.contains("dropped") && !statistics.contains("dropped 0,"), "{statistics}");
}

#[test]
fn reordered_packets_change_no_byte() {
    let (_netem, before) = (netem("delay 3ms reorder 5%"), out_of_sequence());
    // One packet each: Soft-RoCE on Linux 6.1 sometimes fails a reordered send of several with status 9.
    transfer(1000);
    assert!(out_of_sequence() > before, "nothing was reordered");
}

#[test]
fn a_short_outage_loses_nothing() {
    let (mut a, mut b) =
        connected_with(PostingPath::Extended, |builder, _| builder.ack_timeout(Duration::from_secs(1)));
    let (bytes, outage) = (pattern(4, 20_000), netem("loss 100%"));
    b.qp.post_receive(Receive::new(b.empty(bytes.len()))).unwrap();
    a.qp.post(Message::new(a.holding(&bytes))).unwrap();
    assert_eq!(b.qp.wait(Duration::from_millis(100)).unwrap_err().kind(), ErrorKind::TimedOut);
    drop(outage);
    a.next().check().unwrap();
    assert!(b.next().finish().unwrap()[..] == bytes);
}

/// Connects a queue pair on `device` to the one at the other end of `socket`.
fn meet(device: &str, socket: &mut UnixStream) -> End {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (domain, mut theirs) = (domain(device), [0; Endpoint::ENCODED_LEN]);
    let qp = QueuePair::builder(&domain).build().unwrap();
    socket.write_all(&qp.endpoint().unwrap().to_bytes()).unwrap();
    socket.read_exact(&mut theirs).unwrap();
    End { qp: qp.connect(&Endpoint::from_bytes(&theirs).unwrap()).unwrap(), domain }
}

#[test]
fn a_killed_peer_fails_the_stream_and_every_buffer_comes_back() {
    if is_child() {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
        let end = meet("rxe1", &mut socket);
        let exposed = end.holding(&[0; 4096]).expose(WriteOnly).unwrap();
        socket.write_all(&exposed.remote().to_bytes()).unwrap();
        panic!("the peer was not killed: {:?}", socket.read(&mut [0]));
    }
    let (mut socket, theirs) = UnixStream::pair().unwrap();
    let mut peer = this_test("exec").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
    let (mut a, mut remote) = (meet("rxe0", &mut socket), [0; RemoteSlice::ENCODED_LEN]);
    socket.read_exact(&mut remote).unwrap();
    let (remote, pool) =
        (RemoteSlice::from_bytes(&remote).unwrap(), BufferPool::new(&a.domain, 8, 4096).unwrap());
    let mut succeeded = 0;
    let first = loop {
        while let Some(mut buffer) = pool.try_take() {
            buffer.resize(4096, 7).unwrap();
            a.qp.post(Write::new(buffer, remote)).unwrap();
        }
        match a.next() {
            done if done.outcome().is_done() => succeeded += 1,
            done => break done,
        }
        if succeeded == 20 {
            peer.kill().unwrap();
        }
    };
    assert!(succeeded >= 20, "{first:?}");
    assert_eq!(peer.wait().unwrap().signal(), Some(libc::SIGKILL));
    // The kernel takes the dead peer's keys and its queue pair away one after the other.
    let status = a.qp.first_failure().unwrap();
    assert!(matches!(status, Status::RETRY_EXCEEDED | Status::REMOTE_ACCESS), "{first:?}");
    failed(&first, status, &["an RDMA write"]);
    drop(first);
    (0..7).for_each(|_| failed(&a.next(), status, &["flushed after another request failed"]));
    assert_eq!(pool.available(), 8);
}

/// Has bytes move both ways through memory that was registered before `between` ran.
fn memory_stays_registered_across<T>(between: impl FnOnce(&[u8]) -> T) -> T {
    let (mut a, mut b) = connected(PostingPath::Extended);
    let (old, new) = (pattern(5, 20_000), pattern(6, 20_000));
    let mut source = MemoryRegion::from_owner(&a.domain, old.clone()).unwrap().into_buffer();
    let mut sink = b.holding(&old);
    let kept = between(&source);
    // If these writes got copies of the pages, the adapter would go on using the old ones.
    source.copy_from_slice(&new);
    sink.fill(0);
    b.qp.post_receive(Receive::new(sink)).unwrap();
    a.qp.post(Message::new(source)).unwrap();
    assert!(b.next().finish().unwrap()[..] == new);
    kept
}

#[test]
fn a_forked_child_takes_no_page_from_the_parent() {
    let (mut ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.set_read_timeout(Some(PATIENCE)).unwrap();
    let child = memory_stays_registered_across(|registered| {
        let before = registered.to_vec();
        // SAFETY: the child only reads a socket and memory, and exits without running destructors.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::_exit(i32::from(theirs.read_exact(&mut [0]).is_err() || registered != before));
            }
            child
        }
    });
    ours.write_all(b"!").unwrap();
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert!(child > 0 && unsafe { libc::waitpid(child, &mut status, 0) } == child);
    assert_eq!(status, 0, "the child's copy changed");
}

#[test]
fn a_spawned_program_inherits_nothing() {
    let descriptors = memory_stays_registered_across(|_| sh("ls -l /proc/self/fd/"));
    assert!(descriptors.contains("pipe:") && !descriptors.contains("infiniband"), "{descriptors}");
}
