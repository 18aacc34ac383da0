//! Decides what a consumer does next. It has no socket and no clock: inputs are `handle_*`,
//! outputs are `poll_*`, and the time is an argument.
//!
//! Inputs that name a delivery tag must come from the current subscription's channel.

mod calls;
mod crash_count;
mod delivery_limit;
mod disposition;
mod ledger;
mod next_job;
mod output;
mod prefetch;
mod shutdown;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc, time::Instant};

pub(crate) use self::{
    calls::GRACE,
    next_job::ISOLATION_LIMIT,
    output::{Action, Demand, Destination, Marker, Messages, Report, Trouble, Unready, Wait},
};
use self::{
    calls::{Call, Calls, Health},
    crash_count::CrashCount,
    delivery_limit::DeliveryLimit,
    disposition::Disposition,
    ledger::{Ledger, Stage},
    next_job::{Blocked, View},
    prefetch::{Finding, Prefetch},
    shutdown::{Shutdown, Step},
};
use super::{Digest, Options, Received};
use crate::{metrics::DeliveryOutcome, retry::headers::Failure, transport::Settlement};

pub type JobId = u64;
pub(crate) type MarkerId = u64;

/// How a call of the handler ended.
#[derive(Debug, Clone)]
pub enum Outcome {
    Done,
    Failed(Failure),
    /// Not the message's fault. It goes back to the queue at the disconnect.
    Interrupted,
    /// The handler is ending its worker, which counts as a crash.
    Fatal,
}

pub(crate) struct Scheduler {
    options: Arc<Options>,
    /// Why there is no subscription.
    outage: Option<String>,
    is_stream: bool,
    ledger: Ledger,
    calls: Calls,
    crash_count: CrashCount,
    delivery_limit: DeliveryLimit,
    prefetch: Prefetch,
    batch_due: Option<Instant>,
    shutdown: Option<Shutdown>,
    demand: Demand,
    actions: VecDeque<Action>,
    wake_at: Option<Instant>,
}

/// The subscription.
impl Scheduler {
    /// The ids of its jobs count up from `jobs_after`.
    pub fn new(options: Arc<Options>, jobs_after: JobId) -> Self {
        let max_crashes = options.retry.as_ref().map(|retry| retry.max_crashes);
        Self {
            outage: Some("is connecting".into()),
            is_stream: false,
            ledger: Ledger::default(),
            calls: Calls::new(&options, jobs_after),
            crash_count: CrashCount::new(max_crashes, options.running_at_once()),
            delivery_limit: DeliveryLimit::new(&options),
            prefetch: Prefetch::default(),
            batch_due: None,
            shutdown: None,
            demand: Demand::Subscribed,
            actions: VecDeque::new(),
            wake_at: None,
            options,
        }
    }

    pub fn handle_subscribed(&mut self, is_stream: bool) {
        (self.outage, self.is_stream) = (None, is_stream);
        self.prefetch = Prefetch::new(self.options.window());
    }

    /// The broker takes back all that is unsettled. `cause` completes a sentence that starts with
    /// the consumer.
    pub fn handle_unsubscribed(&mut self, cause: String, now: Instant) {
        if self.outage.replace(cause).is_some() {
            return;
        }
        let ledger = std::mem::take(&mut self.ledger);
        let waiting = ledger.waiting().filter_map(|tag| ledger.get(tag));
        self.delivery_limit.channel_ended(waiting.map(|entry| &entry.message));
        // A hang until the broker's timeout, or a handler that breaks its channel, is a crash.
        for message in self.calls.live().flat_map(|call| call.messages.iter()) {
            self.crash_count.leave_evidence(message.tag);
        }
        self.actions.extend(self.crash_count.clear().into_iter().map(Action::RemoveMarker));
        self.calls.orphan_all();
        (self.batch_due, self.prefetch) = (None, Prefetch::default());
        self.review(now);
    }

