//! One connection of a server: its requests, from their frames to their answers.

use std::collections::{HashMap, VecDeque};
use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Buf;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};

use super::frame::{Head, Kind, Peer, malformed};
use super::request::Borrowed;
use super::server::{Rules, unless};
use super::shortage::Shortage;
use super::{Failure, Request};
use crate::connection::{Link, Received, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::host::printable;
use crate::tokio::Connection;

const ANSWER: &str = "answer a call";
const PANICKED: &str = "the handler panicked";
/// How often within its timeout a connection is found idle before it is closed.
const IDLE_LOOKS: u32 = 4;

pub(super) struct Serving<H> {
    connection: Connection,
    handler: H,
    rules: Arc<Rules>,
    /// Requests that have not started, oldest first.
    waiting: VecDeque<Request>,
    /// Each gives its request's id, and whether it is ordered.
    running: JoinSet<Result<(u64, bool)>>,
    cancellers: HashMap<u64, oneshot::Sender<()>>,
    /// Whether an ordered request is running.
    is_held: bool,
    is_stopping: bool,
    /// Whether no frame can be taken until a request gives its pinned buffer back.
    lacks_memory: bool,
    /// How many looks in a row have found no request.
    idle_looks: u32,
}

enum Event {
    Frame(Result<Received>),
    Answered(Result<(u64, bool)>),
    Look,
    Stop,
}

/// How a request ended.
enum Outcome<B> {
    Reply(B),
    Failed(Kind, String),
}

impl<H, F, B> Serving<H>
where
    H: FnMut(Request) -> F,
    F: Future<Output = Result<B, Failure>> + Send + 'static,
    B: AsRef<[u8]> + Send + 'static,
{
    pub(super) fn new(connection: Connection, handler: H, rules: Arc<Rules>) -> Self {
        let (waiting, running, cancellers) = Default::default();
        Self {
            connection,
            handler,
            rules,
            waiting,
            running,
            cancellers,
            is_held: false,
            is_stopping: false,
            lacks_memory: false,
            idle_looks: 0,
        }
    }

    /// Serves until the client leaves or misbehaves, or the sender of `stop` is dropped and all is answered.
    pub(super) async fn run(mut self, stop: watch::Receiver<()>) -> Result<()> {
        match self.serve(stop).await {
            Ok(()) => self.connection.close().await.or(Ok(())),
            Err(error) => {
                // A request to a silent client would otherwise keep its buffer while the close lingers.
                self.connection.abort();
                if error.kind() == ErrorKind::Closed { Ok(()) } else { Err(error) }
            }
        }
    }

    async fn serve(&mut self, mut stop: watch::Receiver<()>) -> Result<()> {
        let pause = self.rules.idle_timeout.map(|limit| limit / IDLE_LOOKS);
        let (mut stopped, mut look) = (pin!(stop.changed()), pin!(pause.map(sleep)));
        loop {
            match self.next_event(stopped.as_mut(), look.as_mut().as_pin_mut()).await {
                Event::Frame(Err(error))
                    if error.kind() == ErrorKind::MemoryLock && !self.running.is_empty() =>
                {
                    self.lacks_memory = true;
                }
                Event::Frame(frame) => self.take(frame?).await?,
                Event::Answered(answered) => {
                    let (id, is_ordered) = answered?;
                    self.cancellers.remove(&id);
                    self.lacks_memory = false;
                    (self.is_held, self.idle_looks) = (self.is_held && !is_ordered, 0);
                }
                Event::Look => {
                    self.idle_looks += u32::from(self.running.is_empty());
                    self.is_stopping |= self.idle_looks > IDLE_LOOKS;
                    look.set(pause.map(sleep));
                }
                Event::Stop => self.is_stopping = true,
            }
            while let Some(request) = self.next_request() {
                match self.is_stopping {
                    true => self.refuse(request, "the server is closing the connection").await?,
                    false => self.start(request)?,
                }
            }
            if self.is_stopping && self.running.is_empty() && self.connection.stats().unread_messages == 0 {
                return Ok(());
            }
        }
    }

    async fn next_event(
        &mut self,
        mut stopped: Pin<&mut impl Future>,
        mut look: Option<Pin<&mut Sleep>>,
    ) -> Event {
        // A client that keeps to the room can always be heard. Any other is held back by its credits.
        let takes_frames = !self.lacks_memory && self.running.len() + self.waiting.len() <= self.rules.room();
        let (mut frame, mut end) = (pin!(self.connection.receive()), pin!(self.connection.closed()));
        poll_fn(|context| {
            if !self.is_stopping && stopped.as_mut().poll(context).is_ready() {
                return Poll::Ready(Event::Stop);
            }
            if !self.running.is_empty()
                && let Poll::Ready(Some(joined)) = self.running.poll_join_next(context)
            {
                let panicked =
                    |_| Err(Error::new(ErrorKind::Other, ANSWER, "a function of the service panicked"));
                return Poll::Ready(Event::Answered(joined.unwrap_or_else(panicked)));
            }
            if look.as_mut().is_some_and(|look| look.as_mut().poll(context).is_ready()) {
                return Poll::Ready(Event::Look);
            }
            match takes_frames {
                true => frame.as_mut().poll(context).map(Event::Frame),
                false => end.as_mut().poll(context).map(|error| Event::Frame(Err(error))),
            }
        })
        .await
    }

    async fn take(&mut self, frame: Received) -> Result<()> {
        let ((kind, id, head_len), loan) = (Head::read(&frame)?, frame.loan());
        match kind {
            Kind::Body => {
                let (link, mut body) = (Arc::clone(self.connection.link()), frame.into_buffer());
                body.advance(head_len);
                let loan = loan.map(|remote| Arc::new(Borrowed { remote, is_over: false.into() }));
                self.waiting.push_back(Request { link, id, body, loan });
                self.idle_looks = 0;
            }
            // A cancellation can cross its reply, and then finds nothing.
            Kind::Cancel if loan.is_none() => {
                let waiting = self.waiting.iter().position(|request| request.id == id);
                if let Some(request) = waiting.and_then(|index| self.waiting.remove(index)) {
                    return self.refuse(request, "it was cancelled").await;
                }
                self.cancellers.remove(&id).into_iter().for_each(|canceller| _ = canceller.send(()));
            }
            _ => return Err(malformed("a frame that only a server can send, or a cancellation with a loan")),
        }
        Ok(())
    }

    fn next_request(&mut self) -> Option<Request> {
        let can_go = self.is_stopping || !self.is_held && self.running.len() < self.rules.max_requests;
        if can_go { self.waiting.pop_front() } else { None }
    }

    async fn refuse(&mut self, request: Request, why: &str) -> Result<()> {
        let Request { link, id, loan, .. } = request;
        Answer { link, rules: Arc::clone(&self.rules), id, loan }
            .send(Outcome::<B>::Failed(Kind::NotRun, why.into()))
            .await
    }

    /// Runs the handler until it first waits. Most short calls are answered by then, and need no task.
    fn start(&mut self, request: Request) -> Result<()> {
        let (id, loan) = (request.id, request.loan.clone());
        let is_ordered = self.rules.in_order.as_ref().is_some_and(|is_ordered| is_ordered(&request));
        let mut handling =
            Handling(catch_unwind(AssertUnwindSafe(|| Box::pin((self.handler)(request)))).ok());
        // If it waits, its task polls it again at once, with a waker that works.
        let first = handling.poll(&mut Context::from_waker(Waker::noop()));
        let link = self.connection.link();
        if let Poll::Ready(Outcome::Reply(body)) = &first {
            let (head, settled) = (Head::new(Kind::Body, id), loan.as_deref().map(Borrowed::end));
            let parts = [head.bytes(), body.as_ref()];
            match fits(link, parts).then(|| link.try_send_parts(parts, settled)).flatten() {
                Some(Err(error)) if error.kind() == ErrorKind::MemoryLock => {}
                Some(sent) => return sent,
                None => {}
            }
        }
        let answer = Answer { link: Arc::clone(link), rules: Arc::clone(&self.rules), id, loan };
        let (canceller, cancelled) = oneshot::channel();
        self.cancellers.insert(id, canceller);
        self.is_held = is_ordered;
        self.running.spawn(async move {
            let outcome = match first {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => handling.finish(cancelled).await,
            };
            answer.send(outcome).await.map(|()| (id, is_ordered))
        });
        Ok(())
    }
}

/// A handler's future, whose panics go no further. `None` once it has ended.
struct Handling<F>(Option<Pin<Box<F>>>);

impl<F: Future<Output = Result<B, Failure>>, B> Handling<F> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome<B>> {
        let poll = |future: &mut Pin<Box<F>>| {
            catch_unwind(AssertUnwindSafe(|| {
                future.as_mut().poll(context).map_err(|error| error.to_string())
            }))
            .ok()
        };
        let result =
            ready!(self.0.as_mut().and_then(poll).unwrap_or_else(|| Poll::Ready(Err(PANICKED.into()))));
        self.end();
        Poll::Ready(result.map_or_else(|text| Outcome::Failed(Kind::Failed, text), Outcome::Reply))
    }

    async fn finish(mut self, cancelled: oneshot::Receiver<()>) -> Outcome<B> {
        // The sender is merely dropped if a later request has the same id.
        let cancelled = pin!(async {
            if cancelled.await.is_err() {
                pending().await
            }
        });
        let outcome = unless(cancelled, poll_fn(|context| self.poll(context))).await;
        self.end();
        outcome.unwrap_or_else(|| Outcome::Failed(Kind::Failed, "it was cancelled".into()))
    }

    fn end(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| self.0 = None));
    }
}

