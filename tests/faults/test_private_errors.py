"""The engine's own exception reaches no user."""

import queue as queues

import pytest
from pika.exceptions import AMQPError

from django_rmq import Consumer, _native
from django_rmq.connections import get_connection_manager
from tests.support import publish

SETTLEMENTS = ['basic_ack', 'basic_nack', 'basic_reject']


@pytest.mark.parametrize('method', SETTLEMENTS)
def test_a_tag_out_of_range(configure, method):
    channel = get_connection_manager().get_producer_channel()
    with pytest.raises(ValueError, match='delivery_tag') as raised:
        getattr(channel, method)(-1)
    assert isinstance(raised.value, AMQPError)


def test_a_tag_out_of_range_in_a_handler(consuming, witness, queue):
    consumer, errors = Consumer(queue, ack_on_return=True), queues.SimpleQueue()

    @consumer
    def handle(ch, *_):
        for method in SETTLEMENTS:
            try:
                getattr(ch, method)(2**64)
            except Exception as error:
                errors.put(error)

    publish(witness, queue, 'body')
    consuming(consumer)
    for _ in SETTLEMENTS:
        assert isinstance(errors.get(timeout=30), ValueError)


def test_a_batch_that_goes_on_in_a_forked_child(project, queue):
    script = project.script(f"""
        import os
        from django_rmq import Producer

        def items():
            if child := os.fork():
                os.waitpid(child, 0)
            yield 'body'

        try:
            Producer(queue={queue!r}).publish_many(items())
        except Exception as error:
            print('raised', type(error).__name__)
    """)
    assert script.wait() == 0, script.output
    assert script.stdout == 'raised WrongStateError\n'


def test_one_that_slips_out_is_readable():
    with pytest.raises(_native.EngineError) as raised:
        _native.Producer('x' * 256, '')
    for text in str(raised.value), repr(raised.value):
        assert 'the exchange' in text
        assert '255' in text
