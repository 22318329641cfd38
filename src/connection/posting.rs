//! Putting a connection's requests on its queue pair, in the form that its transport needs.

use std::sync::Arc;

use super::engine::{CONFIRMATION, CONTROL, DETACHED};
use crate::error::{Error, ErrorKind, Rejected, Result};
use crate::memory::{
    Arena, ArenaRange, Buffer, Frozen, FrozenRange, ProtectionDomain, ReadWrite, RemoteSlice,
};
use crate::protocol::wire::{HEADER_LEN, Kind, SCRATCH_BYTES, header, read_header};
use crate::queue::{Loan, QueuePair, QueuePairState};
use crate::request::transport::Reliable;
use crate::request::{Bind, Message, Read, Request, Returned, Source};

/// What became of a request. After `Ok` a result will come for it, even if the connection has broken meanwhile.
pub(super) type Posted<B> = Result<Result<()>, Rejected<B>>;

/// What differs from one transport to another.
pub(crate) enum Framing {
    /// A message is posted as it is, with its header, if any, as immediate data.
    Immediate,
    /// On iWARP the header follows the payload.
    ///
    /// A send or a write completes there as soon as TCP has it. So each goes unsignalled, with a read behind it,
    /// which the peer's adapter answers only after it has placed all that came before. The read is not empty,
    /// since a busy Soft-iWARP would answer it with the bytes of an earlier request.
    Iwarp {
        /// Each header that a message can have, to be gathered behind the program's buffer.
        headers: Frozen,
        /// What those reads fill, and what the peer's read.
        scratch: Arena,
        peer_scratch: RemoteSlice,
    },
}

impl Framing {
    /// For an end that returns up to `depth` credits at once.
    pub(crate) fn iwarp(domain: &Arc<ProtectionDomain<'static>>, depth: usize) -> Result<Self> {
        let mut headers = Buffer::with_capacity(domain, (depth + 1) * HEADER_LEN)?;
        (0..=depth).try_for_each(|credits| {
            headers.extend_from_slice(&header(Kind::Message, credits).to_be_bytes())
        })?;
        let (headers, scratch) = (headers.freeze(), Arena::new(domain, SCRATCH_BYTES, ReadWrite)?);
        Ok(Self::Iwarp { headers, scratch, peer_scratch: RemoteSlice::default() })
    }

    /// For our greeting.
    pub(crate) fn scratch(&self) -> Option<RemoteSlice> {
        let Self::Iwarp { scratch, .. } = self else { return None };
        scratch.remote().ok()
    }

    /// Takes in what the peer's greeting says.
    pub(crate) fn greeted(&mut self, scratch: Option<RemoteSlice>) {
        if let (Self::Iwarp { peer_scratch, .. }, Some(scratch)) = (self, scratch) {
            *peer_scratch = scratch;
        }
    }

    /// The bytes that follow the payload of a send with this header.
    #[inline]
    pub(super) fn trailer(&self, header: Option<u32>) -> Option<[u8; HEADER_LEN]> {
        header.filter(|_| matches!(self, Self::Iwarp { .. })).map(u32::to_be_bytes)
    }

