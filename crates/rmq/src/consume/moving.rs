//! Moves a delivery to another queue: a confirmed and routed copy first, and only then the ack.

use std::{sync::Arc, time::Duration};

use rmq_protocol::{InvalidInput, Publish, Settlement, Text};

use super::{Received, Session, session::Stage, subscribing::declare_own, subscription::Context};
use crate::{
    Client, Error, Queue, Retry,
    backoff::Backoff,
    metrics::DeliveryOutcome,
    publish::send,
    retry::{
        headers::{self, Failure, Origin},
        queues,
    },
    runtime::within,
};

/// Bytes for each text about the failure, tried in turn until the headers fit a frame.
const ROOM_FOR_TEXT: [usize; 3] = [8192, 1024, 64];
/// A redelivered message that can't be set aside within this runs where it is.
const SUSPECT_PATIENCE: Duration = Duration::from_secs(10);

pub(super) enum Move {
    Retry { millis: u64, attempts: u32, failure: Failure },
    Park { attempts: u32, failure: Failure },
    Suspect,
}

impl Move {
    pub fn after(failure: &Failure, received: &Received, retry: &Retry) -> Self {
        let (attempts, failure) = (received.attempts + 1, failure.clone());
        match retry.delay_after(attempts).filter(|_| !failure.reject) {
            Some(millis) => Self::Retry { millis, attempts, failure },
            None => Self::Park { attempts, failure },
        }
    }

    pub fn rejected(received: &Received) -> Self {
        let message = "the handler nacked or rejected the message without requeue".into();
        let failure = Failure { kind: "Reject".into(), message, ..Default::default() };
        Self::Park { attempts: received.attempts + 1, failure }
    }

    pub fn outcome(&self) -> DeliveryOutcome {
        match self {
            Self::Retry { .. } => DeliveryOutcome::Retried,
            Self::Park { .. } => DeliveryOutcome::Parked,
            Self::Suspect => DeliveryOutcome::Requeued,
        }
    }
}

pub(super) async fn carry_out(
    session: Arc<Session>,
    received: Arc<Received>,
    planned: Move,
    was_handled: bool,
) {
    let context = &session.context;
    let moved = match (&context.client, &session.channel) {
        (Some(client), Some(channel)) => {
            let mut mover = Mover { client, context, received: &received, planned };
            let copied = async {
                if was_handled || !matches!(mover.planned, Move::Suspect) {
                    mover.copy_until_done().await;
                } else if !mover.copy_promptly().await {
                    return None;
                }
                Some(mover.planned)
            };
            // Once the channel is gone the original comes back, and a copy would double it.
            tokio::select! {
                biased;
                _ = channel.ended() => None,
                copied = copied => copied,
            }
        }
        _ => None,
    };

    let mut ledger = session.ledger();
    ledger.moves -= 1;
    if let Some(moved) = moved {
        ledger.new_suspects |= matches!(moved, Move::Suspect);
        session.send(&mut ledger, received.tag, Settlement::Ack, moved.outcome());
    } else if let Some(entry) = ledger.entries.get_mut(&received.tag) {
        entry.stage = Stage::Waiting;
        ledger.ready.push_back(vec![received]);
        context.notify.notify_one();
    }
    context.progress.notify_waiters();
}

struct Mover<'a> {
    client: &'a Client,
    context: &'a Context,
    received: &'a Received,
    planned: Move,
}

