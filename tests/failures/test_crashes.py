import threading
from collections import Counter
from signal import SIGKILL

import pytest

from django_rmq import Consumer, Retry
from tests.support import consumer_count, depth, exists, publish, wait_until

from .helpers import OURS, parked

WORKER = """
    import os
    import signal
    import time

    from django_rmq import Consumer, Retry
    from django_rmq.registries.registry import get_consumers_registry

    retry = Retry([3600], max_crashes={max_crashes})
    consumer = Consumer({queue!r}, 10, concurrency={concurrency}, ack_on_return=True, retry=retry)
    get_consumers_registry().register(consumer)


    @consumer
    def handle(ch, method, props, body):
        if body.startswith(b'poison'):
            os.write(1, b'killed by %s\\n' % body)
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)
        os.write(1, b'handled %s\\n' % body)
"""
INNOCENTS = [f'order-{number}' for number in range(15)]


@pytest.fixture
def work_through(project, witness):
    """Restarts a worker until all is handled or parked. Returns who killed it, and how often."""

    def work_through(queue, poisons, **options):
        project.write('shop/messaging.py', WORKER.format(queue=queue, **options))
        publish(witness, queue, *INNOCENTS[:3], *poisons, *INNOCENTS[3:])
        workers, dead = [project.start('start_consumers')], f'{queue}.dead'

        def written(start):
            lines = ''.join(each.stdout for each in workers).splitlines()
            return Counter(line.removeprefix(start) for line in lines if line.startswith(start))

        def is_done():
            if (status := workers[-1].returncode) is not None:
                assert status == -SIGKILL, workers[-1].output
                workers.append(project.start('start_consumers'))
            all_parked = exists(witness, dead) and depth(witness, dead) >= len(poisons)
            return all_parked and set(written('handled ')) == set(INNOCENTS)

        wait_until(is_done, 'all is handled or parked', timeout=90)
        assert workers[-1].stop() == 0
        return written('killed by ')

    return work_through


@pytest.mark.parametrize(
    ('kind', 'concurrency', 'max_crashes'), [('classic', 4, 2), ('quorum', 4, 3)]
)
def test_a_message_that_kills_its_worker_is_parked(
    kind, concurrency, max_crashes, declare, witness, work_through
):
    queue = declare({'x-queue-type': kind})
    kills = work_through(queue, ['poison'], concurrency=concurrency, max_crashes=max_crashes)

    assert kills == {'poison': max_crashes}
    [letter] = parked(witness, queue)
    headers = letter.properties.headers
    assert (letter.body, headers['x-rmq-queue']) == (b'poison', queue)
    assert (headers['x-rmq-error-type'], headers['x-rmq-attempts']) == (
        'WorkerCrashed',
        max_crashes,
    )
    assert [depth(witness, each) for each in (queue, f'{queue}.suspects')] == [0, 0]


def test_crashes_do_not_use_up_the_delivery_limit_of_others(declare, witness, work_through):
    """Each death charges all that the worker has prefetched, and here the broker would drop it."""
    queue = declare({'x-queue-type': 'quorum', 'x-delivery-limit': 2})
    poisons = ['poison-1', 'poison-2']
    work_through(queue, poisons, concurrency=1, max_crashes=3)
    assert sorted(each.body.decode() for each in parked(witness, queue)) == poisons


@pytest.mark.parametrize('kind', ['classic', 'quorum'])
def test_deploys_park_nothing(kind, declare, witness, consuming):
    queue, handled = declare({'x-queue-type': kind}), []
    bodies = [b'%d' % number for number in range(6)]
    publish(witness, queue, *bodies)
    while len(handled) < len(bodies):
        consumer = Consumer(queue, 10, ack_on_return=True, retry=Retry([], max_crashes=2))
        stop = threading.Event()

        @consumer
        def handle_one(ch, method, props, body):
            handled.append(body)
            ch.stop_consuming()

        watchdog = threading.Timer(30, stop.set)
        watchdog.start()
        consumer.consume(stop)
        watchdog.cancel()
        assert not stop.is_set()
    assert sorted(handled) == bodies
    assert depth(witness, f'{queue}.dead') == 0


def test_lost_connections_park_only_what_ran_each_time(queue, witness, proxy, configure, consuming):
    configure(proxy)
    consumer, handled = Consumer(queue, 10, ack_on_return=True, retry=Retry([])), set()

    @consumer
    def handle(ch, method, props, body):
        if body == b'cuts':
            proxy.cut()
            wait_until(lambda: ch.is_closed)
        handled.add(body)

    publish(witness, queue, b'cuts', b'a', b'b', b'c')
    with consuming(consumer):
        letters = parked(witness, queue)
        wait_until(lambda: len(handled) == 4)
    assert [each.body for each in letters + parked(witness, queue, 0)] == [b'cuts']


def test_a_connection_lost_during_the_fetch_is_no_crash(
    queue, witness, proxy, configure, consuming
):
    configure(proxy)
    consumer = Consumer(queue, ack_on_return=True, retry=Retry([], max_crashes=1))
    handled, body, dead = [], b'x' * 200_000, f'{queue}.dead'
    consumer(lambda ch, method, props, body: handled.append(body))
    witness.queue_declare(f'{queue}.suspects', durable=True, arguments=OURS)
    witness.basic_publish('', f'{queue}.suspects', body)
    wait_until(lambda: depth(witness, f'{queue}.suspects'))
    proxy.cut_after('to_client', 100_000)
    with consuming(consumer):
        wait_until(lambda: handled or (exists(witness, dead) and depth(witness, dead)))
    assert handled == [body]
    assert proxy.counters().accepted == 3  # two to consume, and one to publish


def test_a_requeue_is_no_crash_and_holds_up_nothing(queue, witness, consuming):
    consumer, calls = Consumer(queue, 5, retry=Retry([], max_crashes=1)), Counter()

    @consumer
    def handle(ch, method, props, body):
        calls[body] += 1
        if body == b'early' and not calls[b'awaited']:
            ch.basic_nack(method.delivery_tag, requeue=True)
        else:
            ch.basic_ack(method.delivery_tag)
            calls['done'] += 1

    with consuming(consumer):
        wait_until(lambda: consumer_count(witness, queue))
        publish(witness, queue, b'early')
        wait_until(lambda: calls[b'early'] >= 5)
        publish(witness, queue, b'awaited')
        wait_until(lambda: calls['done'] == 2)
    assert depth(witness, f'{queue}.dead') == 0
