use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use serde::{Deserialize, Serialize};

use crate::consumer_timeout::Interceptor;
use crate::lock;
use crate::port::{Acceptor, Port, connect};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    ToServer,
    ToClient,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counters {
    pub accepted: u64,
    pub open: u64,
    /// Bytes let through.
    pub to_server: u64,
    pub to_client: u64,
}

/// A TCP proxy to a loopback port, whose links break on demand.
pub struct Proxy {
    acceptor: Mutex<Option<Acceptor>>,
    port: Port,
    target: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// Arrays are indexed by `Direction`.
#[derive(Default)]
struct State {
    links: HashMap<u64, Link>,
    accepted: u64,
    bytes: [u64; 2],
    stall_new: [bool; 2],
    bytes_until_cut: [Option<usize>; 2],
    intercept_new: bool,
}

struct Link {
    sockets: Arc<[TcpStream; 2]>,
    stalled: [bool; 2],
    interceptor: Option<Arc<Interceptor>>,
}

impl Proxy {
    pub fn start(target: u16) -> Self {
        let proxy = Self {
            acceptor: Mutex::new(None),
            port: Port::reserve(),
            target,
            shared: Arc::default(),
        };
        proxy.accept();
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        crate::amqp_url(self.port())
    }

    /// Closes every open connection, at both ends. New ones still work.
    pub fn cut(&self) {
        self.shared.change(|state| state.links.clear());
    }

    /// Lets `bytes` more through in that direction, and cuts the connection that carries the
    /// last of them. With 0, it cuts the next one that sends anything. It acts once.
    pub fn cut_after(&self, direction: Direction, bytes: usize) {
        self.shared.change(|state| state.bytes_until_cut[direction as usize] = Some(bytes));
    }

    /// Holds all data and any FIN until `resume`, on new connections too.
    pub fn stall(&self) {
        self.stall_one_way(Direction::ToServer);
        self.stall_one_way(Direction::ToClient);
    }

    pub fn stall_one_way(&self, direction: Direction) {
        self.shared.change(|state| {
            state.stall_new[direction as usize] = true;
            state.links.values_mut().for_each(|link| link.stalled[direction as usize] = true);
        });
    }

    /// Silences the open connections alone, as a firewall that has forgotten them does.
    pub fn stall_open(&self) {
        self.shared
            .change(|state| state.links.values_mut().for_each(|link| link.stalled = [true; 2]));
    }

    /// Ends every stall. What was held is delivered.
    pub fn resume(&self) {
        self.shared.change(|state| {
            state.stall_new = [false; 2];
            state.links.values_mut().for_each(|link| link.stalled = [false; 2]);
        });
    }

    /// New connections get "connection refused" until `accept`. Open ones live on.
    pub fn refuse(&self) {
        *lock(&self.acceptor) = None;
    }

    pub fn accept(&self) {
        let (shared, target) = (self.shared.clone(), self.target);
        lock(&self.acceptor).get_or_insert_with(|| {
            Acceptor::start(&self.port, move |client| shared.link(client, target))
        });
    }

    /// Connections that open from now on are read as AMQP without TLS, for `time_out_consumers`.
    /// They are relayed by whole messages, so `cut_after` no longer cuts inside one.
    pub fn act_as_4_3(&self) {
        self.shared.change(|state| state.intercept_new = true);
    }

    /// Does to each consumer what RabbitMQ 4.3 does at its timeout: its unacked messages are
    /// requeued, it is sent `basic.cancel`, and its channel stays open. Settling those messages
    /// later does nothing. Returns how many consumers there were.
    ///
    /// Unlike 4.3, the real broker counts the requeue in a quorum queue's `x-delivery-count`.
    pub fn time_out_consumers(&self) -> usize {
        assert!(lock(&self.shared.state).intercept_new, "call act_as_4_3 before clients connect");
        let open = || -> Vec<_> {
            let state = lock(&self.shared.state);
            state.links.values().filter_map(|link| link.interceptor.clone()).collect()
        };
        open().iter().for_each(|link| link.cancel_at_broker());
        crate::wait_until("the broker has dropped the consumers", || {
            !open().iter().any(|link| link.awaits_broker())
        });
        open().iter().map(|link| link.requeue_and_tell_client()).sum()
    }

    /// Undoes `stall`, `refuse` and a pending `cut_after`.
    pub fn heal(&self) {
        self.shared.change(|state| state.bytes_until_cut = [None; 2]);
        self.resume();
        self.accept();
    }

    pub fn counters(&self) -> Counters {
        let state = lock(&self.shared.state);
        let [to_server, to_client] = state.bytes;
        Counters { accepted: state.accepted, open: state.links.len() as u64, to_server, to_client }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
        self.cut();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        for socket in self.sockets.iter() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn link(self: &Arc<Self>, client: TcpStream, target: u16) {
        let mut state = lock(&self.state);
        state.accepted += 1;
        let Ok(server) = connect(target) else { return };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let (id, sockets) = (state.accepted, Arc::new([client, server]));
        let interceptor = state.intercept_new.then(|| Arc::new(Interceptor::new(sockets.clone())));
        let link = Link { sockets: sockets.clone(), stalled: state.stall_new, interceptor };
        state.links.insert(id, link);

        let shared = self.clone();
        thread::spawn(move || {
            let [client, server] = &*sockets;
            thread::scope(|scope| {
                scope.spawn(|| shared.pump(id, Direction::ToServer, client, server));
                shared.pump(id, Direction::ToClient, server, client);
            });
            shared.unlink(id);
        });
    }

    fn unlink(&self, id: u64) {
        self.change(|state| drop(state.links.remove(&id)));
    }

    fn pump(&self, id: u64, direction: Direction, mut from: &TcpStream, mut to: &TcpStream) {
        let interceptor = lock(&self.state).links.get(&id).and_then(|it| it.interceptor.clone());
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let read = match from.read(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                result => result.unwrap_or(0),
            };
            let Some((passed, then_cut)) = self.admit(id, direction, read) else {
                return;
            };
            let written = match &interceptor {
                Some(interceptor) => interceptor.relay(direction, &buffer[..passed]),
                None => to.write_all(&buffer[..passed]),
            };
            if then_cut {
                return self.unlink(id);
            }
            if read == 0 || written.is_err() {
                // Only this direction ends: the other may be stalled, and must stay silent.
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }

    /// Waits out a stall. Returns how many of the bytes pass and whether a cut follows them, or
    /// nothing if the link is gone.
    fn admit(&self, id: u64, direction: Direction, read: usize) -> Option<(usize, bool)> {
        let way = direction as usize;
        let is_stalled =
            |state: &mut State| state.links.get(&id).is_some_and(|link| link.stalled[way]);
        let waited = self.changed.wait_while(lock(&self.state), is_stalled);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.links.get(&id)?;
        let (passed, then_cut) = match state.bytes_until_cut[way] {
            Some(left) if read > 0 => {
                state.bytes_until_cut[way] = (left > read).then(|| left - read);
                (read.min(left), left <= read)
            }
            _ => (read, false),
        };
        state.bytes[way] += passed as u64;
        Some((passed, then_cut))
    }
}
