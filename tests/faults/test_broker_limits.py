"""The limits that an operator sets: on channels, connections, queues and sizes."""

import asyncio
import contextlib
import io
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import call_command
from pika import BlockingConnection, URLParameters, exceptions

from django_rmq import Binding, Consumer, Message, Producer, PublishError, QueueConfig, Retry
from django_rmq.connections import get_connection_manager
from django_rmq.metrics import metrics_text
from tests.api.helpers import bodies, in_background, numbered, record, wait_for, wait_for_consumers
from tests.failures.helpers import KINDS, failing, fill, parked, take_all
from tests.operations.scraping import Metrics
from tests.support import Node, Proxy, depth, exists, publish, wait_until

from .helpers import failure_of, publishing_meanwhile, wait_for_record, warm_producer
from .interceptor import Interceptor, refusing_transient_queues

CHANNEL_MAX = 32
MAX_BODY = 100_000
EVERYTHING = dict.fromkeys(['configure', 'write', 'read'], '.*')


def has_deprecated_features(broker):
    return broker.version >= (3, 13)


@pytest.fixture(scope='module')
def node(broker):
    config = [f'channel_max = {CHANNEL_MAX}', f'max_message_size = {MAX_BODY}']
    if has_deprecated_features(broker):
        config.append('deprecated_features.permit.transient_nonexcl_queues = false')
    with Node(management=True, config=config) as node:
        yield node


@pytest.fixture
def tenant(node, name):
    """The name of a new user, and of its virtual host."""
    tenant = name('tenant')
    node.management.put('vhosts', tenant)
    node.management.put('users', tenant, body={'password': 'secret', 'tags': ''})
    for user in (tenant, 'guest'):
        node.management.put('permissions', tenant, user, body=EVERYTHING)
    yield tenant
    node.management.delete('vhosts', tenant)


@pytest.fixture
def connect(configure, tenant):
    return lambda endpoint, **settings: configure(
        endpoint, USER=tenant, PASSWORD='secret', VIRTUAL_HOST=tenant, **settings
    )


@pytest.fixture(autouse=True)
def proxy(node, connect):
    with Proxy(node.port) as proxy:
        connect(proxy)
        yield proxy


