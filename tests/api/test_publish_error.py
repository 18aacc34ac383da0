import asyncio
import pickle

import pytest
from pika import BasicProperties, exceptions

from django_rmq import Producer, PublishError
from django_rmq.connections import get_connection_manager
from django_rmq.exceptions import BatchPublishError, PublishTimeout
from tests.faults.helpers import failure_of

WAYS = {
    'publish': lambda producer, key: producer.publish('body', key),
    'apublish': lambda producer, key: asyncio.run(producer.apublish('body', key)),
    'basic_publish': lambda producer, key: (
        get_connection_manager()
        .get_producer_channel()
        .basic_publish(producer.exchange, key, 'body', mandatory=True)
    ),
}


def check(error, pikas_class, maybe_delivered):
    for each in (error, pickle.loads(pickle.dumps(error))):
        assert isinstance(each, PublishError) and isinstance(each, pikas_class)
        assert (each.maybe_delivered, str(each)) == (maybe_delivered, str(error))


@pytest.mark.parametrize('way', WAYS)
def test_the_brokers_refusals(witness, name, way):
    full = {'x-queue-type': 'classic', 'x-max-length': 0, 'x-overflow': 'reject-publish'}
    full = witness.queue_declare(name(), durable=True, arguments=full).method.queue
    for exchange, key, pikas_class, maybe_delivered in [
        ('', name(), exceptions.UnroutableError, False),
        ('', full, exceptions.NackError, True),
        (name(), 'key', exceptions.ChannelClosedByBroker, False),
    ]:
        error = failure_of(WAYS[way], Producer(exchange), key, kind=PublishError)
        check(error, pikas_class, maybe_delivered)


def test_failures_to_connect(configure, broker, dead_port, name):
    for settings, pikas_class in [
        (dead_port.settings(), exceptions.AMQPConnectionError),
        (broker.settings(PASSWORD='wrong'), exceptions.ProbableAuthenticationError),
        (broker.settings(VIRTUAL_HOST=name('unlimited')), exceptions.ProbableAccessDeniedError),
    ]:
        configure(settings)
        check(failure_of(Producer().publish, '', 'key', kind=PublishError), pikas_class, False)
        batch = failure_of(Producer().publish_many, [''], kind=BatchPublishError)
        check(batch, exceptions.AMQPError, False)
        check(batch.failures[0][1], pikas_class, False)
        check(batch.stopped_by, pikas_class, False)


def test_a_batch_that_stopped_with_messages_under_way(configure, proxy, queue):
    configure(proxy, PUBLISH_TIMEOUT=0.5)
    producer = Producer(queue=queue)
    producer.publish('first')
    proxy.stall_open()
    batch = failure_of(producer.publish_many, ['unknown'], kind=BatchPublishError)
    check(batch.stopped_by, PublishTimeout, True)


def test_a_closed_channel():
    channel = get_connection_manager().get_producer_channel()
    channel.close()
    error = failure_of(channel.basic_publish, '', 'key', 'body', kind=PublishError)
    check(error, exceptions.ChannelWrongStateError, False)


def test_other_errors_are_not_one(name):
    channel = get_connection_manager().get_producer_channel()
    errors = [
        failure_of(channel.queue_declare, name(), True, kind=exceptions.ChannelClosedByBroker),
        failure_of(Producer().publish, 'body', 'k' * 256, kind=ValueError),
    ]
    assert not any(isinstance(error, PublishError) for error in errors)


def test_a_publish_for_direct_reply_to_has_the_publish_timeout(configure, proxy, queue):
    configure(proxy, PUBLISH_TIMEOUT=0.5)
    with get_connection_manager().get_consumer_connection() as connection:
        channel = connection.channel()
        channel.basic_consume('amq.rabbitmq.reply-to', print, auto_ack=True)
        proxy.stall()
        request = ('', queue, 'ping', BasicProperties(reply_to='amq.rabbitmq.reply-to'))
        error = failure_of(channel.basic_publish, *request, kind=PublishTimeout, match='500ms')
        proxy.cut()
    check(error, TimeoutError, True)
