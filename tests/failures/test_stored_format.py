"""Queues and messages from an earlier release lie in users' brokers. Never edit a value here."""

import hashlib
from datetime import datetime, timedelta, timezone

from django_rmq import Consumer, Retry
from tests.support import drain, exists, publish, wait_until

from .helpers import failing, objects, parked

SAFE = {'x-queue-type': 'quorum', 'x-delivery-limit': 1_000_000_000}


def test_the_queues_and_their_arguments(queue, broker, witness, consuming):
    publish(witness, queue, b'order')
    consumer, calls = failing(queue, [1.5, 60, 60], times=0)
    with consuming(consumer):
        wait_until(lambda: calls)

    waiting = {
        **SAFE,
        'x-dead-letter-exchange': '',
        'x-dead-letter-routing-key': queue,
        'x-dead-letter-strategy': 'at-least-once',
        'x-overflow': 'reject-publish',
    }
    found = [broker.management.queue(each) for _, each in broker.management.names('queues', queue)]
    assert all(each['durable'] for each in found)
    assert {each['name']: each['arguments'] for each in found if each['name'] != queue} == {
        f'{queue}.retry.1500': {**waiting, 'x-message-ttl': 1500},
        f'{queue}.retry.60000': {**waiting, 'x-message-ttl': 60_000},
        f'{queue}.suspects': SAFE,
        f'{queue}.dead': {**SAFE, 'x-overflow': 'reject-publish'},
    }


def test_the_headers_that_are_written(queue, witness, guest, consuming):
    sent = {'mine': 1, 'CC': ['nowhere']}
    publish(guest, queue, b'order', headers=sent, expiration='600000', user_id='guest')
    with consuming(failing(queue, [0.01])[0]):
        [letter] = parked(witness, queue)

    headers = letter.properties.headers
    headers.pop('x-delivery-count', None)
    assert abs(headers.pop('x-rmq-failed-at') - datetime.now(timezone.utc)) < timedelta(minutes=2)
    traceback = headers.pop('x-rmq-traceback')
    assert traceback.startswith('Traceback')
    assert traceback.endswith('ValueError: no luck\n')
    assert headers == {
        'mine': 1,
        'x-rmq-attempts': 2,
        'x-rmq-error-type': 'ValueError',
        'x-rmq-error-message': 'no luck',
        'x-rmq-queue': queue,
        'x-rmq-exchange': '',
        'x-rmq-routing-key': queue,
        'x-rmq-original': {'CC': ['nowhere'], 'expiration': '600000', 'user_id': 'guest'},
    }
    assert letter.properties.expiration is None


def test_the_headers_that_are_read(queue, declare, witness, guest, consuming, command):
    stored = {
        'x-rmq-attempts': 2,
        'x-rmq-error-type': 'KeyError',
        'x-rmq-error-message': 'total',
        'x-rmq-traceback': 'a frame',
        'x-rmq-failed-at': datetime(2025, 1, 2, 3, 4, 5, tzinfo=timezone.utc),
        'x-rmq-queue': queue,
        'x-rmq-exchange': 'shop',
        'x-rmq-routing-key': 'order.paid',
        'x-rmq-original': {'CC': ['a'], 'expiration': '5', 'user_id': 'bob', 'priority': 9},
    }
    dead = declare()
    for target in (queue, dead):
        publish(guest, target, b'order', headers=stored, message_id='7', user_id='guest')

    [shown] = objects(command('show', dead, '--json'))
    assert len(shown.pop('key')) == 32
    assert shown == {
        'message_id': '7',
        'queue': queue,
        'exchange': 'shop',
        'routing_key': 'order.paid',
        'attempts': 2,
        'error_type': 'KeyError',
        'error_message': 'total',
        'failed_at': '2025-01-02T03:04:05Z',
        'size': 5,
        'traceback': 'a frame',
        'properties': {'expiration': '5', 'user_id': 'bob', 'priority': 9},
        'headers': {'CC': ['a']},
        'body': 'order',
    }

    consumer, calls = failing(queue, [3600, 3600])
    with consuming(consumer):
        [letter] = parked(witness, queue)
    [call] = calls
    assert (call.method.exchange, call.method.routing_key) == ('shop', 'order.paid')
    assert (call.props.expiration, call.props.user_id, call.props.priority) == ('5', 'bob', 9)
    assert letter.properties.headers['x-rmq-attempts'] == 3


