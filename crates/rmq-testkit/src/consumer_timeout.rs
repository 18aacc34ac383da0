//! RabbitMQ 4.3's consumer timeout, played on one connection to an older broker.
//!
//! The broker is sent a `basic.cancel`, and once it has answered, a requeueing `basic.nack` for each
//! of the consumer's deliveries. The client is then sent a `basic.cancel`, as from the broker.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use crate::frames::{Assembler, Command, Fields, MethodId, method_frame};
use crate::{Direction, lock};

const CONNECTION_CLOSE: MethodId = (10, 50);
const CHANNEL_OPEN: MethodId = (20, 10);
const CHANNEL_CLOSE: MethodId = (20, 40);
const CONSUME: MethodId = (60, 20);
const CONSUME_OK: MethodId = (60, 21);
const CANCEL: MethodId = (60, 30);
const CANCEL_OK: MethodId = (60, 31);
const DELIVER: MethodId = (60, 60);
const GET: MethodId = (60, 70);
const GET_OK: MethodId = (60, 71);
const ACK: MethodId = (60, 80);
const REJECT: MethodId = (60, 90);
const RECOVER: MethodId = (60, 110);
const NACK: MethodId = (60, 120);

const CONSUME_NO_ACK: u8 = 0b10;
const CONSUME_NO_WAIT: u8 = 0b1000;
const CANCEL_NO_WAIT: u8 = 1;
const GET_NO_ACK: u8 = 1;
const MULTIPLE: u8 = 1;
const NACK_REQUEUE: u8 = 0b10;

type ConsumerTag = Vec<u8>;

/// Relays a connection by whole commands, and follows its consumers.
pub(crate) struct Interceptor {
    /// The client's and the server's.
    sockets: Arc<[TcpStream; 2]>,
    /// By `Direction`. Each is held while writing that way, so that commands leave in the order in
    /// which they changed `channels`.
    assemblers: [Mutex<Assembler>; 2],
    channels: Mutex<HashMap<u16, Channel>>,
}

#[derive(Default)]
struct Channel {
    closing: bool,
    /// The `no-ack` of each `basic.consume` that awaits its answer.
    subscribing: VecDeque<bool>,
    getting_with_no_ack: bool,
    consumers: HashMap<ConsumerTag, Consumer>,
    /// By delivery tag. What `basic.get` fetched has no consumer.
    unacked: BTreeMap<u64, Option<ConsumerTag>>,
    requeued: BTreeSet<u64>,
}

struct Consumer {
    no_ack: bool,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Active,
    CancelledByClient,
    AwaitingCancelOk,
    DroppedByBroker,
}

/// What becomes of a command.
enum Relay {
    Pass,
    Swallow,
    Replace(Vec<u8>),
}

impl Interceptor {
    pub(crate) fn new(sockets: Arc<[TcpStream; 2]>) -> Self {
        Self { sockets, assemblers: Default::default(), channels: Mutex::default() }
    }

    pub(crate) fn relay(&self, direction: Direction, bytes: &[u8]) -> io::Result<()> {
        let mut assembler = lock(&self.assemblers[direction as usize]);
        let mut output = Vec::new();
        for command in assembler.push(bytes) {
            match self.follow(direction, &command).unwrap_or(Relay::Pass) {
                Relay::Pass => output.extend(command.0),
                Relay::Swallow => {}
                Relay::Replace(other) => output.extend(other),
            }
        }
        self.write(direction, &output)
    }

    /// The first step of a timeout.
    pub(crate) fn cancel_at_broker(&self) {
        self.inject(Direction::ToServer, |number, channel| {
            let active = channel.consumers.iter_mut().filter(|(_, it)| it.stage == Stage::Active);
            let cancels = active.flat_map(|(tag, consumer)| {
                consumer.stage = Stage::AwaitingCancelOk;
                cancel_frame(number, tag, 0)
            });
            cancels.collect()
        });
    }

    pub(crate) fn awaits_broker(&self) -> bool {
        let channels = lock(&self.channels);
        let open = channels.values().filter(|channel| !channel.closing);
        open.flat_map(|it| it.consumers.values()).any(|it| it.stage == Stage::AwaitingCancelOk)
    }

    /// The second step, once the broker has answered. Returns how many consumers were told.
    pub(crate) fn requeue_and_tell_client(&self) -> usize {
        self.inject(Direction::ToServer, |number, channel| channel.requeue_dropped(number));
        let mut told = 0;
        self.inject(Direction::ToClient, |number, channel| {
            let dropped = channel.consumers.extract_if(|_, it| it.stage == Stage::DroppedByBroker);
            let counted = dropped.inspect(|_| told += 1);
            counted.flat_map(|(tag, _)| cancel_frame(number, &tag, CANCEL_NO_WAIT)).collect()
        });
        told
    }

    fn inject(&self, direction: Direction, mut frames: impl FnMut(u16, &mut Channel) -> Vec<u8>) {
        let _writing = lock(&self.assemblers[direction as usize]);
        let output: Vec<u8> = lock(&self.channels)
            .iter_mut()
            .filter(|(_, channel)| !channel.closing)
            .flat_map(|(number, channel)| frames(*number, channel))
            .collect();
        // An error only means that the connection has ended, and its consumers with it.
        let _ = self.write(direction, &output);
    }

    fn write(&self, direction: Direction, bytes: &[u8]) -> io::Result<()> {
        let [client, server] = &*self.sockets;
        let mut socket = if direction == Direction::ToServer { server } else { client };
        socket.write_all(bytes)
    }

