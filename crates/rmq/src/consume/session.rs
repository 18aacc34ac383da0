//! One subscription on one connection, and the one place where its deliveries are settled.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use rmq_protocol::{Settlement, Text};
use tokio_util::sync::CancellationToken;

use super::{
    Received,
    moving::{self, Move},
    subscription::Context,
};
use crate::{
    Channel,
    metrics::DeliveryOutcome,
    retry::headers::Failure,
    runtime::{self, lock},
    transport::ConsumerEvent,
    transport::Mailbox,
};

/// It outlives its connection, and then drops settlements: their tags mean nothing any more.
pub struct Session {
    pub(super) id: u64,
    pub(super) context: Arc<Context>,
    /// `None` in a rehearsal.
    pub(super) channel: Option<Channel>,
    pub(super) consumer_tag: Text,
    pub(super) is_stream: bool,
    pub(super) mailbox: Arc<Mailbox<ConsumerEvent>>,
    pub(super) cancelled: CancellationToken,
    /// Held from the request for a suspect until it is in the ledger.
    pub(super) fetching: tokio::sync::Mutex<()>,
    ledger: Mutex<Ledger>,
}

/// What has left the mailbox and isn't settled yet. Lock it before the connection or the mailbox.
#[derive(Default)]
pub(super) struct Ledger {
    pub entries: BTreeMap<u64, Entry>,
    /// Jobs that go before fresh messages: a suspect, or the halves of a failed batch.
    pub ready: VecDeque<Vec<Arc<Received>>>,
    pub gathered: Vec<Arc<Received>>,
    pub gather_until: Option<Instant>,
    /// No fresh message may start, for a suspect's sake.
    pub paused: bool,
    /// The tag of the suspect whose job hasn't ended.
    pub suspect: Option<u64>,
    /// While a suspect is being fetched, a tag that is below its own.
    pub suspect_comes_after: Option<u64>,
    pub moves: usize,
    pub new_suspects: bool,
    /// It consumes only once the suspects that it found have run.
    pub suspects_first: bool,
    pub settled_at: Option<Instant>,
    pub last_offset: Option<i64>,
    pub rehearsed: Rehearsed,
}

pub(super) struct Entry {
    pub received: Arc<Received>,
    pub stage: Stage,
    pub is_suspect: bool,
    pub call: Call,
}

/// The handler's call, followed only where another handler's `multiple` ack could cut across it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    None,
    Running,
    /// The ack waits for the return, since a failure must still find the message.
    RunningAndCovered,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Waiting,
    WithHandler,
    Moving,
}

/// What would have become of a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Rehearsed {
    #[default]
    Unsettled,
    Ack,
    Requeue,
    Retry,
    DeadLetter,
}

pub(super) enum Ending<'a> {
    Settled(Settlement),
    Failed(&'a Failure),
}

impl Ledger {
    /// False unless the delivery's handler is running beside others.
    fn ack_at_return(&mut self, tag: u64) -> bool {
        let entry = self.entries.get_mut(&tag);
        let running = entry.filter(|it| it.stage == Stage::WithHandler && it.call != Call::None);
        running.map(|entry| entry.call = Call::RunningAndCovered).is_some()
    }
}

