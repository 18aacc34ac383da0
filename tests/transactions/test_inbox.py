import threading
from contextlib import suppress

import pytest
from django import db
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.test import override_settings
from pika import BasicProperties

from django_rmq import Consumer, Retry
from django_rmq.outbox import OutboxProducer
from django_rmq.testing import deliver
from tests.support import depth, drain, exists, publish, wait_until

from .tables import add_effect, bodies, count, effects, execute

ONE = BasicProperties(message_id='one')


def once(database, queue='orders', **options):
    return Consumer(queue, deduplicate=True, database=database, **options)


def recording(consumer, database, then=lambda ch, tag: ch.basic_ack(tag)):
    @consumer
    def handle(ch, method, props, body):
        add_effect(database, body)
        then(ch, method.delivery_tag)

    return consumer


def test_a_duplicate_is_acked_without_calling_the_handler(database, consuming, queue, witness):
    ids = ['a', 'a', 'A', 'a ', b'\xff\x00', b'\xff\x00', 'last']
    for number, message_id in enumerate(ids):
        publish(witness, queue, str(number), message_id=message_id)
    with consuming(recording(once(database, queue), database)):
        wait_until(lambda: b'6' in effects(database))
    assert effects(database) == [b'0', b'2', b'3', b'4', b'6']
    assert depth(witness, queue) == 0


def test_each_queue_handles_the_same_id(database):
    for queue in ('billing', 'shipping', 'billing'):
        assert deliver(recording(once(database, queue), database), queue, ONE).action == 'ack'
    assert effects(database) == [b'billing', b'shipping']


@pytest.mark.parametrize('first_fails', [False, True])
def test_two_workers_with_one_id_take_turns(database, consuming, queue, witness, first_fails):
    calls, proceed = [], threading.Event()

    def wait_for_the_other(ch, tag):
        calls.append(tag)
        assert proceed.wait(30)
        if first_fails and len(calls) == 1:
            raise KeyError
        ch.basic_ack(tag)

    workers = [
        consuming(recording(once(database, queue), database, wait_for_the_other)) for _ in range(2)
    ]
    publish(witness, queue, 'x', 'x', message_id='one')
    wait_until(lambda: calls and depth(witness, queue) == 0, 'each worker has a copy')
    proceed.set()
    wait_until(lambda: effects(database))
    for worker in workers:
        worker.stop()
    assert (effects(database), len(calls)) == ([b'x'], 1 + first_fails)


def test_the_ack_waits_for_the_commit(database, consuming, queue, witness):
    def ack_and_die(ch, tag):
        acker = threading.Thread(target=ch.basic_ack, args=[tag])
        acker.start()
        acker.join()
        raise SystemExit

    publish(witness, queue, 'x', message_id='one')
    with pytest.raises(SystemExit):
        consuming(recording(once(database, queue), database, ack_and_die)).join()
    assert bodies(drain(witness, queue, 1)) == [b'x']
    assert (effects(database), count(database, 'rmq_inbox')) == ([], 0)


def test_a_multiple_ack_leaves_another_handlers_message_alone(configure, consuming, queue, witness):
    consumer = once('server', queue, concurrency=2, retry=Retry([0.05]))
    failures = [KeyError()]

    @consumer
    def handle(ch, method, props, body):
        add_effect('server', body)
        if body == b'slow' and failures:
            wait_until(lambda: b'quick' in effects('server'))
            raise failures.pop()
        ch.basic_ack(method.delivery_tag, multiple=True)

    for body in ('slow', 'quick'):
        publish(witness, queue, body, message_id=body)
    consuming(consumer)
    wait_until(lambda: effects('server') == [b'quick', b'slow'])


def ack_and_raise(ch, tag, database):
    ch.basic_ack(tag)
    raise KeyError


def ack_and_nack(ch, tag, database):
    ch.basic_ack(tag)
    ch.basic_nack(tag)


def nack_and_raise(ch, tag, database):
    ch.basic_nack(tag)
    raise KeyError


def roll_back_and_ack(ch, tag, database):
    transaction.set_rollback(True, database)
    ch.basic_ack(tag)


def close_and_ack(ch, tag, database):
    db.close_old_connections()
    ch.basic_ack(tag)


def fail_a_statement(ch, tag, database):
    execute(database, 'SELECT * FROM no_such_table')


@pytest.mark.parametrize(
    ('ending', 'action'),
    [
        (ack_and_raise, 'retry'),
        (ack_and_nack, 'requeue'),
        (nack_and_raise, 'requeue'),
        (lambda ch, tag, database: ch.basic_reject(tag, requeue=False), 'dead_letter'),
        (lambda ch, tag, database: ch.basic_nack(0, multiple=True), 'requeue'),
        (roll_back_and_ack, 'retry'),
        (close_and_ack, 'retry'),
        (fail_a_statement, 'retry'),
    ],
)
def test_a_failure_rolls_back_so_that_the_message_runs_again(database, ending, action):
    events = OutboxProducer(queue='next', database=database)
    endings = [lambda ch, tag, database: ch.basic_ack(tag), ending]

    def publish_and_end(ch, tag):
        events.publish('x')
        endings.pop()(ch, tag, database)

    consumer = recording(once(database, retry=Retry([1])), database, publish_and_end)
    assert deliver(consumer, 'first', ONE).action == action
    assert (effects(database), count(database), count(database, 'rmq_inbox')) == ([], 0, 0)
    assert deliver(consumer, 'second', ONE).action == 'ack'
    assert (effects(database), count(database)) == ([b'second'], 1)


