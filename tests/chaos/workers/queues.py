"""The queue run's Python producer and consumer."""

import itertools
import threading

from django.core.management import call_command
from pika import BasicProperties
from pika.exceptions import AMQPError

from django_rmq import Consumer, Message, Producer, Reject, Retry
from django_rmq.exceptions import BatchPublishError
from django_rmq.registries.registry import get_consumers_registry

from ..messages import (
    always_fails,
    body_of,
    fails_once,
    fails_once_when_told_to,
    is_rejected,
    number_of,
)
from . import Planned, attempts_of, every, join_the_run, set_up
from .misbehaving import hang_if_told_to, is_told_to

orders = set_up()
record = join_the_run(orders)


def message_of(message_id):
    queue = orders.queues[number_of(message_id) % len(orders.queues)]
    return Message(body_of(message_id), queue, BasicProperties(message_id=message_id))


def publish(producer, messages):
    """The indexes that weren't confirmed, each with whether it may have been delivered."""
    try:
        if len(messages) == 1:
            producer.publish(messages[0].body, messages[0].routing_key, messages[0].properties)
        else:
            producer.publish_many(messages)
    except BatchPublishError as batch:
        untried = dict.fromkeys(range(batch.attempted, len(messages)), False)
        return untried | {index: error.maybe_delivered for index, error in batch.failures}
    except AMQPError as error:
        return dict.fromkeys(range(len(messages)), error.maybe_delivered)
    return {}


def produce():
    producer, numbers = Producer(), itertools.count()

    def offer():
        ids = [f'{orders.life}-{next(numbers)}' for _ in range(orders.size)]
        record('offered', ids)
        failed = publish(producer, [message_of(each) for each in ids])
        record('confirmed', [each for index, each in enumerate(ids) if index not in failed])
        record('unknown', [ids[index] for index, maybe in failed.items() if maybe])
        record('not_sent', [ids[index] for index, maybe in failed.items() if not maybe])

    for _ in range(orders.threads - 1):
        threading.Thread(target=every, args=[orders.period, offer], daemon=True).start()
    every(orders.period, offer)


def handle(queue, deliveries):
    ids = [properties.message_id for _, properties, _ in deliveries]
    hang_if_told_to(orders, record, ids)
    # Only where there are retries, which give the message its second chance.
    fails_often = queue == orders.queues[0] and is_told_to(orders, 'fail')
    for _, properties, body in deliveries:
        each = properties.message_id
        if body != body_of(each):
            record('corrupted', [each])
        if is_rejected(each):
            record('failed', [each])
            raise Reject('as planned')
        fails_at_first = fails_once(each) or (fails_often and fails_once_when_told_to(each))
        if always_fails(each) or (fails_at_first and not attempts_of(properties)):
            record('failed', [each])
            raise Planned
    record(f'handled:{queue}', ids)


def consumer_of(queue, retry):
    consumer = Consumer(
        queue,
        prefetch_count=40,
        concurrency=orders.threads,
        retry=retry,
        timeout=orders.handler_timeout,
    )

    def handle_one(ch, method, props, body):
        if orders.lossy and number_of(props.message_id) % 7 == 0:
            record('dropped', [props.message_id])
        else:
            handle(queue, [(method, props, body)])
        ch.basic_ack(method.delivery_tag)

    if orders.size == 1:
        consumer(handle_one)
    else:
        consumer.batch(size=orders.size)(lambda deliveries: handle(queue, deliveries))
    return consumer


def consume():
    retried, plain = orders.queues
    get_consumers_registry().register(consumer_of(retried, Retry(delays=orders.delays)))
    get_consumers_registry().register(consumer_of(plain, None))
    call_command('start_consumers')


{'producer': produce, 'consumer': consume}[orders.role]()
