"""`basic_consume` with no prefetch to limit it."""

import time

import pytest

from django_rmq import Message, Producer
from django_rmq.connections import get_connection_manager
from tests.support import CLASSIC, depth, wait_until

SIZE = 64 << 10
# Well above what the sockets and the broker's channel can hold.
COUNT = 1000


def fill(queue, count=COUNT, size=SIZE):
    Producer(queue=queue).publish_many(
        Message(str(number).encode().ljust(size)) for number in range(count)
    )


class Listener:
    """Notes the numbers of the messages, but only while `take` runs."""

    def __init__(self, connection, queue, auto_ack=True, unacked=()):
        self.seen, self.auto_ack, self.unacked = [], auto_ack, unacked
        self.channel = connection.channel()
        self.tag = self.channel.basic_consume(queue, self.on_message, auto_ack=auto_ack)

    def on_message(self, ch, method, props, body):
        assert method.consumer_tag == self.tag
        self.seen.append(int(body))
        if not self.auto_ack and int(body) not in self.unacked:
            ch.basic_ack(method.delivery_tag)

    def take(self, count):
        events = self.channel.connection.process_data_events
        wait_until(lambda: events(0.05) or len(self.seen) >= count, f'{count} have come')
        return self.seen


def settled_depth(witness, queue, filled=COUNT):
    """The depth, once the broker has begun to deliver and has stopped again."""
    depths = []

    def is_level():
        depths.append(depth(witness, queue))
        return depths[-1] < filled and depths[-10:] == depths[-1:] * 10

    wait_until(is_level)
    return depths[-1]


@pytest.fixture
def queue(witness, name):
    """A quorum queue sends without regard to the socket, so only the overflow can stop it."""
    return witness.queue_declare(name(), durable=True, arguments=CLASSIC).method.queue


@pytest.fixture
def connection(configure, broker):
    configure(broker, HEARTBEAT=1)
    with get_connection_manager().get_consumer_connection() as connection:
        yield connection


@pytest.mark.parametrize('auto_ack', [True, False])
def test_the_backlog_stays_in_the_queue(connection, witness, queue, auto_ack):
    fill(queue)
    listener = Listener(connection, queue, auto_ack)
    assert settled_depth(witness, queue) > COUNT / 2
    assert listener.take(COUNT) == list(range(COUNT))


def test_a_callback_outlasts_several_heartbeats_and_nothing_spins(connection, witness, queue):
    fill(queue)
    listener = Listener(connection, queue)
    paused_at = settled_depth(witness, queue)
    cpu, start = time.process_time(), time.monotonic()
    # A little is read every five seconds, or the broker's send timeout would end the connection.
    wait_until(lambda: depth(witness, queue) < paused_at and time.monotonic() - start > 4)
    assert time.process_time() - cpu < (time.monotonic() - start) / 2
    assert depth(witness, queue) > COUNT / 2
    assert listener.take(COUNT) == list(range(COUNT))


def test_calls_are_answered_behind_a_full_buffer(configure, witness, queue, dead):
    count = 2 * COUNT  # each answer draws in more
    fill(queue, count)
    listener = Listener(get_connection_manager().get_producer_connection(), queue)
    assert settled_depth(witness, queue, count) > COUNT
    channel, producer = listener.channel, Producer(queue=dead)
    producer.publish('confirmed')
    assert channel.basic_get(dead, auto_ack=True)[2] == b'confirmed'
    assert channel.queue_declare(dead, passive=True).method.message_count == 0
    taken = [int(body) for _, _, body in channel.basic_cancel(listener.tag)]
    left = depth(witness, queue)
    assert taken == list(range(count - left))


def test_closing_the_channel_of_a_full_buffer_frees_the_connection(
    connection, witness, queue, dead
):
    fill(queue)
    listener = Listener(connection, queue, auto_ack=False)
    assert settled_depth(witness, queue) > COUNT / 2
    listener.channel.close()
    wait_until(lambda: depth(witness, queue) == COUNT)
    other = connection.channel()
    other.basic_qos(prefetch_count=50)
    other.basic_consume(dead, print)
    fill(dead, 50)
    wait_until(lambda: depth(witness, dead) == 0)
    connection.close()
    wait_until(lambda: depth(witness, dead) == 50)


def overflow(listener, witness, queue, caplog, last):
    """Returns once the consumer is cancelled, and the message `last` waits in the queue."""

    def is_suspended():
        listener.channel.queue_declare(queue, passive=True)  # whose answer draws in more
        return 'until the callback has caught up' in caplog.text

    wait_until(is_suspended)
    listener.channel.queue_declare(queue, passive=True)  # answered after the cancel
    Producer(queue=queue).publish(str(last))
    wait_until(lambda: depth(witness, queue) > 0)


@pytest.mark.parametrize('auto_ack', [True, False])
@pytest.mark.parametrize('kind', ['classic', 'quorum'])
def test_an_overflow_stops_the_consumer_for_a_while(
    connection, witness, name, caplog, auto_ack, kind
):
    queue, count = name(), 1200
    witness.queue_declare(queue, durable=True, arguments={'x-queue-type': kind})
    fill(queue, count)
    # With a delivery still out, RabbitMQ 3.10.8 fails on a tag that is used again.
    listener = Listener(connection, queue, auto_ack, unacked={0})
    overflow(listener, witness, queue, caplog, count)
    assert listener.take(count + 1) == list(range(count + 1))

    listener.channel.basic_cancel(listener.tag)
    Producer(queue=queue).publish('after the cancel')
    wait_until(lambda: depth(witness, queue) == 1)


def test_the_broker_cancels_a_consumer_that_has_overflowed(connection, witness, queue, caplog):
    count = 1200
    fill(queue, count)
    listener = Listener(connection, queue)
    overflow(listener, witness, queue, caplog, count)
    listener.take(count + 1)
    witness.queue_delete(queue)
    report = f'The broker cancelled the consumer {listener.tag!r}'
    wait_until(lambda: connection.process_data_events(0.05) or report in caplog.text)
