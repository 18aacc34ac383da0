//! The Rust worker of `tests/chaos`, which passes its orders as JSON in the one argument.

mod consuming;
mod history;
mod messages;
mod misbehaving;
mod producing;

use std::{error::Error, io::Read, path::PathBuf, sync::Arc, time::Duration};

use rmq::{Client, Config, Node};
use serde::Deserialize;

use crate::history::Recorder;

/// Times are in seconds.
#[derive(Deserialize)]
struct Orders {
    #[serde(flatten)]
    role: Role,
    name: String,
    folder: PathBuf,
    /// Starts each id, and is new at each start of a worker.
    life: String,
    history: PathBuf,
    ports: Vec<u16>,
    /// The one with retries, and the one without.
    queues: [String; 2],
    /// Messages in each publish or handler call.
    size: usize,
    threads: usize,
    heartbeat: u16,
    timeout: f64,
    initial_backoff: f64,
    max_backoff: f64,
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Role {
    Producer { period: f64 },
    Consumer { delays: Vec<f64>, handler_timeout: Option<f64> },
}

struct Worker {
    orders: Orders,
    client: Client,
    recorder: Recorder,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn Error>> {
    let orders = std::env::args().nth(1).ok_or("this is a part of `make chaos`: run that")?;
    let orders: Orders = serde_json::from_str(&orders)?;
    std::thread::spawn(|| {
        // The input ends with the harness, however that ends.
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(0);
    });
    let (client, recorder) = (Client::new(config(&orders))?, Recorder::open(&orders.history)?);
    let worker = Arc::new(Worker { orders, client, recorder });
    match &worker.orders.role {
        Role::Producer { period } => producing::run(&worker, *period).await,
        Role::Consumer { delays, handler_timeout } => {
            let timeout = handler_timeout.map(Duration::from_secs_f64);
            consuming::run(&worker, delays, timeout).await.inspect_err(|error| {
                // Returning would drop the runtime, which waits for a blocked handler.
                eprintln!("{error}");
                std::process::exit(1);
            })
        }
    }
}

fn config(orders: &Orders) -> Config {
    let mut config = Config::default();
    config.nodes = orders.ports.iter().map(|&port| Node::new("127.0.0.1", port)).collect();
    config.shuffle_nodes = true;
    config.heartbeat = orders.heartbeat;
    config.connect_timeout = Duration::from_secs_f64(orders.timeout);
    config.publish_timeout = config.connect_timeout;
    config.initial_backoff = Duration::from_secs_f64(orders.initial_backoff);
    config.max_backoff = Duration::from_secs_f64(orders.max_backoff);
    config
}