    /// A message with a `fault` is one that no handler could read.
    pub fn handle_delivery(&mut self, message: Received, fault: Option<Failure>, now: Instant) {
        let (tag, message) = (message.tag, Arc::new(message));
        self.ledger.add(message.clone());
        if let Some(fault) = fault {
            self.fail(tag, &fault, now);
            self.review(now);
        } else if message.redelivered {
            self.crash_count.admit(&message, now);
            self.triage(tag, now);
            self.review(now);
        }
    }

    /// Without `is_confirmed`, the copy was given up. Only one to the queue's tail may be.
    pub fn handle_copied(&mut self, tag: u64, is_confirmed: bool, now: Instant) {
        let Some(Stage::Copying(outcome)) = self.ledger.stage(tag) else { return };
        if is_confirmed {
            self.dispose(tag, Disposition::Settle(Settlement::Ack, outcome), now);
        } else {
            self.delivery_limit.copy_failed(now);
            self.ledger.set_stage(tag, Stage::Waiting, now);
        }
        self.review(now);
    }

    pub fn handle_prefetch_renewed(&mut self, now: Instant) {
        self.prefetch.renewed();
        self.review(now);
    }

    /// Without `is_confirmed`, its messages run unprotected.
    pub fn handle_marker_placed(&mut self, marker: MarkerId, is_confirmed: bool, now: Instant) {
        if !self.crash_count.marker_placed(marker, is_confirmed, now) {
            self.actions.push_back(Action::RemoveMarker(marker));
        }
        self.review(now);
    }

    /// Whether a marker that names these messages is for this consumer to act on.
    pub fn is_waiting_to_run(&self, digests: &[Digest]) -> bool {
        self.crash_count.has_any(digests, |tag| is_unstarted(&self.ledger, tag))
    }

    /// A marker was left behind, so these messages have been running at so many crashes.
    pub fn handle_crash(&mut self, digests: &[Digest], crashes: u32, now: Instant) {
        let ledger = &self.ledger;
        let useless = self.crash_count.charge(digests, crashes, |tag| is_unstarted(ledger, tag));
        self.actions.extend(useless.into_iter().map(Action::RemoveMarker));
        self.delivery_limit.crash_seen();
        self.triage_all(now);
        self.review(now);
    }

    /// Starts no more jobs. It closes at the `deadline`, or once the calls have ended and the
    /// front `is_released`. A later stop can only bring the close nearer.
    pub fn handle_stop(&mut self, deadline: Option<Instant>, is_released: bool, now: Instant) {
        self.shutdown.get_or_insert_default().tighten(deadline, is_released);
        self.triage_all(now);
        self.review(now);
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.wake_at = None;
        for (job, trouble) in self.calls.expire(now) {
            self.report_call(job, trouble, now);
            if trouble == Trouble::Abandoned {
                self.abandon(job, now);
            }
        }
        self.wake_by(self.calls.next_deadline());
        self.pass_on_waiting_suspects(now);
        self.review(now);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When `handle_timeout` is due. `poll_job` is worth calling after it.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.wake_at
    }

    pub fn demand(&self) -> Demand {
        self.demand
    }

    pub fn is_stopping(&self) -> bool {
        self.shutdown.is_some()
    }

    /// In delivery order.
    pub fn unsettled(&self) -> impl Iterator<Item = &Arc<Received>> {
        self.ledger.messages()
    }

    pub fn count_unsettled(&self) -> usize {
        self.ledger.len()
    }

    pub fn holds(&self, tag: u64) -> bool {
        self.ledger.get(tag).is_some()
    }

    pub fn unready(&self) -> Option<Unready> {
        let oldest = self.calls.iter().next().map(|(_, call)| call);
        if self.is_stopping() {
            Some(Unready::Stopping)
        } else if self.calls.all_handlers(|call| call.waits_for.is_some()) {
            oldest?.waits_for.clone().map(Unready::HandlersWaiting)
        } else if self.calls.all_handlers(|call| call.is_orphan || call.health != Health::Fine) {
            Some(Unready::HandlersStuck(oldest?.messages[0].name()))
        } else {
            self.outage.clone().map(Unready::NotSubscribed).or_else(|| self.prefetch.stall.clone())
        }
    }
}

