use std::time::Duration;

use rmq_protocol::{InvalidInput, Table, Text, Value};

use super::{OrderBy, RateLimit, Received};
use crate::{
    Queue, QueueSpec, Retry,
    config::LONGEST_TIME,
    retry::{headers::Failure, queues},
    topology::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, QUEUE_TYPE},
};

pub(super) const STREAM_OFFSET: &str = "x-stream-offset";
const SINGLE_ACTIVE: &str = "x-single-active-consumer";
const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
/// The broker's default.
const USUAL_CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A rate-limited worker takes what the whole queue may start in this time.
const RATE_HORIZON: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub struct Options {
    pub queue: QueueSpec,
    pub handler_name: String,
    /// 0 is the most that AMQP can ask for.
    pub prefetch: u16,
    pub concurrency: usize,
    pub ack_on_return: bool,
    /// A message with a `reply_to` gets its result or its failure as a reply. It implies
    /// `ack_on_return`.
    pub answers_requests: bool,
    /// No job of a subscription starts until a worker has taken its announcement.
    pub announces: bool,
    /// A message that has killed its workers gets one more job, in which the front only takes note
    /// of that and fails it. See `Job::crashes`.
    pub front_parks_crashes: bool,
    pub arguments: Table,
    pub retry: Option<Retry>,
    /// The most messages in a job, and the longest wait for them.
    pub batch: Option<(usize, Duration)>,
    pub timeout: Option<Duration>,
    pub rate_limit: Option<RateLimit>,
    pub order_by: Option<OrderBy>,
    /// With no `timeout`, a call that runs for so long gets a warning.
    pub slow_after: Duration,
    pub initial_backoff: Option<Duration>,
    pub max_backoff: Option<Duration>,
}

impl Options {
    pub fn new(queue: QueueSpec) -> Self {
        Self {
            queue,
            handler_name: String::new(),
            prefetch: 1,
            concurrency: 1,
            ack_on_return: false,
            answers_requests: false,
            announces: false,
            front_parks_crashes: false,
            arguments: Table::new(),
            retry: None,
            batch: None,
            timeout: None,
            rate_limit: None,
            order_by: None,
            slow_after: Duration::from_secs(5 * 60),
            initial_backoff: None,
            max_backoff: None,
        }
    }

    pub fn check(&self) -> Result<(), InvalidInput> {
        if self.queue.name().is_empty() {
            return Err(InvalidInput::new("the consumer's queue", "has no name: give one"));
        }
        self.queue.check()?;
        self.arguments.to_arguments()?;
        if self.concurrency == 0 || self.batch_size() == 0 {
            let field = if self.concurrency == 0 { "concurrency" } else { "the batch size" };
            return Err(InvalidInput::new(field, "must be 1 or more"));
        }
        if self.concurrency.saturating_mul(self.batch_size()) > u16::MAX.into() {
            let problem = "is above 65535, the largest prefetch: lower it";
            return Err(InvalidInput::new("concurrency times the batch size", problem));
        }
        if self.batch.is_some_and(|(_, wait)| wait > LONGEST_TIME) {
            return Err(InvalidInput::new("the batch's wait", "must be at most ten years"));
        }
        if self.timeout.is_some_and(|limit| limit.is_zero() || limit > LONGEST_TIME) {
            return Err(InvalidInput::new("timeout", "must be above 0, and at most ten years"));
        }
        if self.answers_requests && self.batch.is_some() {
            return Err(InvalidInput::new("a batch handler", "can't answer requests"));
        }
        self.rate_limit.iter().try_for_each(RateLimit::check)?;
        let Some(retry) = &self.retry else { return Ok(()) };
        retry.check()?;
        let waits: Duration = retry.delays().iter().sum();
        let longest = Self::longest_hold(self.broker_timeout());
        if self.order_by.is_some() && waits > longest {
            let problem = format!(
                "add up to {waits:?}, but an ordered message waits unacked, and {longest:?} is all \
                 that fits the broker's consumer timeout: shorten them, or give the queue a longer \
                 {CONSUMER_TIMEOUT}"
            );
            return Err(InvalidInput::new("the retry delays", problem));
        }
        if self.queue.temporary().is_some() {
            let problem = "can't be used on a temporary queue, which may be gone when a retry is \
                           due: remove it, or name the queue";
            return Err(InvalidInput::new("retry", problem));
        }
        if self.names_a_stream() {
            return Err(no_retries_on_a_stream());
        }
        if self.own_queues().iter().any(|queue| queue.name.len() > 255) {
            let problem = "leaves no room for the suffix of its retry queues: shorten it";
            return Err(InvalidInput::new("the queue's name", problem));
        }
        Ok(())
    }

    /// Those that retries need.
    pub fn own_queues(&self) -> Vec<Queue> {
        let (Some(retry), name) = (&self.retry, self.queue.name()) else { return Vec::new() };
        let waiting = retry.different_delays().into_iter().map(|ms| queues::waiting(name, ms));
        let dead = self.parking_exchange().is_none().then(|| queues::dead(name));
        waiting.chain([queues::suspects(name)]).chain(dead).collect()
    }

