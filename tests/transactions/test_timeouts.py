"""A consumer's `timeout` beside database transactions."""

import threading
from contextlib import suppress

from django import db
from django.db import transaction

from django_rmq import Consumer, HandlerTimeout, Retry
from django_rmq.testing import deliver
from tests.api.helpers import left_in
from tests.failures.helpers import parked
from tests.faults.helpers import wait_for_record
from tests.support import depth, publish, wait_until

from .tables import add_effect, count, effects
from .test_inbox import ONE, once, recording


def test_a_call_that_swallows_its_timeout_is_rolled_back(database):
    def ack_too_late(ch, tag):
        with suppress(HandlerTimeout):
            wait_until(lambda: False)
        ch.basic_ack(tag)

    consumer = recording(once(database, retry=Retry([1]), timeout=0.2), database, ack_too_late)
    assert deliver(consumer, 'x', ONE).action == 'retry'
    assert (effects(database), count(database, 'rmq_inbox')) == ([], 0)


def test_later_work_commits_though_a_timeout_left_a_transaction_open(
    database, consuming, queue, witness
):
    consumer = Consumer(queue, ack_on_return=True, retry=Retry([]), timeout=1)

    @consumer
    def handle(ch, method, props, body):
        if body == b'interrupted':
            # As when the exception strikes at the start of the block's `__exit__`.
            transaction.atomic(database).__enter__()
            add_effect(database, body)
            wait_until(lambda: False)
        with transaction.atomic(database):
            add_effect(database, body)

    publish(witness, queue, 'interrupted', 'next')
    with consuming(consumer):
        assert wait_until(lambda: effects(database)) == [b'next']
        assert [each.body for each in parked(witness, queue)] == [b'interrupted']


def test_a_blocked_database_fails_no_message(database, consuming, queue, witness, caplog):
    from django_rmq.inbox._records import Records

    with transaction.atomic(database):
        Records(database, queue).add(['one'])
        publish(witness, queue, 'x', message_id='one')
        consuming(recording(once(database, queue, timeout=1), database))
        wait_for_record(caplog, 'WARNING', 'for its transaction to start')
        transaction.set_rollback(True, database)
    assert wait_until(lambda: effects(database)) == [b'x']


def test_a_late_commit_is_a_success(database, consuming, queue, witness, caplog):
    has_ended = threading.Event()

    def outlast_the_timeout():
        wait_for_record(caplog, 'WARNING', 'has reached its timeout')
        has_ended.set()

    def ack(ch, tag):
        db.connections[database].on_commit(outlast_the_timeout)
        ch.basic_ack(tag)

    publish(witness, queue, 'x', message_id='one')
    with consuming(recording(once(database, queue, retry=Retry([]), timeout=1), database, ack)):
        assert has_ended.wait(30)
    assert (effects(database), left_in(witness, queue)) == ([b'x'], [])
    assert depth(witness, f'{queue}.dead') == 0
