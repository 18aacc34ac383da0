//! The clock, the broker and the faults. Every wait is on the virtual clock, so relays interleave
//! at each query, and one can be frozen or killed there.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::table::{Down, Table};
use crate::{
    Error, PublishError,
    publish::Route,
    relay::{Broker, Candidate, Content, Front, Names, Relay, State, Tuning},
};

pub const TIMEOUT: Duration = secs(3);
const EPOCH_MS: i64 = 1_700_000_000_000;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn small_pages() -> Tuning {
    Tuning { page_rows: 20, few_partitions: 3, crowd_rows: 4, sweep_rows: 4, ..Tuning::default() }
}

/// What the queue behind a routing key does, unless it simply confirms.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Queue {
    Refuses,
    /// Refuses a third of its messages.
    NearlyFull,
    /// Confirms after the relay has lost its patience.
    Slow,
    /// Takes half of its messages, and confirms none.
    Silent,
}

pub struct Facts {
    pub dice: fastrand::Rng,
    pub now: Duration,
    pub table: Table,
    pub queues: BTreeMap<Bytes, Queue>,
    /// The share of queries that fail, before or after they take effect.
    pub database_faults: f64,
    pub query_time: Duration,
    pub is_broker_down: bool,
    pub is_stopping: bool,
    /// Every row that was handed to the broker, and those that reached their queues.
    pub published: Vec<(Duration, i64)>,
    pub arrived: Vec<(Duration, i64)>,
    started: Instant,
    last_id: i64,
    /// Until when the task that was polled last is waiting.
    wakes_at: Duration,
}

/// The world as a relay sees it, and as a test changes it.
#[derive(Clone)]
pub struct Host(Rc<RefCell<Facts>>);

