import os
import signal
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from tests.support import (
    ROOT,
    Names,
    ServiceError,
    depth,
    drain,
    exists,
    open_witness,
    publish,
    wait_until,
)


def connect_tls(port, ca, *identity):
    context = ssl.create_default_context(cafile=ca)
    if identity:
        context.load_cert_chain(*identity)
    options = pika.SSLOptions(context, 'localhost')
    return pika.BlockingConnection(
        pika.ConnectionParameters('127.0.0.1', port, ssl_options=options)
    )


def test_tls_listeners_accept_the_right_certificates_alone(broker):
    tls = broker.tls
    connect_tls(tls.port, tls.ca).close()
    connect_tls(tls.mutual_port, tls.ca, tls.client_cert, tls.client_key).close()
    for wrong in [
        (tls.port, tls.wrong_ca),
        (tls.mutual_port, tls.ca),
        (tls.mutual_port, tls.ca, tls.wrong_client_cert, tls.wrong_client_key),
    ]:
        with pytest.raises((ssl.SSLError, pika.exceptions.AMQPConnectionError)):
            connect_tls(*wrong)


def test_names_are_cleaned_with_those_derived_from_them(broker, witness, name):
    names, kept = Names(), name()
    dead, exchange = names() + '.dead', names('shop')
    witness.exchange_declare(exchange)
    for queue in (dead, kept):
        witness.queue_declare(queue, durable=True)
    names.clean(broker)
    assert (exists(witness, dead), exists(witness, kept)) == (False, True)
    assert broker.management.exchange(exchange) is None


def test_queues_are_listed_while_another_test_declares_streams(broker, witness, name):
    kept = witness.queue_declare(name('kept'), durable=True).method.queue

    def declare_streams():
        for _ in range(5):
            witness.queue_declare(name(), durable=True, arguments={'x-queue-type': 'stream'})

    with ThreadPoolExecutor() as background:
        declaring, listed = background.submit(declare_streams), []
        while not (listed and declaring.done()):
            listed.append(broker.management.names('queues', kept))
        declaring.result()
    assert listed == [[('/', kept)]] * len(listed)


def test_the_version_is_the_one_that_the_broker_announces(broker):
    announced = broker.management.get('overview')['rabbitmq_version']
    assert '.'.join(map(str, broker.version)) == announced


def test_a_short_consumer_timeout_lasts_for_its_block(own_broker, name):
    def settings():
        read = 'application:get_env(rabbit, {})'.format
        return own_broker.eval(f'{{{read("consumer_timeout")}, {read("channel_tick_interval")}}}.')

    before = settings()
    with own_broker.consumer_timeout(0.5), open_witness(own_broker) as witness:
        queue = witness.queue_declare(name(), durable=True).method.queue
        publish(witness, queue, b'held')
        next(witness.consume(queue))
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match='500 ms'):
            wait_until(witness.basic_qos)
    assert settings() == before


def test_heal_ends_the_alarms_and_a_pause(own_broker, name):
    queue = name()
    own_broker.memory_alarm()
    own_broker.disk_alarm()
    alarms = own_broker.eval('rabbit_alarm:get_alarms().')
    assert ('memory' in alarms, 'disk' in alarms) == (True, True)
    own_broker.pause()
    own_broker.heal()
    with open_witness(own_broker) as witness:
        witness.queue_declare(queue, durable=True)
        publish(witness, queue, b'one', b'two')
        assert depth(witness, queue) == 2
        assert [seen.body for seen in drain(witness, queue, at_least=2)] == [b'one', b'two']


def test_a_killed_database_keeps_its_commits(database_server):
    database_server.sql('CREATE TABLE kept (n int); INSERT INTO kept VALUES (7)')
    database_server.kill()
    with pytest.raises(ServiceError):
        database_server.sql('SELECT 1')
    database_server.start()
    assert database_server.sql('SELECT n FROM kept') == ['7']
    database_server.sql('DROP TABLE kept')


def living(pids):
    table = subprocess.check_output(['ps', '-A', '-o', 'pid=,stat='], text=True)
    rows = map(str.split, table.splitlines())
    return {int(pid) for pid, state in rows if not state.startswith('Z')} & pids


def descendants(root):
    table = subprocess.check_output(['ps', '-A', '-o', 'pid=,ppid=,comm='], text=True)
    rows = [line.split(maxsplit=2) for line in table.splitlines()]
    found, parents = {}, {root}
    while children := {int(pid): name for pid, parent, name in rows if int(parent) in parents}:
        found |= children
        parents = set(children)
    return found


def test_nothing_outlives_a_killed_owner(tmp_path):
    # The node's own testkit process is killed too. The proxy's sees its input end.
    program = (
        'import sys; from tests.support import Node, Proxy;'
        'node = Node(); proxy = Proxy(node.port); node.pause();'
        'print(node._process.pid, flush=True); sys.stdin.read()'
    )
    with subprocess.Popen(
        [sys.executable, '-c', program],
        cwd=ROOT,
        env={**os.environ, 'TMPDIR': str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as owner:
        testkit = int(owner.stdout.readline())
        family = descendants(owner.pid)
        assert {'beam.smp', 'epmd'} <= {os.path.basename(name) for name in family.values()}
        assert list(tmp_path.iterdir())
        os.kill(testkit, signal.SIGKILL)
        owner.kill()
    wait_until(lambda: not living(set(family)), 'every process has ended')
    assert not list(tmp_path.iterdir())
