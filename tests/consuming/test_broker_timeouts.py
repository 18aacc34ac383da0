"""Handlers that hang past the broker's consumer_timeout, and an alarm. On a node of its own."""

import threading

import pytest

from django_rmq import Consumer, Retry
from tests.api.helpers import bodies, left_in, numbered, wait_for, wait_for_consumers
from tests.failures.helpers import parked, wait_for_depth
from tests.faults.helpers import wait_for_record
from tests.operations.scraping import Probes
from tests.support import consumer_count, depth, open_witness, publish, wait_until

from .helpers import LISTEN, QUORUM, declare, said, write_handlers


@pytest.fixture
def witness(own_broker, configure):
    configure(own_broker)
    with open_witness(own_broker) as channel:
        yield channel


def test_while_every_handler_is_stuck_it_takes_nothing_and_says_so(
    project, own_broker, witness, name
):
    """Three timeouts would drop all that is prefetched."""
    queue = declare(witness, name(), {**QUORUM, 'x-delivery-limit': 2})
    publish(witness, queue, 'hangs', message_id='order-7')
    publish(witness, queue, *numbered(100))
    project.configure(own_broker)
    handlers = f"""
        @consumer({queue!r}, prefetch_count=20, ack_on_return=True, retry=Retry([]))
        def handle(ch, method, props, body):
            if body == b'hangs':
                wait_for_file('release')
            say('handled', body.decode())
    """
    write_handlers(project, handlers)
    with own_broker.consumer_timeout(0.5):
        worker = project.start('start_consumers', *LISTEN)
        probes = Probes(worker)
        worker.wait_for('It subscribes again once a handler is free')
    probes.wait_until_unready('every handler is stuck, the longest on the message "order-7"')
    wait_for_depth(witness, queue, 101)
    assert (consumer_count(witness, queue), worker.stderr.count('Consuming')) == (0, 1)
    assert probes.get('/healthz').status == 200

    project.write('release', '')
    probes.wait_until_ready()
    wait_until(lambda: {body for [body] in said(worker, 'handled')} >= set(map(str, range(100))))


def test_the_free_handlers_go_on_and_the_hang_is_parked(
    consuming, release, own_broker, witness, name
):
    queue, handled = declare(witness, name(), QUORUM), set()
    consumer = Consumer(queue, 20, concurrency=8, ack_on_return=True, retry=Retry([]))
    consumer(
        lambda *delivery: release.wait() if delivery[3] == b'hangs' else handled.add(delivery[3])
    )
    publish(witness, queue, 'hangs', *numbered(99))
    with own_broker.consumer_timeout(1):
        consuming(consumer)
        wait_until(lambda: handled == set(numbered(99)))
        [letter] = parked(witness, queue)
    assert (letter.body, letter.properties.headers['x-rmq-error-type']) == (
        b'hangs',
        'WorkerCrashed',
    )


def test_a_long_redelivered_job_runs_under_its_own_queues_timeout(
    consuming, own_broker, witness, name
):
    """The marker's channel is the one that times out here."""
    queue = declare(witness, name(), {**QUORUM, 'x-consumer-timeout': 3_600_000})
    consumer, calls, may_end = Consumer(queue, retry=Retry([])), [], threading.Event()
    suspects = f'{queue}.suspects'

    @consumer
    def handle(ch, method, props, body):
        calls.append(method.redelivered)
        if not method.redelivered:
            return ch.basic_nack(method.delivery_tag)
        may_end.wait(30)
        ch.basic_ack(method.delivery_tag)

    # Before 3.12 a queue has no timeout of its own, but a channel keeps the one it opened with.
    with consuming(consumer):
        wait_until(lambda: consumer_count(witness, queue))
        witness.queue_delete(suspects)  # so that the marker gets a new channel
        with own_broker.consumer_timeout(0.5):
            wait_until(lambda: own_broker.management.queue(suspects), 'a sweep has declared it')
            publish(witness, queue, 'long')
            wait_for(calls, 2)
            wait_for_depth(witness, suspects, 1)
        may_end.set()
    assert (calls, left_in(witness, queue)) == ([False, True], [])
    assert (depth(witness, f'{queue}.dead'), depth(witness, suspects)) == (0, 0)


@pytest.mark.parametrize(
    'arguments',
    [{}, {**QUORUM, 'x-single-active-consumer': True}],
    ids=['classic', 'single active'],
)
def test_consuming_goes_on_through_a_disk_alarm(
    consuming, own_broker, witness, name, caplog, arguments
):
    queue, seen = declare(witness, name(), arguments), []
    consumer = Consumer(queue, 10, ack_on_return=True, retry=Retry([]))
    consumer(lambda ch, method, props, body: seen.append(body) or 1 / (int(body) % 10))
    publish(witness, queue, *numbered(400))
    with own_broker.connect() as returner:
        # A redelivery needs a marker, which is a publish too.
        (channel := returner.channel()).basic_qos(prefetch_count=1)
        next(channel.consume(queue))
    wait_for_depth(witness, queue, 400)
    own_broker.disk_alarm()
    with consuming(consumer):
        assert wait_for(seen, 400) == numbered(400)
        wait_for_record(caplog, 'WARNING', 'run without crash protection', 'disk')
        own_broker.disk_alarm(False)
        assert sorted(bodies(witness, f'{queue}.dead', 40), key=int) == numbered(400)[::10]
    wait_for_consumers(witness, queue, 0)
    assert depth(witness, queue) == 0