impl Host {
    pub fn facts(&self) -> RefMut<'_, Facts> {
        self.0.borrow_mut()
    }

    pub async fn wait(&self, duration: Duration) {
        let until = self.facts().now + duration;
        poll_fn(|_| {
            let mut facts = self.facts();
            facts.wakes_at = until;
            if facts.now >= until { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub async fn query<T>(&self, statement: impl FnOnce(&mut Table) -> T) -> Result<T, Down> {
        let time = self.facts().query_time;
        self.wait(time).await;
        let facts = &mut *self.facts();
        let fails = facts.dice.f64() < facts.database_faults;
        if fails && facts.dice.bool() {
            return Err(Down);
        }
        let answer = statement(&mut facts.table);
        if fails { Err(Down) } else { Ok(answer) }
    }

    /// It has its id, and is not yet committed.
    pub fn row(&self, destination: &str, key: &str, partition: Option<i64>) -> Candidate {
        let id = &mut self.facts().last_id;
        *id += 1;
        let [destination, routing_key] = [destination, key].map(|it| it.to_owned().into());
        let (size, due_ms, attempts, version) = (10, 0, 0, 1);
        Candidate { id: *id, partition, size, due_ms, attempts, version, destination, routing_key }
    }

    pub fn commit(&self, row: Candidate) -> i64 {
        let (id, state) = (row.id, if row.due_ms == 0 { State::Ready } else { State::Scheduled });
        self.facts().table.rows.insert(id, (row, state));
        id
    }

    pub fn write(&self, routing_key: &str, partition: Option<i64>) -> i64 {
        self.commit(self.row("shop", routing_key, partition))
    }

    pub fn due_in(&self, delay: Duration) -> i64 {
        EPOCH_MS + (self.facts().now + delay).as_millis() as i64
    }

    pub fn set_queue(&self, routing_key: &'static str, queue: Queue) {
        self.facts().queues.insert(routing_key.into(), queue);
    }

    pub fn arrival(&self, id: i64) -> Option<Duration> {
        self.facts().arrived.iter().find(|(_, each)| *each == id).map(|(at, _)| *at)
    }

    pub fn is_empty(&self) -> bool {
        self.facts().table.rows.is_empty()
    }
}

impl Front for Host {
    fn now(&self) -> Instant {
        let facts = self.facts();
        facts.started + facts.now
    }

    async fn now_ms(&mut self) -> i64 {
        self.due_in(Duration::ZERO)
    }

    async fn sleep(&mut self, duration: Duration) {
        self.wait(duration).await;
    }

    async fn is_stopping(&mut self) -> bool {
        self.facts().is_stopping
    }

    async fn route(&mut self, version: i16, _: &Bytes) -> Result<Arc<Route>, String> {
        let route = Route::new("", "".into()).ok().filter(|_| version == 1);
        route.map(Arc::new).ok_or("a later format".into())
    }

    async fn describe(&mut self, errors: Vec<PublishError>) -> Vec<String> {
        vec![String::new(); errors.len()]
    }
}

type Outcome = (i64, Result<(), PublishError>);

impl Broker for Host {
    type Connection = ();
    /// Each outcome, and when it comes.
    type Pipeline = Vec<(Duration, Outcome)>;

    fn shared_connection(&mut self) {}

    fn spare_connection(&mut self) {}

    async fn connect(&mut self, (): &()) -> Result<(), Error> {
        if self.facts().is_broker_down { Err(Error::NoFreeChannel) } else { Ok(()) }
    }

    fn pipeline(&mut self, (): &(), _: Arc<Route>) -> Self::Pipeline {
        Vec::new()
    }

    async fn send(&mut self, pipeline: &mut Self::Pipeline, rows: &[(&Candidate, &Content)]) {
        assert!(pipeline.is_empty());
        let facts = &mut *self.facts();
        for (row, _) in rows {
            let (arrives, time, result) = match facts.queues.get(&row.routing_key) {
                _ if facts.is_broker_down => (false, millis(2), Err(Error::NoFreeChannel)),
                Some(Queue::Refuses) => (false, millis(2), Err(Error::Nacked)),
                Some(Queue::NearlyFull) if facts.dice.u8(..3) == 0 => {
                    (false, millis(2), Err(Error::Nacked))
                }
                Some(Queue::Slow) => (true, secs(2), Ok(())),
                Some(Queue::Silent) => (facts.dice.bool(), TIMEOUT, Err(Error::Timeout(TIMEOUT))),
                _ => (true, millis(2), Ok(())),
            };
            facts.published.push((facts.now, row.id));
            facts.arrived.extend(arrives.then_some((facts.now, row.id)));
            pipeline.push((facts.now + time, (row.id, result.map_err(PublishError::not_sent))));
        }
    }

    async fn outcomes(
        &mut self,
        pipeline: &mut Self::Pipeline,
        patience: Duration,
    ) -> Vec<Outcome> {
        let last = pipeline.iter().map(|(at, _)| *at).max().unwrap_or_default();
        let left = last.saturating_sub(self.facts().now);
        self.wait(left.min(patience)).await;
        let now = self.facts().now;
        pipeline.extract_if(.., |(at, _)| *at <= now).map(|(_, outcome)| outcome).collect()
    }

    fn backoff(&mut self, failures: u32) -> Duration {
        millis(100) * (1 << (failures.min(5) - 1))
    }
}

/// Something that runs in the world. Removing it is a kill, and a later `wakes_at` a freeze.
pub struct Task {
    pub wakes_at: Duration,
    work: Pin<Box<dyn Future<Output = ()>>>,
}

pub struct World {
    pub host: Host,
    pub tasks: Vec<Task>,
    relays: usize,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let facts = Facts {
            dice: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            table: Table::default(),
            queues: BTreeMap::new(),
            database_faults: 0.0,
            query_time: millis(2),
            is_broker_down: false,
            is_stopping: false,
            published: Vec::new(),
            arrived: Vec::new(),
            started: Instant::now(),
            last_id: 0,
            wakes_at: Duration::ZERO,
        };
        Self { host: Host(Rc::new(facts.into())), tasks: Vec::new(), relays: 0 }
    }

    pub fn now(&self) -> Duration {
        self.host.facts().now
    }

    pub fn relay(&mut self, tuning: Tuning) -> Relay<Host, Host> {
        self.relays += 1;
        let relay = format!("relay {}", self.relays);
        let names = Names { database: "shop".into(), alias: "default".into(), relay };
        Relay::new(self.host.clone(), self.host.clone(), names, tuning)
    }

    /// Runs one as a front does.
    pub fn start_relay(&mut self, tuning: Tuning) {
        let (mut relay, host) = (self.relay(tuning), self.host.clone());
        let work = Box::pin(async move {
            while !host.facts().is_stopping {
                host.wait(relay.step().await.pause).await;
            }
            relay.finish().await;
        });
        self.tasks.push(Task { wakes_at: self.now(), work });
    }

    pub fn run_for(&mut self, duration: Duration) {
        let until = self.now() + duration;
        while let Some((next, task)) = (self.tasks.iter_mut().enumerate())
            .filter(|(_, task)| task.wakes_at <= until)
            .min_by_key(|(_, task)| task.wakes_at)
        {
            self.host.facts().now = task.wakes_at;
            match task.work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(()) => drop(self.tasks.remove(next)),
                Poll::Pending => task.wakes_at = self.host.facts().wakes_at,
            }
        }
        self.host.facts().now = until;
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Host) -> bool) -> Duration {
        let started = self.now();
        while !is_done(&self.host) {
            assert!(self.now() - started < limit, "it never happened");
            self.run_for(millis(10));
        }
        self.now() - started
    }

    /// Runs the work beside the tasks, to its end.
    pub fn block_on<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (mut work, deadline) = (std::pin::pin!(work), self.now() + secs(600));
        loop {
            if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return result;
            }
            let wakes_at = self.host.facts().wakes_at;
            assert!(wakes_at < deadline, "it never ends");
            self.run_for(wakes_at - self.now());
        }
    }
}
