use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use rmq_protocol::{Incoming, Publish};
use tokio::{sync::Notify, task::AbortHandle};

use super::{Job, Options, Session, watching::stay_subscribed};
use crate::{
    Client, Error,
    metrics::QueueMetrics,
    ops::health::Readiness,
    process::Process,
    runtime::{self, lock, within},
    transport::ConsumerEvent,
    transport::until,
};

/// How long a closing subscription waits for the copies of its failed messages.
const LAST_MOVES: Duration = Duration::from_secs(5);
/// The broker may not have taken in a younger ack, so the close waits for its answer.
const FRESH_ACK: Duration = Duration::from_secs(2);
/// A quorum queue with no majority would never answer.
const CATCH_UP: Duration = Duration::from_secs(2);
/// With no ack at stake, a silent broker must not hold up the stop.
const IDLE_CLOSE: Duration = Duration::from_millis(500);

/// What all sessions of a subscription share.
pub(super) struct Context {
    pub options: Options,
    pub queue: String,
    pub user: String,
    /// `None` in a rehearsal.
    pub client: Option<Client>,
    pub process: Process,
    pub metrics: QueueMetrics,
    /// Wakes the workers.
    pub notify: Arc<Notify>,
    /// Rings when a move ends and, under crash protection, when a job does.
    pub progress: Notify,
    pub running: AtomicUsize,
    /// We can't tell which suspect bears them, so each gets the benefit.
    pub false_charges: AtomicU32,
    stopped: AtomicBool,
}

impl Context {
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst) || !self.process.is_current()
    }
}

pub(super) struct Shared {
    pub context: Arc<Context>,
    pub session: Mutex<Option<Arc<Session>>>,
    /// Keeps a `wake` for the next wait. The count tells all who are waiting already.
    woken: AtomicBool,
    wakes: AtomicUsize,
    failure: OnceLock<Error>,
}

/// Connects, declares and reconnects in the background, and hands out jobs to any number of
/// workers. The caller runs at most `concurrency` of them at once.
pub struct Subscription {
    shared: Arc<Shared>,
    watcher: Option<AbortHandle>,
}

impl Subscription {
    pub fn start(client: Client, options: Options) -> Result<Self, Error> {
        if options.queue.name().is_empty() {
            return Err(
                crate::InvalidInput::new("the consumer's queue", "has no name: give one").into()
            );
        }
        let mut subscription = Self::new(Some(client.clone()), options)?;
        let shared = subscription.shared.clone();
        let readiness = Readiness::new(&shared.context.queue);
        let watcher = runtime::handle().spawn(async move {
            let ended =
                AssertUnwindSafe(stay_subscribed(&shared, &client, &readiness)).catch_unwind();
            let error = ended.await.unwrap_or(Error::Internal("the subscription panicked".into()));
            shared.failure.get_or_init(|| error);
            shared.context.notify.notify_waiters();
        });
        subscription.watcher = Some(watcher.abort_handle());
        Ok(subscription)
    }

    /// A subscription with no broker, which holds this one message.
    pub fn rehearse(mut options: Options, message: &Publish) -> Result<Self, Error> {
        options.batch = options.batch.map(|_| (1, Duration::ZERO));
        let subscription = Self::new(None, options)?;
        let session = Session::new(&subscription.shared.context, None, false);
        let incoming =
            Incoming { tag: 1, redelivered: false, envelope: message.envelope().clone() };
        session.mailbox.push(ConsumerEvent::Delivery(session.consumer_tag.clone(), incoming));
        *lock(&subscription.shared.session) = Some(Arc::new(session));
        Ok(subscription)
    }