/// The handlers.
impl Scheduler {
    /// False if `poll_job` would certainly start none.
    pub fn may_have_job(&self) -> bool {
        self.ledger.has_work() && self.calls.has_free_handler() && !self.is_stopping()
    }

    pub fn poll_job(&mut self, now: Instant) -> Result<(JobId, Messages), Wait> {
        if self.is_stopping() {
            return Err(Wait::Stopping);
        } else if self.outage.is_some() {
            return Err(Wait::NotSubscribed);
        } else if !self.calls.has_free_handler() {
            return Err(Wait::NoFreeHandler);
        }
        let tags = self.next_job(now)?;
        let behind = self.ledger.waiting().filter(|tag| tags.last().is_some_and(|last| tag > last));
        if let Some(marker) = self.crash_count.marker_for(&tags, behind, now)? {
            self.actions.push_back(Action::PlaceMarker(marker));
            return Err(Wait::PlacingMarker);
        }

        if self.ledger.halves.pop_front().is_none() {
            self.batch_due = None;
        }
        let entries = tags.iter().filter_map(|tag| self.ledger.get(*tag));
        let messages: Messages = entries.map(|entry| entry.message.clone()).collect();
        let is_suspect = self.crash_count.is_suspect(tags[0]);
        let job = self.calls.start(messages.clone(), is_suspect, now);
        for tag in tags {
            if let Some(entry) = self.ledger.set_stage(tag, Stage::Running(job), now) {
                entry.started = Some(now);
            }
        }
        self.wake_by(Some(now + self.calls.limit()));
        self.wake_by(is_suspect.then(|| now + ISOLATION_LIMIT));
        Ok((job, messages))
    }

    /// False if it names no message that a handler holds. With `multiple`, it never covers one that
    /// no handler has seen, nor acks one that may yet fail. Tag 0 then means all.
    pub fn handle_settlement(
        &mut self,
        tag: u64,
        settlement: Settlement,
        multiple: bool,
        now: Instant,
    ) -> bool {
        let mut found = false;
        if multiple {
            for each in self.ledger.tags_up_to(if tag == 0 { u64::MAX } else { tag }) {
                let may_be_anothers = each != tag && self.options.concurrency > 1;
                found |= self.settle_for_handler(each, settlement, may_be_anothers, now);
            }
        } else {
            found = self.settle_for_handler(tag, settlement, false, now);
        }
        self.review(now);
        found
    }

    /// Fails a message that its handler had left unacked.
    pub fn handle_late_failure(&mut self, tag: u64, failure: &Failure, now: Instant) {
        if self.ledger.stage(tag) == Some(Stage::Unacked) {
            self.fail(tag, failure, now);
            self.review(now);
        }
    }

    pub fn handle_outcome(&mut self, job: JobId, mut outcome: Outcome, now: Instant) {
        let Some(call) = self.calls.end(job) else { return };
        if !call.is_lost() {
            if call.is_out_of_time() && matches!(outcome, Outcome::Done) {
                self.actions.push_back(Action::Report(call.report(job, Trouble::EndedLate, now)));
                outcome = Outcome::Failed(self.options.timeout_failure(&call.stack));
            }
            self.conclude(job, &call, &outcome, now);
        }
        self.review(now);
    }

    /// From now on the job's settlements wait for its outcome, and an ack counts only if that is
    /// `Done`. Calling it again starts over, as for a transaction that is tried again.
    pub fn handle_transaction(&mut self, job: JobId, now: Instant) {
        let Some(call) = self.calls.get_mut(job) else { return };
        call.holds_settlements = true;
        if call.waits_for.take().is_some() {
            call.started = now;
        }
        for message in call.messages.iter().filter(|_| !call.is_orphan) {
            self.ledger.get_mut(message.tag).into_iter().for_each(|entry| entry.deferred = None);
        }
        self.wake_by(Some(now + self.calls.limit()));
    }

