//! One call, from its body to its reply.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::frame::{Head, Kind};
use super::{CallError, Client, Session};
use crate::connection::Timeout;
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::host::printable;
use crate::memory::{Access, Buffer, FrozenRange, Lent};

pub(super) const CALL: &str = "complete a call";
/// How many connections a call may find over before it is on one.
const MOST_SESSIONS: usize = 3;

/// A call that has not been sent. `A` is what it lends.
#[must_use = "nothing happens until `send` is awaited"]
pub struct Call<'a, A = ()> {
    target: Target<'a>,
    id: u64,
    body: &'a [u8],
    timeout: Option<Duration>,
    attachment: A,
}

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Client(&'a Client),
    Session(&'a Session),
}

/// The body of a reply, in the buffer that it arrived in. It is a byte slice. That buffer is pinned, so copy
/// what you keep for long.
#[derive(Debug)]
pub struct Reply(Buffer);

/// What a [`Call`] lends: nothing, a [buffer](Call::lend) or [shared bytes](Call::lend_shared). It is sealed.
pub trait Attachment: sealed::Attachment {
    /// What [`send`](Call::send) gives: the [`Reply`], and with it a buffer that was lent.
    type Output;
    #[doc(hidden)]
    fn output(reply: Reply, buffer: Option<Buffer>) -> Self::Output;
}

/// The buffer that a [`Call`] lends.
pub struct LentBuffer(sealed::Loan);

mod sealed {
    /// Bytes to lend, if any, and whether they are a buffer that comes back.
    #[allow(missing_debug_implementations, reason = "no program can name it")]
    pub struct Loan(pub(super) Option<super::Lent>, pub(super) bool);

    pub trait Attachment {
        fn into_loan(self) -> Loan;
    }
}

impl sealed::Attachment for () {
    #[inline]
    fn into_loan(self) -> sealed::Loan {
        sealed::Loan(None, false)
    }
}

impl Attachment for () {
    type Output = Reply;

    #[inline]
    fn output(reply: Reply, _: Option<Buffer>) -> Reply {
        reply
    }
}

impl sealed::Attachment for FrozenRange<'_> {
    fn into_loan(self) -> sealed::Loan {
        sealed::Loan(Some(Lent::shared(self)), false)
    }
}

impl Attachment for FrozenRange<'_> {
    type Output = Reply;

    fn output(reply: Reply, _: Option<Buffer>) -> Reply {
        reply
    }
}

impl sealed::Attachment for LentBuffer {
    fn into_loan(self) -> sealed::Loan {
        self.0
    }
}

impl Attachment for LentBuffer {
    type Output = (Reply, Buffer);

    fn output(reply: Reply, buffer: Option<Buffer>) -> (Reply, Buffer) {
        (reply, buffer.expect("a call succeeds only once its loan is back"))
    }
}

impl<'a> Call<'a> {
    pub(super) fn new(target: Target<'a>, ids: &AtomicU64, body: &'a [u8]) -> Self {
        Self { target, id: ids.fetch_add(1, Relaxed), body, timeout: None, attachment: () }
    }

    /// Lends the `len` bytes of `buffer` until the reply: [`ReadOnly`](crate::ReadOnly) for the handler to pull them, and
    /// [`WriteOnly`](crate::WriteOnly) to push into them. It must be registered with the client's [domain](Client::domain).
    ///
    /// The buffer comes back with the same length, so the reply must say how much was pushed. A handler that goes against
    /// `access` ends the connection, with all its calls.
    pub fn lend(self, buffer: Buffer, access: impl Access) -> Call<'a, LentBuffer> {
        self.with(LentBuffer(sealed::Loan(Some(Lent::owned(buffer, access)), true)))
    }

    /// Lends `source` for the handler to pull. Calls to any number of servers can have the same bytes at once.
    pub fn lend_shared(self, source: FrozenRange<'_>) -> Call<'a, FrozenRange<'_>> {
        self.with(source)
    }

    fn with<A>(self, attachment: A) -> Call<'a, A> {
        Call { target: self.target, id: self.id, body: self.body, timeout: self.timeout, attachment }
    }
}