@pytest.fixture
def witness(node, tenant):
    url = node.url.replace('%2F', tenant) + '?heartbeat=0'
    with BlockingConnection(URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def limit(node, tenant):
    """`limit('user', 'channels', 8)`"""
    return lambda whose, what, value: node.management.put(
        f'{whose}-limits', tenant, f'max-{what}', body={'value': value}
    )


@pytest.fixture(params=['channel_max', 'user limit'])
def few_channels(request, limit):
    if request.param == 'user limit':
        limit('user', 'channels', 8)


def producers_into(witness, queue, count):
    """Each has an exchange of its own."""
    exchanges = [f'exchange-{number}' for number in range(count)]
    for exchange in exchanges:
        witness.exchange_declare(exchange, 'fanout')
        witness.queue_bind(queue, exchange)
    return [Producer(exchange) for exchange in exchanges]


def publish_together(producers, count):
    async def publish_all():
        pairs = enumerate(numbered(count))
        await asyncio.gather(*(producers[n % len(producers)].apublish(it) for n, it in pairs))

    asyncio.run(publish_all())


def test_more_exchanges_than_channels(few_channels, proxy, witness, queue):
    for producer, body in zip(producers_into(witness, queue, 100), numbered(100), strict=True):
        producer.publish(body)
    assert bodies(witness, queue) == numbered(100)
    assert proxy.counters().accepted == 1


def test_concurrent_publishes_wait_for_a_channel(proxy, witness, queue):
    publish_together(producers_into(witness, queue, 500), 4000)
    assert sorted(take_all(witness, queue)) == sorted(numbered(4000))
    assert proxy.counters().accepted == 1


@pytest.mark.parametrize('channels', [1, 8])
def test_a_users_limit_is_learnt_from_the_refusal(limit, proxy, witness, queue, caplog, channels):
    limit('user', 'channels', channels)
    producers = producers_into(witness, queue, 50)
    # RabbitMQ 3.10 counts channels late, and would let one burst of them pass.
    publish_together(producers, channels)
    publish_together(producers, 400)
    assert set(take_all(witness, queue)) == set(numbered(400))
    wait_for_record(caplog, 'WARNING', 'Publishing on at most', 'raise that limit')

    connections = proxy.counters().accepted
    publish_together(producers, 400)
    assert sorted(take_all(witness, queue)) == sorted(numbered(400))
    assert proxy.counters().accepted == connections


def test_more_batches_than_channels_keep_their_order(few_channels, witness, queue):
    def publish_batch(label):
        Producer(queue=queue).publish_many(b'%d %d' % (label, number) for number in range(50))

    with ThreadPoolExecutor(40) as pool:
        list(pool.map(publish_batch, range(40)))
    first_arrivals = [body.split() for body in dict.fromkeys(take_all(witness, queue))]
    for label in numbered(40):
        assert [number for whose, number in first_arrivals if whose == label] == numbered(50)


def test_a_batch_lends_its_only_channel_to_its_own_generator(limit, witness, queue):
    limit('user', 'channels', 1)
    producer = Producer(queue=queue)

    def items():
        for body in numbered(20):
            yield body
            producer.publish(b'inner ' + body)

    assert producer.publish_many(items()) == 20
    assert len(set(bodies(witness, queue))) == 40


def test_all_in_flight_are_sent_again_after_a_cut(few_channels, proxy, witness, queue):
    def in_flight():
        return Metrics(metrics_text()).sum('rmq_publishes_in_flight')

    producer, before = warm_producer(queue), in_flight()
    proxy.stall_open()
    call = in_background(publish_together, [producer], 200)
    wait_until(lambda: in_flight() - before == 200)
    proxy.cut()
    call.result(60)
    assert set(take_all(witness, queue)) == {b'first', *numbered(200)}


def test_missing_exchanges_do_not_use_up_the_channels(few_channels, witness, queue):
    with publishing_meanwhile(queue) as sent:
        for number in range(100):
            error = failure_of(Producer(f'missing-{number}').publish, '', kind=PublishError)
            assert error.reply_code == 404
    assert set(take_all(witness, queue)) == set(sent)


def test_the_application_holds_every_channel(witness, queue):
    connection = get_connection_manager().get_producer_connection()
    channels = [connection.channel() for _ in range(CHANNEL_MAX)]
    producer = Producer(queue=queue)
    error = failure_of(producer.publish, 'no', kind=PublishError, match='close those not in use')
    assert error.maybe_delivered is False
    channels[0].close()
    producer.publish('yes')
    assert bodies(witness, queue) == [b'yes']


def test_a_consumer_retries_and_parks_with_few_channels(limit, consuming, witness, queue, caplog):
    limit('user', 'channels', 8)
    publish(witness, queue, *numbered(50))
    consumer, _ = failing(queue, [0.01, 0.02, 0.03, 0.04, 0.05], prefetch_count=50)
    consuming(consumer)
    assert sorted(each.body for each in parked(witness, queue, 50)) == sorted(numbered(50))
    assert 'NOT_ALLOWED' not in caplog.text


@pytest.mark.parametrize('kind', ['ours', 'classic'])
def test_many_dead_letters_are_listed_and_purged_with_few_channels(limit, witness, kind):
    limit('user', 'channels', 8)
    witness.queue_declare('dead', durable=True, arguments=KINDS[kind])
    fill('dead', 'orders', 9000)
    out = io.StringIO()
    call_command('dead_letters', 'list', 'dead', '--json', stdout=out, stderr=io.StringIO())
    assert len(set(out.getvalue().splitlines())) == 9000
    assert depth(witness, 'dead') == 9000
    call_command('dead_letters', 'purge', 'dead', '--error=KeyError', '--yes', stdout=out)
    assert depth(witness, 'dead') == 4500


@pytest.mark.parametrize('whose', ['user', 'vhost'])
def test_a_connection_limit_is_named(limit, consuming, witness, queue, caplog, whose):
    limit(whose, 'connections', 0)
    producer, consumer = Producer(queue=queue), Consumer(queue)
    error = failure_of(
        producer.publish, 'no', kind=PublishError, match='connection limit.*raise that limit'
    )
    assert (error.reply_code, error.maybe_delivered) == (530, False)
    seen = record(consumer)
    consuming(consumer)
    wait_for_record(caplog, 'WARNING', "can't subscribe", 'raise that limit')
    limit(whose, 'connections', 10)
    producer.publish('yes')
    assert wait_for(seen)[0].body == b'yes'


def test_a_queue_limit_fails_only_who_needs_another(limit, consuming, witness, queue, caplog):
    limit('vhost', 'queues', 1)
    with publishing_meanwhile(queue) as sent:
        another = Producer(queue=QueueConfig('another')).publish
        error = failure_of(another, 'no', kind=PublishError, match='queue limit.*raise that limit')
    assert (error.reply_code, error.maybe_delivered) == (406, False)

    consumer = Consumer(queue, retry=Retry([1]))
    seen = record(consumer)
    consuming(consumer)
    wait_for_record(caplog, 'ERROR', 'queue limit', 'raise that limit')
    limit('vhost', 'queues', 10)
    assert sorted(each.body for each in wait_for(seen, len(sent))) == sorted(sent)


def test_a_size_limit_is_learnt_and_then_troubles_nobody_else(witness, queue):
    producer = Producer(queue=queue)

    def publish_too_much():
        error = failure_of(
            producer.publish, bytes(MAX_BODY + 1), kind=PublishError, match=str(MAX_BODY)
        )
        assert (error.reply_code, error.maybe_delivered) == (406, False)

    with publishing_meanwhile(queue) as sent:
        publish_too_much()
    assert set(take_all(witness, queue)) == set(sent)
    with publishing_meanwhile(queue) as sent:
        for _ in range(20):
            publish_too_much()
    assert sorted(take_all(witness, queue)) == sorted(sent)


def test_many_bodies_past_the_size_limit_fail_alone_in_a_batch(witness, queue):
    items = [Message(bytes(MAX_BODY + 1) if n % 5 == 0 else b'%d' % n) for n in range(30)]
    error = failure_of(Producer(queue=queue).publish_many, items, kind=PublishError)
    assert [index for index, _ in error.failures] == list(range(0, 30, 5))
    assert set(bodies(witness, queue)) == {b'%d' % n for n in range(30) if n % 5}


@pytest.fixture
def no_transient_queues(node, connect):
    with contextlib.ExitStack() as stack:
        if not has_deprecated_features(node):
            connect(stack.enter_context(Interceptor(node.port, refusing_transient_queues)))
        yield


THE_FIX = 'make the queue durable or exclusive'


def test_a_transient_queue_fails_only_its_producer(no_transient_queues, witness, queue):
    producer = Producer(queue=QueueConfig('transient', durable=False))
    shared = get_connection_manager().get_producer_connection()
    with publishing_meanwhile(queue) as sent:
        for _ in range(5):
            error = failure_of(producer.publish, 'no', kind=PublishError, match=THE_FIX)
            assert (error.reply_code, error.maybe_delivered) == (541, False)
        failure_of(producer.publish_many, ['no'], kind=PublishError, match=THE_FIX)
        declare = shared.channel().queue_declare
        failure_of(declare, 'transient', kind=exceptions.ConnectionClosedByBroker, match=THE_FIX)
    assert sorted(take_all(witness, queue)) == sorted(sent)
    assert shared.is_open


def test_a_transient_queue_fails_only_that_call_of_a_handler(
    no_transient_queues, consuming, witness, queue
):
    consumer, seen = Consumer(queue, prefetch_count=10), []

    @consumer
    def handle(ch, method, props, body):
        with pytest.raises(exceptions.AMQPError, match=THE_FIX):
            ch.queue_declare('transient')
        ch.queue_declare('', exclusive=True)
        ch.basic_ack(method.delivery_tag)
        seen.append((body, method.redelivered))

    publish(witness, queue, *numbered(5))
    consuming(consumer)
    assert wait_for(seen, 5) == [(body, False) for body in numbered(5)]
    assert not exists(witness, 'transient')


def test_a_consumer_of_a_transient_queue_logs_the_fix(no_transient_queues, consuming, caplog):
    consumer = Consumer(QueueConfig('transient', durable=False))
    record(consumer)
    consuming(consumer)
    wait_for_record(caplog, 'ERROR', THE_FIX)


def test_an_unknown_exchange_type_fails_only_its_producer(witness, queue):
    config = QueueConfig('bound', bindings=[Binding('odd', 'key', exchange_type='x-unknown')])
    shared = get_connection_manager().get_producer_connection()
    with publishing_meanwhile(queue) as sent:
        failure_of(Producer('odd', config).publish, 'no', kind=PublishError, match='x-unknown')
    assert sorted(take_all(witness, queue)) == sorted(sent)
    assert shared.is_open


def test_many_failures_find_their_queue_gone(
    few_channels, proxy, consuming, witness, queue, caplog
):
    # The copies wait on the stalled connection, and so are returned together.
    Producer(mandatory=False).publish('connects', 'nowhere')
    proxy.stall_open()
    consumer, calls = failing(queue, [], prefetch_count=100)
    consuming(consumer)
    wait_for_consumers(witness, queue)
    witness.queue_delete(f'{queue}.dead')
    publish(witness, queue, *numbered(100))
    wait_for(calls, 100)
    proxy.resume()
    wait_until(lambda: caplog.text.count('is parked') == 100, timeout=10)
    assert sorted(each.body for each in parked(witness, queue, 100)) == sorted(numbered(100))
    assert 'stays unacked' not in caplog.text
    assert 'NOT_ALLOWED' not in caplog.text


@pytest.fixture
def one_channel(configure, proxy, tenant):
    url = f'amqp://{tenant}:secret@127.0.0.1:{proxy.port}/{tenant}?channel_max=1'
    configure({'URL': url, 'PUBLISH_TIMEOUT': 5})


def test_a_batch_replaces_its_only_channel_after_a_nack(one_channel, witness, queue):
    full = {'x-queue-type': 'classic', 'x-max-length': 0, 'x-overflow': 'reject-publish'}
    witness.queue_declare('full', durable=True, arguments=full)

    def items():
        yield Message('refused', 'full')
        # A channel is given up a second after its first nack.
        until = time.monotonic() + 2
        while time.monotonic() < until:
            yield Message('taken', queue)

    error = failure_of(Producer().publish_many, items(), kind=PublishError)
    assert (error.stopped_by, len(error.failures)) == (None, 1)
    assert depth(witness, queue) == error.confirmed


def test_an_endless_batch_lets_others_have_a_turn(one_channel, witness):
    # It confirms late enough for the batch's channel never to be idle.
    queue = witness.queue_declare('slow', durable=True, arguments=KINDS['ours']).method.queue
    done, sent = threading.Event(), itertools.count()
    items = iter(lambda: None if done.is_set() else b'%d' % next(sent), None)
    batch = in_background(Producer(queue=queue).publish_many, items)
    try:
        wait_until(lambda: depth(witness, queue) > 0)
        Producer('amq.fanout', mandatory=False).publish('other')
    finally:
        done.set()
    assert batch.result(30) == next(sent) == depth(witness, queue)
