//! Moves bytes between the protocol and a non-blocking socket, through TLS where it is on.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::TcpStream,
    time::Instant,
};

use rmq_protocol::Connection as Protocol;
use rustls::ClientConnection;

use super::tls;
use crate::Error;

const READ_SIZE: usize = 64 << 10;

pub(super) struct Wire {
    tls: Option<Box<ClientConnection>>,
    buffer: Box<[u8]>,
}

impl Wire {
    pub fn new(tls: Option<ClientConnection>) -> Self {
        Self { tls: tls.map(Box::new), buffer: vec![0; READ_SIZE].into() }
    }

    /// Reads once. True if the socket may hold more.
    pub fn read(&mut self, mut socket: &TcpStream, protocol: &mut Protocol) -> Result<bool, Error> {
        let count = match unless_busy(socket.read(&mut self.buffer))? {
            None => return Ok(false),
            Some(0) => return Err(Error::ConnectionLost("the peer closed the socket".into())),
            Some(count) => count,
        };
        let (mut received, now) = (&self.buffer[..count], Instant::now());
        let Some(tls) = &mut self.tls else {
            protocol.handle_input(received, now);
            return Ok(count == READ_SIZE);
        };
        let mut plain = [0; 4096];
        while !received.is_empty() && tls.read_tls(&mut received).map_err(lost)? > 0 {
            tls.process_new_packets().map_err(|error| tls::explain(error, tls))?;
            while let Ok(count @ 1..) = tls.reader().read(&mut plain) {
                protocol.handle_input(&plain[..count], now);
            }
        }
        Ok(count == READ_SIZE)
    }

    /// Writes what the socket takes. True if it is full, with more to write.
    pub fn write(
        &mut self,
        mut socket: &TcpStream,
        protocol: &mut Protocol,
    ) -> Result<bool, Error> {
        loop {
            if let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
                match unless_busy(tls.write_tls(&mut socket))? {
                    None => return Ok(true),
                    Some(_) => continue,
                }
            }
            let pending = protocol.poll_transmit();
            if pending.is_empty() {
                return Ok(false);
            }
            let written = match &mut self.tls {
                Some(tls) if tls.is_handshaking() => return Ok(false),
                Some(tls) => tls.writer().write(pending),
                None => socket.write(pending),
            };
            match unless_busy(written)? {
                None | Some(0) => return Ok(true),
                Some(count) => protocol.handle_transmitted(count, Instant::now()),
            }
        }
    }
}

fn unless_busy(result: io::Result<usize>) -> Result<Option<usize>, Error> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some).map_err(lost),
    }
}

fn lost(error: io::Error) -> Error {
    Error::ConnectionLost(error.to_string())
}
