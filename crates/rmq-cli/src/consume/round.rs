//! One subscription, which never draws more messages than are left to count.
//!
//! Each ack lets the broker send one more. A message that came too many would go back marked as
//! redelivered, and use up a quorum queue's delivery limit. So the last acks of a count wait
//! until the subscription is cancelled. If the queue runs dry first, the round ends early.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use rmq::{
    Client,
    front::{
        Failure, Group, Job, Limits, Options, Outcome as JobOutcome, Received, Session, Settlement,
        Subscription, within,
    },
};
use tokio::{
    task::{JoinError, JoinSet},
    time::sleep,
};

use super::handler::{Ending, Handler};
use crate::exit::{Outcome, Problem};

/// After so long with no message, the acks that are waiting go out.
const RUN_DRY: Duration = Duration::from_millis(500);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Round {
    subscription: Subscription,
    session: Option<Arc<Session>>,
    handler: Arc<Handler>,
    concurrency: usize,
    /// How many unsettled messages the broker allows, or 0 where a surplus does no harm.
    window: u64,
    has_retries: bool,
    running: JoinSet<(Job, Ending)>,
    unsettled: VecDeque<Handled>,
    problem: Option<Problem>,
}

struct Handled {
    session: Arc<Session>,
    message: Arc<Received>,
    failure: Option<Failure>,
}

impl Round {
    pub fn start(
        client: Client,
        options: &Options,
        handler: Arc<Handler>,
        is_stream: bool,
    ) -> Outcome<Self> {
        let group = Group::new(Limits::default(), &handler.stop);
        Ok(Self {
            subscription: Subscription::start(client, options.clone(), &group)?,
            session: None,
            handler,
            concurrency: options.concurrency,
            window: if is_stream { 0 } else { options.prefetch.into() },
            has_retries: options.retry.is_some(),
            running: JoinSet::new(),
            unsettled: VecDeque::new(),
            problem: None,
        })
    }

    pub async fn run(mut self, left: &mut u64) -> Outcome {
        self.handle_messages(left).await;
        self.subscription.stop();
        if let Some(session) = &self.session {
            // If it fails, the channel is gone, and its subscription with it.
            within(CANCEL_TIMEOUT, session.stop_drawing()).await;
        }
        loop {
            while self.settle_next() {}
            let Some(ended) = self.running.join_next().await else { break };
            self.report(ended);
        }
        self.subscription.close().await?;
        self.problem.map_or(Ok(()), Err)
    }

    async fn handle_messages(&mut self, left: &mut u64) {
        while *left > 0 {
            while self.in_hand().saturating_add(*left) > self.window && self.settle_next() {}
            let is_free = self.running.len() < self.concurrency;
            tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => self.report(ended),
                job = self.subscription.next_job() => {
                    let Some(job) = job else { return };
                    self.call(job);
                    *left -= 1;
                }
                () = sleep(RUN_DRY), if is_free && !self.unsettled.is_empty() => return,
            }
        }
    }

    fn in_hand(&self) -> u64 {
        (self.running.len() + self.unsettled.len()) as u64
    }

    fn call(&mut self, job: Job) {
        self.session = Some(job.session().clone());
        let handler = self.handler.clone();
        self.running.spawn(async move {
            let ending = handler.handle(&job.deliveries()[0]).await;
            (job, ending)
        });
    }

    fn report(&mut self, ended: Result<(Job, Ending), JoinError>) {
        let (job, failure) = match ended {
            Ok((job, Ending::Done)) => (job, None),
            Ok((job, Ending::Failed(failure))) => (job, Some(failure)),
            Ok((job, Ending::Interrupted)) => return job.finish(JobOutcome::Interrupted),
            Ok((_, Ending::Impossible(problem))) => return self.give_up(problem),
            Err(panic) => return self.give_up(Problem::Failed(panic.to_string())),
        };
        let (session, message) = (job.session().clone(), job.deliveries()[0].clone());
        self.unsettled.push_back(Handled { session, message, failure });
        job.finish(JobOutcome::Done);
    }

    fn give_up(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
        self.handler.stop.cancel();
    }

    fn settle_next(&mut self) -> bool {
        let Some(Handled { session, message, failure }) = self.unsettled.pop_front() else {
            return false;
        };
        let Some(failure) = failure else {
            session.settle(message.tag, Settlement::Ack, false);
            return true;
        };
        let result = match self.has_retries {
            true => "",
            false => ". With no --retry, the broker dead-letters it or drops it.",
        };
        let (name, cause) = (message.name(), &failure.message);
        tracing::error!("The command failed on the message {name}: {cause}{result}");
        session.fail(message.tag, &failure);
        true
    }
}