    /// The same in registered memory, for a [`Kind::Message`].
    pub(super) fn registered_trailer(&self, header: Option<u32>) -> Option<FrozenRange<'_>> {
        let (Self::Iwarp { headers, .. }, (_, credits)) = (self, read_header(header?)?) else { return None };
        headers.range(credits * HEADER_LEN..(credits + 1) * HEADER_LEN).ok()
    }

    /// A send of `source`, which ends with the [`trailer`](Self::trailer) if there is one.
    #[inline]
    pub(super) fn message<S: Source>(&self, source: S, header: Option<u32>, fenced: bool) -> Message<S> {
        let immediate = header.filter(|_| matches!(self, Self::Immediate));
        let message = immediate.into_iter().fold(Message::new(source), Message::immediate);
        if fenced { message.fenced() } else { message }
    }

    /// [Posts](Self::post) a [`message`](Self::message) that nobody waits for.
    #[inline(always)]
    pub(super) fn post_detached(
        &self,
        pair: &mut QueuePair<'static>,
        loan: Option<&Loan>,
        buffer: Buffer,
        header: Option<u32>,
        fenced: bool,
    ) -> Result<()> {
        match (self, loan, header, fenced) {
            // The usual one is spelt out, so that the compiler knows its form and drops most checks.
            (Self::Immediate, None, Some(header), false) => {
                any_error(post_alone(pair, Message::new(buffer).immediate(header).tag(DETACHED)))
            }
            _ => any_error(self.post(pair, loan, self.message(buffer, header, fenced).tag(DETACHED))),
        }
    }

    /// Whether a send or a write needs a read behind it.
    pub(super) fn confirms(&self) -> bool {
        matches!(self, Self::Iwarp { .. })
    }

    fn confirmation(&self) -> Option<Read<ArenaRange<'_>>> {
        let Self::Iwarp { scratch, peer_scratch, .. } = self else { return None };
        Some(Read::new(scratch.range(..).ok()?, *peer_scratch).tag(CONFIRMATION))
    }

    /// Posts that read by itself.
    pub(super) fn confirm(&self, pair: &mut QueuePair<'static>) -> Result<()> {
        self.confirmation().map_or(Ok(()), |read| Ok(pair.post(read)?))
    }

    /// Posts a request other than a read, so that its completion means that it has arrived. With `loan`, binds
    /// that first.
    pub(super) fn post<R: Request<Reliable>>(
        &self,
        pair: &mut QueuePair<'static>,
        loan: Option<&Loan>,
        request: R,
    ) -> Posted<Returned<R>> {
        let confirms = self.confirms();
        if loan.is_none() && !confirms {
            return post_alone(pair, request);
        }
        let mut batch =
            pair.batch(1 + usize::from(loan.is_some()) + usize::from(confirms)).map_err(Rejected::kept)?;
        if let Some(loan) = loan {
            batch.push(Bind::new(loan).tag(CONTROL)).map_err(|refused| Rejected::kept(refused.into()))?;
        }
        batch.push(request)?;
        let confirmed = self.confirmation().map_or(Ok(()), |read| Ok(batch.push(read)?));
        let posted = confirmed.and_then(|()| batch.submit());
        Ok(posted.map_err(|error| lost_if_stopped(pair, error)))
    }
}

#[inline(always)]
pub(super) fn post_alone<R: Request<Reliable>>(
    pair: &mut QueuePair<'static>,
    request: R,
) -> Posted<Returned<R>> {
    let before = pair.in_flight();
    let Err(rejected) = pair.post(request) else { return Ok(Ok(())) };
    let (error, value) = rejected.into_parts();
    match (lost_if_stopped(pair, error), value) {
        (error, _) if pair.in_flight() > before => Ok(Err(error)),
        (error, Some(value)) => Err(Rejected::new(error, value)),
        (error, None) => Err(Rejected::kept(error)),
    }
}

/// Either error of a request whose buffers nobody wants back.
pub(super) fn any_error<B>(posted: Posted<B>) -> Result<()> {
    posted?
}

/// Some providers refuse requests once the connection has broken, where others flush them.
#[cold]
pub(super) fn lost_if_stopped(pair: &QueuePair<'static>, error: Error) -> Error {
    // After `Broken` it is we who have stopped it.
    let has_stopped =
        || error.kind() != ErrorKind::Broken && pair.state().is_ok_and(|it| it == QueuePairState::ERROR);
    match error.errno() {
        Some(errno) if errno == libc::ENOTCONN || has_stopped() => {
            Error::new(ErrorKind::ConnectionLost, "", "the adapter has stopped the connection")
                .with_errno(Some(errno))
        }
        _ => error,
    }
}
