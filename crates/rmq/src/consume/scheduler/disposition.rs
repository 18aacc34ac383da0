//! What a handler's settlement or failure does to a message, by the consumer's options.

use std::time::Duration;

use super::Destination;
use crate::{
    Retry, consume::Received, metrics::DeliveryOutcome, retry::headers::Failure,
    transport::Settlement,
};

pub(super) enum Disposition {
    Settle(Settlement, DeliveryOutcome),
    Copy(Destination),
}

impl Disposition {
    pub fn of_settlement(
        settlement: Settlement,
        message: &Received,
        retry: Option<&Retry>,
    ) -> Self {
        match settlement.requeues() {
            None => Self::Settle(settlement, DeliveryOutcome::Acked),
            Some(true) => Self::Settle(settlement, DeliveryOutcome::Requeued),
            Some(false) if retry.is_none() => Self::Settle(settlement, DeliveryOutcome::Rejected),
            Some(false) => {
                let text = "the handler nacked or rejected the message without requeue";
                let failure = Failure::new("Reject", text);
                Self::Copy(Destination::Park { attempts: message.attempts + 1, failure })
            }
        }
    }

    pub fn of_failure(failure: &Failure, message: &Received, retry: Option<&Retry>) -> Self {
        let Some(retry) = retry else {
            return Self::Settle(Settlement::Nack { requeue: false }, DeliveryOutcome::Rejected);
        };
        let (attempts, failure) = (message.attempts + 1, failure.clone());
        Self::Copy(match retry.delay_after(attempts).filter(|_| !failure.reject) {
            Some(millis) => Destination::Retry { millis, attempts, failure },
            None => Destination::Park { attempts, failure },
        })
    }

    /// `None` where the message isn't early, or today's policy has no delay for it.
    pub fn of_early_return(message: &Received, retry: Option<&Retry>) -> Option<Self> {
        let (left, millis) = (message.early_by?, retry?.delay_after(message.attempts)?);
        Some(Self::Copy(Destination::Wait {
            millis,
            left: left.min(Duration::from_millis(millis)),
        }))
    }

    pub fn of_crashes(deaths: u32, message: &Received) -> Self {
        let text =
            format!("its worker died, or lost its subscription, {deaths} times while handling it");
        let failure = Failure::new("WorkerCrashed", text);
        Self::Copy(Destination::Park { attempts: message.attempts.saturating_add(deaths), failure })
    }
}
