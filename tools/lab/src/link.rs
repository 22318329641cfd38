//! The one stream from guest to host, over a virtio serial port. A frame is a kind (one byte), a
//! length (two bytes, little-endian) and that many bytes.

use std::io::{self, Read, Write};
use std::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The guest is up, and the program is about to start.
    Started,
    Stdout,
    Stderr,
    /// The program has ended; the frame holds its status.
    Ended,
    /// A piece of the tar archive of the outputs.
    Outputs,
    /// Nothing follows.
    Done,
}

const KINDS: [Kind; 6] = [Kind::Started, Kind::Stdout, Kind::Stderr, Kind::Ended, Kind::Outputs, Kind::Done];

/// The most that a frame carries: with its header, what the port's driver takes in one write.
pub const MAX_PAYLOAD: usize = 32 * 1024 - 3;

/// Sends each write as one frame of its kind.
#[derive(Debug)]
pub struct Sender<'a, W>(pub &'a Mutex<W>, pub Kind);

impl<W: Write> Write for Sender<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(MAX_PAYLOAD);
        let frame = [&[self.1 as u8][..], &(length as u16).to_le_bytes(), &bytes[..length]].concat();
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).write_all(&frame)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn receive(link: &mut impl Read) -> io::Result<(Kind, Vec<u8>)> {
    let mut header = [0; 3];
    link.read_exact(&mut header)?;
    let kind = KINDS.into_iter().find(|&kind| kind as u8 == header[0]).ok_or(io::ErrorKind::InvalidData)?;
    let mut payload = vec![0; u16::from_le_bytes([header[1], header[2]]).into()];
    link.read_exact(&mut payload)?;
    Ok((kind, payload))
}