    /// Until its next transaction, the job is waiting for `what`, and its time doesn't run.
    pub fn handle_outage(&mut self, job: JobId, what: String) {
        self.calls.get_mut(job).into_iter().for_each(|call| call.waits_for = Some(what.clone()));
    }

    pub fn handle_stack(&mut self, job: JobId, stack: String) {
        self.calls.get_mut(job).into_iter().for_each(|call| call.stack.clone_from(&stack));
    }

    /// Whether a held settlement of the job is a nack or a reject, so that it must not commit.
    pub fn is_refused(&self, job: JobId) -> bool {
        let call = self.calls.get(job).filter(|call| !call.is_orphan);
        let entries =
            call.iter().flat_map(|it| it.messages.iter()).map(|it| self.ledger.get(it.tag));
        entries.flatten().any(|entry| entry.deferred.is_some_and(|it| it != Settlement::Ack))
    }

    pub fn is_out_of_time(&self, job: JobId) -> bool {
        self.calls.get(job).is_some_and(Call::is_out_of_time)
    }

    pub fn is_abandoned(&self, job: JobId) -> bool {
        self.calls.get(job).is_some_and(|call| call.health == Health::Abandoned)
    }

    /// The first message of a call that ignores its timeout.
    pub fn abandoned(&self) -> Option<&Received> {
        let mut calls = self.calls.iter().map(|(_, call)| call);
        calls.find(|call| call.health == Health::Abandoned).map(|call| &*call.messages[0])
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }
}

impl Scheduler {
    fn next_job(&mut self, now: Instant) -> Result<Vec<u64>, Wait> {
        let (batch_size, wait) = self.options.batch.unwrap_or((1, Default::default()));
        let batch_due = self.batch_due.unwrap_or(now + wait);
        let (ledger, calls, crash_count) = (&self.ledger, &self.calls, &self.crash_count);
        let next = View { ledger, calls, crash_count, batch_size, batch_due, now }.next_job();
        next.map_err(|Blocked(reason, until)| {
            if reason == Wait::BatchFilling {
                self.batch_due = until;
            }
            self.wake_by(until);
            reason
        })
    }

    /// Parks or moves a waiting message that should not run here.
    fn triage(&mut self, tag: u64, now: Instant) {
        let Some(entry) = self.ledger.get(tag) else { return };
        if let Some(deaths) = self.crash_count.proven_crashes(tag) {
            self.dispose(tag, Disposition::of_crashes(deaths, &entry.message), now);
        } else if self.delivery_limit.threatens(&entry.message, self.is_stopping()) {
            let crashes = self.crash_count.crashes(tag).max(entry.message.crashes);
            self.send_to_tail(tag, crashes, now);
        }
    }

    fn triage_all(&mut self, now: Instant) {
        for tag in self.ledger.waiting().collect::<Vec<_>>() {
            self.triage(tag, now);
        }
    }

    /// Behind a suspect that runs for long they would fill the prefetch, and meet the broker's
    /// timeout. From the end of the queue, another worker may get them.
    fn pass_on_waiting_suspects(&mut self, now: Instant) {
        let Some(running) = self.calls.live_suspect() else { return };
        if !self.calls.has_free_handler() || self.is_stopping() {
            return self.wake_by(Some(now + ISOLATION_LIMIT));
        }
        let started = running.started;
        let suspects = self.ledger.waiting().filter(|tag| self.crash_count.is_suspect(*tag));
        for tag in suspects.collect::<Vec<_>>() {
            let since = self.crash_count.arrived(tag).unwrap_or(now).max(started);
            if since + ISOLATION_LIMIT <= now {
                self.send_to_tail(tag, self.crash_count.crashes(tag), now);
            }
        }
        self.wake_by(Some(now + ISOLATION_LIMIT));
    }

    fn send_to_tail(&mut self, tag: u64, crashes: u32, now: Instant) {
        if self.delivery_limit.may_copy(now) {
            self.dispose(tag, Disposition::Copy(Destination::Tail { crashes }), now);
        }
    }