impl<A: Attachment> Call<'_, A> {
    /// The number that the handler finds in [`Request::id`](super::Request::id). No other call of this client has it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Gives up after `limit`, which includes connecting again and waiting for room. By default there is none.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Sends the call, and waits for its reply. Dropping the future cancels it.
    ///
    /// # Errors
    /// If the body is too long or the loan cannot be made, and those in [the module's table](super).
    pub async fn send(self) -> Result<A::Output, CallError> {
        let sealed::Loan(lent, gives_buffer) = self.attachment.into_loan();
        let mut progress = Progress { id: self.id, body: self.body, lent, may_have_run: false };
        let outcome = match self.timeout {
            None => progress.run(self.target).await,
            Some(limit) => {
                let outcome = tokio::time::timeout(limit, progress.run(self.target)).await;
                outcome.unwrap_or_else(|_| Err(timed_out(limit, progress.may_have_run)))
            }
        };
        let buffer = progress.lent.filter(|_| gives_buffer).map(Lent::into_buffer);
        match outcome {
            Ok(body) => Ok(A::output(Reply(body), buffer)),
            Err(error) => Err(CallError { error, may_have_run: progress.may_have_run, buffer }),
        }
    }
}

/// What is left of a call if its time runs out.
struct Progress<'a> {
    id: u64,
    body: &'a [u8],
    /// `None` while the server has it.
    lent: Option<Lent>,
    may_have_run: bool,
}

impl Progress<'_> {
    async fn run(&mut self, target: Target<'_>) -> Result<Buffer> {
        let mut sessions_left = if let Target::Client(_) = target { MOST_SESSIONS } else { 1 };
        loop {
            let current;
            let session = match target {
                Target::Session(session) => session,
                Target::Client(client) => {
                    current = client.session().await?;
                    &current
                }
            };
            let (mut is_sent, lends) = (false, self.lent.is_some());
            let outcome = self.run_on(session, &mut is_sent).await;
            sessions_left -= 1;
            // One that never left this host goes on the next connection. That is no repeat.
            if is_sent || self.lent.is_some() != lends || sessions_left == 0 || !session.has_ended() {
                return outcome;
            }
        }
    }

    async fn run_on(&mut self, session: &Session, is_sent: &mut bool) -> Result<Buffer> {
        let (calls, head) = (&*session.calls, Head::new(Kind::Body, self.id));
        let (link, parts) = (calls.connection.link(), [head.bytes(), self.body]);
        let most = link.peer_message_size.saturating_sub(parts[0].len());
        if self.body.len() > most {
            return Err(too_long(self.body.len(), most));
        }
        let mut entry = calls.enter(self.id).await?;
        let posted = || (entry.is_sent, *is_sent, self.may_have_run) = (true, true, true);
        let sent = match self.lent.is_some() {
            false => link.send_parts(Timeout::NONE, parts, None, posted).await.map(|()| None),
            true => link.lend_from(Timeout::NONE, &mut self.lent, parts, posted).await.map(Some),
        };
        let loan = sent.inspect_err(|_| {
            // Replies may still be unread, so the other calls are ended by the task that takes them.
            if calls.connection.link().engine().is_over() {
                calls.has_ended.store(true, Relaxed);
            }
        })?;
        let answer = poll_fn(|context| entry.poll_answer(context)).await;
        let returned = match loan {
            None => Ok(()),
            Some(loan) => self.keep(link.reclaim_any(Timeout::NONE, loan, answer.is_err()).await),
        };
        match answer? {
            (Kind::Body, body) => returned.map(|()| body),
            (kind, text) => {
                self.may_have_run = kind != Kind::NotRun;
                Err(failed(kind, &text))
            }
        }
    }

    fn keep(&mut self, outcome: Result<Lent, Rejected<Lent>>) -> Result<()> {
        let result;
        (result, self.lent) = match outcome.map_err(Rejected::into_parts) {
            Ok(lent) => (Ok(()), Some(lent)),
            Err((error, lent)) => (Err(error), lent),
        };
        result
    }
}

#[cold]
fn too_long(len: usize, most: usize) -> Error {
    Error::too_large(CALL, "its body's length", len as u64, most as u64)
        .with_help("lend the bytes, or raise `Options::message_size` on the server")
}

#[cold]
fn timed_out(limit: Duration, is_sent: bool) -> Error {
    let state =
        if is_sent { "the server has not answered" } else { "it still waits for a connection or for room" };
    Error::new(ErrorKind::TimedOut, CALL, format!("{limit:?} have passed, and {state}"))
}

#[cold]
fn failed(kind: Kind, text: &[u8]) -> Error {
    let text = printable(&String::from_utf8_lossy(text));
    match kind {
        Kind::NotRun => Error::new(ErrorKind::Closed, CALL, text),
        _ => Error::new(ErrorKind::RequestFailed, CALL, text),
    }
}

impl Reply {
    /// The buffer, which holds the body.
    pub fn into_buffer(self) -> Buffer {
        self.0
    }
}

impl Deref for Reply {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<A> fmt::Debug for Call<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("id", &self.id).field("len", &self.body.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for LentBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LentBuffer").finish_non_exhaustive()
    }
}
