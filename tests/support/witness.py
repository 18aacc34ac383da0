"""What the broker really holds, as pika sees it."""

import contextlib
from typing import NamedTuple

import pika
from pika.exceptions import AMQPError, ChannelClosedByBroker

from .strict import OPERATOR
from .waiting import wait_until

# For a test that depends on the type, since the broker's default may be another.
CLASSIC = {'x-queue-type': 'classic'}
# Refuses every message. A quorum queue would take a few first.
FULL = {**CLASSIC, 'x-max-length': 0, 'x-overflow': 'reject-publish'}


class Seen(NamedTuple):
    method: pika.spec.Basic.GetOk
    properties: pika.BasicProperties
    body: bytes


@contextlib.contextmanager
def open_witness(broker, user=OPERATOR):
    """A pika channel with confirms on."""
    connection = broker.connect(user)
    try:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel
    finally:
        with contextlib.suppress(AMQPError):
            connection.close()


def _inspect(channel, queue):
    # A missing queue closes the channel that asked, so this is a spare one.
    with channel.connection.channel() as spare:
        return spare.queue_declare(queue, passive=True).method


def exists(channel, queue):
    try:
        _inspect(channel, queue)
    except ChannelClosedByBroker as error:
        if error.reply_code != 404:
            raise
        return False
    return True


def depth(channel, queue):
    """Ready messages, which leaves out those delivered and not yet settled."""
    return _inspect(channel, queue).message_count


def consumer_count(channel, queue):
    return _inspect(channel, queue).consumer_count


def publish(channel, routing_key, *bodies, exchange='', **properties):
    for body in bodies:
        channel.basic_publish(
            exchange, routing_key, body, pika.BasicProperties(**properties), mandatory=True
        )


def drain(channel, queue, at_least=0, timeout=30):
    """Takes every ready message, waiting until there have been `at_least`."""
    seen = []

    def has_enough():
        while (got := channel.basic_get(queue, auto_ack=True))[0]:
            seen.append(Seen(*got))
        return len(seen) >= at_least

    wait_until(has_enough, f'{queue} has given {at_least} messages', timeout)
    return seen
