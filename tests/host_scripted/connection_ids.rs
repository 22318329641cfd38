//! Connection ids: the lock of their channel, and the order in which the two go.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use safe_rdma::ErrorKind::{DeviceGone, InvalidInput, NoDevice, TimedOut};
use safe_rdma::cm::{CmEventKind, CmId, EventChannel};
use safe_rdma::*;

use crate::script::*;

/// Long enough for a thread that is not held up to get on.
const BRIEF: Duration = Duration::from_millis(100);

/// Reads an event of a new id on `channel`, and runs `meanwhile` before that is acknowledged.
fn while_an_event_is_read(channel: &EventChannel, meanwhile: impl FnMut()) {
    // Otherwise a read could sleep with the channel locked.
    assert!(rustix::fs::fcntl_getfl(channel).unwrap().contains(rustix::fs::OFlags::NONBLOCK));
    let _id = CmId::new(channel, 0).unwrap();
    connection_event(sys::RDMA_CM_EVENT_TIMEWAIT_EXIT);
    interrupted(Moment::AfterConnectionEvent, meanwhile, || {
        channel.next_event(Duration::ZERO).unwrap().unwrap()
    });
}

/// librdmacm changes ids while it reads an event, and does not lock them.
#[test]
fn no_id_of_a_channel_is_used_while_an_event_is_read() {
    let uses: [fn(&mut CmId); 2] =
        [|id| id.set_key(1), |id| id.move_to(&EventChannel::new().unwrap()).unwrap()];
    for use_id in uses {
        scripted(|| {
            let channel = EventChannel::new().unwrap();
            let mut id = CmId::new(&channel, 0).unwrap();
            let ((start, started), (finish, finished)) = (mpsc::channel(), mpsc::channel());
            let (node, mut was_early) = (device().node, false);
            thread::scope(|scope| {
                scope.spawn(move || {
                    let _entered = node.enter();
                    started.recv().unwrap();
                    use_id(&mut id);
                    finish.send(()).unwrap();
                });
                while_an_event_is_read(&channel, || {
                    start.send(()).unwrap();
                    was_early = finished.recv_timeout(BRIEF).is_ok();
                });
            });
            assert!(!was_early);
        });
    }
}

#[test]
fn no_id_is_made_on_a_channel_while_an_event_is_read() {
    scripted(|| {
        let channel = EventChannel::new().unwrap();
        let (sender, made) = mpsc::channel();
        let mut early = None;
        thread::scope(|scope| {
            while_an_event_is_read(&channel, || {
                scope.spawn(|| sender.send(CmId::new(&channel, 1).unwrap()).unwrap());
                early = made.recv_timeout(BRIEF).ok();
            });
        });
        assert!(early.is_none());
    });
}

/// Both moves line up behind the event, each needing both channels.
#[test]
fn moves_in_opposite_directions_do_not_deadlock() {
    scripted(|| {
        let [left, right] = [(); 2].map(|()| EventChannel::new().unwrap());
        let [mut first, mut second] = [&left, &right].map(|channel| CmId::new(channel, 0).unwrap());
        thread::scope(|scope| {
            let mut moves = [(&mut first, &right), (&mut second, &left)].into_iter();
            while_an_event_is_read(&left, || {
                for (id, channel) in moves.by_ref() {
                    scope.spawn(|| id.move_to(channel).unwrap());
                    thread::sleep(BRIEF);
                }
            });
        });
        assert_eq!([first.channel().as_raw(), second.channel().as_raw()], [right.as_raw(), left.as_raw()]);
    });
}

#[test]
fn an_id_that_has_moved_keeps_its_new_channel_and_does_not_wait_on_it() {
    scripted(|| {
        let mut id = CmId::standalone().unwrap();
        id.move_to(&id.channel().clone()).unwrap();
        id.move_to(&EventChannel::new().unwrap()).unwrap();
        assert_refused(id.wait_established(Duration::ZERO), InvalidInput);
        assert_refused(id.next_request(Duration::ZERO), InvalidInput);
    });
}

#[test]
fn an_id_that_cannot_be_destroyed_keeps_its_channel() {
    let left = with_promised_leaks(|| {
        let id = CmId::standalone().unwrap();
        set("destroy_countdown", 0);
        drop(id);
    });
    assert_eq!(left, 2);
}

/// librdmacm would follow a null pointer.
#[test]
fn a_route_is_not_resolved_without_a_device() {
    scripted(|| assert_refused(CmId::standalone().unwrap().start_resolve_route(BRIEF), NoDevice));
}

/// librdmacm closes its own context only when it lists the devices, and the removal waits for that.
#[test]
fn a_removal_is_remembered_and_lets_librdmacm_close_the_device() {
    scripted(|| {
        let id = CmId::listening(address()).unwrap();
        connection_event(sys::RDMA_CM_EVENT_DEVICE_REMOVAL);
        (0..2).for_each(|_| assert_refused(id.next_request(Duration::ZERO), DeviceGone));
        drop(id);
        assert_eq!(get("device_lists"), 1);
    });
}

/// Until it has moved, a request's id reports on the listener's channel, where its events would be thrown away.
#[test]
fn a_second_thread_on_a_listener_does_not_take_the_events_of_a_request() {
    scripted(|| {
        let listener = CmId::listening(address()).unwrap();
        connection_event(sys::RDMA_CM_EVENT_CONNECT_REQUEST);
        connection_event(sys::RDMA_CM_EVENT_REJECTED);
        let request = thread::scope(|scope| {
            let accept_too = || {
                scope.spawn(|| assert_refused(listener.next_request(Duration::ZERO), TimedOut));
                thread::sleep(BRIEF);
            };
            interrupted(Moment::BeforeEventChannel, accept_too, || {
                listener.next_request(Duration::ZERO).unwrap()
            })
        });
        let event = request.id().channel().next_event(Duration::ZERO).unwrap().unwrap();
        assert!(matches!(event.kind, CmEventKind::Failed(_)));
    });
}

#[test]
fn an_id_that_is_not_bound_has_no_address() {
    scripted(|| {
        let mut id = CmId::standalone().unwrap();
        assert_eq!((id.local_addr(), id.peer_addr()), (None, None));
        assert_refused(id.listen(1), InvalidInput);
    });
}
