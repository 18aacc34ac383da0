//! While a quorum queue is behind, the broker's channel keeps further settlements back, and a close
//! drops them. Their messages would be handled again.

use std::sync::Arc;

use super::Session;
use crate::{Channel, Error, transport::ConsumeFlags, transport::Mailbox};

/// The broker's `quorum_commands_soft_limit`. No smaller window can put a queue that far behind.
const SETTLEMENTS_UNDER_WAY: u16 = 32;

impl Session {
    /// Starts and cancels a second consumer, which the queue answers only once it has caught up.
    /// Cancelling our own would let later messages overtake those that we still hold.
    pub(super) async fn let_the_queue_catch_up(&self, channel: &Channel) -> Result<(), Error> {
        let options = &self.context.options;
        // Whoever has cancelled wants no further message drawn, and this may draw one.
        let is_cancelled =
            channel.lock()?.channel_state(channel.number())?.mailbox(&self.consumer_tag).is_none();
        if self.is_stream || is_cancelled || options.window() < SETTLEMENTS_UNDER_WAY {
            return Ok(());
        }
        let (tag, unread) = (format!("{}-last", self.consumer_tag), Mailbox::new(Arc::default()));
        let (queue, flags) = (&self.context.queue, ConsumeFlags::default());
        channel.qos(1, false).await?;
        channel.consume(queue, &tag, flags, &options.arguments, unread).await?;
        channel.stop_deliveries(&tag).await.map(drop)
    }
}