impl Mover<'_> {
    /// Requeueing instead would use up a quorum queue's delivery limit.
    async fn copy_until_done(&mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        let (name, queue) = (self.received.name(), &self.context.queue);
        while let Err(error) = self.copy().await {
            let pause = backoff.next();
            tracing::error!(
                "The message {name} of {queue:?} can't be moved to {}, so it stays unacked and is \
                 tried again in {pause:.1?}: {error}",
                self.describe_target()
            );
            tokio::time::sleep(pause).await;
        }
        match &self.planned {
            Move::Retry { millis, .. } => {
                let delay = Duration::from_millis(*millis);
                tracing::info!("The message {name} of {queue:?} is tried again in {delay:?}");
            }
            Move::Park { attempts, failure } => tracing::warn!(
                "The message {name} of {queue:?} is parked in {} after {attempts} attempts: {}",
                self.describe_target(),
                failure.kind.escape_debug()
            ),
            Move::Suspect => {}
        }
    }

    /// During an alarm consumers must go on, as only they can end it.
    async fn copy_promptly(&mut self) -> bool {
        let copied = within(SUSPECT_PATIENCE, async {
            let is_blocked = self.client.channel_pool().await.is_ok_and(|pool| pool.is_blocked());
            if is_blocked {
                Err("publishing is blocked".into())
            } else {
                self.copy().await.map_err(|it| it.to_string())
            }
        });
        let Err(cause) = copied.await.unwrap_or(Err("the broker is slow".into())) else {
            return true;
        };
        tracing::warn!(
            "The redelivered message {} of {:?} runs without crash protection: {cause}",
            self.received.name(),
            self.context.queue
        );
        false
    }

    async fn copy(&mut self) -> Result<(), Error> {
        for room in ROOM_FOR_TEXT {
            match self.publish(Some(room)).await {
                Err(Error::Invalid(_)) => {}
                result => return result,
            }
        }
        // Its own headers leave no room for a count, so it could be retried for ever.
        if let Move::Retry { attempts, failure, .. } = &self.planned {
            self.planned = Move::Park { attempts: *attempts, failure: failure.clone() };
        }
        self.publish(None).await
    }

    async fn publish(&self, room: Option<usize>) -> Result<(), Error> {
        let copy = self.build(room)?;
        match (send(self.client, None, &copy).await.map_err(|it| it.error), self.target()) {
            (Err(Error::Unroutable { .. }), Ok(queue)) => {
                tracing::warn!("The queue {:?} is gone: declaring it again", queue.name());
                let pool = self.client.channel_pool().await?;
                let (_channel, _permit) = pool.private_channel().await?;
                declare_own(&pool.connection, &queue).await?;
                send(self.client, None, &copy).await.map_err(|it| it.error)
            }
            (result, _) => result,
        }
    }

    /// With no `room`, the copy has none of our headers.
    fn build(&self, room: Option<usize>) -> Result<Publish, InvalidInput> {
        let (received, user) = (self.received, &self.context.user);
        let mut properties = match room {
            None => headers::defuse(&received.properties, user),
            Some(_) => {
                let (exchange, routing_key) =
                    (received.exchange.clone(), received.routing_key.clone());
                let origin = Origin { queue: (&self.context.queue).into(), exchange, routing_key };
                headers::stamp(&received.properties, &origin, user)?
            }
        };
        match (&self.planned, room) {
            (
                Move::Retry { attempts, failure, .. } | Move::Park { attempts, failure },
                Some(room),
            ) => {
                let written = properties.headers.get_or_insert_default();
                headers::record_failure(written, *attempts, failure, room)?;
            }
            _ if !received.moved_by_us => headers::forget_failures(&mut properties),
            _ => {}
        }
        let (exchange, key) =
            self.target().map_or_else(|route| route, |queue| (Text::default(), queue.name.into()));
        Publish::new(exchange, key, &properties, received.body.clone(), true)
    }

    /// One of our queues, or else the user's dead-letter exchange and routing key.
    fn target(&self) -> Result<Queue, (Text, Text)> {
        let queue = &self.context.queue;
        match (&self.planned, self.context.options.parking_exchange()) {
            (Move::Retry { millis, .. }, _) => Ok(queues::waiting(queue, *millis)),
            (Move::Suspect, _) => Ok(queues::suspects(queue)),
            (Move::Park { .. }, None) => Ok(queues::dead(queue)),
            (Move::Park { .. }, Some((exchange, key))) => {
                Err((exchange.clone(), key.unwrap_or(&self.received.routing_key).clone()))
            }
        }
    }

    fn describe_target(&self) -> String {
        match self.target() {
            Ok(queue) => format!("{:?}", queue.name),
            Err((exchange, key)) => format!("the exchange {exchange:?} under {key:?}"),
        }
    }
}
