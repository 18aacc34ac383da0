"""A consumer whose connection, queue or database goes away."""

import signal
import threading

import pytest

from django_rmq import Consumer, QueueConfig, QueueType, Retry
from tests.api.helpers import left_in, numbered, record, wait_for, wait_for_consumers
from tests.support import exists, publish, wait_until

from .helpers import start_worker, wait_for_record


@pytest.mark.parametrize('settle', ['basic_ack', 'basic_reject'])
def test_a_late_settlement_never_reaches_the_new_channel(
    configure, consuming, proxy, witness, queue, caplog, settle
):
    configure(proxy)
    consumer, held = Consumer(queue), []
    consumer.handler(lambda ch, method, props, body: held.append((ch, method)))
    publish(witness, queue, 'body')
    with consuming(consumer):
        wait_for(held)
        proxy.cut()
        (old, first), (_, second) = wait_for(held, 2)
        assert (first.delivery_tag, second.delivery_tag, second.redelivered) == (1, 1, True)
        getattr(old, settle)(1, False)
        wait_for_record(caplog, 'WARNING', queue, 'delivered again')
    assert left_in(witness, queue) == [b'body']


@pytest.mark.parametrize('retry', [None, Retry(delays=[60])], ids=['plain', 'retry'])
@pytest.mark.parametrize('ending', ['returns', 'raises'])
def test_a_cut_during_a_handler_brings_the_message_again(
    configure, consuming, proxy, witness, queue, ending, retry
):
    configure(proxy)
    consumer, seen = Consumer(queue, ack_on_return=True, retry=retry), []

    @consumer
    def handle(ch, method, props, body):
        if not seen:
            proxy.cut()
            wait_until(lambda: ch.is_closed)
        seen.append(method.redelivered)
        if ending == 'raises' and not method.redelivered:
            raise ValueError

    publish(witness, queue, 'body')
    with consuming(consumer):
        assert wait_for(seen, 2) == [False, True]
    assert left_in(witness, queue) == []


def test_cuts_inside_frames_lose_nothing(configure, consuming, proxy, witness, queue):
    configure(proxy, RECONNECT_INITIAL_BACKOFF=0.001)
    sent = [number.ljust(500) for number in numbered(200)]
    publish(witness, queue, *sent)
    consumer, seen = Consumer(queue, prefetch_count=5, ack_on_return=True), set()

    @consumer
    def handle(ch, method, props, body):
        if body not in seen and len(seen) % 20 == 0:
            proxy.cut_after('to_server' if len(seen) % 40 else 'to_client', 9 + len(seen))
        seen.add(body)

    with consuming(consumer):
        wait_for(seen, len(sent))
    assert seen == set(sent)
    assert proxy.counters().accepted >= 5


def test_a_silent_link_is_noticed_by_heartbeat(configure, consuming, proxy, witness, queue, caplog):
    configure(proxy, HEARTBEAT=1)
    consumer = Consumer(queue)
    seen = record(consumer)
    consuming(consumer)
    wait_for_consumers(witness, queue)
    proxy.stall_open()
    publish(witness, queue, 'body')
    wait_for_record(caplog, 'WARNING', queue, 'heartbeat')
    assert wait_for(seen)[0].body == b'body'


def test_a_silent_link_does_not_hold_up_the_stop(configure, consuming, proxy, witness, queue):
    configure(proxy, HEARTBEAT=0)
    consumer = Consumer(queue)
    record(consumer)
    running = consuming(consumer)
    wait_for_consumers(witness, queue)
    proxy.stall()
    running.stop(timeout=10)
    proxy.resume()
    wait_for_consumers(witness, queue, 0)


