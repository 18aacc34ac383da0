//! One publish, from the call to its one true outcome.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rmq_protocol::Publish;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{
    ChannelPool, Route,
    attempts::{AttemptError, Attempts},
    channel_pool::may_close_channel,
};
use crate::{
    Channel, Client, Error, PublishError, runtime::within, transport::Waiter, transport::until,
};

/// Sends over the client's publishing connection, and once more if that is lost.
pub async fn send(
    client: &Client,
    route: Option<&Route>,
    publish: &Publish,
) -> Result<(), PublishError> {
    let limit = client.config().publish_timeout;
    let mut call = Call { client, route, publish, attempts: Attempts::default(), pool: None };
    let result = within(limit, call.run()).await.unwrap_or_else(|| {
        let driver = call.pool.as_ref().map(|pool| pool.connection.driver());
        Err(driver.map_or(Error::Timeout(limit), |driver| driver.timed_out(limit)))
    });
    call.attempts.finish(result)
}

/// Sends on this very channel, as direct reply-to needs. There is no second try.
pub async fn publish_on(
    channel: &Channel,
    publish: &Publish,
    limit: Duration,
) -> Result<(), PublishError> {
    let mut attempts = Attempts::default();
    let result = match within(limit, try_on(channel, publish, None, &mut attempts)).await {
        Some(result) => {
            result.map_err(|(AttemptError::Lost(error) | AttemptError::Final(error))| error)
        }
        None => Err(channel.driver().timed_out(limit)),
    };
    attempts.finish(result)
}

struct Call<'a> {
    client: &'a Client,
    route: Option<&'a Route>,
    publish: &'a Publish,
    attempts: Attempts,
    pool: Option<Arc<ChannelPool>>,
}

impl Call<'_> {
    async fn run(&mut self) -> Result<(), Error> {
        loop {
            self.pool = None;
            let pool = self.pool.insert(self.client.channel_pool().await?).clone();
            let mut generation = 0;
            match self.try_once(&pool, &mut generation).await {
                Ok(()) => return Ok(()),
                Err(AttemptError::Lost(error)) if !self.attempts.resent => {
                    tracing::warn!("Publishing once more, since {error}");
                    self.attempts.resent = true;
                }
                Err(AttemptError::Lost(error) | AttemptError::Final(error)) => {
                    let redeclaring = self.route.filter(|route| {
                        !self.attempts.redeclared && route.may_redeclare(self.publish, &error)
                    });
                    let Some(route) = redeclaring else { return Err(error) };
                    if !Box::pin(route.redeclare(&pool, &error, generation)).await? {
                        return Err(error);
                    }
                    self.attempts.redeclared = true;
                }
            }
        }
    }

    async fn try_once(
        &mut self,
        pool: &ChannelPool,
        generation: &mut u64,
    ) -> Result<(), AttemptError> {
        if let Some(route) = self.route {
            route
                .declare_once(self.client.id(), pool)
                .await
                .map_err(AttemptError::before_sending)?;
            *generation = route.generation();
        }
        let capacity = pool.reserve_capacity(self.publish).await;
        if self.attempts.resent || may_close_channel(self.publish, &self.client.config().user) {
            let (channel, _permit) =
                pool.private_channel().await.map_err(AttemptError::before_sending)?;
            return try_on(&channel, self.publish, capacity, &mut self.attempts).await;
        }
        let channel = pool.shared_channel(&self.publish.envelope().exchange);
        let channel = channel.map_err(AttemptError::before_sending)?;
        try_on(&channel, self.publish, capacity, &mut self.attempts).await
    }
}

async fn try_on(
    channel: &Channel,
    publish: &Publish,
    capacity: Option<OwnedSemaphorePermit>,
    attempts: &mut Attempts,
) -> Result<(), AttemptError> {
    let (sender, confirm) = oneshot::channel();
    let driver = channel.driver();
    driver
        .drive_io(async {
            unblocked(channel).await;
            let waiter = Waiter::One(sender, capacity);
            match channel.lock().and_then(|mut it| it.publish(channel.number(), publish, waiter)) {
                Ok(()) => attempts.sent_at = Some(Instant::now()),
                Err(error @ (Error::Invalid(_) | Error::Blocked { .. })) => {
                    return Err(AttemptError::Final(error));
                }
                Err(error) => return Err(AttemptError::Lost(error)),
            }
            let confirm = confirm.await.map_err(|_| AttemptError::Final(Error::Closed))?;
            channel.note_confirm(&confirm);
            match attempts.handle_confirm(confirm, publish) {
                // It is still in the broker's socket, and arrives when the alarm ends.
                Err(AttemptError::Lost(error @ Error::Blocked { .. })) => {
                    Err(AttemptError::Final(error))
                }
                result => result,
            }
        })
        .await
}

/// What is written during an alarm arrives after it, long after its caller has given up.
pub(super) async fn unblocked(channel: &Channel) {
    let is_free = || !channel.lock().is_ok_and(|state| state.blocked_by().is_some());
    if !is_free() {
        until(&channel.driver().shared.changed, is_free).await;
    }
}
