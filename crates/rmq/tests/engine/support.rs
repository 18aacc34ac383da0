use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rmq::{
    Bytes, CancellationToken, Client, Config, Consumer, Error, MessageType, Producer, Properties,
    Queue, QueueStatus,
};
use rmq_testkit::{Broker, Proxy, unique};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub count: u32,
}

impl MessageType for Quote {
    const TYPE: &str = "quote";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub cents: u32,
}

impl MessageType for Price {
    const TYPE: &str = "price";
}

pub fn quote(count: u32) -> rmq::Message {
    rmq::Message::typed(&Quote { count }).unwrap()
}

pub fn of_type(kind: &str, body: impl Into<Bytes>) -> rmq::Message {
    let mut message = rmq::Message::new(body);
    message.properties.kind = Some(kind.into());
    message
}

pub fn config(url: &str) -> Config {
    let mut config = Config::from_url(url).unwrap();
    config.initial_backoff = Duration::from_millis(20);
    config
}

pub fn client() -> Client {
    Client::new(config(&Broker::shared().url())).unwrap()
}

pub fn behind_proxy(adjust: impl FnOnce(&mut Config)) -> (Client, Proxy) {
    let proxy = Proxy::start(Broker::shared().port);
    let mut config = config(&proxy.url());
    adjust(&mut config);
    (Client::new(config).unwrap(), proxy)
}

pub fn new_queue() -> Queue {
    Queue::new(unique("engine"))
}

pub fn producer(client: &Client, queue: &Queue) -> Producer {
    client.producer().queue(queue.clone()).build().unwrap()
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// A new queue that holds the numbers below `count`.
pub async fn filled(queue: Queue, count: usize) -> Queue {
    let client = client();
    client.channel().await.unwrap().declare_queue(&queue).await.unwrap();
    producer(&client, &queue).publish_many(numbers(count)).await.unwrap();
    queue
}

pub async fn status(queue: &str) -> QueueStatus {
    client().channel().await.unwrap().inspect_queue(queue).await.unwrap()
}

/// Empties the queue.
pub async fn drain(queue: &str) -> Vec<(String, Properties)> {
    let (channel, mut all) = (client().channel().await.unwrap(), Vec::new());
    while let Some((incoming, _)) = channel.get(queue, true).await.unwrap() {
        let properties = Properties::decode(&incoming.envelope.properties).unwrap();
        all.push((text(&incoming.envelope.body), properties));
    }
    all
}

pub async fn bodies(queue: &str) -> Vec<String> {
    drain(queue).await.into_iter().map(|(body, _)| body).collect()
}

pub fn text(body: &Bytes) -> String {
    String::from_utf8(body.to_vec()).unwrap()
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let met = tokio::time::timeout(PATIENCE, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    met.await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// The error type and text of each of the queue's dead letters, once there are so many.
pub async fn parked(queue: &Queue, count: u32) -> Vec<(String, String)> {
    let (dead, client) = (format!("{}.dead", queue.name()), client());
    let is_full = async || {
        client.channel().await.unwrap().inspect_queue(&dead).await.is_ok_and(|it| it.ready >= count)
    };
    eventually("the dead letters", is_full).await;
    let cause = |(_, it): (_, Properties)| {
        let header = |key| it.header(key).unwrap().as_text().unwrap().to_string();
        (header("x-rmq-error-type"), header("x-rmq-error-message"))
    };
    let mut causes: Vec<_> = drain(&dead).await.into_iter().map(cause).collect();
    causes.sort();
    causes
}

/// A client whose user has these patterns for its permissions.
pub fn permitted([configure, write, read]: [&str; 3]) -> Client {
    let (broker, user) = (Broker::shared(), unique("user"));
    broker.eval(&format!(
        r#"ok = rabbit_auth_backend_internal:add_user(<<"{user}">>, <<"guest">>, <<"tests">>),
        ok = rabbit_auth_backend_internal:set_permissions(<<"{user}">>, <<"/">>,
            <<{configure:?}>>, <<{write:?}>>, <<{read:?}>>, <<"tests">>)."#
    ));
    Client::new(config(&broker.url().replacen("guest", &user, 1))).unwrap()
}

/// The log records of this thread, until it is dropped.
pub fn capture_logs(record: Seen<String>) -> tracing::subscriber::DefaultGuard {
    struct Lines(Seen<String>);
    impl std::io::Write for &Lines {
        fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
            self.0.add(String::from_utf8_lossy(line).into());
            Ok(line.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    set_subscriber(tracing_subscriber::fmt().with_writer(Arc::new(Lines(record))).finish())
}

/// For this thread.
pub fn set_subscriber(
    subscriber: impl tracing::Subscriber + Send + Sync,
) -> tracing::subscriber::DefaultGuard {
    // With only one dispatcher, tracing lets whichever thread logs first disable a record for all.
    std::mem::forget(tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
    tracing::subscriber::set_default(subscriber)
}

/// What handlers have seen.
#[derive(Clone)]
pub struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Seen<T> {
    /// One for the test, and one for its handler.
    pub fn pair() -> (Self, Self) {
        let shared = Arc::new(Mutex::new(Vec::new()));
        (Self(shared.clone()), Self(shared))
    }

    /// Returns the new count.
    pub fn add(&self, item: T) -> usize {
        let mut items = self.0.lock().unwrap();
        items.push(item);
        items.len()
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub async fn at_least(&self, count: usize) -> Vec<T> {
        eventually(&format!("{count} deliveries"), async || self.all().len() >= count).await;
        self.all()
    }
}

pub struct Running(CancellationToken, JoinHandle<Result<(), Error>>);

pub fn start(consumer: Consumer) -> Running {
    let stop = CancellationToken::new();
    Running(stop.clone(), tokio::spawn(consumer.run(stop)))
}

impl Running {
    pub async fn stop(self) {
        self.0.cancel();
        tokio::time::timeout(PATIENCE, self.1).await.unwrap().unwrap().unwrap();
    }
}
