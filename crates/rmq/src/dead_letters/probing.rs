//! Whether a queue lets a message be requeued any number of times.
//!
//! AMQP can't ask for a queue's type or arguments. But a declaration that differs is refused with
//! the first argument that does, and its present value.

use rmq_protocol::{InvalidInput, Value};

use crate::{
    Error,
    retry::queues::{self, DELIVERY_LIMIT_KEY},
    topology::QUEUE_TYPE,
    transport::Connection,
};

/// More than the arguments that the broker compares.
const MOST_DECLARATIONS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Classic,
    /// A quorum queue with our delivery limit.
    Ours,
    /// A requeue may drop a message.
    Other,
}

/// The queue must exist.
pub(super) async fn probe(connection: &Connection, name: &str) -> Result<Kind, Error> {
    let mut guess = queues::safe(name.into());
    for _ in 0..MOST_DECLARATIONS {
        let refusal = match connection.channel()?.declare_queue(&guess).await {
            Ok(_) => return Ok(Kind::Ours),
            Err(Error::ChannelClosed(reply)) => reply.text,
            Err(error) => return Err(error),
        };
        match difference(&refusal) {
            Some((QUEUE_TYPE, current)) if current.contains("'stream'") => {
                let problem =
                    "is a stream, from which nothing can be taken: read it with a consumer";
                return Err(InvalidInput::new(format!("the queue {name:?}"), problem).into());
            }
            Some((QUEUE_TYPE, current)) if current == "none" || current.contains("'classic'") => {
                return Ok(Kind::Classic);
            }
            Some(("durable" | "auto_delete", _)) => return Ok(Kind::Classic),
            Some((QUEUE_TYPE | DELIVERY_LIMIT_KEY, _)) | None => break,
            Some((key, current)) => match value(current) {
                Some(value) => guess = guess.argument(key, value),
                None => break,
            },
        }
    }
    Ok(Kind::Other)
}

/// From "inequivalent arg 'KEY' for queue ...: received ... but current is CURRENT".
fn difference(refusal: &str) -> Option<(&str, &str)> {
    let (key, rest) = refusal.split_once("inequivalent arg '")?.1.split_once('\'')?;
    // The broker cuts a long text, and then the queue's name could pass for its end.
    Some((key, rest.rsplit_once("but current is ").filter(|_| !rest.ends_with("..."))?.1))
}

/// From "the value '60000' of type 'long'", or "'text'".
fn value(current: &str) -> Option<Value> {
    let quoted = current.strip_prefix("the value ").unwrap_or(current);
    let quoted = quoted.strip_prefix('\'')?.strip_suffix('\'')?;
    match quoted.rsplit_once("' of type '").unwrap_or((quoted, "longstr")) {
        (text, "longstr") => Some(text.into()),
        (flag, "bool") => Some(Value::Bool(flag == "true")),
        (number, _) => number.parse().ok().map(Value::Int),
    }
}
