import asyncio
import contextlib
import itertools
import sqlite3
import threading
from functools import partial

import pytest
from pika.exceptions import AMQPError, NackError

from django_rmq import Consumer, Producer, QueueConfig, QueueType
from django_rmq.connections import get_connection_manager
from django_rmq.exceptions import BatchPublishError
from tests.api.helpers import in_background
from tests.support import Cluster, wait_until

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope='module')
def three_nodes():
    with Cluster(partitionable=True) as nodes:
        yield nodes


@pytest.fixture
def cluster(three_nodes):
    """Healed before a test and not after it, which spares the last one a restart."""
    three_nodes.heal()
    return three_nodes


class Traffic:
    """Publishes singly and in batches, and consumes, until the end of a `with` block."""

    def __init__(self, config, consuming):
        self.confirmed, self.not_sent, self.handled = {'single': [], 'batch': []}, [], set()
        self.errors = []
        self._producer, self._done = Producer(queue=config), threading.Event()
        self._producer.publish('first')
        consumer = Consumer(config, prefetch_count=20, ack_on_return=True)
        consumer.handler(lambda ch, method, props, body: self.handled.add(body))
        consuming(consumer)
        self._calls = [in_background(self._publish, kind) for kind in self.confirmed]

    def _publish(self, kind):
        numbers = itertools.count()
        while not self._done.wait(0.02):
            size = 1 if kind == 'single' else 10
            sent = [f'{kind} {next(numbers)}'.encode() for _ in range(size)]
            try:
                if kind == 'single':
                    self._producer.publish(*sent)
                else:
                    self._producer.publish_many(sent)
                self.confirmed[kind] += sent
            except AMQPError as error:
                self.errors.append(error)
                self.not_sent += [] if error.maybe_delivered else sent

    def wait_for_progress(self):
        """Until 20 new messages of each kind have been confirmed and handled."""
        goals = {kind: len(bodies) + 20 for kind, bodies in self.confirmed.items()}
        wait_until(
            lambda: all(self.handled & set(self.confirmed[it][goals[it] :]) for it in goals),
            'messages flow',
            timeout=90,
        )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self._done.set()
        for call in self._calls:
            call.result(90)
        if kind is None:
            confirmed = set(itertools.chain(*self.confirmed.values()))
            wait_until(lambda: confirmed <= self.handled, 'all that was confirmed is handled')
            assert self.handled.isdisjoint(self.not_sent)


def quorum_queue(name, leader):
    config = QueueConfig(name, queue_type=QueueType.QUORUM)
    with leader.connect() as connection:
        connection.channel().queue_declare(config.name, durable=True, arguments=config.arguments)
    return config


def rejoin(cluster, cut_off):
    # Earlier versions keep their metadata in Mnesia, whose healing can stall without a restart.
    if cut_off.version < (4, 2):
        cut_off.kill()
    cluster.heal()
    wait_until(cluster.is_whole, timeout=60)


def test_the_node_in_use_goes_silent(cluster, configure, consuming, name):
    leader, in_use, other = cluster.nodes
    # The broker itself takes a minute to give up on a silent leader, so that is another node.
    config = quorum_queue(name('silent'), leader)
    nodes = [node.settings() for node in (in_use, leader, other)]
    configure(cluster, NODES=nodes, HEARTBEAT=2, CONNECT_TIMEOUT=2, PUBLISH_TIMEOUT=60)
    with Traffic(config, consuming) as traffic:
        traffic.wait_for_progress()
        in_use.pause()
        traffic.wait_for_progress()
        in_use.resume()


def test_the_node_in_use_is_cut_off_while_it_leads_the_queue(cluster, configure, consuming, name):
    in_use, *others = cluster.nodes
    config = quorum_queue(name('cut-off'), in_use)
    configure(cluster, HEARTBEAT=2, CONNECT_TIMEOUT=2, PUBLISH_TIMEOUT=3)
    with Traffic(config, consuming) as traffic:
        traffic.wait_for_progress()
        cluster.sever(in_use, others)
        traffic.wait_for_progress()
        assert in_use.peers() == set()
        assert not cluster.is_whole()
    rejoin(cluster, in_use)


def test_every_way_to_publish_leaves_a_node_that_is_cut_off(cluster, configure, name, project):
    in_use, *others = cluster.nodes
    queue = quorum_queue(name('left'), others[0]).name
    limits = {'HEARTBEAT': 2, 'CONNECT_TIMEOUT': 2, 'PUBLISH_TIMEOUT': 3}
    configure(impatient=cluster, raw=cluster, **limits)
    project.configure(cluster, **limits)
    project.settings['INSTALLED_APPS'].append('django_rmq.outbox')
    project.manage('migrate')
    project.start('relay_outbox')
    impatient = Producer(queue=queue, using='impatient')

    def give_up_early():
        asyncio.run(asyncio.wait_for(impatient.apublish('impatient'), 1))

    def use_the_raw_channel():
        get_connection_manager('raw').get_producer_channel().basic_publish('', queue, b'raw')

    def succeeds(publish):
        with contextlib.suppress(AMQPError, asyncio.TimeoutError):
            publish()
            return True

    def send_each_way():
        write = f"OutboxProducer(queue={queue!r}).publish('relayed')"
        assert project.script(f'from django_rmq.outbox import OutboxProducer\n{write}').wait() == 0
        for publish in (give_up_early, use_the_raw_channel):
            wait_until(partial(succeeds, publish), publish.__name__, timeout=60)
        with contextlib.closing(sqlite3.connect(project.folder / 'db.sqlite3')) as database:
            rows = partial(database.execute, 'SELECT id FROM rmq_outbox')
            wait_until(lambda: not rows().fetchall(), 'the row is relayed', timeout=60)

    send_each_way()
    cluster.sever(in_use, others)
    send_each_way()
    assert not cluster.is_whole()
    rejoin(cluster, in_use)


def errors_when_killed(node, config, consuming):
    with Traffic(config, consuming) as traffic:
        traffic.wait_for_progress()
        node.kill()
        traffic.wait_for_progress()
    return traffic.errors


def test_the_node_in_use_is_killed(cluster, configure, consuming, name):
    in_use, _, leader = cluster.nodes
    configure(cluster, PUBLISH_TIMEOUT=60)
    assert errors_when_killed(in_use, quorum_queue(name('killed'), leader), consuming) == []


def test_the_node_in_use_is_killed_while_it_leads_the_queue(cluster, configure, consuming, name):
    in_use, other, _ = cluster.nodes
    configure(cluster, PUBLISH_TIMEOUT=60)
    errors = errors_when_killed(in_use, quorum_queue(name('led'), in_use), consuming)
    # RabbitMQ 3.10 nacks during an election, where later versions hold the message.
    if other.version < (3, 13):
        errors = [error for error in errors if not is_only_nacks(error)]
    assert errors == []


def is_only_nacks(error):
    if isinstance(error, BatchPublishError):
        return all(isinstance(cause, NackError) for _, cause in error.failures)
    return isinstance(error, NackError)
