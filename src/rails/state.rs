//! What one end knows of its rails. Nothing here waits, or touches a connection.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;

use super::mail::Mail;
use super::wire::{Frame, Status};
use crate::error::{Error, ErrorKind};
use crate::memory::ProtectionDomain;
use crate::protocol::closed;
use crate::tokio::Connection;

/// One rail at one moment, and its totals.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RailStats {
    /// The name of this end's device.
    pub device: String,
    /// This end's address, when it last connected.
    pub local_addr: SocketAddr,
    /// The peer's.
    pub peer_addr: SocketAddr,
    /// Whether it is in use. A silent death shows only once it has been noticed.
    pub is_up: bool,
    /// How often it has died.
    pub deaths: u64,
    /// Why it last died, or since then could not be reconnected.
    pub last_error: Option<Error>,
    /// The bytes that this end is known to have written over it.
    pub bytes_written: u64,
    /// The same for reads.
    pub bytes_read: u64,
    /// The bytes that it had in flight when it died.
    pub bytes_interrupted: u64,
}

/// A rail that has connected at least once. Each try to connect it has an *epoch*, a number that grows.
pub(super) struct Rail {
    /// It never changes, so that keys stay good.
    pub(super) domain: Arc<ProtectionDomain<'static>>,
    /// That of `connection`, or of the last one.
    pub(super) epoch: u32,
    pub(super) connection: Option<Connection>,
    /// What `connection` has carried.
    carried: Carried,
    pub(super) stats: RailStats,
}

/// The messages below a number, and a version of the status.
#[derive(Clone, Copy, Default)]
pub(super) struct Carried {
    messages: u64,
    status: u64,
}

pub(super) struct State {
    pub(super) rails: Vec<Option<Rail>>,
    /// For each rail, the epoch up to which this end has destroyed its queue pairs.
    destroyed: Vec<u32>,
    /// The same for the peer, as far as it has said.
    peer_destroyed: Vec<u32>,
    pub(super) mail: Mail,
    /// That the peer takes on every rail.
    pub(super) longest_frame: usize,
    status_version: u64,
    /// Why it is over.
    pub(super) end: Option<Error>,
}

impl State {
    pub(super) fn new(rails: usize) -> Self {
        Self {
            rails: (0..rails).map(|_| None).collect(),
            destroyed: vec![0; rails],
            peer_destroyed: vec![0; rails],
            mail: Mail::default(),
            longest_frame: usize::MAX,
            status_version: 1,
            end: None,
        }
    }

    pub(super) fn joined(&self) -> impl Iterator<Item = &Rail> {
        self.rails.iter().flatten()
    }

    /// The connection of rail `index` and its epoch, if it is up.
    pub(super) fn connection(&self, index: usize) -> Option<(&Connection, u32)> {
        let rail = self.rails[index].as_ref()?;
        Some((rail.connection.as_ref()?, rail.epoch))
    }

    /// Whether a connection with this epoch is newer than any that either end has had or given up.
    pub(super) fn is_new(&self, index: usize, epoch: u32) -> bool {
        let had = self.rails[index].as_ref().map_or(0, |rail| rail.epoch);
        self.end.is_none() && epoch > had.max(self.destroyed[index]).max(self.peer_destroyed[index])
    }

    /// Puts rail `index` to use, if it is down and the epoch [is new](Self::is_new).
    pub(super) fn bring_up(&mut self, index: usize, epoch: u32, connection: &Connection) -> bool {
        if !self.is_new(index, epoch) || self.connection(index).is_some() {
            return false;
        }
        let (local_addr, peer_addr, domain) =
            (connection.local_addr(), connection.peer_addr(), Arc::clone(connection.domain()));
        let stats = match self.rails[index].take() {
            Some(rail) => RailStats { local_addr, peer_addr, is_up: true, ..rail.stats },
            None => RailStats {
                device: domain.context().name().into(),
                local_addr,
                peer_addr,
                is_up: true,
                deaths: 0,
                last_error: None,
                bytes_written: 0,
                bytes_read: 0,
                bytes_interrupted: 0,
            },
        };
        self.longest_frame = self.longest_frame.min(connection.max_message_size());
        let (connection, carried) = (Some(connection.clone()), Carried::default());
        self.rails[index] = Some(Rail { domain, epoch, connection, carried, stats });
        true
    }

