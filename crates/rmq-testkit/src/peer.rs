use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use serde::Deserialize;

use crate::frames::{METHOD_FRAME, method_frame, method_id};
use crate::lock;
use crate::port::{Acceptor, Port};

const CONNECTION: u16 = 10;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Send(Vec<u8>),
    /// Reads this many bytes.
    Read(usize),
    /// Plays the server's part up to `connection.open-ok`, proposing this heartbeat timeout.
    Handshake {
        heartbeat: u16,
    },
    /// Reads frames up to and including this method.
    Expect {
        class: u16,
        method: u16,
    },
    /// As `Expect`, then sends the method with the next id on the same channel, which is its
    /// `-ok`. `channel.open` is class 20 and method 10, and its answer takes four zero bytes.
    Answer {
        class: u16,
        method: u16,
        arguments: Vec<u8>,
    },
    SleepMs(u64),
    Close,
}

/// A server that plays the same script to each client. After the script it keeps reading and
/// says nothing, so an empty script is a silent peer.
pub struct Peer {
    acceptor: Option<Acceptor>,
    port: Port,
    clients: Arc<Mutex<Vec<Client>>>,
}

struct Client {
    socket: Weak<TcpStream>,
    received: Arc<Mutex<Vec<u8>>>,
}

impl Peer {
    pub fn start(script: impl Into<Vec<Step>>) -> Self {
        let script: Arc<[Step]> = script.into().into();
        let port = Port::reserve();
        let clients = Arc::<Mutex<Vec<Client>>>::default();
        let known = clients.clone();
        let acceptor = Acceptor::start(&port, move |socket| {
            let _ = socket.set_nodelay(true);
            let mut session = Session { socket: Arc::new(socket), received: Arc::default() };
            let socket = Arc::downgrade(&session.socket);
            lock(&known).push(Client { socket, received: session.received.clone() });
            let script = script.clone();
            // An error only means that the client has left.
            thread::spawn(move || session.play(&script));
        });
        Self { acceptor: Some(acceptor), port, clients }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        crate::amqp_url(self.port())
    }

    /// What each client so far has sent.
    pub fn received(&self) -> Vec<Vec<u8>> {
        lock(&self.clients).iter().map(|client| lock(&client.received).clone()).collect()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.acceptor = None;
        for socket in lock(&self.clients).iter().filter_map(|client| client.socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

struct Session {
    socket: Arc<TcpStream>,
    received: Arc<Mutex<Vec<u8>>>,
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.socket.as_ref().read(buffer)?;
        lock(&self.received).extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

impl Session {
    fn play(&mut self, script: &[Step]) -> io::Result<u64> {
        for step in script {
            match step {
                Step::Send(bytes) => self.send(bytes)?,
                Step::Read(count) => drop(self.take_bytes(*count)?),
                Step::Handshake { heartbeat } => self.handshake(*heartbeat)?,
                Step::Expect { class, method } => drop(self.expect(*class, *method)?),
                Step::Answer { class, method, arguments } => {
                    self.answer(*class, *method, arguments)?;
                }
                Step::SleepMs(milliseconds) => thread::sleep(Duration::from_millis(*milliseconds)),
                Step::Close => self.socket.shutdown(Shutdown::Write)?,
            }
        }
        io::copy(self, &mut io::sink())
    }

    fn handshake(&mut self, heartbeat: u16) -> io::Result<()> {
        self.take_bytes(8)?;
        // Version 0-9, no server properties, one mechanism and one locale.
        let start = b"\0\x09\0\0\0\0\0\0\0\x05PLAIN\0\0\0\x05en_US";
        self.send(&method_frame(0, CONNECTION, 10, start))?;
        self.expect(CONNECTION, 11)?;
        let (channel_max, frame_max) = (2047u16.to_be_bytes(), 131_072u32.to_be_bytes());
        let tune = [&channel_max[..], &frame_max, &heartbeat.to_be_bytes()].concat();
        self.send(&method_frame(0, CONNECTION, 30, &tune))?;
        self.answer(CONNECTION, 40, &[0])
    }

    fn answer(&mut self, class: u16, method: u16, arguments: &[u8]) -> io::Result<()> {
        let channel = self.expect(class, method)?;
        self.send(&method_frame(channel, class, method + 1, arguments))
    }

    /// Returns the channel that the method came on.
    fn expect(&mut self, class: u16, method: u16) -> io::Result<u16> {
        loop {
            let mut head = [0; 7];
            self.read_exact(&mut head)?;
            let [kind, channel_high, channel_low, size @ ..] = head;
            let payload = self.take_bytes(u32::from_be_bytes(size) as usize + 1)?;
            if kind == METHOD_FRAME && payload.starts_with(&method_id(class, method)) {
                return Ok(u16::from_be_bytes([channel_high, channel_low]));
            }
        }
    }

    fn take_bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.by_ref().take(count as u64).read_to_end(&mut bytes)? < count {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes)
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.socket.as_ref().write_all(bytes)
    }
}
