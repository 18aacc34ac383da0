"""Each publish gets its own true outcome."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika import BasicProperties, exceptions

from django_rmq import Binding, Message, Producer, QueueConfig
from django_rmq.connections import get_connection_manager
from django_rmq.exceptions import BatchPublishError, PublishTimeout
from tests.api.helpers import bodies, in_background, numbered
from tests.support import FULL, drain, wait_until

from .helpers import failure_of, warm_producer


def error_of(call, *arguments):
    try:
        call(*arguments)
    except exceptions.AMQPError as error:
        return error
    return None


def test_short_lived_threads_share_one_connection(configure, proxy, witness, queue):
    configure(proxy)
    threads = [
        threading.Thread(target=Producer(queue=queue).publish, args=[body])
        for body in numbered(200)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(bodies(witness, queue)) == sorted(numbered(200))
    assert proxy.counters().accepted == 1


@pytest.mark.parametrize(
    'properties', [None, BasicProperties(message_id='same')], ids=['ids', 'one id']
)
def test_exactly_the_unroutable_calls_raise(configure, witness, name, queue, properties):
    producer, keys = Producer(), [name('nowhere') if n % 3 == 0 else queue for n in range(480)]
    with ThreadPoolExecutor(16) as pool:
        errors = list(pool.map(lambda key: error_of(producer.publish, 'x', key, properties), keys))
    for key, error in zip(keys, errors, strict=True):
        if key == queue:
            assert error is None
        else:
            assert (error.messages[0].method.routing_key, error.maybe_delivered) == (key, False)
    assert len(bodies(witness, queue)) == keys.count(queue)


@pytest.mark.parametrize(
    ('exchange_name', 'properties', 'code'),
    [
        ('{missing}', None, 404),
        ('amq.rabbitmq.trace', None, 403),
        ('', BasicProperties(user_id='another'), 406),
        ('', BasicProperties(expiration='soon'), 406),
        ('', BasicProperties(expiration='-1'), 406),
        ('', BasicProperties(headers={'CC': 'no list'}), 406),
        ('', BasicProperties(reply_to='amq.rabbitmq.reply-to'), 406),
    ],
    ids=['missing', 'internal', 'user_id', 'expiration', 'negative', 'CC', 'reply_to'],
)
def test_one_threads_mistake_is_its_own(
    configure, witness, name, queue, exchange_name, properties, code
):
    good, done = Producer(queue=queue), threading.Event()

    def publish_well(label):
        sent = []
        while not done.is_set() or not sent:
            sent.append(b'%d %d' % (label, len(sent)))
            good.publish(sent[-1])
        return sent

    others = [in_background(publish_well, label) for label in range(4)]
    bad = Producer(exchange_name.format(missing=name('missing')))
    errors = [error_of(bad.publish, 'bad', queue, properties) for _ in range(10)]
    done.set()
    sent = [body for each in others for body in each.result(30)]
    assert {(error.reply_code, error.maybe_delivered) for error in errors} == {(code, False)}
    assert sorted(bodies(witness, queue)) == sorted(sent)


def test_a_silent_link_times_out_and_is_replaced(configure, proxy, witness, queue):
    configure(proxy, PUBLISH_TIMEOUT=1.5)
    producer = warm_producer(queue)
    proxy.stall_open()
    error = failure_of(producer.publish, 'unknown', kind=PublishTimeout, seconds=(1.5, 8))
    assert error.maybe_delivered is True
    assert proxy.counters().accepted == 1
    producer.publish('next')
    proxy.resume()
    wait_until(lambda: proxy.counters().open == 1)
    assert sorted(bodies(witness, queue)) in ([b'first', b'next'], [b'first', b'next', b'unknown'])


def test_a_heartbeat_finds_the_silence_before_the_timeout(configure, proxy, witness, queue):
    configure(proxy, HEARTBEAT=1, PUBLISH_TIMEOUT=60)
    producer = warm_producer(queue)
    proxy.stall_open()
    producer.publish('second')
    assert bodies(witness, queue) == [b'first', b'second']


def test_a_lost_confirm_is_maybe_delivered(configure, proxy, witness, queue):
    configure(proxy)
    producer = warm_producer(queue)
    proxy.stall('to_client')
    call = in_background(error_of, producer.publish, 'second')
    assert bodies(witness, queue, 2) == [b'first', b'second']
    proxy.refuse()
    proxy.cut()
    error = call.result(30)
    assert isinstance(error, exceptions.AMQPConnectionError)
    assert error.maybe_delivered is True


def test_a_return_after_a_lost_confirm_is_maybe_delivered(configure, proxy, witness, queue):
    configure(proxy)
    producer = warm_producer(queue)
    proxy.stall('to_client')
    call = in_background(error_of, producer.publish, 'second')
    drain(witness, queue, 2)
    witness.queue_delete(queue)
    proxy.cut()
    proxy.resume()
    error = call.result(30)
    assert isinstance(error, exceptions.UnroutableError)
    assert error.maybe_delivered is True


@pytest.mark.parametrize('held_up_by', ['connecting', 'declaring'])
def test_what_is_reported_as_not_sent_never_arrives(configure, proxy, witness, queue, held_up_by):
    configure(proxy, PUBLISH_TIMEOUT=1)
    if held_up_by == 'declaring':
        get_connection_manager().get_producer_connection()
    proxy.stall()
    producer = Producer(queue=queue)
    calls = [
        in_background(error_of, producer.publish, 'single'),
        in_background(error_of, lambda: asyncio.run(producer.apublish('async'))),
        in_background(error_of, producer.publish_many, ['one', 'two']),
    ]
    assert [call.result(30).maybe_delivered for call in calls] == [False] * 3
    proxy.resume()
    producer.publish('after')
    assert bodies(witness, queue) == [b'after']


def test_outcomes_stay_true_under_cuts(configure, proxy, witness, queue):
    configure(proxy)
    producer, outcomes, done = warm_producer(queue), {b'first': None}, threading.Event()

    def singly(label):
        while not done.is_set():
            body = b'%s %d' % (label, len(outcomes))
            outcomes[body] = error_of(producer.publish, body)
            done.wait(0.002)

    def in_batches(label):
        while not done.wait(0.01):
            batch = [b'%s %d %d' % (label, len(outcomes), number) for number in range(10)]
            error = error_of(producer.publish_many, batch)
            outcomes.update(dict.fromkeys(batch[: error.attempted] if error else batch))
            outcomes.update({batch[index]: why for index, why in getattr(error, 'failures', ())})

    calls = [in_background(singly, label) for label in (b'a', b'b', b'c')]
    calls.append(in_background(in_batches, b'many'))
    try:
        for step in range(12):
            proxy.refuse()
            proxy.cut_after('to_client' if step % 2 else 'to_server', 37 * step)
            wait_until(lambda: proxy.counters().open == 0)
            goal = len(outcomes) + 5
            wait_until(lambda goal=goal: len(outcomes) >= goal)
            proxy.accept()
            wait_until(lambda: proxy.counters().open)
    finally:
        done.set()
    for call in calls:
        call.result(60)

    confirmed = {body for body, error in outcomes.items() if error is None}
    unknown = {body for body, error in outcomes.items() if error and error.maybe_delivered}
    assert len(confirmed) > 1 and unknown and len(confirmed | unknown) < len(outcomes)
    assert confirmed <= set(bodies(witness, queue)) <= confirmed | unknown


def test_a_nack_is_not_retried_and_another_queue_may_have_it(
    configure, witness, name, queue, exchange
):
    for each in (queue, witness.queue_declare(name(), durable=True, arguments=FULL).method.queue):
        witness.queue_bind(each, exchange, 'key')
    error = failure_of(Producer(exchange).publish, 'body', 'key', kind=exceptions.NackError)
    assert error.maybe_delivered is True
    assert bodies(witness, queue, 1) == [b'body']


def test_a_long_batch_keeps_its_order_as_nacks_move_it_to_new_channels(
    configure, witness, name, queue, exchange
):
    for each in (queue, witness.queue_declare(name(), durable=True, arguments=FULL).method.queue):
        witness.queue_bind(each, exchange, 'key')
    sent, end = [], time.monotonic() + 1.5

    def for_over_a_second():
        while time.monotonic() < end:
            sent.append(b'%d' % len(sent))
            yield Message(sent[-1], 'key')
            time.sleep(0.002)

    error = failure_of(Producer(exchange).publish_many, for_over_a_second(), kind=BatchPublishError)
    assert sum(isinstance(cause, exceptions.NackError) for _, cause in error.failures) == len(sent)
    assert bodies(witness, queue, len(sent)) == sent


@pytest.mark.parametrize('how', ['publish', 'publish_many'])
@pytest.mark.parametrize('deleted', ['queue', 'bound queue', 'exchange'])
def test_what_a_config_declared_is_declared_again(configure, witness, name, deleted, how):
    queue, exchange = name(), '' if deleted == 'queue' else name('exchange')
    bindings = [Binding(exchange, queue, exchange_type='direct')] if exchange else []
    producer = Producer(exchange, QueueConfig(queue, bindings=bindings))
    producer.publish('first')
    witness.queue_purge(queue)
    if deleted == 'exchange':
        witness.exchange_delete(exchange)
    else:
        witness.queue_delete(queue)
    if how == 'publish':
        with ThreadPoolExecutor(5) as pool:
            list(pool.map(producer.publish, numbered(5)))
    else:
        producer.publish_many(numbered(5))
    assert sorted(bodies(witness, queue)) == numbered(5)


def test_a_deleted_named_queue_is_not_declared(configure, witness, queue):
    producer = warm_producer(queue)
    witness.queue_delete(queue)
    error = failure_of(producer.publish, 'body', kind=exceptions.UnroutableError)
    assert error.maybe_delivered is False
    assert failure_of(producer.publish_many, ['body'], kind=BatchPublishError).confirmed == 0


def test_a_blocking_publish_does_not_wait_for_a_task_of_its_loop(configure, proxy, witness, queue):
    configure(proxy, PUBLISH_TIMEOUT=20)
    producer = Producer(queue=queue)
    get_connection_manager().get_producer_connection()

    async def both():
        proxy.stall()
        declaring = asyncio.create_task(producer.apublish('task'))
        await asyncio.sleep(0)
        proxy.resume()
        producer.publish('blocking')
        await declaring

    asyncio.run(both())
    assert bodies(witness, queue) == [b'blocking', b'task']