    fn settle_for_handler(
        &mut self,
        tag: u64,
        settlement: Settlement,
        may_be_anothers: bool,
        now: Instant,
    ) -> bool {
        let Some(entry) = self.ledger.get_mut(tag) else { return false };
        let call = match entry.stage() {
            Stage::Running(job) => self.calls.get(job),
            Stage::Unacked => None,
            _ => return false,
        };
        let is_ack = settlement == Settlement::Ack;
        match call {
            Some(call) if may_be_anothers && (call.holds_settlements || call.is_out_of_time()) => {
                return false;
            }
            Some(call) if call.is_out_of_time() => {
                self.actions
                    .push_back(Action::Report(Report::LateSettlement(entry.message.clone())));
            }
            Some(call) if call.holds_settlements || may_be_anothers && is_ack => {
                // A nack overrules an ack, since it undoes the work.
                if entry.deferred.is_some_and(|first| is_ack || first != Settlement::Ack) {
                    return may_be_anothers;
                }
                entry.deferred = Some(settlement);
            }
            _ => self.settle(tag, settlement, now),
        }
        true
    }

    fn conclude(&mut self, job: JobId, call: &Call, outcome: &Outcome, now: Instant) {
        let acks = self.options.ack_on_return || self.options.batch.is_some();
        let mut failed_together = Vec::new();
        for tag in call.messages.iter().map(|message| message.tag) {
            let entry = self.ledger.get_mut(tag).filter(|it| it.stage() == Stage::Running(job));
            let Some(deferred) = entry.map(|entry| entry.deferred.take()) else { continue };
            match (outcome, deferred) {
                (Outcome::Done, Some(settlement)) => self.settle(tag, settlement, now),
                (Outcome::Done, None) if acks => self.settle(tag, Settlement::Ack, now),
                (Outcome::Failed(_), Some(refusal)) if refusal != Settlement::Ack => {
                    self.settle(tag, refusal, now);
                }
                (Outcome::Failed(_), _) if call.messages.len() > 1 => failed_together.push(tag),
                (Outcome::Failed(failure), _) => self.fail(tag, failure, now),
                (Outcome::Done | Outcome::Interrupted | Outcome::Fatal, _) => {
                    if matches!(outcome, Outcome::Fatal) {
                        self.crash_count.leave_evidence(tag);
                    }
                    self.release_marker(tag);
                    self.ledger.set_stage(tag, Stage::Unacked, now);
                }
            }
        }
        // A batch is halved until the messages at fault stand alone.
        for half in failed_together.chunks(failed_together.len().div_ceil(2).max(1)).rev() {
            half.iter().for_each(|tag| drop(self.ledger.set_stage(*tag, Stage::Split, now)));
            self.ledger.halves.push_front(half.to_vec());
        }
    }

    fn abandon(&mut self, job: JobId, now: Instant) {
        let Some(call) = self.calls.get(job).filter(|call| !call.is_orphan) else { return };
        let failure = self.options.timeout_failure(&call.stack);
        let is_batch = call.messages.len() > 1 && !self.is_stream;
        for tag in call.messages.clone().iter().map(|message| message.tag) {
            match self.ledger.stage(tag) == Some(Stage::Running(job)) {
                // No handler may be left to try the halves, so each comes back as a batch of one.
                true if is_batch => {
                    let crashes = self.options.unproven_crashes(1);
                    self.dispose(tag, Disposition::Copy(Destination::Tail { crashes }), now);
                }
                true => self.fail(tag, &failure, now),
                false => {}
            }
        }
    }

    fn settle(&mut self, tag: u64, settlement: Settlement, now: Instant) {
        let Some(entry) = self.ledger.get(tag) else { return };
        let retry = self.options.retry.as_ref();
        self.dispose(tag, Disposition::of_settlement(settlement, &entry.message, retry), now);
    }

