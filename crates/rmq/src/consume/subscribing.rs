//! What happens at each connection: declaring, checking, and starting to consume.

use std::sync::Arc;

use rmq_protocol::{Table, Value};

use super::{
    Options, Session,
    options::{STREAM_OFFSET, no_retries_on_a_stream},
    subscription::Context,
};
use crate::{
    Channel, Client, Error, Queue, QueueSpec,
    error::{ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED},
    retry::queues::{DEAD, suspects},
    transport::Connection,
    transport::ConsumeFlags,
};

pub(super) async fn subscribe(
    context: &Arc<Context>,
    client: &Client,
    offset: &mut Option<Value>,
) -> Result<Arc<Session>, Error> {
    let (options, queue) = (&context.options, &context.queue);
    let connection = client.connect(&format!("consumer of {queue}")).await?;
    if offset.is_some() && is_deleted(&connection, queue).await? {
        *offset = Some(start_of_a_new_stream());
    }
    let is_stream = options.declare(&connection).await?;
    check_dead_letter_route(options, &connection).await?;

    let channel = connection.channel()?;
    channel.qos(options.window(), false).await?;
    let mut arguments = options.arguments.clone();
    if let Some(offset) = offset.as_ref().filter(|_| is_stream) {
        arguments.insert(STREAM_OFFSET, offset.clone());
    }
    let session = Arc::new(Session::new(context, Some(channel.clone()), is_stream));
    session.ledger().paused = options.retry.is_some();
    // Each crash would charge what is prefetched, until a quorum queue's delivery limit drops it.
    if options.retry.is_some() && channel.inspect_queue(&suspects(queue).name).await?.ready > 0 {
        session.ledger().suspects_first = true;
    } else {
        session.consume(&channel, &arguments).await?;
    }
    Ok(session)
}

impl Session {
    pub(super) async fn consume(&self, channel: &Channel, arguments: &Table) -> Result<(), Error> {
        let (tag, mailbox) = (self.consumer_tag.to_string(), self.mailbox.clone());
        channel
            .consume(&self.context.queue, &tag, ConsumeFlags::default(), arguments, mailbox)
            .await
    }
}

/// Its offsets start over, so the broker would skip all below one from the old stream.
pub(super) fn start_of_a_new_stream() -> Value {
    "first".into()
}

async fn is_deleted(connection: &Connection, queue: &str) -> Result<bool, Error> {
    let refusal = connection.channel()?.inspect_queue(queue).await.err();
    // A queue whose node is down is a 404 too.
    Ok(refusal.as_ref().and_then(Error::reply).is_some_and(|it| it.text.contains("- no queue '")))
}

impl Options {
    /// Declares the queue and those that retries need. True if the queue is a stream.
    pub async fn declare(&self, connection: &Connection) -> Result<bool, Error> {
        let found_stream = match &self.queue {
            QueueSpec::Declared(queue) => {
                connection.channel()?.declare_queue(queue).await.map(|_| false)?
            }
            QueueSpec::Named(name) => {
                let mut refusal = declare_or_accept(connection, &Queue::new(name)).await?;
                // The broker names only the first difference, and this one comes before the type.
                if let Some(size) = refusal.as_ref().and_then(size_limit) {
                    let limited = Queue::new(name).argument("x-max-length-bytes", size);
                    refusal = declare_or_accept(connection, &limited).await?;
                }
                refusal.is_some_and(|refusal| tells_of_a_stream(&refusal))
            }
        };
        if found_stream && self.retry.is_some() {
            return Err(no_retries_on_a_stream().into());
        }
        for queue in self.own_queues() {
            declare_own(connection, &queue).await?;
        }
        Ok(found_stream || self.names_a_stream())
    }
}

/// Any queue can hold dead letters, but the others work only with our arguments.
pub(super) async fn declare_own(connection: &Connection, queue: &Queue) -> Result<(), Error> {
    match declare_or_accept(connection, queue).await? {
        Some(conflict)
            if conflict.reply_code() == Some(PRECONDITION_FAILED)
                && !queue.name.ends_with(DEAD) =>
        {
            Err(conflict)
        }
        _ => Ok(()),
    }
}

/// Where the queue exists but can't be declared like this, returns the broker's refusal.
async fn declare_or_accept(connection: &Connection, queue: &Queue) -> Result<Option<Error>, Error> {
    match connection.channel()?.declare_queue(queue).await {
        Err(refusal)
            if matches!(refusal.reply_code(), Some(PRECONDITION_FAILED | ACCESS_REFUSED)) =>
        {
            match connection.channel()?.inspect_queue(&queue.name).await {
                Ok(_) => Ok(Some(refusal)),
                Err(_) => Err(refusal),
            }
        }
        declared => declared.map(|_| None),
    }
}

/// AMQP can't ask for a queue's type, but the refusal names an argument that differs.
fn tells_of_a_stream(refusal: &Error) -> bool {
    let text = refusal.reply().map_or("", |reply| &reply.text);
    let current = text.rsplit_once("but current is").map_or("", |(_, current)| current);
    current.contains("'stream'")
        || text.contains("arg 'x-stream-")
        || text.contains("arg 'x-max-age'")
}

fn size_limit(refusal: &Error) -> Option<i64> {
    let (_, rest) = refusal.reply()?.text.split_once("arg 'x-max-length-bytes'")?;
    rest.rsplit_once("current is the value '")?.1.split_once('\'')?.0.parse().ok()
}

async fn check_dead_letter_route(options: &Options, connection: &Connection) -> Result<(), Error> {
    let Some((exchange, key)) = options.dead_letter_route() else { return Ok(()) };
    let channel = connection.channel()?;
    let (what, found) = match key {
        _ if !exchange.is_empty() => (
            format!("exchange {exchange:?}"),
            channel.inspect_exchange(&exchange.to_string()).await,
        ),
        Some(key) => {
            (format!("queue {key:?}"), channel.inspect_queue(&key.to_string()).await.map(drop))
        }
        None => return Ok(()),
    };
    if found.is_err_and(|error| error.reply_code() == Some(NOT_FOUND)) {
        tracing::error!(
            "The dead-letter {what} of {:?} doesn't exist, so {}. Declare it, and bind a queue.",
            options.queue.name(),
            if options.retry.is_some() {
                "nothing can be parked"
            } else {
                "failed messages are dropped"
            }
        );
    }
    Ok(())
}