    pub(super) fn is_request(&self, message: &Received) -> bool {
        self.answers_requests
            && message.properties.reply_to.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub(super) fn acks_on_return(&self) -> bool {
        self.ack_on_return || self.answers_requests || self.batch.is_some()
    }

    pub(super) fn batch_size(&self) -> usize {
        self.batch.map_or(1, |(size, _)| size)
    }

    /// The most messages that handlers have at once.
    pub(super) fn running_at_once(&self) -> usize {
        self.concurrency * self.batch_size()
    }

    /// The prefetch: raised to feed every handler, and lowered to what a rate limit lets start soon.
    pub(super) fn window(&self) -> u16 {
        let needed = self.running_at_once();
        let asked = match self.prefetch {
            0 => usize::MAX,
            // Other keys can only be seen past the messages of one that waits.
            1 if self.order_by.is_some() => (needed * 16).clamp(100, 500),
            count => count.into(),
        };
        let horizon = self.order_by.map_or(RATE_HORIZON, |_| self.broker_timeout() / 4);
        let useful = self.rate_limit.map_or(usize::MAX, |limit| {
            let starts = (limit.per_second() * horizon.as_secs_f64()).ceil() as usize;
            starts.saturating_mul(self.batch_size())
        });
        asked.min(useful).max(needed).try_into().unwrap_or(u16::MAX)
    }

    /// The consumer timeout, as far as the queue's declaration tells.
    pub(super) fn broker_timeout(&self) -> Duration {
        let declared = self.queue.declared().and_then(|it| it.arguments.get(CONSUMER_TIMEOUT));
        let millis = declared.and_then(|it| it.as_int()?.try_into().ok()).filter(|it| *it > 0);
        millis.map_or(USUAL_CONSUMER_TIMEOUT, Duration::from_millis).min(LONGEST_TIME)
    }

    /// It leaves running handlers time to end.
    pub(super) fn longest_hold(broker_timeout: Duration) -> Duration {
        broker_timeout * 4 / 5
    }

    /// As far as the queue's declaration tells.
    pub(super) fn delivery_limit(&self) -> Option<u32> {
        let limit = self.queue.declared()?.arguments.get(queues::DELIVERY_LIMIT_KEY)?.as_int()?;
        Some(limit.try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn is_single_active(&self) -> bool {
        let argument = self.queue.declared().and_then(|queue| queue.arguments.get(SINGLE_ACTIVE));
        argument == Some(&Value::Bool(true))
    }

    /// To ask, it subscribes for a moment, and may then draw a message and return it. That must not
    /// upset an order or spend a message's only delivery. A classic queue has no majority.
    pub(super) fn may_ask_majority(&self) -> bool {
        let is_classic = self.queue.declared().is_some_and(|queue| {
            queue.temporary || queue.text_argument(QUEUE_TYPE).is_some_and(|kind| kind == "classic")
        });
        let is_harmless = self.order_by.is_none() && self.delivery_limit() != Some(0);
        !is_classic && (is_harmless || self.is_single_active())
    }

    /// A crash count that no marker has shown, lowered so that it can't park a message by itself.
    pub(super) fn unproven_crashes(&self, crashes: u32) -> u32 {
        self.retry.as_ref().map_or(crashes, |it| crashes.min(it.max_crashes.saturating_sub(2)))
    }

    pub(crate) fn timeout_failure(&self, stack: &str) -> Failure {
        let text = format!("the handler ran for over {:?}", self.timeout.unwrap_or_default());
        Failure { traceback: stack.into(), ..Failure::new("HandlerTimeout", text) }
    }

    pub(super) fn names_a_stream(&self) -> bool {
        let kind = self.queue.declared().and_then(|queue| queue.text_argument(QUEUE_TYPE));
        kind.is_some_and(|kind| kind == "stream") || self.arguments.get(STREAM_OFFSET).is_some()
    }

    /// The queue's dead-letter exchange, and its routing key if it has one.
    pub(super) fn dead_letter_route(&self) -> Option<(&Text, Option<&Text>)> {
        let queue = self.queue.declared()?;
        Some((
            queue.text_argument(DEAD_LETTER_EXCHANGE)?,
            queue.text_argument(DEAD_LETTER_ROUTING_KEY),
        ))
    }

    /// The dead-letter route, unless it would lead straight back to the queue.
    pub(super) fn parking_exchange(&self) -> Option<(&Text, Option<&Text>)> {
        self.dead_letter_route().filter(|(exchange, key)| {
            !exchange.is_empty() || key.is_some_and(|key| key != self.queue.name())
        })
    }
}

pub(super) fn no_retries_on_a_stream() -> InvalidInput {
    let problem = "can't be used on a stream, where every consumer would see each retry: remove it";
    InvalidInput::new("retry", problem)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QueueType;

    #[test]
    fn a_majority_is_asked_only_where_a_returned_message_does_no_harm() {
        let asks = |queue: Queue, order_by| {
            Options { order_by, ..Options::new(queue.into()) }.may_ask_majority()
        };
        let quorum = || Queue::new("orders").kind(QueueType::Quorum);

        assert!(asks(quorum(), None));
        assert!(!asks(quorum(), Some(OrderBy::Header)));
        assert!(!asks(quorum().argument(queues::DELIVERY_LIMIT_KEY, 0), None));
        assert!(asks(quorum().argument(SINGLE_ACTIVE, true), Some(OrderBy::Header)));
        assert!(!asks(Queue::new("orders").kind(QueueType::Classic), None));
        assert!(!asks(Queue::temporary(), None));
    }
}
