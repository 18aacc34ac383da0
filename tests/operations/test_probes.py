import socket

import pytest
from django.core.management import CommandError, call_command

from django_rmq import Consumer
from django_rmq.metrics import CONTENT_TYPE
from django_rmq.registries.registry import get_consumers_registry
from tests.support import consumer_count, publish, wait_until

from .scraping import Probes

LISTEN = ('start_consumers', '--listen', '127.0.0.1:0')


def test_readiness_follows_an_outage_and_health_does_not(project, proxy, queue, witness):
    project.configure(proxy)
    proxy.refuse()
    worker = project.start(*LISTEN)
    probes = Probes(worker)
    probes.wait_until_unready(queue)
    assert probes.get('/healthz').status == 200

    proxy.accept()
    probes.wait_until_ready()
    assert consumer_count(witness, queue) == 1

    proxy.refuse()
    proxy.cut()
    probes.wait_until_unready(f'the consumer of "{queue}"')
    assert probes.get('/healthz').status == 200

    proxy.accept()
    probes.wait_until_ready()
    assert probes.metrics().values('rmq_reconnections_total', role='consumer') == [1]
    assert worker.stop() == 0


def test_they_answer_while_a_handler_holds_the_gil(project, queue, witness):
    worker = project.start(*LISTEN)
    probes = Probes(worker)
    publish(witness, queue, b'one', b'two', b'fail', b'hold-gil')
    worker.wait_for('took hold-gil')

    assert probes.get('/healthz').status == probes.get('/readyz').status == 200
    assert probes.get('/metrics').content_type == CONTENT_TYPE
    metrics = probes.metrics()
    assert metrics.values('rmq_deliveries_total', queue=queue, outcome='acked') == [2]
    assert metrics.values('rmq_deliveries_total', queue=queue, outcome='rejected') == [1]
    assert metrics.values('rmq_handler_seconds_count', queue=queue) == [3]
    assert metrics.values('rmq_deliveries_in_flight', queue=queue) == [1]


def test_a_draining_process_is_still_alive(project, queue, witness):
    worker = project.start(*LISTEN)
    probes = Probes(worker)
    publish(witness, queue, b'wait')
    worker.wait_for('took wait')
    worker.signal(15)
    worker.wait_for('Stopping')
    assert probes.get('/healthz').status == 200
    project.write('go', '')
    assert worker.wait() == 0


def test_a_relay_shows_its_backlog(project, proxy, name):
    project.configure(proxy)
    project.settings['INSTALLED_APPS'].append('django_rmq.outbox')
    writer = project.script(f"""
        from django.core.management import call_command
        from django_rmq import QueueConfig
        from django_rmq.outbox import OutboxProducer

        call_command('migrate')
        OutboxProducer(queue=QueueConfig({name()!r})).publish_many([b''] * 3)
    """)
    assert writer.wait() == 0, writer.output
    proxy.refuse()
    probes = Probes(project.start('relay_outbox', '--listen', '127.0.0.1:0'))
    wait_until(lambda: probes.metrics().values('rmq_outbox_backlog_rows') == [3])
    assert probes.metrics().sum('rmq_outbox_oldest_age_seconds', database='default') > 0
    assert probes.get('/readyz').status == 503

    proxy.accept()
    wait_until(lambda: probes.metrics().values('rmq_outbox_backlog_rows') == [0])
    assert probes.metrics().values('rmq_publishes_total', outcome='confirmed') == [3]


@pytest.fixture
def registered(configure, name):
    consumer = Consumer(name())
    consumer.handler(print)
    get_consumers_registry().register(consumer)


@pytest.mark.parametrize(
    'address',
    ['', '9100', ':9100', 'localhost', 'localhost:http', 'localhost:65536', '::1:80', 'http://a:1'],
)
def test_a_malformed_address_gets_an_example(registered, address):
    with pytest.raises(CommandError, match=r'takes HOST:PORT.*127\.0\.0\.1:9100'):
        call_command('start_consumers', listen=address)


def test_a_port_in_use_stops_the_command(registered):
    with socket.create_server(('127.0.0.1', 0)) as taken:
        address = f'127.0.0.1:{taken.getsockname()[1]}'
        with pytest.raises(CommandError, match=f'{address}.*already in use'):
            call_command('start_consumers', listen=f' {address}\r\n')
