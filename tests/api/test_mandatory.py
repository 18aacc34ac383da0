import asyncio
import pickle

import pytest
from pika.exceptions import ChannelClosedByBroker

from django_rmq import Message, Producer

from .helpers import bodies


def test_a_message_that_no_queue_takes_is_a_success(witness, exchange, queue):
    witness.queue_bind(queue, exchange, 'heard')
    producer = Producer(exchange, mandatory=False)
    for key in ('unheard', 'heard'):
        producer.publish('one', key)
        asyncio.run(producer.apublish('async', key))
        assert producer.publish_many([Message('many', key)]) == 1
    assert bodies(witness, queue) == [b'one', b'async', b'many']


def test_it_outlasts_a_change_and_a_pickle(witness, exchange, queue):
    producer = Producer(mandatory=False)
    producer.exchange, producer.queue = exchange, queue
    pickle.loads(pickle.dumps(producer)).publish('unbound')
    assert bodies(witness, queue) == []


def test_a_missing_exchange_is_still_an_error(name):
    with pytest.raises(ChannelClosedByBroker, match='404'):
        Producer(name(), mandatory=False).publish('body')


def test_it_must_be_a_bool():
    with pytest.raises(TypeError, match="mandatory must be True or False, not 'no'"):
        Producer(mandatory='no')
