"""Policies that an operator or a host has set, and whose pattern also matches our queues."""

import contextlib
import re
import shlex

import pytest

from tests.api.helpers import left_in, numbered, wait_for, wait_for_consumers
from tests.faults.helpers import wait_for_record
from tests.support import ROOT, depth, drain, exists, publish, wait_until

from .helpers import OURS, failing, fill, numbers_in, parked, wait_for_depth


@pytest.fixture
def set_policy(broker, queue):
    """On the queues whose names start with `queue` and a dot."""

    def set_policy(definition):
        body = {'pattern': f'^{re.escape(queue)}\\.', 'definition': definition}
        broker.management.put('policies', '/', queue, body={**body, 'apply-to': 'queues'})

    yield set_policy
    broker.management.delete('policies', '/', queue)


def test_under_expires_a_running_consumer_keeps_its_queues(
    queue, broker, witness, set_policy, configure, consuming, caplog
):
    """A delivery limit as low as the docs allow must not let the renewals cost a message."""
    set_policy({'expires': 3000, 'delivery-limit': 3})
    configure(broker, HEARTBEAT=1)
    unused = witness.queue_declare(f'{queue}.unused', durable=True, arguments=OURS).method.queue
    consumer, calls = failing(queue, [9], times=20)
    with consuming(consumer):
        wait_for_consumers(witness, queue)
        fill(f'{queue}.dead', queue, 5)
        publish(witness, queue, *numbered(20))
        wait_until(lambda: not exists(witness, unused), 'the policy has shown its effect')
        wait_for(calls, 40)
    assert sorted(each.body for each in calls[20:]) == sorted(numbered(20))
    assert min(each.at for each in calls[20:]) - calls[0].at > 8.5
    assert sorted(numbers_in(witness, f'{queue}.dead', 5)) == list(range(5))
    assert 'is gone' not in caplog.text


@pytest.mark.parametrize('suffix', ['retry.60000', 'dead'])
@pytest.mark.parametrize('when', ['running', 'cut off'])
def test_finding_a_queue_gone_is_an_error(
    queue, proxy, witness, configure, consuming, caplog, suffix, when
):
    configure(proxy, HEARTBEAT=1 if when == 'running' else 60)
    consuming(failing(queue, [60])[0])
    wait_for_consumers(witness, queue)
    witness.queue_delete(f'{queue}.{suffix}')
    if when == 'cut off':
        proxy.cut()
    wait_for_record(caplog, 'ERROR', f'{queue}.{suffix}', 'is gone')
    wait_until(lambda: exists(witness, f'{queue}.{suffix}'))


@pytest.mark.parametrize('limit', [{'max-length': 5}, {'max-length-bytes': 5}])
def test_a_full_dead_queue_refuses_and_the_rest_stay(
    queue, witness, set_policy, consuming, caplog, limit
):
    set_policy(limit)
    consumer, calls = failing(queue, [], prefetch_count=1)
    publish(witness, queue, *numbered(20))
    with consuming(consumer):
        wait_for_record(caplog, 'ERROR', 'stays unacked', 'full')
        set_policy({'max-length': 100})
        letters = parked(witness, queue, 20)
    assert ({each.body for each in letters}, len(calls)) == (set(numbered(20)), 20)
    assert left_in(witness, queue) == []


def test_a_dead_queue_of_the_first_release_keeps_working(queue, witness, consuming, command):
    dead = witness.queue_declare(f'{queue}.dead', durable=True, arguments=OURS).method.queue
    publish(witness, queue, 'order')
    with consuming(failing(queue, [])[0]):
        wait_for_depth(witness, dead, 1)
    assert command('replay', dead) == ['Replayed 1']


def test_a_retry_that_returns_early_waits_again(queue, witness, set_policy, consuming, caplog):
    set_policy({'message-ttl': 700})
    consumer, calls = failing(queue, [2.5], times=1)
    publish(witness, queue, 'order', expiration='600000')
    with consuming(consumer):
        first, second = wait_for(calls, 2)
    assert second.at - first.at > 2.2
    assert (second.props.headers['x-rmq-attempts'], second.props.expiration) == (1, '600000')
    assert 'x-rmq-due' not in second.props.headers
    assert caplog.text.count('early, and waits again') == 1


def test_the_documented_policy_exempts_our_queues(queue, broker, witness, set_policy, consuming):
    page = (ROOT / 'docs' / 'hosted.md').read_text().replace('\\\n', '')
    [line] = re.findall(r'^rabbitmqctl (set_policy .*)$', page, re.MULTILINE)
    *arguments, policy, pattern, definition = shlex.split(line)
    set_policy({'message-ttl': 200})
    with contextlib.ExitStack() as undo:
        broker.ctl(*arguments, f'{policy}-{queue}', f'^{queue}{pattern}', definition)
        undo.callback(broker.management.delete, 'policies', '/', f'{policy}-{queue}')
        other = witness.queue_declare(f'{queue}.other', durable=True, arguments=OURS).method.queue
        publish(witness, queue, 'order')
        with consuming(failing(queue, [0.01])[0]):
            wait_for_depth(witness, f'{queue}.dead', 1)
        publish(witness, other, 'expires')
        wait_until(lambda: depth(witness, other) == 0)
        for suffix in ('retry.10', 'dead', 'suspects'):
            wait_until(
                lambda s=suffix: (
                    broker.management.queue(f'{queue}.{s}').get('policy') == f'{policy}-{queue}'
                )
            )
        assert [each.body for each in drain(witness, f'{queue}.dead')] == [b'order']