    /// This end has no queue pair of rail `index` up to `epoch`, because of `error`. Returns the connection that it had.
    pub(super) fn note_destroyed(&mut self, index: usize, epoch: u32, error: &Error) -> Option<Connection> {
        self.destroyed[index] = self.destroyed[index].max(epoch);
        self.renew_status();
        let rail = self.rails[index].as_mut().filter(|rail| rail.epoch <= epoch)?;
        let connection = rail.connection.take();
        rail.stats.is_up = false;
        if self.end.is_none() && !self.mail.peer_has_ended && (connection.is_some() || rail.epoch < epoch) {
            rail.stats.deaths += u64::from(connection.is_some());
            rail.stats.last_error = Some(error.clone());
        }
        connection
    }

    /// Takes in the peer's word on its queue pairs. Returns the connections that have lost their other end.
    pub(super) fn note_peer_destroyed(&mut self, status: &Status) -> Vec<Connection> {
        let mut orphans = Vec::new();
        for index in 0..self.rails.len() {
            self.peer_destroyed[index] = self.peer_destroyed[index].max(status.destroyed[index]);
            let orphan = self.connection(index).filter(|&(_, epoch)| self.peer_has_destroyed(index, epoch));
            orphans.extend(orphan.map(|(connection, _)| connection.clone()));
        }
        orphans
    }

    pub(super) fn peer_has_destroyed(&self, index: usize, epoch: u32) -> bool {
        self.peer_destroyed[index] >= epoch
    }

    /// Whether nothing that was sent on rail `index` in `epoch` can land any more, at either end.
    pub(super) fn is_buried(&self, index: usize, epoch: u32) -> bool {
        self.destroyed[index] >= epoch && self.peer_has_destroyed(index, epoch)
    }

    /// Has every rail carry a fresh status.
    pub(super) fn renew_status(&mut self) {
        self.status_version += 1;
    }

    /// The next frame for the connection of rail `index` in `epoch`, and what that has carried afterwards.
    pub(super) fn due(&self, index: usize, epoch: u32) -> Option<(Bytes, Carried)> {
        // After the end nothing is due: a status could then name a queue pair that is still being closed.
        let carried =
            self.rails[index].as_ref().filter(|rail| rail.epoch == epoch && self.end.is_none())?.carried;
        if carried.status < self.status_version {
            let mut status =
                Status { arrived: self.mail.arrived, taken: self.mail.taken, ..Status::default() };
            status.destroyed[..self.destroyed.len()].copy_from_slice(&self.destroyed);
            return Some((
                Frame::Status(status).encode(),
                Carried { status: self.status_version, ..carried },
            ));
        }
        let (frame, number) = self.mail.due(carried.messages)?;
        Some((frame, Carried { messages: number + 1, ..carried }))
    }

    /// A frame that was [`due`](Self::due) has been sent. Two callers may have sent the same one, which does no harm.
    pub(super) fn note_carried(&mut self, index: usize, epoch: u32, Carried { messages, status }: Carried) {
        if let Some(Rail { carried, .. }) = self.rails[index].as_mut().filter(|rail| rail.epoch == epoch) {
            *carried =
                Carried { messages: carried.messages.max(messages), status: carried.status.max(status) };
        }
    }

    /// Why nothing more can be sent, if that is so.
    pub(super) fn refusal(&self) -> Option<Error> {
        let closer = [(self.mail.peer_has_ended, "the peer"), (self.mail.has_sent_end, "this end")];
        self.end.clone().or_else(|| closer.into_iter().find(|(has, _)| *has).map(|(_, who)| closed(who)))
    }

    /// The reason to end, if no rail is up since one died of `error`.
    pub(super) fn without_rails(&self, error: &Error) -> Option<Error> {
        if self.joined().any(|rail| rail.connection.is_some()) {
            return None;
        }
        if self.mail.peer_has_ended {
            return Some(closed("the peer"));
        }
        let error = Error::new(
            ErrorKind::ConnectionLost,
            "",
            format!("every rail has died, the last since {}", error.reason()),
        );
        Some(error.with_help("`Rails::stats` has each rail's reason"))
    }
}