@pytest.mark.parametrize('properties', [ONE, None])
def test_an_ack_follows_a_swallowed_error_only_if_the_work_committed(database, properties):
    def swallow_and_ack(ch, tag):
        with suppress(db.Error):
            fail_a_statement(ch, tag, database)
        ch.basic_ack(tag)

    outcome = deliver(recording(once(database), database, swallow_and_ack), 'x', properties)
    is_aborted = db.connections[database].vendor == 'postgresql'
    expected = ('dead_letter', []) if is_aborted else ('ack', [b'x'])
    assert (outcome.action, effects(database)) == expected


@pytest.mark.parametrize('how', ['ROLLBACK', 'ROLLBACK AND CHAIN', 'the driver'])
def test_no_ack_follows_a_rollback_behind_djangos_back(configure, how):
    def start_afresh_and_ack(ch, tag):
        driver = db.connections['server'].connection
        driver.rollback() if how == 'the driver' else execute('server', how)
        driver.cursor().execute('SELECT 1')
        ch.basic_ack(tag)

    consumer = recording(once('server', retry=Retry([1])), 'server', start_afresh_and_ack)
    outcome = deliver(consumer, 'x', ONE)
    assert "its transaction can't commit" in str(outcome.exception)
    assert (outcome.action, effects('server')) == ('retry', [])


def test_a_failed_commit_is_retried(configure, consuming, queue, witness):
    execute('sqlite', 'CREATE TABLE parent (id INTEGER PRIMARY KEY)')
    execute('sqlite', 'CREATE TABLE child (id REFERENCES parent DEFERRABLE INITIALLY DEFERRED)')
    parents = [None, 1]

    def add_child(ch, tag):
        execute('sqlite', 'INSERT INTO child VALUES (%s)', parents.pop())
        ch.basic_ack(tag)

    publish(witness, queue, 'x', message_id='one')
    consuming(recording(once('sqlite', queue, retry=Retry([0.05])), 'sqlite', add_child))
    wait_until(lambda: effects('sqlite'))
    assert (effects('sqlite'), parents) == ([b'x'], [])


def test_a_failing_on_commit_is_logged_and_the_message_is_acked(database, caplog):
    def fail_later(ch, tag):
        transaction.on_commit(lambda: 1 / 0, database)

    consumer = recording(once(database, ack_on_return=True), database, fail_later)
    assert (deliver(consumer, 'x', ONE).action, effects(database)) == ('ack', [b'x'])
    assert 'ZeroDivisionError' in caplog.text


def test_nothing_is_acked_for_a_handler_that_does_not_ack(database):
    consumer = recording(once(database), database, lambda ch, tag: None)
    assert [deliver(consumer, 'x', ONE).action for _ in range(2)] == ['unsettled', 'ack']
    assert effects(database) == [b'x']


def test_a_message_with_no_id_is_handled_with_a_warning(
    database, consuming, queue, witness, caplog
):
    publish(witness, queue, 'x', 'x')
    publish(witness, queue, 'x', 'x', message_id='')
    consuming(recording(once(database, queue), database))
    wait_until(lambda: len(effects(database)) == 4)
    assert caplog.text.count('has no message_id') == 4


def test_a_batch_gets_only_new_messages(database, consuming, queue, witness):
    deliver(recording(once(database, queue), database), 'old', BasicProperties(message_id='old'))
    for body in ['old', 'a', 'bad', 'a', *map(str, range(200)), 'a', 'last']:
        publish(witness, queue, body, message_id=body)
    consumer = once(database, queue, retry=Retry([]))

    @consumer.batch(size=300, wait=0.2)
    def handle(deliveries):
        assert deliveries
        for each in deliveries:
            add_effect(database, each.body)
        if b'bad' in bodies(deliveries):
            raise KeyError

    with consuming(consumer):
        wait_until(lambda: exists(witness, f'{queue}.dead') and len(effects(database)) >= 203)
        assert bodies(drain(witness, f'{queue}.dead', 1)) == [b'bad']
    assert effects(database) == sorted([b'old', b'a', b'last', *(b'%d' % n for n in range(200))])
    assert (depth(witness, queue), count(database, 'rmq_inbox')) == (0, 203)


def test_an_outbox_in_another_database_is_warned_of(configure, caplog):
    events = OutboxProducer(queue='next', database='sqlite')
    deliver(recording(once('server'), 'server', lambda ch, tag: events.publish('x')), 'x', ONE)
    assert "outside the handler's transaction in 'server'" in caplog.text


def test_what_cannot_be_made_safe_is_refused_at_registration(configure):
    async def later(ch, method, props, body): ...

    with pytest.raises(TypeError, match='plain def'):
        once('server').handler(later)
    with pytest.raises(TypeError, match='plain def'):
        once('server').batch()(later)
    with pytest.raises(ImproperlyConfigured, match="Unknown database 'typo'"):
        once('typo').handler(print)
    with (
        override_settings(INSTALLED_APPS=['django_rmq']),
        pytest.raises(ImproperlyConfigured, match=r"'django_rmq\.inbox' in INSTALLED_APPS"),
    ):
        once('server').handler(print)

    in_disguise = once('server')
    in_disguise.handler(lambda *arguments: later(*arguments))
    with pytest.raises(TypeError, match='coroutine'):
        deliver(in_disguise, 'x', ONE)
    assert count('server', 'rmq_inbox') == 0


def test_deliver_reports_the_error_that_a_worker_would_wait_out(configure):
    assert 'rmq_inbox' in str(deliver(recording(once('other'), 'other'), 'x', ONE).exception)
