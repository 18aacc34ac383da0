//! The publishing connection, and which channel a message may share with which.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use rmq_protocol::{Properties, Publish, Text, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::{Channel, Error, config::LONGEST_TIME, runtime::lock, transport::Connection};

/// Unconfirmed single publishes hold at most so many KiB: 64 MiB.
const MAX_UNCONFIRMED_KIB: u32 = 64 << 10;
/// Each counts as at least 8 KiB, which allows 8,192 of them.
const MIN_PUBLISH_KIB: u32 = 8;
/// Of each kind. A connection has 2,047 channels.
const MAX_CHANNELS: usize = 256;
/// The broker's default limit from 4.0 on.
const USUAL_MAX_BODY: usize = 16 << 20;

pub(crate) struct ChannelPool {
    pub connection: Connection,
    /// By exchange, since a missing exchange closes the channel for all who are on it.
    shared: Mutex<HashMap<Text, Channel>>,
    private: Semaphore,
    capacity: Arc<Semaphore>,
}

impl ChannelPool {
    pub fn new(connection: Connection) -> Self {
        let capacity = Arc::new(Semaphore::new(MAX_UNCONFIRMED_KIB as usize));
        Self {
            connection,
            shared: Mutex::default(),
            private: Semaphore::new(MAX_CHANNELS),
            capacity,
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.connection.driver().lock().is_ok_and(|state| state.blocked_by().is_some())
    }

    pub fn shared_channel(&self, exchange: &Text) -> Result<Channel, Error> {
        let mut channels = lock(&self.shared);
        let is_usable = |channel: &&Channel| channel.is_open() && !channel.is_retired();
        if let Some(channel) = channels.get(exchange).filter(is_usable) {
            return Ok(channel.clone());
        }
        if channels.len() >= MAX_CHANNELS {
            channels.clear();
        }
        let channel = self.connection.channel()?;
        channels.insert(exchange[..].into(), channel.clone());
        Ok(channel)
    }

    /// A channel that nobody else can break, and that breaks nobody else.
    pub async fn private_channel(&self) -> Result<(Channel, SemaphorePermit<'_>), Error> {
        let permit = self.private.acquire().await.map_err(|_| Error::Closed)?;
        Ok((self.connection.channel()?, permit))
    }

    pub async fn reserve_capacity(&self, publish: &Publish) -> Option<OwnedSemaphorePermit> {
        let size = ((publish.size() >> 10) as u32).clamp(MIN_PUBLISH_KIB, MAX_UNCONFIRMED_KIB);
        self.connection.driver().drive_io(self.capacity.clone().acquire_many_owned(size)).await.ok()
    }
}

/// Whether the broker might close the channel over this message.
pub(super) fn may_close_channel(publish: &Publish, user: &str) -> bool {
    let envelope = publish.envelope();
    let Ok(properties) = Properties::decode(&envelope.properties) else { return true };
    let is_a_time = |text: &Text| {
        let millis = text.as_str().and_then(|digits| digits.parse::<u128>().ok());
        millis.is_some_and(|millis| millis <= LONGEST_TIME.as_millis())
    };
    let is_no_list = |key| !matches!(properties.header(key), None | Some(Value::Array(_)));
    envelope.body.len() > USUAL_MAX_BODY
        || properties.user_id.as_ref().is_some_and(|id| id != user)
        || !properties.expiration.as_ref().is_none_or(is_a_time)
        || properties.reply_to.as_ref().is_some_and(|to| to == "amq.rabbitmq.reply-to")
        || is_no_list("CC")
        || is_no_list("BCC")
}
