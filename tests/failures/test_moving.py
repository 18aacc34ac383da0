"""The copy that a retry or a parking makes: what it holds, and when the original goes."""

from datetime import datetime, timezone
from decimal import Decimal

import pytest

from django_rmq import QueueConfig, QueueType
from tests.support import FULL, consumer_count, depth, drain, publish, wait_until

from .helpers import failing, parked, wait_for_depth

BODY = bytes(range(256))
HEADERS = {
    'text': 'naïve',
    'bytes': b'\xff\x00',
    'nested': {'list': [1, 2**40, None, True], 'price': Decimal('1.50')},
    'when': datetime(2020, 1, 2, tzinfo=timezone.utc),
    b'\xfe': 1,
}
PROPERTIES = {
    'content_type': 'image/png',
    'content_encoding': 'gzip',
    'delivery_mode': 2,
    'priority': 7,
    'correlation_id': b'\xff',
    'reply_to': 'answers',
    'message_id': b'id\xfe',
    'timestamp': 1_700_000_000_000,
    'type': 'order',
    'user_id': 'guest',
    'app_id': 'shop',
}


def as_sent(props):
    headers = {k: v for k, v in props.headers.items() if not str(k).startswith('x-rmq-')}
    return {**vars(props), 'headers': headers}


def test_a_message_is_the_same_after_every_hop(queue, declare, witness, guest, consuming, command):
    """The expiration is shorter than the delay, and CC would route each copy again."""
    expired = declare()
    other = declare({'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': expired})
    headers = {**HEADERS, 'CC': [other], 'x-first-death-queue': 'long ago'}
    consumer, calls = failing(queue, [1.2], times=2)
    with consuming(consumer):
        wait_until(lambda: consumer_count(witness, queue))
        publish(guest, queue, BODY, headers=headers, expiration='1000', **PROPERTIES)
        wait_for_depth(witness, f'{queue}.dead', 1)
        command('replay', f'{queue}.dead')
        wait_until(lambda: len(calls) == 3)

    first, *later = calls
    assert first.props.expiration == '1000'
    assert first.props.headers['CC'] == [other]
    assert later[0].at - first.at > 1.1
    assert [(each.body, as_sent(each.props)) for each in later] == [(BODY, vars(first.props))] * 2
    assert depth(witness, other) + depth(witness, expired) == 1


def test_a_message_with_a_death_in_its_past_is_not_dropped_as_a_cycle(queue, witness, consuming):
    death = {'queue': queue, 'reason': 'expired', 'count': 1, 'exchange': '', 'routing-keys': ['a']}
    death['time'] = datetime(2020, 1, 2, tzinfo=timezone.utc)
    publish(witness, queue, b'order', headers={'x-death': [death]})
    consumer, calls = failing(queue, [0.01, 0.01])
    with consuming(consumer):
        parked(witness, queue)
    assert [each.props.headers['x-death'][0]['queue'] for each in calls] == [queue] * 3


def test_another_senders_user_id_comes_through(
    queue, name, broker, witness, guest, configure, consuming
):
    user = name('worker')
    broker.management.put('users', user, body={'password': 'secret', 'tags': ''})
    try:
        everything = dict.fromkeys(['configure', 'write', 'read'], '.*')
        broker.management.put('permissions', '/', user, body=everything)
        configure(broker, USER=user, PASSWORD='secret')
        publish(guest, queue, b'order', user_id='guest')
        consumer, calls = failing(queue, [0.01])
        with consuming(consumer):
            [letter] = parked(witness, queue)
    finally:
        broker.management.delete('users', user)
    assert [each.props.user_id for each in calls] == ['guest', 'guest']
    assert letter.properties.headers['x-rmq-original'] == {'user_id': 'guest'}


def test_a_huge_error_is_cut_to_fit(queue, witness, consuming):
    publish(witness, queue, b'order', headers={'padding': 'x' * 125_000})
    consumer, calls = failing(
        queue, [0.01], error=ValueError('start' + 'é' * 200_000 + 'end\ud800')
    )
    with consuming(consumer):
        [letter] = parked(witness, queue)
    headers = letter.properties.headers
    assert (len(calls), len(headers['padding'])) == (2, 125_000)
    assert headers['x-rmq-error-message'].startswith('starté')
    assert headers['x-rmq-traceback'].endswith('éend\\ud800\n')


def test_headers_that_leave_no_room_for_ours_park_at_once(queue, witness, consuming, command):
    headers = {'padding': 'x' * 131_000}
    publish(witness, queue, b'order', headers=headers)
    consumer, calls = failing(queue, [0.01])
    with consuming(consumer):
        wait_for_depth(witness, f'{queue}.dead', 1)
    assert len(calls) == 1
    assert command('replay', f'{queue}.dead') == ['Replayed 1']
    assert [each.properties.headers for each in drain(witness, queue)] == [headers]


@pytest.mark.parametrize('suffix', ['retry.10', 'dead', 'suspects'])
def test_a_deleted_queue_is_declared_again(suffix, queue, witness, consuming):
    consumer, calls = failing(queue, [0.01])
    with consuming(consumer):
        wait_until(lambda: consumer_count(witness, queue))
        witness.queue_delete(f'{queue}.{suffix}')
        publish(witness, queue, b'order')
        assert [each.body for each in parked(witness, queue)] == [b'order']
    assert len(calls) == 2


def test_without_a_copy_the_original_stays_unacked(name, declare, witness, consuming, caplog):
    """One requeue would use up this queue's delivery limit."""
    queue, dead, exchange = name(), declare(), name('exchange')
    witness.exchange_declare(exchange, 'fanout', durable=True)
    config = QueueConfig(
        queue,
        queue_type=QueueType.QUORUM,
        dead_letter_exchange=exchange,
        extra_arguments={'x-delivery-limit': 0},
    )
    witness.queue_declare(queue, durable=True, arguments=config.arguments)
    publish(witness, queue, b'order')
    consumer, calls = failing(config, [])
    with consuming(consumer):
        wait_until(lambda: caplog.text.count('stays unacked') >= 2)
        assert 'no queue takes the routing key' in caplog.text
        witness.queue_bind(dead, exchange)
        [letter] = drain(witness, dead, 1)
    assert (len(calls), letter.properties.headers['x-rmq-error-type']) == (1, 'ValueError')
    assert depth(witness, queue) == 0


def test_a_worker_that_stops_without_a_copy_leaves_the_original(queue, witness, consuming, caplog):
    witness.queue_declare(f'{queue}.dead', durable=True, arguments=FULL)
    publish(witness, queue, b'order')
    with consuming(failing(queue, [])[0]):
        wait_until(lambda: 'stays unacked' in caplog.text)
    assert [each.body for each in drain(witness, queue, 1)] == [b'order']