    /// `None` for a command that is malformed or of no concern here.
    fn follow(&self, direction: Direction, command: &Command) -> Option<Relay> {
        let (number, method, arguments) = command.method()?;
        let mut channels = lock(&self.channels);
        match (method, direction) {
            (CONNECTION_CLOSE, _) => channels.values_mut().for_each(|it| it.closing = true),
            (CHANNEL_OPEN, _) => drop(channels.insert(number, Channel::default())),
            (CHANNEL_CLOSE, _) => channels.get_mut(&number)?.closing = true,
            (_, Direction::ToServer) => {
                return channels.get_mut(&number)?.follow_client(number, method, arguments);
            }
            (_, Direction::ToClient) => {
                return channels.get_mut(&number)?.follow_broker(method, arguments);
            }
        }
        Some(Relay::Pass)
    }
}

impl Channel {
    fn follow_client(&mut self, number: u16, method: MethodId, mut it: Fields) -> Option<Relay> {
        match method {
            CONSUME => {
                let (_reserved, _queue) = (it.short()?, it.short_string()?);
                let (tag, flags) = (it.short_string()?, it.octet()?);
                if flags & CONSUME_NO_WAIT == 0 {
                    self.subscribing.push_back(flags & CONSUME_NO_ACK != 0);
                } else {
                    self.subscribe(tag, flags & CONSUME_NO_ACK != 0);
                }
            }
            CANCEL => {
                let consumer = self.consumers.get_mut(it.short_string()?)?;
                if consumer.stage == Stage::Active {
                    consumer.stage = Stage::CancelledByClient;
                }
            }
            // It can only answer our cancel, and older brokers close the connection for it.
            CANCEL_OK => return Some(Relay::Swallow),
            GET => {
                let (_reserved, _queue) = (it.short()?, it.short_string()?);
                self.getting_with_no_ack = it.octet()? & GET_NO_ACK != 0;
            }
            ACK | NACK | REJECT => {
                return Some(self.settle(number, method, it.long_long()?, it.octet()?));
            }
            RECOVER => self.unacked.clear(),
            _ => {}
        }
        Some(Relay::Pass)
    }

    fn follow_broker(&mut self, method: MethodId, mut it: Fields) -> Option<Relay> {
        match method {
            CONSUME_OK => {
                let no_ack = self.subscribing.pop_front()?;
                self.subscribe(it.short_string()?, no_ack);
            }
            CANCEL | CANCEL_OK => {
                let tag = it.short_string()?;
                let consumer = self.consumers.get_mut(tag)?;
                match (consumer.stage, method) {
                    (Stage::AwaitingCancelOk, CANCEL_OK) => {
                        consumer.stage = Stage::DroppedByBroker;
                        return Some(Relay::Swallow);
                    }
                    // The queue has gone meanwhile. The client is about to get our cancel.
                    (Stage::AwaitingCancelOk, _) => return Some(Relay::Swallow),
                    (Stage::DroppedByBroker, _) => {}
                    _ => drop(self.consumers.remove(tag)),
                }
            }
            DELIVER => {
                let (tag, delivery_tag) = (it.short_string()?, it.long_long()?);
                if !self.consumers.get(tag)?.no_ack {
                    self.unacked.insert(delivery_tag, Some(tag.to_vec()));
                }
            }
            GET_OK if !self.getting_with_no_ack => drop(self.unacked.insert(it.long_long()?, None)),
            _ => {}
        }
        Some(Relay::Pass)
    }

    fn subscribe(&mut self, tag: &[u8], no_ack: bool) {
        self.consumers.insert(tag.to_vec(), Consumer { no_ack, stage: Stage::Active });
    }

    fn settle(&mut self, number: u16, method: MethodId, tag: u64, flags: u8) -> Relay {
        let multiple = method != REJECT && flags & MULTIPLE != 0;
        let covered = match (multiple, tag) {
            (false, _) => tag..=tag,
            (true, 0) => 0..=u64::MAX,
            (true, _) => 0..=tag,
        };
        let last_settled = self.unacked.extract_if(covered, |_, _| true).last();
        if !self.requeued.contains(&tag) {
            return Relay::Pass;
        }
        // A multiple settlement must still reach the earlier deliveries that weren't requeued.
        last_settled.map_or(Relay::Swallow, |(earlier, _)| {
            Relay::Replace(settlement_frame(number, method, earlier, flags))
        })
    }

    fn requeue_dropped(&mut self, number: u16) -> Vec<u8> {
        let is_dropped = |tag: &ConsumerTag| {
            self.consumers.get(tag).is_some_and(|it| it.stage == Stage::DroppedByBroker)
        };
        let held = self.unacked.extract_if(.., |_, tag| tag.as_ref().is_some_and(is_dropped));
        let nacks = held.flat_map(|(delivery_tag, _)| {
            self.requeued.insert(delivery_tag);
            settlement_frame(number, NACK, delivery_tag, NACK_REQUEUE)
        });
        nacks.collect()
    }
}

fn cancel_frame(channel: u16, tag: &[u8], flags: u8) -> Vec<u8> {
    method_frame(channel, CANCEL.0, CANCEL.1, &[&[tag.len() as u8], tag, &[flags]].concat())
}

fn settlement_frame(channel: u16, (class, method): MethodId, tag: u64, flags: u8) -> Vec<u8> {
    method_frame(channel, class, method, &[&tag.to_be_bytes()[..], &[flags]].concat())
}
