use std::time::Duration;

use rmq_protocol::{InvalidInput, ProtocolError, Reply, Value};

use crate::{Message, refusal};

const DELAYED_ADVICE: &str = "a delayed-message exchange says so of every message with x-delay, \
                              and delivers it later. Publish to one with mandatory=False";

/// Why an operation failed. It never holds a password.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] InvalidInput),
    #[error("can't connect to {0}")]
    Connect(String),
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("the broker refused the login ({0}): {advice}", advice = refusal::login_advice(.0))]
    Authentication(Reply),
    #[error(
        "the broker refused the virtual host ({0}): create it, or give the user permissions on it"
    )]
    VirtualHost(Reply),
    #[error("the connection was lost: {0}")]
    ConnectionLost(String),
    #[error("the broker closed the connection ({0}){advice}", advice = refusal::advice(.0))]
    ConnectionClosed(Reply),
    #[error("the broker closed the channel ({0}){advice}", advice = refusal::advice(.0))]
    ChannelClosed(Reply),
    #[error(
        "the body is {size} bytes, and the broker's limit is {limit}: send less, or raise its \
         max_message_size"
    )]
    TooLarge { size: usize, limit: usize, reply: Reply },
    #[error("the connection has no free channel: close those not in use")]
    NoFreeChannel,
    /// By this program, or by the process that it was forked from.
    #[error("the channel or its connection is closed")]
    Closed,
    #[error(
        "no queue takes the routing key {key:?} on the exchange {exchange:?} ({reply}): {advice}",
        key = message.routing_key.clone().unwrap_or_default(),
        advice = if self.may_be_delayed() { DELAYED_ADVICE } else { "declare the queue, or bind it" }
    )]
    Unroutable { reply: Reply, exchange: crate::Text, message: Box<Message> },
    #[error("the broker refused the message: a queue is full, or unavailable")]
    Nacked,
    #[error("the broker gave no answer within {0:?}")]
    Timeout(Duration),
    #[error(
        "the broker has blocked publishing ({reason:?}) for {waited:?}: free its memory or disk"
    )]
    Blocked { reason: String, waited: Duration },
    #[error("handlers were still running {0:?} after the stop, so their messages will come again")]
    ShutdownTimeout(Duration),
    /// The text names the message and its queue.
    #[error("a handler ignores its timeout, and is still running {0}")]
    HandlerStuck(String),
    /// A bug in this crate.
    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    /// The broker's own code and text.
    pub fn reply(&self) -> Option<&Reply> {
        match self {
            Self::Authentication(reply)
            | Self::VirtualHost(reply)
            | Self::ConnectionClosed(reply)
            | Self::ChannelClosed(reply)
            | Self::TooLarge { reply, .. }
            | Self::Unroutable { reply, .. } => Some(reply),
            _ => None,
        }
    }

    pub fn reply_code(&self) -> Option<u16> {
        self.reply().map(|reply| reply.code)
    }

    /// Whether the broker said that the queue or exchange doesn't exist.
    #[doc(hidden)]
    pub fn is_missing(&self) -> bool {
        self.reply().is_some_and(refusal::is_missing)
    }

    /// Whether a delayed-message exchange may have kept the message that it returned. Sending
    /// that again would make a duplicate.
    #[doc(hidden)]
    pub fn may_be_delayed(&self) -> bool {
        let Self::Unroutable { exchange, message, .. } = self else { return false };
        // The exchange negates the header as it delivers, and routes such a message at once.
        let is_ahead = |delay: Value| delay.as_int().is_none_or(|millis| millis > 0);
        !exchange.is_empty() && message.properties.header("x-delay").is_some_and(is_ahead)
    }

    pub(crate) fn is_channel_limit(&self) -> bool {
        self.reply().and_then(refusal::channel_limit).is_some()
    }

    /// Whether a fresh connection might do better.
    pub(crate) fn is_lost_connection(&self) -> bool {
        match self {
            Self::ConnectionClosed(reply) => !refusal::is_unsupported(reply),
            Self::ConnectionLost(_) | Self::Protocol(_) | Self::Closed => true,
            _ => false,
        }
    }

    /// Whether it will last until somebody changes a setting.
    pub(crate) fn needs_a_person(&self) -> bool {
        match self {
            Self::Protocol(error) => !matches!(error, ProtocolError::Silent(_)),
            Self::ConnectionClosed(reply) => refusal::is_unsupported(reply),
            Self::Invalid(_)
            | Self::Tls(_)
            | Self::Authentication(_)
            | Self::VirtualHost(_)
            | Self::ChannelClosed(_)
            | Self::Internal(_) => true,
            _ => false,
        }
    }
}

/// A publish that was not confirmed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{error} (the message {})", if *.maybe_delivered { "may have been delivered" } else { "was not delivered" })]
#[non_exhaustive]
pub struct PublishError {
    pub error: Error,
    /// False means that no queue has the message, and none will get it.
    pub maybe_delivered: bool,
}

impl PublishError {
    pub(crate) fn not_sent(error: impl Into<Error>) -> Self {
        Self { error: error.into(), maybe_delivered: false }
    }
}

/// Some messages of a `publish_many` were not confirmed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub struct BatchError {
    pub confirmed: usize,
    /// In order, by their index. Every other message that was taken is confirmed.
    pub failures: Vec<(usize, PublishError)>,
    /// Why it took no more than `confirmed + failures.len()` messages from the iterator.
    pub stopped_by: Option<Error>,
}

impl std::fmt::Display for BatchError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} messages were confirmed and {} failed", self.confirmed, self.failures.len())?;
        match (&self.stopped_by, self.failures.first()) {
            (Some(cause), _) => write!(f, ", and the rest were not tried: {cause}"),
            (None, Some((index, first))) => write!(f, ", first at index {index}: {first}"),
            (None, None) => Ok(()),
        }
    }
}
