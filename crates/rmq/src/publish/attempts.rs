//! What the end of one try means for the message.

use std::time::Instant;

use rmq_protocol::{Confirmation, Properties, Publish, Reply};

use crate::{
    Error, Message, PublishError,
    metrics::{self, PublishOutcome},
    refusal,
    transport::ConfirmResult,
};

/// Where a message has got to, over all its tries.
#[derive(Default)]
pub(super) struct Attempts {
    /// When the try that is under way was sent.
    pub sent_at: Option<Instant>,
    /// An earlier try may have arrived.
    maybe_delivered: bool,
    pub resent: bool,
    pub redeclared: bool,
}

pub(super) enum AttemptError {
    /// The channel or the connection went, and not because of this message.
    Lost(Error),
    Final(Error),
}

impl AttemptError {
    /// For an error that came before the message was sent.
    pub fn before_sending(error: Error) -> Self {
        if error.is_lost_connection() { Self::Lost(error) } else { Self::Final(error) }
    }
}

impl Attempts {
    pub fn handle_confirm(
        &mut self,
        confirm: ConfirmResult,
        publish: &Publish,
    ) -> Result<(), AttemptError> {
        let sent_at = self.sent_at.take();
        match confirm {
            ConfirmResult::Answered(Confirmation::Confirmed) => {
                sent_at.inspect(|time| metrics::confirm_took(time.elapsed()));
                Ok(())
            }
            ConfirmResult::Answered(Confirmation::Returned(reply)) => {
                Err(AttemptError::Final(unroutable(reply, publish)))
            }
            // One queue may have refused it while another took it.
            ConfirmResult::Answered(Confirmation::Nacked) => {
                self.maybe_delivered = true;
                Err(AttemptError::Final(Error::Nacked))
            }
            ConfirmResult::Lost { error, at_fault } => match too_large(&error, publish) {
                Some(too_large) => Err(AttemptError::Final(too_large)),
                None if at_fault => Err(AttemptError::Final(error)),
                None => {
                    self.maybe_delivered = true;
                    Err(AttemptError::Lost(error))
                }
            },
        }
    }

    pub fn finish(&self, result: Result<(), Error>) -> Result<(), PublishError> {
        let maybe_delivered = self.maybe_delivered || self.sent_at.is_some();
        metrics::publish_ended(match &result {
            Ok(()) => PublishOutcome::Confirmed,
            Err(Error::Nacked) => PublishOutcome::Refused,
            Err(_) if maybe_delivered => PublishOutcome::Unknown,
            Err(Error::Unroutable { .. }) => PublishOutcome::Unroutable,
            Err(Error::TooLarge { .. } | Error::ChannelClosed(_)) => PublishOutcome::Refused,
            Err(_) => PublishOutcome::NotSent,
        });
        result.map_err(|error| PublishError { error, maybe_delivered })
    }
}

fn unroutable(reply: Reply, publish: &Publish) -> Error {
    let sent = publish.envelope();
    let message = Message::new(sent.body.clone())
        .routing_key(sent.routing_key.clone())
        .properties(Properties::decode(&sent.properties).unwrap_or_default());
    Error::Unroutable { reply, exchange: sent.exchange.clone(), message: Box::new(message) }
}

fn too_large(error: &Error, publish: &Publish) -> Option<Error> {
    let reply = error.reply()?;
    let limit = refusal::max_message_size(reply)?;
    let size = publish.envelope().body.len();
    (size > limit).then(|| Error::TooLarge { size, limit, reply: reply.clone() })
}
