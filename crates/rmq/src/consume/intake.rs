//! Turns what has arrived into jobs.

use std::{sync::Arc, time::Instant};

use rmq_protocol::{Incoming, Settlement};

use super::{
    Job, Received, Session,
    moving::Move,
    received::stream_offset,
    session::{Call, Ending, Entry, Ledger, Stage},
};
use crate::{retry::headers::Failure, transport::ConsumerEvent};

impl Session {
    pub(super) fn take(self: &Arc<Self>) -> Option<Job> {
        // What a lost channel brought is already on its way to another consumer.
        if !self.is_live() {
            return None;
        }
        let mut ledger = self.ledger();
        let deliveries = ledger.ready.pop_front().or_else(|| self.gather(&mut ledger))?;
        let call = if self.context.options.concurrency > 1 { Call::Running } else { Call::None };
        for received in &deliveries {
            let entry = ledger.entries.entry(received.tag);
            entry.and_modify(|entry| (entry.stage, entry.call) = (Stage::WithHandler, call));
        }
        Some(Job::start(self.clone(), deliveries))
    }

    /// When `take` is next worth calling, if nothing arrives before.
    pub(super) fn next_job_at(&self) -> Option<Instant> {
        let ledger = self.ledger();
        if !self.is_live() || ledger.paused && ledger.ready.is_empty() {
            return None;
        }
        let has_work = !ledger.ready.is_empty() || !self.mailbox.items().is_empty();
        if has_work { Some(Instant::now()) } else { ledger.gather_until }
    }

    /// Enters a delivery in the ledger. One that no handler could read is failed here.
    pub(super) fn admit(
        self: &Arc<Self>,
        ledger: &mut Ledger,
        incoming: Incoming,
        is_suspect: bool,
    ) -> Option<Arc<Received>> {
        let context = &self.context;
        let (received, fault) = Received::read(incoming, &context.queue, &context.user);
        let (tag, received) = (received.tag, Arc::new(received));
        if self.is_stream {
            ledger.last_offset = stream_offset(&received.properties).or(ledger.last_offset);
        }
        if self.channel.is_some() {
            context.metrics.in_flight(1);
        }
        let stage = if fault.is_some() { Stage::WithHandler } else { Stage::Waiting };
        let entry = Entry { received: received.clone(), stage, is_suspect, call: Call::None };
        ledger.entries.insert(tag, entry);
        let Some(fault) = fault else { return Some(received) };
        tracing::error!(
            "The message {} of {:?} is dead-lettered, as its properties can't be decoded: {fault}",
            received.name(),
            context.queue
        );
        let (kind, message) = ("UndecodableMessage".into(), fault.to_string());
        self.end(
            ledger,
            tag,
            &Ending::Failed(&Failure { kind, message, reject: true, ..Default::default() }),
        );
        None
    }

    fn gather(self: &Arc<Self>, ledger: &mut Ledger) -> Option<Vec<Arc<Received>>> {
        let options = &self.context.options;
        let mut cancelled = false;
        while !ledger.paused && ledger.gathered.len() < options.batch_size() {
            let next = self.mailbox.items().pop_front();
            match next {
                Some(ConsumerEvent::Delivery(_, incoming)) => {
                    let Some(received) = self.admit(ledger, incoming, false) else { continue };
                    if received.redelivered && options.retry.is_some() {
                        self.begin_move(ledger, received.tag, Move::Suspect);
                    } else {
                        ledger.gathered.push(received);
                    }
                }
                Some(ConsumerEvent::Cancelled(_)) => {
                    self.cancelled.cancel();
                    cancelled = true;
                }
                Some(ConsumerEvent::Ended(..)) | None => break,
            }
        }
        if ledger.gathered.is_empty() {
            return None;
        }
        if let Some((size, wait)) = options.batch.filter(|_| !cancelled) {
            let now = Instant::now();
            let is_due = now >= *ledger.gather_until.get_or_insert(now + wait);
            if ledger.paused || ledger.gathered.len() < size && !is_due {
                return None;
            }
        }
        ledger.gather_until = None;
        Some(std::mem::take(&mut ledger.gathered))
    }

    pub(super) fn returned(self: &Arc<Self>, deliveries: &[Arc<Received>], acks: bool) {
        let mut ledger = self.ledger();
        for received in deliveries {
            let Some(entry) = ledger.entries.get_mut(&received.tag) else { continue };
            if std::mem::replace(&mut entry.call, Call::None) == Call::RunningAndCovered || acks {
                self.end(&mut ledger, received.tag, &Ending::Settled(Settlement::Ack));
            }
        }
    }

    /// A batch is halved until the messages at fault stand alone.
    pub(super) fn fail(self: &Arc<Self>, deliveries: &[Arc<Received>], failure: &Failure) {
        let mut ledger = self.ledger();
        if let [alone] = deliveries {
            self.end(&mut ledger, alone.tag, &Ending::Failed(failure));
            return;
        }
        let mut held = deliveries.to_vec();
        held.retain(|received| {
            let entry = ledger.entries.get_mut(&received.tag);
            let entry = entry.filter(|entry| entry.stage == Stage::WithHandler);
            entry.map(|entry| entry.stage = Stage::Waiting).is_some()
        });
        for half in held.chunks(held.len().div_ceil(2).max(1)).rev() {
            ledger.ready.push_front(half.to_vec());
            self.context.notify.notify_one();
        }
    }
}