@pytest.mark.parametrize('kind', [QueueType.CLASSIC, QueueType.QUORUM])
def test_a_deleted_queue_is_declared_again(consuming, witness, name, caplog, kind):
    consumer = Consumer(QueueConfig(name(), queue_type=kind))
    seen = record(consumer)
    consuming(consumer)
    wait_for_consumers(witness, consumer.queue)
    witness.queue_delete(consumer.queue)
    wait_for_record(caplog, 'WARNING', consumer.queue, 'deleted')
    wait_for_consumers(witness, consumer.queue)
    publish(witness, consumer.queue, 'body')
    assert wait_for(seen)[0].body == b'body'


def test_a_queue_deleted_during_a_handler_is_declared_again(consuming, witness, queue):
    consumer, seen, deleted = Consumer(queue, ack_on_return=True), [], threading.Event()

    @consumer
    def handle(ch, method, props, body):
        seen.append(body)
        deleted.wait(30)

    consuming(consumer)
    publish(witness, queue, 'before')
    wait_for(seen)
    witness.queue_delete(queue)
    deleted.set()
    wait_until(lambda: exists(witness, queue))
    publish(witness, queue, 'after')
    assert wait_for(seen, 2) == [b'before', b'after']


def test_an_operator_closes_the_connection(
    configure, consuming, broker, witness, name, queue, caplog
):
    label = name('connection')
    configure(broker, CONNECTION_NAME=label)
    consumer = Consumer(queue)
    seen = record(consumer)
    consuming(consumer)
    [connection] = wait_until(lambda: broker.management.connections(label))
    broker.management.delete('connections', connection['name'])
    wait_for_record(caplog, 'WARNING', queue, 'CONNECTION_FORCED')
    publish(witness, queue, 'body')
    assert wait_for(seen)[0].body == b'body'


def test_each_wait_is_the_initial_one(configure, consuming, proxy, witness, queue, caplog):
    configure(proxy, RECONNECT_INITIAL_BACKOFF=0.05, RECONNECT_MAX_BACKOFF=60)
    consumer = Consumer(queue)
    seen = record(consumer, ack=False)
    publish(witness, queue, 'comes back each time')
    consuming(consumer)
    for count in range(1, 8):
        wait_for(seen, count)
        proxy.cut()
    wait_for_record(caplog, 'WARNING', 'Reconnecting in', count=7)
    waits = [float(text.split()[-2]) for text in caplog.messages if 'Reconnecting in' in text]
    assert all(0.04 <= wait <= 0.05 for wait in waits), waits


def test_a_paused_worker_resumes(project, broker, witness, queue):
    project.configure(broker, HEARTBEAT=1)
    handler = f"""
        @consumer({queue!r}, ack_on_return=True)
        def handle(ch, method, props, body):
            print('handled', body.decode())
    """
    worker = start_worker(project, handler)
    wait_for_consumers(witness, queue)
    worker.signal(signal.SIGSTOP)
    publish(witness, queue, 'body')
    wait_for_consumers(witness, queue, 0)
    worker.signal(signal.SIGCONT)
    worker.wait_for('has lost its subscription')
    publish(witness, queue, 'later')
    worker.wait_for('handled body')
    worker.wait_for('handled later')
    assert worker.stop() == 0


@pytest.mark.parametrize(
    'ageing', [{}, {'CONN_MAX_AGE': 600, 'CONN_HEALTH_CHECKS': True}], ids=['fresh', 'kept']
)
def test_the_database_drops_the_connection(project, postgres, witness, queue, ageing):
    project.settings['DATABASES'] = {
        'default': postgres.settings(OPTIONS={'application_name': queue}, **ageing)
    }
    handler = f"""
        from django.db import connection

        @consumer({queue!r}, ack_on_return=True)
        def handle(ch, method, props, body):
            with connection.cursor() as cursor:
                cursor.execute('SELECT 1')
            print('handled', body.decode())
    """
    worker = start_worker(project, handler)
    publish(witness, queue, 'first')
    worker.wait_for('handled first')
    assert 't' in postgres.sql(
        'SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity '
        f"WHERE application_name = '{queue}'"
    )
    publish(witness, queue, 'second')
    worker.wait_for('handled second')
    assert worker.stop() == 0
