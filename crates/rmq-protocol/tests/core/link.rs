use std::time::{Duration, Instant};

use amq_protocol::protocol::parse_class;
use bytes::Buf;
use rmq_protocol::{Connection, Event, Login, ProtocolError, methods::AMQPClass};

use crate::wire::{self, method};

/// A connection, seen from the broker's end.
pub struct Link {
    pub connection: Connection,
    pub now: Instant,
}

pub struct Frame {
    pub kind: u8,
    pub channel: u16,
    pub payload: Vec<u8>,
}

impl Link {
    pub fn login(heartbeat: u16) -> Login {
        Login::new("ann", "s3cret", "shop", heartbeat, "worker 1").unwrap()
    }

    pub fn new(heartbeat: u16) -> Self {
        Self::with(Self::login(heartbeat))
    }

    /// One that has sent the protocol header.
    pub fn with(login: Login) -> Self {
        let now = Instant::now();
        let mut link = Self { connection: Connection::new(login, now), now };
        assert_eq!(link.sent_bytes(), b"AMQP\0\0\x09\x01");
        link
    }

    /// One that is open, with channel 1.
    pub fn tuned(heartbeat: u16, frame_max: u32, channel_max: u16) -> Self {
        let mut link = Self::new(heartbeat);
        link.receive(0, start());
        link.receive(0, method!(connection::Tune { frame_max, channel_max }));
        assert_eq!(link.receive(0, method!(connection::OpenOk)), [Event::Opened]);
        assert_eq!(link.open_channel(), 1);
        link
    }

    pub fn open() -> Self {
        Self::tuned(60, 131_072, 2047)
    }

    pub fn open_channel(&mut self) -> u16 {
        let channel = self.connection.open_channel().unwrap();
        self.receive(channel, method!(channel::OpenOk));
        self.sent_bytes();
        channel
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<Event>, ProtocolError> {
        self.connection.handle_input(bytes, self.now);
        std::iter::from_fn(|| self.connection.poll_event().transpose()).collect()
    }

    pub fn try_receive(
        &mut self,
        channel: u16,
        method: AMQPClass,
    ) -> Result<Vec<Event>, ProtocolError> {
        self.feed(&wire::method_frame(channel, &method))
    }

    pub fn receive(&mut self, channel: u16, method: AMQPClass) -> Vec<Event> {
        self.try_receive(channel, method).unwrap()
    }

    /// The method, and then an empty message.
    pub fn receive_content(&mut self, channel: u16, method: AMQPClass) -> Vec<Event> {
        assert_eq!(self.receive(channel, method), []);
        self.feed(&wire::header_frame(channel, 0, &[0, 0])).unwrap()
    }

    pub fn deliver(&mut self, channel: u16, delivery_tag: u64) -> Vec<Event> {
        let deliver = method!(basic::Deliver { consumer_tag: "c".into(), delivery_tag });
        self.receive_content(channel, deliver)
    }

    pub fn wait(&mut self, seconds: u64) -> Result<(), ProtocolError> {
        self.now += Duration::from_secs(seconds);
        self.connection.handle_timeout(self.now)
    }

    pub fn sent_bytes(&mut self) -> Vec<u8> {
        let bytes = self.connection.poll_transmit().to_vec();
        self.connection.handle_transmitted(bytes.len(), self.now);
        bytes
    }

    pub fn sent_frames(&mut self) -> Vec<Frame> {
        let bytes = self.sent_bytes();
        let (mut rest, mut frames) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let (kind, channel, size) = (rest.get_u8(), rest.get_u16(), rest.get_u32());
            frames.push(Frame { kind, channel, payload: rest.copy_to_bytes(size as usize).into() });
            assert_eq!(rest.get_u8(), 0xce);
        }
        frames
    }

    /// The methods sent since the last look, with their channels.
    pub fn sent(&mut self) -> Vec<(u16, AMQPClass)> {
        let parse = |frame: Frame| {
            assert_eq!(frame.kind, wire::METHOD);
            (frame.channel, parse_class(&frame.payload[..]).unwrap().1)
        };
        self.sent_frames().into_iter().map(parse).collect()
    }
}

pub fn start() -> AMQPClass {
    method!(connection::Start { mechanisms: "AMQPLAIN PLAIN".into() })
}
