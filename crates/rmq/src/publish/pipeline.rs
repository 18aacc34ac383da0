//! Many publishes under way at once, in order, on a channel of their own.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use rmq_protocol::Publish;

use super::{
    ChannelPool, Route,
    attempts::{AttemptError, Attempts, Next},
    lease::Lease,
    limits::MAX_REFUSALS,
    single::unblocked,
};
use crate::{
    Client, Error, PublishError,
    backoff::Backoff,
    runtime::{sleep, within},
    transport::{ConfirmResult, Mailbox, Waiter, until},
};

/// The most messages and bytes without an outcome. More gains no speed.
const WINDOW: usize = 2048;
const WINDOW_BYTES: usize = 16 << 20;
/// Frames are written once so many bytes have gathered.
const WRITE_SIZE: usize = 32 << 10;

/// Boxed, as the maps move their entries about at each change.
type Item<T> = Box<Pushed<T>>;

struct Pushed<T> {
    token: T,
    publish: Publish,
    attempts: Attempts,
}

/// Every message that is pushed gets exactly one outcome, with its token.
pub struct Pipeline<T> {
    client: Client,
    route: Option<Arc<Route>>,
    lease: Option<Lease>,
    /// That of the last lease.
    pool: Option<Arc<ChannelPool>>,
    confirms: Arc<Mailbox<(u64, ConfirmResult)>>,
    /// The three maps are keyed by the order of pushing.
    unsent: BTreeMap<u64, Item<T>>,
    sent: BTreeMap<u64, Item<T>>,
    /// Those that declaring the queue again may help.
    awaiting_redeclare: BTreeMap<u64, (Item<T>, Error)>,
    outcomes: VecDeque<(T, Result<(), PublishError>)>,
    pushed: u64,
    bytes: usize,
    generation: u64,
    /// The last outcome closed the channel, and so may the next, as with a missing exchange.
    one_at_a_time: bool,
    stopped_by: Option<Error>,
}

impl<T> Pipeline<T> {
    pub fn new(client: Client, route: Option<Arc<Route>>) -> Self {
        Self {
            client,
            route,
            lease: None,
            pool: None,
            confirms: Mailbox::new(Arc::default()),
            unsent: BTreeMap::new(),
            sent: BTreeMap::new(),
            awaiting_redeclare: BTreeMap::new(),
            outcomes: VecDeque::new(),
            pushed: 0,
            bytes: 0,
            generation: 0,
            one_at_a_time: false,
            stopped_by: None,
        }
    }

    /// Never waits. On false, wait for `make_room` before the next.
    pub fn push(&mut self, token: T, publish: Publish) -> bool {
        let attempts = Attempts::new(&publish, &self.client);
        self.bytes += publish.size();
        self.pushed += 1;
        let item = Box::new(Pushed { token, publish, attempts });
        self.unsent.insert(self.pushed, item);
        if let Some(cause) = self.stopped_by.clone() {
            self.stop(cause);
            return false;
        }
        self.handle_confirms();
        self.send_unsent();
        self.has_room(WINDOW, WINDOW_BYTES)
    }

    /// False once the broker has stayed away. All that was pushed then has its outcome.
    pub async fn make_room(&mut self) -> bool {
        self.advance(|it| it.has_room(WINDOW * 7 / 8, WINDOW_BYTES * 7 / 8)).await;
        self.stopped_by.is_none()
    }

    /// Waits until all that was pushed has its outcome.
    pub async fn drain(&mut self) {
        self.advance(Self::is_drained).await;
    }

    /// `None` once all outcomes have been taken.
    pub async fn next_outcome(&mut self) -> Option<(T, Result<(), PublishError>)> {
        if self.outcomes.is_empty() {
            self.advance(|it| !it.outcomes.is_empty() || it.is_drained()).await;
        }
        self.take_outcome()
    }

    pub fn take_outcome(&mut self) -> Option<(T, Result<(), PublishError>)> {
        self.outcomes.pop_front()
    }

    pub fn stopped_by(&self) -> Option<&Error> {
        self.stopped_by.as_ref()
    }

    fn is_drained(&self) -> bool {
        self.has_room(1, usize::MAX)
    }

    fn has_room(&self, count: usize, bytes: usize) -> bool {
        self.unsent.is_empty()
            && self.awaiting_redeclare.is_empty()
            && self.sent.len() < count
            && self.bytes < bytes
    }

    /// Cancel-safe.
    async fn advance(&mut self, is_done: fn(&Self) -> bool) {
        let limit = self.client.config().publish_timeout;
        loop {
            self.handle_confirms();
            self.send_unsent();
            if is_done(self) {
                return;
            }
            let step = within(limit, self.step(limit)).await.unwrap_or_else(|| {
                let driver = self.pool.as_ref().map(|pool| pool.connection.driver());
                Err(driver.map_or(Error::Timeout(limit), |driver| driver.timed_out(limit)))
            });
            if let Err(cause) = step {
                self.stop(cause);
            }
        }
    }

    async fn step(&mut self, limit: Duration) -> Result<(), Error> {
        match &self.lease {
            Some(lease) if !self.sent.is_empty() => {
                let confirms = &self.confirms;
                let any = until(confirms.notify(), || !confirms.items().is_empty());
                lease.channel().driver().drive_io(any).await;
            }
            _ if !self.awaiting_redeclare.is_empty() => self.redeclare().await?,
            Some(lease) if lease.is_usable() && !lease.is_recalled() => {
                lease.channel().driver().drive_io(unblocked(lease.channel())).await;
                self.declare_next_delay().await;
            }
            _ => self.open_channel(limit).await?,
        }
        Ok(())
    }

