use std::time::Duration;

/// A value that AMQP can't carry, or that is past one of our limits. Nothing was sent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidInput {
    /// A name or key is above 255 bytes.
    #[error("{field} is {length} bytes long, and AMQP allows 255: shorten it")]
    TooLong { field: &'static str, length: usize },
    /// Any other bad value.
    #[error("{field} {problem}")]
    Value { field: String, problem: String },
}

impl InvalidInput {
    #[doc(hidden)]
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Value { field: field.into(), problem: problem.into() }
    }
}

/// The peer broke the protocol.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    #[error("the peer answered with HTTP: use the AMQP port (5672), not the management port")]
    Http,
    #[error("the peer answered with TLS: turn TLS on, or use the plain port (5672)")]
    Tls,
    #[error("the peer speaks another version of AMQP than 0-9-1")]
    OtherVersion,
    #[error("the peer sent something that isn't AMQP: check the host and port")]
    NotAmqp,
    #[error("the peer doesn't offer the PLAIN login mechanism: enable it in auth_mechanisms")]
    NoPlainLogin,
    #[error("the peer announced a {what} of {size} bytes, and the limit is {limit}")]
    Oversized { what: &'static str, size: u64, limit: usize },
    #[error("the peer sent a malformed {0}")]
    Malformed(&'static str),
    #[error("the peer sent an unexpected {0}")]
    Unexpected(&'static str),
    #[error("a table is nested more than {} levels deep", crate::MAX_NESTING)]
    TooDeep,
    #[error("a table holds more than {} values", crate::MAX_VALUES)]
    TooManyValues,
    #[error("no heartbeat came from the broker for {0:.1?}")]
    Silent(Duration),
    #[error(
        "the peer doesn't offer the EXTERNAL login mechanism: enable the plugin \
         rabbitmq_auth_mechanism_ssl, and add EXTERNAL to auth_mechanisms"
    )]
    NoExternalLogin,
}
