//! Bare deliveries, for the engine and its fronts. Applications use a consumer.

use std::sync::Arc;

use rmq_protocol::{
    Incoming, Settlement, Table, Text,
    methods::{
        AMQPClass,
        basic::{self, AMQPMethod as Basic},
    },
    short_string,
};

use super::{Channel, wrong_answer};
use crate::{
    Error,
    transport::Mailbox,
    transport::{Answer, ConsumerEvent},
};

#[derive(Debug, Clone, Copy, Default)]
pub struct ConsumeFlags {
    pub auto_ack: bool,
    pub exclusive: bool,
}

#[doc(hidden)]
impl Channel {
    pub async fn qos(&self, prefetch_count: u16, global: bool) -> Result<(), Error> {
        let qos = Basic::Qos(basic::Qos { prefetch_count, global });
        self.call(AMQPClass::Basic(qos)).await.map(drop)
    }

    /// A delivery, and the count of those behind it.
    pub async fn get(&self, queue: &str, no_ack: bool) -> Result<Option<(Incoming, u32)>, Error> {
        let get = basic::Get { queue: short_string("the queue's name", queue)?, no_ack };
        match self.call(AMQPClass::Basic(Basic::Get(get))).await? {
            Answer::Fetched(incoming, remaining) => Ok(Some((incoming, remaining))),
            Answer::Method(AMQPClass::Basic(Basic::GetEmpty(_))) => Ok(None),
            Answer::Method(_) => Err(wrong_answer()),
        }
    }

    pub async fn consume(
        &self,
        queue: &str,
        tag: &str,
        flags: ConsumeFlags,
        arguments: &Table,
        mailbox: Arc<Mailbox<ConsumerEvent>>,
    ) -> Result<(), Error> {
        let consume = basic::Consume {
            queue: short_string("the queue's name", queue)?,
            consumer_tag: short_string("the consumer tag", tag)?,
            no_ack: flags.auto_ack,
            exclusive: flags.exclusive,
            arguments: arguments.to_arguments()?,
            ..Default::default()
        };
        self.lock()?.channel_state(self.number())?.consumers.push((tag.into(), mailbox));
        self.call(AMQPClass::Basic(Basic::Consume(consume))).await.map(drop)
    }

    /// Returns the consumer's mailbox, with what it still holds.
    pub(crate) async fn stop_deliveries(
        &self,
        tag: &str,
    ) -> Result<Option<Arc<Mailbox<ConsumerEvent>>>, Error> {
        let consumer_tag = short_string("the consumer tag", tag)?;
        let cancel = basic::Cancel { consumer_tag, nowait: false };
        self.call(AMQPClass::Basic(Basic::Cancel(cancel))).await?;

        let mut state = self.lock()?;
        let consumers = &mut state.channel_state(self.number())?.consumers;
        let ended = consumers.extract_if(.., |(other, _)| *other == tag).last();
        Ok(ended.map(|(_, mailbox)| mailbox))
    }

    /// Deliveries that are still in the mailbox go back to the queue. Returns those that can't,
    /// because they count as acked.
    pub async fn cancel(&self, tag: &str) -> Result<Vec<Incoming>, Error> {
        let mut acked = Vec::new();
        let Some(mailbox) = self.stop_deliveries(tag).await? else { return Ok(acked) };
        let (mut state, tag) = (self.lock()?, Text::from(tag));
        mailbox.items().retain(|event| match event {
            ConsumerEvent::Delivery(consumer, incoming) if *consumer == tag => {
                let requeued =
                    state.protocol.settle(self.number(), incoming.tag, Settlement::Requeue);
                acked.extend(requeued.is_none().then(|| incoming.clone()));
                mailbox.backlog().inspect(|backlog| backlog.remove(incoming));
                false
            }
            _ => true,
        });
        state.flush();
        Ok(acked)
    }
}
