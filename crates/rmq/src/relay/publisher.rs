//! The relay's way to a real broker. It makes no decision.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::runtime::Handle;

use super::{Broker, Candidate, Content, stored_publish};
use crate::{
    Client, Error, PublishError,
    backoff::Backoff,
    publish::{Pipeline, Route},
    runtime::{self, lock, within},
};

type Outcomes = Vec<(i64, Result<(), PublishError>)>;

/// Sends through a client's connection, and through others like it while that one is slow.
#[derive(Debug)]
pub struct Publisher {
    pub client: Client,
    /// Where the confirms are awaited. The relay's own runtime spares two hand-offs between threads
    /// in each round. Without one it is the engine's.
    pub runtime: Option<Handle>,
}

/// A pipeline that runs in a task, so that it goes on while the relay does other work.
pub struct Background {
    route: Arc<Route>,
    /// Locked for as long as a row has no outcome.
    pipeline: Arc<tokio::sync::Mutex<Pipeline<i64>>>,
    outcomes: Arc<Mutex<Outcomes>>,
}

impl Broker for Publisher {
    type Connection = Client;
    type Pipeline = Background;

    fn shared_connection(&mut self) -> Client {
        self.client.clone()
    }

    fn spare_connection(&mut self) -> Client {
        self.client.sibling()
    }

    async fn connect(&mut self, client: &Client) -> Result<(), Error> {
        client.channel_pool().await.map(drop)
    }

    fn pipeline(&mut self, client: &Client, route: Arc<Route>) -> Background {
        let pipeline = Arc::new(Pipeline::new(client.clone(), Some(route.clone())).into());
        Background { route, pipeline, outcomes: Arc::default() }
    }

    async fn send(&mut self, background: &mut Background, rows: &[(&Candidate, &Content)]) {
        let Background { route, pipeline, outcomes } = background;
        let mut pipeline = pipeline.clone().lock_owned().await;
        for (row, content) in rows {
            match stored_publish(route, &row.routing_key, content) {
                Ok(publish) => drop(pipeline.push(row.id, publish)),
                Err(why) => lock(outcomes).push((row.id, Err(PublishError::not_sent(why)))),
            }
        }
        let outcomes = outcomes.clone();
        // The engine is running, since the relay has connected.
        self.runtime.as_ref().unwrap_or_else(|| runtime::handle()).spawn(async move {
            while let Some(outcome) = pipeline.next_outcome().await {
                lock(&outcomes).push(outcome);
            }
        });
    }

    async fn outcomes(&mut self, background: &mut Background, patience: Duration) -> Outcomes {
        if !patience.is_zero() {
            within(patience, background.pipeline.lock()).await;
        }
        std::mem::take(&mut lock(&background.outcomes))
    }

    fn backoff(&mut self, failures: u32) -> Duration {
        let config = self.client.config();
        Backoff::new(config.initial_backoff, config.max_backoff).after(failures)
    }
}
