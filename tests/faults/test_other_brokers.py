"""What a later RabbitMQ, or one with a plugin, does. An interceptor stands in for it."""

import asyncio

import pytest
from pika import BasicProperties, exceptions

from django_rmq import Binding, Consumer, Message, Producer, QueueConfig
from django_rmq.connections import get_connection_manager
from django_rmq.exceptions import BatchPublishError
from tests.api.helpers import bodies, logged, record, wait_for
from tests.failures.helpers import failing, parked
from tests.support import publish

from .helpers import failure_of
from .interceptor import (
    Interceptor,
    refusing_passive_declares,
    returning_every_mandatory_message,
)

DELAYED = BasicProperties(headers={'x-delay': 1000})


@pytest.fixture
def no_passive_declares(configure, broker, queue):
    with Interceptor(broker.port, refusing_passive_declares) as interceptor:
        configure(interceptor, HEARTBEAT=1)
        channel = get_connection_manager().get_producer_channel()
        failure_of(channel.queue_declare, queue, True, kind=exceptions.AMQPError, match='403')
        yield


def test_a_producer_goes_on_without_its_check(no_passive_declares, witness, queue, name):
    Producer(queue=queue).publish('one')
    Producer(queue=queue).publish_many(['many'])
    assert bodies(witness, queue) == [b'one', b'many']
    failure_of(Producer(queue=name()).publish, 'lost', kind=exceptions.UnroutableError)


def test_a_return_is_reported_as_one_without_the_check(no_passive_declares, name, exchange):
    producer = Producer(exchange, QueueConfig(name(), bindings=[Binding(exchange, 'key')]))
    failure_of(producer.publish, 'lost', 'another key', kind=exceptions.UnroutableError)


def test_a_consumer_goes_on_without_its_check(no_passive_declares, consuming, witness, guarded):
    # Its own declaration differs from the queue's, which is when it checks.
    consumer = Consumer(guarded.name)
    seen = record(consumer)
    publish(witness, guarded.name, 'body')
    consuming(consumer)
    assert wait_for(seen)[0].body == b'body'


def test_retries_go_on_without_the_checks(no_passive_declares, consuming, witness, queue, caplog):
    # It outlasts a renewal of the queues.
    consumer, calls = failing(queue, [1])
    publish(witness, queue, 'body')
    consuming(consumer)
    assert ([each.body for each in parked(witness, queue)], len(calls)) == ([b'body'], 2)
    texts = [each.getMessage() for level in ('WARNING', 'ERROR') for each in logged(caplog, level)]
    assert [text for text in texts if 'ACCESS_REFUSED' in text] == []


@pytest.fixture
def delaying(configure, broker, name, exchange):
    """The config of a queue behind what acts as a delayed-message exchange."""
    with Interceptor(broker.port, returning_every_mandatory_message) as interceptor:
        configure(interceptor)
        yield QueueConfig(name(), bindings=[Binding(exchange, 'key')])


def test_a_delayed_message_is_not_sent_again_for_its_return(delaying, witness, exchange):
    producer = Producer(exchange, delaying)
    calls = [
        lambda: producer.publish('one', 'key', DELAYED),
        lambda: asyncio.run(producer.apublish('async', 'key', DELAYED)),
    ]
    for call in calls:
        error = failure_of(call, kind=exceptions.UnroutableError, match='mandatory=False')
        assert error.maybe_delivered is True
    batch = [Message('many', 'key', DELAYED)]
    error = failure_of(producer.publish_many, batch, kind=BatchPublishError, match='mandatory=')
    assert error.maybe_delivered is True
    Producer(exchange, delaying, mandatory=False).publish('advised', 'key', DELAYED)
    assert bodies(witness, delaying.name) == [b'one', b'async', b'many', b'advised']


def test_not_even_where_its_queue_was_deleted(delaying, witness, exchange, queue):
    producer = Producer(exchange, delaying)
    failure_of(producer.publish, 'first', 'key', DELAYED, kind=exceptions.UnroutableError)
    witness.queue_delete(delaying.name)
    witness.queue_bind(queue, exchange, 'key')
    failure_of(producer.publish, 'second', 'key', DELAYED, kind=exceptions.UnroutableError)
    assert bodies(witness, queue) == [b'second']


@pytest.mark.parametrize(('is_default', 'delay'), [(True, 1000), (False, -1000)])
def test_a_header_that_delays_nothing_changes_nothing(configure, name, exchange, is_default, delay):
    properties = BasicProperties(headers={'x-delay': delay})
    call = Producer('' if is_default else exchange).publish
    error = failure_of(call, '', name(), properties, kind=exceptions.UnroutableError, match='bind')
    assert error.maybe_delivered is False