    fn fail(&mut self, tag: u64, failure: &Failure, now: Instant) {
        let Some(entry) = self.ledger.get(tag) else { return };
        let retry = self.options.retry.as_ref();
        self.dispose(tag, Disposition::of_failure(failure, &entry.message, retry), now);
    }

    /// The one way out of the ledger.
    fn dispose(&mut self, tag: u64, disposition: Disposition, now: Instant) {
        // One that goes to the tail may come back to run here, if its copy fails.
        if !matches!(disposition, Disposition::Copy(Destination::Tail { .. })) {
            self.release_marker(tag);
        }
        match disposition {
            Disposition::Copy(destination) => {
                let stage = Stage::Copying(destination.outcome());
                let Some(entry) = self.ledger.set_stage(tag, stage, now) else { return };
                entry.deferred = None;
                self.actions
                    .push_back(Action::Copy { message: entry.message.clone(), destination });
            }
            Disposition::Settle(mut settlement, mut outcome) => {
                let Some(entry) = self.ledger.remove(tag) else { return };
                let (message, took) = (entry.message, entry.started.map(|started| now - started));
                if self.is_stream && settlement != Settlement::Ack {
                    (settlement, outcome) = (Settlement::Ack, DeliveryOutcome::Rejected);
                    self.actions.push_back(Action::Report(Report::Skipped(message.clone())));
                }
                self.actions.push_back(Action::Settle { message, settlement, outcome, took });
            }
        }
    }

    fn release_marker(&mut self, tag: u64) {
        self.actions.extend(self.crash_count.release(tag).map(Action::RemoveMarker));
    }

    /// Draws what follows from the state as a whole, after each input that may have changed it.
    fn review(&mut self, now: Instant) {
        if matches!(self.demand, Demand::Closed { .. }) {
            return;
        }
        if let Some(shutdown) = &mut self.shutdown {
            let is_publishing = self.ledger.count_copying() > 0 || self.crash_count.is_placing();
            return match shutdown.next_step(&self.calls, is_publishing, now) {
                Step::Wait(until) => self.wake_by(until),
                Step::Close { outlasted } => self.close(outlasted, now),
            };
        }
        self.demand = Demand::Subscribed;
        if self.calls.all_handlers(Call::is_lost) {
            let copies_due = self.ledger.oldest_copy().map(|since| since + shutdown::LAST_COPIES);
            match copies_due.filter(|due| now < *due) {
                None => self.demand = Demand::Unsubscribed,
                due => self.wake_by(due),
            }
        } else if self.outage.is_none() {
            self.examine_prefetch(now);
        }
    }

    fn examine_prefetch(&mut self, now: Instant) {
        let was_stalled = self.prefetch.stall.take().is_some();
        match self.prefetch.examine(&self.ledger, now) {
            Finding::Flowing => {}
            Finding::LookAgainAt(time) => self.wake_by(Some(time)),
            Finding::Renew => self.actions.push_back(Action::RenewPrefetch),
            Finding::Stalled(reason) => {
                if !was_stalled {
                    self.actions.push_back(Action::Report(Report::Stalled(reason.clone())));
                }
                self.prefetch.stall = Some(reason);
            }
        }
    }

    fn close(&mut self, outlasted: bool, now: Instant) {
        self.demand = Demand::Closed { outlasted };
        let running = self.calls.iter().filter(|(_, call)| call.health != Health::Abandoned);
        let reports = running.map(|(job, call)| call.report(job, Trouble::OutlastedShutdown, now));
        self.actions.extend(reports.map(Action::Report));
        self.actions.extend(self.crash_count.clear().into_iter().map(Action::RemoveMarker));
    }

    fn report_call(&mut self, job: JobId, trouble: Trouble, now: Instant) {
        let report = self.calls.get(job).map(|call| call.report(job, trouble, now));
        self.actions.extend(report.map(Action::Report));
    }

    fn wake_by(&mut self, time: Option<Instant>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }
}

fn is_unstarted(ledger: &Ledger, tag: u64) -> bool {
    ledger.stage(tag) == Some(Stage::Waiting)
}