impl Session {
    pub(super) fn new(context: &Arc<Context>, channel: Option<Channel>, is_stream: bool) -> Self {
        let unique = uuid::Uuid::new_v4();
        Self {
            id: unique.as_u64_pair().1,
            context: context.clone(),
            channel,
            consumer_tag: format!("rmq-{}", unique.simple()).into(),
            is_stream,
            mailbox: Mailbox::new(context.notify.clone()),
            cancelled: CancellationToken::new(),
            fetching: Default::default(),
            ledger: Mutex::default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn channel(&self) -> Option<&Channel> {
        self.channel.as_ref()
    }

    pub fn consumer_tag(&self) -> &Text {
        &self.consumer_tag
    }

    pub fn rehearsed(&self) -> Rehearsed {
        self.ledger().rehearsed
    }

    /// What the broker would close the channel over is logged instead of sent. With `multiple`,
    /// it never covers a delivery that no handler has seen, nor acks one that may yet fail.
    pub fn settle(self: &Arc<Self>, tag: u64, how: Settlement, multiple: bool) {
        if !self.context.process.is_current() {
            return tracing::warn!("Delivery {tag} can't be settled from a forked process");
        }
        let mut ledger = self.ledger();
        let mut end = |each| {
            each != tag && how == Settlement::Ack && ledger.ack_at_return(each)
                || self.end(&mut ledger, each, &Ending::Settled(how))
                || self.settle_other(&ledger, each, how)
        };
        let found = if multiple {
            let tags = self.unsettled_up_to(if tag == 0 { u64::MAX } else { tag });
            tags.unwrap_or_else(|| vec![tag.max(1)]).into_iter().filter(|tag| end(*tag)).count() > 0
        } else {
            end(tag)
        };
        if !found {
            let Context { queue, options, .. } = &*self.context;
            tracing::warn!(
                "The handler {} settled delivery {tag} of {queue:?}, which is unknown or already \
                 settled. Nothing was sent.",
                options.handler_name
            );
        }
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub(super) fn is_live(&self) -> bool {
        self.channel.as_ref().is_none_or(Channel::is_open)
    }

    /// False unless a handler holds the delivery.
    pub(super) fn end(self: &Arc<Self>, ledger: &mut Ledger, tag: u64, ending: &Ending) -> bool {
        let held = ledger.entries.get(&tag).filter(|entry| entry.stage == Stage::WithHandler);
        let Some(Entry { received, is_suspect, .. }) = held else { return false };
        let retry = self.context.options.retry.as_ref();
        let planned = match (ending, retry) {
            (Ending::Failed(failure), Some(retry)) => Ok(Move::after(failure, received, retry)),
            (Ending::Settled(Settlement::Reject), Some(_)) => Ok(Move::rejected(received)),
            // In its own queue a requeue would count as a crash.
            (Ending::Settled(Settlement::Requeue), _) if *is_suspect => Ok(Move::Suspect),
            (Ending::Settled(how), _) => Err(*how),
            (Ending::Failed(_), None) => Err(Settlement::Reject),
        };
        match planned {
            Ok(planned) => self.begin_move(ledger, tag, planned),
            Err(Settlement::Ack) => self.send(ledger, tag, Settlement::Ack, DeliveryOutcome::Acked),
            Err(_) if self.is_stream => {
                tracing::warn!(
                    "The message {} is skipped, since the stream {:?} can't requeue or dead-letter. \
                     It stays at offset {}.",
                    received.name(),
                    self.context.queue,
                    super::received::stream_offset(&received.properties).unwrap_or_default()
                );
                self.send(ledger, tag, Settlement::Ack, DeliveryOutcome::Rejected);
            }
            Err(how @ Settlement::Requeue) => {
                self.send(ledger, tag, how, DeliveryOutcome::Requeued)
            }
            Err(how) => self.send(ledger, tag, how, DeliveryOutcome::Rejected),
        }
        true
    }

    pub(super) fn begin_move(self: &Arc<Self>, ledger: &mut Ledger, tag: u64, planned: Move) {
        if self.channel.is_none() {
            return self.send(ledger, tag, Settlement::Ack, planned.outcome());
        }
        let Some(entry) = ledger.entries.get_mut(&tag) else { return };
        let was_handled = std::mem::replace(&mut entry.stage, Stage::Moving) == Stage::WithHandler;
        ledger.moves += 1;
        let received = entry.received.clone();
        runtime::handle().spawn(moving::carry_out(self.clone(), received, planned, was_handled));
    }

    pub(super) fn send(
        &self,
        ledger: &mut Ledger,
        tag: u64,
        how: Settlement,
        outcome: DeliveryOutcome,
    ) {
        let Some(entry) = ledger.entries.remove(&tag) else { return };
        ledger.settled_at = Some(Instant::now());
        let Some(channel) = &self.channel else {
            ledger.rehearsed = match outcome {
                DeliveryOutcome::Acked => Rehearsed::Ack,
                DeliveryOutcome::Requeued => Rehearsed::Requeue,
                DeliveryOutcome::Retried => Rehearsed::Retry,
                DeliveryOutcome::Rejected | DeliveryOutcome::Parked => Rehearsed::DeadLetter,
            };
            return;
        };
        // With nothing else to do, the broker should hear at once. A crash loses the acks that
        // are held back, and under crash protection those would pass for suspects.
        let at_once = self.context.options.retry.is_some()
            || ledger.entries.is_empty() && self.mailbox.items().is_empty();
        let flush_at =
            if at_once { 1 } else { usize::from(self.context.options.window() / 4).max(1) };
        self.context.metrics.in_flight(-1);
        if channel.settle_in_bulk(tag, how, flush_at) {
            self.context.metrics.settled(outcome);
        } else {
            tracing::warn!(
                "The message {} of {:?} was settled after its channel had closed, so it will be \
                 delivered again",
                entry.received.name(),
                self.context.queue
            );
        }
    }

    /// `None` without a broker.
    pub(super) fn unsettled_up_to(&self, tag: u64) -> Option<Vec<u64>> {
        let channel = self.channel.as_ref()?;
        Some(channel.lock().ok()?.protocol.unsettled_up_to(channel.number(), tag))
    }

    /// A handler may have fetched a message on this channel by itself.
    fn settle_other(&self, ledger: &Ledger, tag: u64, how: Settlement) -> bool {
        let Some(channel) = &self.channel else { return false };
        // Under the connection's lock, no delivery can arrive between the look and the settlement.
        let Ok(mut state) = channel.lock() else { return false };
        let is_it = |event: &ConsumerEvent| matches!(event, ConsumerEvent::Delivery(_, it) if it.tag == tag);
        let may_be_a_suspect = ledger.suspect_comes_after.is_some_and(|last| tag > last);
        if may_be_a_suspect
            || ledger.entries.contains_key(&tag)
            || self.mailbox.items().iter().any(is_it)
        {
            return false;
        }
        let settled = state.protocol.settle(channel.number(), tag, how).is_some();
        state.flush();
        settled
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (Some(_), Ok(ledger)) = (&self.channel, self.ledger.get_mut())
            && self.context.process.is_current()
        {
            self.context.metrics.in_flight(-(ledger.entries.len() as i64));
        }
    }
}
