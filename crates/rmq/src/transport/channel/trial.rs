//! The broker refuses some declarations by closing the whole connection. Where that would hit
//! others, such a declaration is first tried on a connection of its own.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use rmq_protocol::methods::{
    AMQPClass,
    exchange::AMQPMethod as ExchangeMethod,
    queue::{self, AMQPMethod as QueueMethod},
};

use tokio::sync::Mutex;

use super::Channel;
use crate::{
    Error, refusal, runtime,
    transport::{Answer, Connection, dial_node},
};

const BUILT_IN_EXCHANGE_TYPES: [&str; 4] = ["direct", "fanout", "topic", "headers"];
/// It spares the broker a connection for each call, and still lets an operator enable a plugin.
const REMEMBER_REFUSAL: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, Hash)]
enum Feature {
    TransientQueue,
    ExchangeType(String),
}

enum Support {
    Allowed,
    Refused(Error, Instant),
}

/// What trials have shown of a connection's node. The lock also keeps them to one at a time.
#[derive(Default)]
pub(crate) struct Trials(Mutex<HashMap<Feature, Support>>);

impl Channel {
    /// Fails only with a refusal that would have closed this channel's connection.
    pub(super) async fn try_apart(&self, method: &AMQPClass) -> Result<(), Error> {
        let connection = self.connection();
        let Some(feature) = feature_of(method).filter(|_| connection.serves_others()) else {
            return Ok(());
        };
        runtime::run(check(connection.clone(), feature, method.clone())).await
    }
}

async fn check(connection: Connection, feature: Feature, method: AMQPClass) -> Result<(), Error> {
    let mut known = connection.trials().0.lock().await;
    match known.get(&feature) {
        Some(Support::Allowed) => return Ok(()),
        Some(Support::Refused(error, at)) if at.elapsed() < REMEMBER_REFUSAL => {
            return Err(error.clone());
        }
        _ => {}
    }
    match run(&connection, method).await {
        Ok(()) => drop(known.insert(feature, Support::Allowed)),
        Err(error) if error.reply().is_some_and(refusal::is_unsupported) => {
            known.insert(feature, Support::Refused(error.clone(), Instant::now()));
            return Err(error);
        }
        // The declaration itself will tell.
        Err(_) => {}
    }
    Ok(())
}

fn feature_of(method: &AMQPClass) -> Option<Feature> {
    match method {
        AMQPClass::Queue(QueueMethod::Declare(it)) => {
            (!it.passive && !it.durable && !it.exclusive).then_some(Feature::TransientQueue)
        }
        AMQPClass::Exchange(ExchangeMethod::Declare(it)) => {
            let is_known = it.passive || BUILT_IN_EXCHANGE_TYPES.contains(&it.kind.as_str());
            (!is_known).then(|| Feature::ExchangeType(it.kind.to_string()))
        }
        _ => None,
    }
}

async fn run(beside: &Connection, method: AMQPClass) -> Result<(), Error> {
    let driver = dial_node(beside.config(), &beside.driver().node, "trial").await?;
    let channel = Connection::new(driver, beside.config().clone()).channel()?;
    let is_unnamed = match &method {
        AMQPClass::Queue(QueueMethod::Declare(it)) => it.queue.as_str().is_empty(),
        _ => false,
    };
    // The broker will make up another name for the declaration itself.
    if let Answer::Method(AMQPClass::Queue(QueueMethod::DeclareOk(made))) =
        channel.request(method).await?
        && is_unnamed
    {
        let delete = queue::Delete { queue: made.queue, ..Default::default() };
        channel.request(AMQPClass::Queue(QueueMethod::Delete(delete))).await?;
    }
    channel.connection().close().await;
    Ok(())
}