/// What the answer to one request needs.
struct Answer {
    link: Arc<Link>,
    rules: Arc<Rules>,
    id: u64,
    loan: Option<Arc<Borrowed>>,
}

impl Answer {
    /// An error from here ends the connection.
    async fn send<B: AsRef<[u8]>>(self, outcome: Outcome<B>) -> Result<()> {
        let most = self.link.peer_message_size.saturating_sub(Head::new(Kind::Body, self.id).bytes().len());
        let (kind, text) = match outcome {
            Outcome::Reply(body) if body.as_ref().len() <= most => {
                return self.frame(Kind::Body, body.as_ref()).await;
            }
            Outcome::Reply(body) => {
                let len = body.as_ref().len();
                (
                    Kind::Failed,
                    format!("the reply has {len} bytes, and this client's `message_size` leaves {most}"),
                )
            }
            Outcome::Failed(kind, text) => (kind, text),
        };
        match &self.rules.failure_body {
            _ if Peer::of(self.link.peer_announcement).knows_all_kinds => {
                self.frame(kind, &text.as_bytes()[..text.len().min(most)]).await
            }
            Some(encode) => self.frame(Kind::Body, &encode(&text)).await,
            None => Err(Error::new(ErrorKind::RequestFailed, ANSWER, printable(&text))
                .with_help("this client knows no frame for a failure: give the server a `failure_body`")),
        }
    }

    async fn frame(&self, kind: Kind, body: &[u8]) -> Result<()> {
        let (head, settled) = (Head::new(kind, self.id), self.loan.as_deref().map(Borrowed::end));
        let sent = async {
            let mut shortage = Shortage::default();
            loop {
                match self.link.send_parts(Timeout::NONE, [head.bytes(), body], settled, || ()).await {
                    Err(error) if shortage.may_pass(&error).await => {}
                    outcome => return outcome,
                }
            }
        };
        let gave_up =
            |_| Error::new(ErrorKind::TimedOut, ANSWER, "the client has stopped reading its replies");
        timeout(self.rules.reply_timeout, sent).await.map_err(gave_up)?
    }
}

fn fits(link: &Link, [head, body]: [&[u8]; 2]) -> bool {
    head.len() + body.len() <= link.peer_message_size
}
