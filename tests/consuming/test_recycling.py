from collections import Counter

import pytest
from django.core.management import CommandError, call_command

from tests.api.helpers import numbered, wait_for_consumers
from tests.failures.helpers import parked
from tests.support import drain, publish, wait_until

from .helpers import said, write_handlers

HANDLERS = """
    leak = []

    @consumer({queue!r}, prefetch_count=100, ack_on_return=True)
    def handle(ch, method, props, body):
        if body == b'leak':
            leak.append(b'x' * (200 << 20))
        say('handled', os.getpid())
"""


@pytest.fixture(autouse=True)
def _handlers(project, queue):
    write_handlers(project, HANDLERS.format(queue=queue))


def test_a_worker_stops_after_its_messages_and_draws_few_more(project, witness, queue):
    publish(witness, queue, *numbered(50))
    worker = project.manage('start_consumers', '--max-messages', 5)
    assert len(said(worker, 'handled')) == 5
    wait_for_consumers(witness, queue, 0)
    rest = drain(witness, queue, 45)
    assert [each.body for each in rest] == numbered(50)[5:]
    assert sum(each.method.redelivered for each in rest) <= 5


def test_a_worker_stops_past_its_memory(project, witness, queue):
    publish(witness, queue, 'small', 'leak', 'next')
    worker = project.manage('start_consumers', '--max-memory', 200)
    assert len(said(worker, 'handled')) == 2
    assert 'MiB, so it makes way for a new one' in worker.stderr
    assert [each.body for each in drain(witness, queue, 1)] == [b'next']


def test_supervised_workers_are_replaced_at_once_and_at_different_counts(project, witness, queue):
    supervisor = project.start('start_consumers', '--processes', 2, '--max-messages', 8)
    wait_for_consumers(witness, queue, 2)
    publish(witness, queue, *numbered(60))
    wait_until(lambda: len(said(supervisor, 'handled')) == 60)
    assert supervisor.stop() == 0

    counts = Counter(pid for [pid] in said(supervisor, 'handled'))
    assert {8, 9} <= set(counts.values()) and max(counts.values()) == 9
    assert supervisor.stderr.count('It restarts at once') == supervisor.stderr.count('It restarts')


@pytest.mark.parametrize('option', ['--max-messages', '--max-memory'])
@pytest.mark.parametrize('value', ['0', '-1', '1.5', '1' + '0' * 30])
def test_a_wrong_limit_is_refused(configure, option, value):
    with pytest.raises(CommandError, match=option):
        call_command('start_consumers', f'{option}={value}')


def test_a_failed_batch_is_split_to_its_end_before_a_worker_stops(project, witness, queue):
    handlers = f"""
        @consumer({queue!r}, retry=Retry([])).batch(size=8, wait=60)
        def save(deliveries):
            assert b'5' not in [each.body for each in deliveries]
            for each in deliveries:
                say('saved', each.body.decode())
    """
    write_handlers(project, handlers)
    publish(witness, queue, *numbered(16))
    worker = project.manage('start_consumers', '--max-messages', 8)
    assert said(worker, 'saved') == [[each] for each in '0123467']
    assert [each.body for each in parked(witness, queue)] == [b'5']