    /// A broker that we have reached before is given time to restart.
    async fn open_channel(&mut self, limit: Duration) -> Result<(), Error> {
        // Its channel may be the only one that the broker allows.
        self.lease = None;
        let (start, mut tries) = (Instant::now(), 0);
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        loop {
            let opened = async {
                let pool = self.client.channel_pool().await?;
                if let Some(route) = &self.route {
                    route.declare_once(self.client.id(), &pool).await?;
                    self.generation = route.generation();
                }
                Ok::<_, Error>((pool.private_channel().await?, pool))
            };
            let error = match opened.await {
                Ok((lease, pool)) => {
                    self.pool = Some(pool);
                    break self.lease = Some(lease);
                }
                Err(error) => error,
            };
            tries += 1;
            let pause = backoff.next();
            let may_wait = self.pool.is_some() && start.elapsed() + pause * 2 < limit
                || error.is_channel_limit() && tries <= MAX_REFUSALS;
            if error.needs_a_person() || !(may_wait || tries == 1 && error.is_lost_connection()) {
                return Err(error);
            }
            sleep(pause).await;
        }
        Ok(())
    }

    async fn redeclare(&mut self) -> Result<(), Error> {
        let (Some(route), Some((_, error))) =
            (&self.route, self.awaiting_redeclare.values().next())
        else {
            return Ok(());
        };
        let redeclared =
            route.redeclare(&*self.client.channel_pool().await?, error, self.generation).await?;
        self.generation = route.generation();
        for (number, (item, error)) in std::mem::take(&mut self.awaiting_redeclare) {
            if redeclared {
                self.unsent.insert(number, item);
            } else {
                self.finish(*item, Err(error));
            }
        }
        Ok(())
    }

    async fn declare_next_delay(&mut self) {
        let (Some(pool), Some(next)) = (&self.pool, self.unsent.first_entry()) else { return };
        let Pushed { publish, attempts, .. } = &**next.get();
        let Some(delay) = &attempts.delay else { return };
        if let Err(error) = delay.declare(pool, publish).await {
            let (number, item) = next.remove_entry();
            self.handle_failure(number, item, AttemptError::before_sending(error));
        }
    }

    fn send_unsent(&mut self) {
        let Some(lease) = self.lease.clone().filter(|_| self.awaiting_redeclare.is_empty()) else {
            return;
        };
        let channel = lease.channel();
        if channel.is_retired() || lease.is_recalled() {
            return;
        }
        let Ok(mut state) = channel.lock() else { return };
        if !lease.may_publish(&state) {
            return;
        }
        while state.blocked_by().is_none()
            && let Some(next) = self.unsent.first_entry()
        {
            let last_sent = self.sent.last_key_value();
            if last_sent.is_some_and(|(_, last)| {
                self.one_at_a_time || last.attempts.alone || next.get().attempts.alone
            }) {
                break;
            }
            let waiter = Waiter::Many(self.confirms.clone(), *next.key());
            let Pushed { publish, attempts, .. } = &**next.get();
            let written = match &attempts.delay {
                None => state.publish(channel.number(), publish, waiter),
                Some(delay) if self.pool.as_ref().is_some_and(|it| it.delays.covers(delay)) => {
                    let addressed = delay.address(publish).map_err(Error::from);
                    addressed.and_then(|it| state.publish(channel.number(), &it, waiter))
                }
                Some(_) => break,
            };
            match written {
                Ok(()) => {
                    let (number, mut item) = next.remove_entry();
                    item.attempts.sent_at = Some(Instant::now());
                    self.sent.insert(number, item);
                }
                Err(error @ Error::Invalid(_)) => {
                    let item = next.remove();
                    self.finish(*item, Err(error));
                }
                // The connection is closing, so the channel's end is on its way.
                Err(_) => {
                    state.end(Error::Closed);
                    break;
                }
            }
        }
        if state.protocol.backlog() >= WRITE_SIZE {
            state.flush_unless_full()
        } else {
            state.flush_soon()
        }
    }

    fn handle_confirms(&mut self) {
        let confirms = std::mem::take(&mut *self.confirms.items());
        for (number, confirm) in confirms {
            let Some(mut item) = self.sent.remove(&number) else { continue };
            self.lease.iter().for_each(|lease| lease.channel().note_confirm(&confirm));
            self.one_at_a_time =
                matches!(confirm, ConfirmResult::Lost { error: Error::ChannelClosed(_), .. });
            match item.attempts.handle_confirm(confirm, &item.publish) {
                Ok(()) => self.finish(*item, Ok(())),
                Err(failure) => self.handle_failure(number, item, failure),
            }
        }
    }

    fn handle_failure(&mut self, number: u64, mut item: Item<T>, failure: AttemptError) {
        match item.attempts.after(failure, &self.client, self.route.as_deref(), &item.publish) {
            Next::Resend(_) => drop(self.unsent.insert(number, item)),
            Next::Redeclare(error) => drop(self.awaiting_redeclare.insert(number, (item, error))),
            Next::Fail(error @ Error::Blocked { .. }) => {
                self.finish(*item, Err(error.clone()));
                self.stop(error);
            }
            Next::Fail(error) => self.finish(*item, Err(error)),
        }
    }

    fn finish(&mut self, item: Pushed<T>, result: Result<(), Error>) {
        self.bytes -= item.publish.size();
        self.outcomes.push_back((item.token, item.attempts.finish(result)));
    }

    fn stop(&mut self, cause: Error) {
        let unfinished = [std::mem::take(&mut self.sent), std::mem::take(&mut self.unsent)];
        for item in unfinished.into_iter().flat_map(BTreeMap::into_values) {
            self.finish(*item, Err(cause.clone()));
        }
        for (item, error) in std::mem::take(&mut self.awaiting_redeclare).into_values() {
            self.finish(*item, Err(error));
        }
        self.stopped_by = Some(cause);
    }
}
