//! The task that keeps a subscription alive through any outage.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use rmq_protocol::Value;
use tokio::time::sleep;

use super::{
    Session,
    options::STREAM_OFFSET,
    received::stream_offset,
    session::Stage,
    subscribing::{start_of_a_new_stream, subscribe},
    subscription::{Context, Shared},
    suspects::try_suspects,
};
use crate::{
    Channel, Client, Error, backoff::Backoff, metrics, ops::health::Readiness, runtime::lock,
};

const STALL: Duration = Duration::from_secs(10);
/// With no wait at all, an outage would be a busy loop.
const LEAST_BACKOFF: Duration = Duration::from_millis(1);

/// Runs until it is aborted, or until the options prove wrong for the queue.
pub(super) async fn stay_subscribed(
    shared: &Shared,
    client: &Client,
    readiness: &Readiness,
) -> Error {
    let (context, config) = (&shared.context, client.config());
    let Context { queue, options, .. } = &**context;
    let initial = options.initial_backoff.unwrap_or(config.initial_backoff).max(LEAST_BACKOFF);
    let max = options.max_backoff.unwrap_or(config.max_backoff).max(LEAST_BACKOFF);
    let mut backoff = Backoff::new(initial, max);
    let (mut offset, mut again) = (None, false);
    loop {
        let attempted_at = SystemTime::now();
        let (cause, is_serious) = match subscribe(context, client, &mut offset).await {
            Ok(session) => {
                backoff.reset();
                if std::mem::replace(&mut again, true) {
                    metrics::reconnected("consumer");
                }
                shared.set_session(Some(session.clone()));
                readiness.set_ready();
                let cause = serve(&session).await;
                shared.set_session(None);
                session.note_false_charge();
                if session.is_stream && session.cancelled.is_cancelled() {
                    offset = Some(start_of_a_new_stream());
                } else if session.is_stream {
                    offset =
                        resume_at(&session).or(offset).or_else(|| since(context, attempted_at));
                }
                if let Some(channel) = &session.channel {
                    channel.connection().close().await;
                }
                (format!("has lost its subscription: {cause}"), false)
            }
            Err(error @ Error::Invalid(_)) => return error,
            Err(error) => (format!("can't subscribe: {error}"), error.needs_a_person()),
        };
        let pause = backoff.next();
        let record = format!(
            "The consumer of {queue:?} {cause}. Reconnecting in {:.3} s.",
            pause.as_secs_f64()
        );
        if is_serious {
            tracing::error!("{record}")
        } else {
            tracing::warn!("{record}")
        }
        readiness.set_unready(cause);
        sleep(pause).await;
        if context.is_stopped() {
            return pending().await;
        }
    }
}

/// Returns why the session ended.
async fn serve(session: &Arc<Session>) -> String {
    let Some(channel) = session.channel.as_ref() else { return pending().await };
    let (context, node) = (&session.context, &Channel::driver(channel).node);
    tracing::info!("Consuming {:?} from {node}", context.queue);
    let suspects = async {
        let Some(retry) = &context.options.retry else { return pending().await };
        try_suspects(session, channel, retry.max_crashes).await
    };
    let cancelled = async {
        session.cancelled.cancelled().await;
        // The last messages are still in hand, and their settlements still count.
        while context.running.load(Ordering::SeqCst) > 0 {
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        biased;
        cause = channel.ended() => cause.to_string(),
        cause = suspects => cause.to_string(),
        () = cancelled => "the broker cancelled it, as when the queue is deleted".into(),
        never = warn_of_stalls(session) => never,
    }
}

async fn warn_of_stalls(session: &Session) -> String {
    let Context { queue, options, running, .. } = &*session.context;
    let (mut since, mut settled, mut warned) = (Instant::now(), None, false);
    loop {
        sleep(Duration::from_secs(1)).await;
        let ledger = session.ledger();
        let held = ledger.entries.values().filter(|it| it.stage == Stage::WithHandler).count();
        let is_stalled = held >= options.window().into()
            && running.load(Ordering::SeqCst) == 0
            && ledger.settled_at == settled;
        settled = ledger.settled_at;
        if !is_stalled {
            (since, warned) = (Instant::now(), false);
        } else if since.elapsed() >= STALL && !std::mem::replace(&mut warned, true) {
            tracing::warn!(
                "The handler {} has left {held} messages of {queue:?} unacked for {STALL:?}, which \
                 fills the prefetch, so no more will come. Ack each one, or use ack_on_return.",
                options.handler_name
            );
        }
    }
}

/// The lowest unsettled offset, or else the one after the last that a handler has seen.
fn resume_at(session: &Session) -> Option<Value> {
    let ledger = session.ledger();
    let unsettled = ledger.entries.values().find_map(|it| stream_offset(&it.received.properties));
    let first_unread = || match session.mailbox.items().front()? {
        crate::transport::ConsumerEvent::Delivery(_, incoming) => {
            stream_offset(&rmq_protocol::Properties::decode(&incoming.envelope.properties).ok()?)
        }
        _ => None,
    };
    let next = ledger.last_offset.map(|offset| offset.saturating_add(1));
    unsettled.or(next).or_else(first_unread).map(Value::Int)
}

/// Before any delivery there is no offset, and "next" would skip what comes during the outage.
fn since(context: &Context, time: SystemTime) -> Option<Value> {
    let asked = context.options.arguments.get(STREAM_OFFSET);
    let is_relative =
        |it: &Value| it.as_text().is_some_and(|text| text == "next" || text == "last");
    let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
    asked.is_none_or(is_relative).then_some(Value::Timestamp(seconds))
}

impl Shared {
    fn set_session(&self, session: Option<Arc<Session>>) {
        *lock(&self.session) = session;
        self.context.notify.notify_waiters();
    }
}
