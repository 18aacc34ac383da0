//! The requests, publishes and consumers that wait on one channel.

use std::{collections::VecDeque, sync::Arc};

use rmq_protocol::{Confirmation, Confirms, Incoming, Text, methods::AMQPClass};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::CloseReason;
use crate::{Error, transport::Mailbox};

pub(crate) enum Answer {
    Method(AMQPClass),
    Fetched(Incoming, u32),
}

/// What reaches a consumer, with its tag.
pub enum ConsumerEvent {
    Delivery(Text, Incoming),
    Cancelled(Text),
    Ended(Text, Error),
}

pub(crate) enum ConfirmResult {
    Answered(Confirmation),
    /// `at_fault`: nothing else was under way, so the broker closed the channel over this one.
    Lost {
        error: Error,
        at_fault: bool,
    },
}

/// Where a publish's confirm goes.
pub(crate) enum Waiter {
    /// The permit stays until the confirm, so that abandoned publishes count against the limit.
    One(oneshot::Sender<ConfirmResult>, Option<OwnedSemaphorePermit>),
    Many(Arc<Mailbox<(u64, ConfirmResult)>>, u64),
}

impl Waiter {
    pub(super) fn resolve(self, result: ConfirmResult) {
        match self {
            Self::One(sender, _permit) => drop(sender.send(result)),
            Self::Many(mailbox, number) => mailbox.push((number, result)),
        }
    }
}

#[derive(Default)]
pub(crate) struct ChannelState {
    pub(super) close_reason: Arc<CloseReason>,
    pub(super) closing: bool,
    pub(super) confirming: bool,
    /// The last `basic.qos` for each new consumer, and for the whole channel. 0 is no limit.
    pub(super) consumer_prefetch: u16,
    pub(super) channel_prefetch: u16,
    pub(super) confirms: Confirms<Waiter>,
    /// One for each request, in order. `None` where nobody waits for the answer.
    pub(super) answers: VecDeque<Option<oneshot::Sender<Answer>>>,
    pub consumers: Vec<(Text, Arc<Mailbox<ConsumerEvent>>)>,
}

impl ChannelState {
    pub fn mailbox(&self, consumer: &Text) -> Option<&Mailbox<ConsumerEvent>> {
        self.consumers.iter().find(|(tag, _)| tag == consumer).map(|(_, mailbox)| &**mailbox)
    }

    /// Returns how many publishes were unconfirmed.
    pub(super) fn end(self, cause: &Error) -> usize {
        self.close_reason.set(cause.clone());
        let pending: Vec<_> = self.confirms.into_pending().collect();
        let count = pending.len();
        let at_fault = count == 1
            && matches!(cause, Error::ChannelClosed(_))
            && self.answers.is_empty()
            && self.consumers.is_empty();
        for (_, waiter) in pending {
            waiter.resolve(ConfirmResult::Lost { error: cause.clone(), at_fault });
        }
        for (tag, mailbox) in self.consumers {
            mailbox.push(ConsumerEvent::Ended(tag, cause.clone()));
        }
        count
    }
}