    fn new(client: Option<Client>, options: Options) -> Result<Self, Error> {
        options.check()?;
        let queue = options.queue.name().to_owned();
        let context = Context {
            metrics: QueueMetrics::of(&queue),
            user: client.as_ref().map(|client| client.config().user.clone()).unwrap_or_default(),
            options,
            queue,
            client,
            process: Process::current(),
            notify: Arc::default(),
            progress: Notify::new(),
            running: AtomicUsize::new(0),
            false_charges: AtomicU32::new(0),
            stopped: AtomicBool::new(false),
        };
        let (session, woken, wakes, failure) = Default::default();
        let context = Arc::new(context);
        let shared = Arc::new(Shared { context, session, woken, wakes, failure });
        Ok(Self { shared, watcher: None })
    }

    /// The next job, if one is ready. An error is final.
    pub fn take(&self) -> Result<Option<Job>, Error> {
        if !self.shared.context.process.is_current() {
            return Err(Error::Closed);
        }
        if let Some(failure) = self.shared.failure.get() {
            return Err(failure.clone());
        }
        Ok(self.session().filter(|_| !self.is_stopped()).and_then(|session| session.take()))
    }

    /// Ends when `take` may have a job, on `wake` or `stop`, or after the timeout. Cancel-safe.
    pub async fn wait(&self, timeout: Option<Duration>) {
        let shared = &self.shared;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let wakes = shared.wakes.load(SeqCst);
        while !self.is_stopped() {
            let mut rung = pin!(shared.context.notify.notified());
            rung.as_mut().enable();
            if self.is_stopped()
                || shared.failure.get().is_some()
                || shared.woken.swap(false, SeqCst)
                || shared.wakes.load(SeqCst) != wakes
            {
                return;
            }
            let session = self.session();
            let next_job_at = session.as_ref().and_then(|session| session.next_job_at());
            let left = next_job_at.into_iter().chain(deadline).min();
            let left = left.map(|end| end.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return;
            }
            let woken = async {
                match left {
                    Some(left) => drop(within(left, rung).await),
                    None => rung.await,
                }
            };
            match session.as_ref().and_then(|session| session.channel()) {
                Some(channel) => channel.driver().drive_io(woken).await,
                None => woken.await,
            }
        }
    }

    pub fn wake(&self) {
        if !self.is_stopped() {
            self.shared.woken.store(true, SeqCst);
            self.shared.wakes.fetch_add(1, SeqCst);
            self.shared.context.notify.notify_waiters();
        }
    }

    /// Hands out no more jobs. Those that are running can still be settled.
    pub fn stop(&self) {
        if !self.is_stopped() {
            self.shared.context.stopped.store(true, SeqCst);
            self.shared.context.notify.notify_waiters();
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.shared.context.is_stopped()
    }

    /// Sends the last settlements and disconnects, which requeues the rest. Bounded.
    pub async fn close(&self) {
        self.stop();
        if !self.shared.context.process.is_current() {
            return;
        }
        let session = self.session();
        if let Some(session) = &session {
            let last_moves = async {
                session.put_back_suspects().await;
                until(&session.context.progress, || session.ledger().moves == 0).await;
            };
            within(LAST_MOVES, last_moves).await;
        }
        self.watcher.iter().for_each(AbortHandle::abort);
        let Some(session) = session else { return };
        let Some(channel) = session.channel() else { return };
        let has_fresh_acks = session.ledger().settled_at.is_some_and(|at| at.elapsed() < FRESH_ACK);
        if has_fresh_acks {
            within(CATCH_UP, session.let_the_queue_catch_up(channel)).await;
            channel.close().await;
            channel.connection().close().await;
        } else {
            within(IDLE_CLOSE, channel.connection().close()).await;
        }
    }

    fn session(&self) -> Option<Arc<Session>> {
        lock(&self.shared.session).clone()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if !self.shared.context.process.is_current() {
            return std::mem::forget((self.shared.clone(), self.watcher.take()));
        }
        self.stop();
        self.watcher.iter().for_each(AbortHandle::abort);
        // A handler may keep its session, and so the connection, for ever.
        let session = self.session();
        if let Some(channel) = session.as_ref().and_then(|session| session.channel())
            && let Ok(mut state) = channel.driver().lock()
        {
            state.close();
        }
    }
}
