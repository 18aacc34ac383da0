use std::{fmt, sync::Arc};

use super::{Batch, Route, send};
use crate::{BatchError, Client, Error, Message, PublishError, QueueSpec};

/// Made by [`Client::producer`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    exchange: String,
    queue: QueueSpec,
    mandatory: bool,
}

impl ProducerBuilder {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, exchange: String::new(), queue: "".into(), mandatory: true }
    }

    pub fn exchange(self, exchange: impl Into<String>) -> Self {
        Self { exchange: exchange.into(), ..self }
    }

    /// Its name is the default routing key. Before the first publish a [`Queue`](crate::Queue)
    /// is declared, and a name is checked to exist.
    pub fn queue(self, queue: impl Into<QueueSpec>) -> Self {
        Self { queue: queue.into(), ..self }
    }

    /// With `false`, a message that no queue takes is a success. It is for events that may have no
    /// subscriber, and for a delayed-message exchange.
    pub fn mandatory(self, mandatory: bool) -> Self {
        Self { mandatory, ..self }
    }

    /// Opens nothing.
    pub fn build(self) -> Result<Producer, Error> {
        Ok(Producer {
            route: Arc::new(Route::new(&self.exchange, self.queue)?.mandatory(self.mandatory)),
            client: self.client,
        })
    }
}

/// Publishes with confirms. Clones are cheap, and any number of tasks may share one.
#[derive(Clone)]
pub struct Producer {
    client: Client,
    route: Arc<Route>,
}

impl Producer {
    /// Returns once the broker has put the message in a queue.
    ///
    /// After a lost connection it tries exactly once more, with the same id. If you cancel it, the
    /// message may or may not be delivered, and nothing else is disturbed.
    pub async fn publish(&self, message: impl Into<Message>) -> Result<(), PublishError> {
        let publish = self.route.prepare(message.into()).map_err(PublishError::not_sent)?;
        send(&self.client, Some(&self.route), &publish).await
    }

    /// Publishes in order, without waiting for each confirm, and returns the count.
    ///
    /// It holds at most 2,048 messages or 16 MiB. After a lost connection it sends the
    /// unconfirmed once more. It tries every message, unless the broker stays away.
    pub async fn publish_many<M: Into<Message>>(
        &self,
        messages: impl IntoIterator<Item = M>,
    ) -> Result<usize, BatchError> {
        let mut batch = Batch::new(self.client.clone(), self.route.clone());
        for message in messages {
            if !batch.push(self.route.prepare(message.into())) && !batch.make_room().await {
                break;
            }
        }
        batch.finish().await
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("client", &self.client).finish_non_exhaustive()
    }
}
