"""Crash protection under graceful restarts, with a single active consumer, and beside others."""

import threading
from signal import SIGKILL

import pytest

from django_rmq import Consumer, Retry
from tests.api.helpers import left_in, numbered, wait_for, wait_for_consumers
from tests.failures.helpers import OURS, parked, wait_for_depth
from tests.support import depth, publish, wait_until

from .helpers import QUORUM, declare, said, write_handlers

each_kind = pytest.mark.parametrize('kind', ['classic', 'quorum'])


@each_kind
def test_after_any_number_of_deploys_all_handlers_run_at_once(consuming, witness, name, kind):
    """With one crash counted, they would run alone and never meet."""
    queue, handled = declare(witness, name(), {'x-queue-type': kind}), []
    publish(witness, queue, *numbered(48))
    for _ in range(6):
        consumer = Consumer(queue, 100, concurrency=8, ack_on_return=True, retry=Retry([]))
        together = threading.Barrier(8, timeout=20)

        all_prefetched = threading.Event()

        @consumer
        def handle(ch, method, props, body, together=together, all_prefetched=all_prefetched):
            together.wait()
            all_prefetched.wait(30)
            ch.stop_consuming()
            together.wait()
            handled.append(body)

        running = consuming(consumer)
        wait_for_consumers(witness, queue)
        wait_for_depth(witness, queue, 0)
        all_prefetched.set()
        running.join()
        wait_for_consumers(witness, queue, 0)
    assert sorted(handled, key=int) == numbered(48)
    assert [depth(witness, queue + each) for each in ('', '.suspects', '.dead')] == [0, 0, 0]


@pytest.mark.parametrize('retry', [None, Retry([])], ids=['plain', 'retry'])
def test_deploys_do_not_use_up_the_delivery_limit(consuming, witness, name, retry):
    queue, handled = declare(witness, name(), {**QUORUM, 'x-delivery-limit': 12}), []
    publish(witness, queue, *numbered(16))
    for _ in range(16):
        consumer = Consumer(queue, 20, ack_on_return=True, retry=retry)

        @consumer
        def handle_one(ch, method, props, body):
            handled.append((body, method.exchange, method.routing_key))
            ch.stop_consuming()

        consuming(consumer).join()
    assert sorted(handled) == sorted((body, '', queue) for body in numbered(16))


@pytest.fixture
def single_active(project, witness, name):
    """Three workers on a queue of 60. Each waits in its handler for the file that it names."""

    def start(kind):
        queue = declare(witness, name(), {'x-queue-type': kind, 'x-single-active-consumer': True})
        handlers = f"""
            @consumer({queue!r}, prefetch_count=20, ack_on_return=True, retry=Retry([60]))
            def handle(ch, method, props, body):
                with open('calls', 'a') as calls:
                    calls.write(f'{{os.getpid()}} {{body.decode()}}\\n')
                if body == b'10':
                    say('waiting')
                    wait_for_file('release')
        """
        write_handlers(project, handlers)
        workers = [project.start('start_consumers') for _ in range(3)]
        for worker in workers:
            worker.wait_for('Consuming')
        publish(witness, queue, *numbered(60))
        return wait_until(lambda: next((it for it in workers if said(it, 'waiting')), None))

    return start


def calls_until_the_last(project):
    def read():
        return [line.split() for line in (project.folder / 'calls').read_text().splitlines()]

    wait_until(lambda: len({body for _, body in read()}) == 60)
    return [(int(pid), int(body)) for pid, body in read()]


@each_kind
def test_a_single_active_consumer_keeps_its_order_through_sigterm(single_active, project, kind):
    active = single_active(kind)
    active.signal(15)
    active.wait_for('Stopping')
    project.write('release', '')
    assert [body for _, body in calls_until_the_last(project)] == list(range(60))


@each_kind
def test_after_a_kill_only_the_new_active_consumer_runs_handlers(single_active, project, kind):
    active = single_active(kind)
    assert active.stop(SIGKILL) == -SIGKILL
    project.write('release', '')
    later = [(pid, body) for pid, body in calls_until_the_last(project) if pid != active.pid]
    assert len({pid for pid, _ in later}) == 1
    assert [body for _, body in later] == list(range(later[0][1], 60))


def test_no_consumer_waits_for_ever_on_anothers_suspect(consuming, witness, name):
    """The first one's suspect waits for the second one's."""
    started, done = threading.Event(), threading.Event()
    first, second = (Consumer(name(), ack_on_return=True, retry=Retry([])) for _ in range(2))
    outcome = []
    first(lambda *_: started.set() or outcome.append(done.wait(60)))
    second(lambda *_: done.set())
    for consumer in (first, second):
        suspects = declare(witness, f'{consumer.queue}.suspects', OURS)
        publish(witness, suspects, 'suspect', headers={'x-acquired-count': 1})

    consuming(first)
    assert started.wait(30)
    consuming(second)
    wait_for_consumers(witness, second.queue)
    assert not done.is_set()
    assert wait_for(outcome) == [True]


def test_workers_with_identical_messages_do_not_charge_each_other(consuming, witness, queue):
    """Each one's marker names the others' messages too. A single charge would park one."""
    publish(witness, queue, *[b'ping'] * 60)
    with witness.connection.channel() as returner:
        for _ in range(60):
            returner.basic_get(queue)
    wait_for_depth(witness, queue, 60)
    handled, running = [], []
    for _ in range(3):
        consumer = Consumer(queue, 5, ack_on_return=True, retry=Retry([], max_crashes=2))
        consumer(lambda ch, method, props, body: handled.append(method.redelivered))
        running.append(consuming(consumer))
    assert wait_for(handled, 60) == [True] * 60
    for each in running:
        each.stop()
    assert (left_in(witness, queue), depth(witness, f'{queue}.dead')) == ([], 0)


def test_a_long_suspect_is_not_blamed_for_the_crash_of_anothers(project, witness, name):
    long, poison = name(), name()
    handlers = f"""
        @consumer({long!r}, ack_on_return=True, retry=Retry([]))
        def build_report(*_):
            say('building')
            wait_for_file('release')
            say('built')

        @consumer({poison!r}, ack_on_return=True, retry=Retry([]))
        def crash(*_):
            os._exit(9)
    """
    write_handlers(project, handlers)

    def send_suspect(queue):
        headers = {'x-rmq-queue': queue, 'x-rmq-crashes': 1}
        publish(witness, declare(witness, queue), 'suspect', headers=headers)

    send_suspect(long)
    worker = project.start('start_consumers')
    worker.wait_for('building')
    send_suspect(poison)
    assert worker.wait() == 9

    project.write('release', '')
    project.start('start_consumers').wait_for('built')
    [letter] = parked(witness, poison)
    assert letter.properties.headers['x-rmq-error-type'] == 'WorkerCrashed'
    assert depth(witness, f'{long}.dead') == 0