def digest(queue, message_id, body, attempts=0):
    texts = b''.join(bytes([len(text)]) + text.encode() for text in (message_id, queue))
    return hashlib.sha256(attempts.to_bytes(4, 'big') + texts + body).digest()[:8]


def test_a_suspect_that_the_first_release_left_is_handled(queue, witness, consuming):
    stored = {
        'x-rmq-attempts': 1,
        'x-rmq-queue': queue,
        'x-rmq-exchange': 'shop',
        'x-rmq-routing-key': 'order.paid',
        'x-rmq-original': {'expiration': '600000'},
    }
    witness.queue_declare(f'{queue}.suspects', durable=True, arguments=SAFE)
    publish(witness, f'{queue}.suspects', b'order', headers=stored)
    consumer, calls = failing(queue, [3600])
    with consuming(consumer):
        [letter] = parked(witness, queue)
    [call] = calls
    assert (call.method.exchange, call.method.routing_key) == ('shop', 'order.paid')
    assert (call.method.redelivered, call.props.expiration) == (True, '600000')
    assert letter.properties.headers['x-rmq-attempts'] == 2
    assert 'x-rmq-crashes' not in letter.properties.headers.keys() | call.props.headers.keys()


def test_the_marker_that_is_written(queue, witness, proxy, configure, consuming):
    configure(proxy)
    consumer = Consumer(queue, retry=Retry([]))

    @consumer
    def handle(ch, method, props, body):
        if not method.redelivered:
            return ch.basic_nack(method.delivery_tag)
        proxy.refuse()
        proxy.cut()
        wait_until(lambda: left)

    left = []
    publish(witness, queue, b'order', message_id='7', headers={'mine': 1})
    with consuming(consumer):
        wait_until(lambda: exists(witness, f'{queue}.suspects') and not proxy.counters().open)
        left += drain(witness, f'{queue}.suspects', 1)

    [marker] = left
    headers = {k: v for k, v in marker.properties.headers.items() if not k.endswith('-count')}
    assert isinstance(headers['x-rmq-marker'].pop('id'), str)
    assert (marker.body, marker.properties.message_id) == (b'order', '7')
    assert headers == {
        'mine': 1,
        'x-rmq-queue': queue,
        'x-rmq-exchange': '',
        'x-rmq-routing-key': queue,
        'x-rmq-marker': {'crashes': 1, 'messages': digest(queue, '7', b'order')},
    }


def test_the_marker_and_the_crash_count_that_are_read(queue, witness, consuming):
    origin = {'x-rmq-queue': queue, 'x-rmq-exchange': '', 'x-rmq-routing-key': queue}
    marker = {'id': 'a', 'crashes': 2, 'messages': digest(queue, '7', b'marked')}
    suspects = witness.queue_declare(f'{queue}.suspects', durable=True, arguments=SAFE)
    headers = {**origin, 'x-rmq-marker': marker}
    publish(witness, suspects.method.queue, b'marked', message_id='7', headers=headers)
    # The header alone doesn't make a marker of another message.
    publish(witness, suspects.method.queue, b'forwarded', message_id='8', headers=headers)
    publish(witness, queue, b'marked', message_id='7', headers={**origin, 'x-rmq-crashes': 0})
    publish(witness, queue, b'counted', headers={**origin, 'x-rmq-crashes': 2})

    consumer, calls = failing(queue, [], times=0)
    with consuming(consumer):
        letters = parked(witness, queue, 2)
        wait_until(lambda: calls)
    assert [each.body for each in calls] == [b'forwarded']
    assert {(each.body, each.properties.headers['x-rmq-attempts']) for each in letters} == {
        (b'marked', 3),
        (b'counted', 3),
    }
