import logging
import re

import pytest

from django_rmq import Consumer, Retry
from tests.api.helpers import wait_for_consumers
from tests.failures.helpers import parked
from tests.support import publish

from .helpers import write_handlers

STAMP = r'(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+ '
HANDLERS = """
    @consumer({queue!r}, ack_on_return=True, retry=Retry([0.01]))
    def handle(ch, method, props, body):
        if body == b'fails once' and not props.headers:
            raise ValueError('no luck')
        say('took', body.decode())
        if body == b'hangs':
            wait_for_file('release')
        if body == b'holds the GIL':
            ctypes.PyDLL(None).sleep(600)
"""


@pytest.fixture
def unconfigured(project, queue):
    del project.settings['LOGGING']
    write_handlers(project, HANDLERS.format(queue=queue))
    return project


@pytest.mark.parametrize(
    ('verbosity', 'levels'),
    [(0, {'ERROR'}), (1, {'ERROR', 'INFO'}), (2, {'ERROR', 'INFO', 'DEBUG'})],
)
def test_with_djangos_default_logging_records_show_by_verbosity(
    unconfigured, witness, queue, verbosity, levels
):
    publish(witness, queue, 'fails once', message_id='order-7')
    worker = unconfigured.manage('start_consumers', '-v', verbosity, '--max-messages', 2)
    assert set(re.findall(STAMP + r'(\w+)', worker.stderr)) == levels
    assert ('is tried again in 10ms' in worker.stderr) is (verbosity > 0)
    outcomes = re.findall(r'"order-7" of \S+ was (\w+) after [\d.]+[µm]?s', worker.stderr)
    assert outcomes == (['retried', 'acked'] if verbosity == 2 else [])


def test_a_configured_logger_gets_no_second_handler_and_still_follows_v(project, witness, queue):
    write_handlers(project, HANDLERS.format(queue=queue))
    publish(witness, queue, 'body')
    worker = project.manage('start_consumers', '-v', 2, '--max-messages', 1)
    assert worker.stderr.count('was acked after') == 1
    assert not re.search(STAMP, worker.stderr)


def test_the_relay_gets_a_handler_too(unconfigured):
    unconfigured.settings['INSTALLED_APPS'].append('django_rmq.outbox')
    relay = unconfigured.start('relay_outbox')
    relay.wait_for('migrate')
    assert re.search(STAMP + '.*migrate', relay.stderr)


def test_records_carry_the_queue_the_id_and_the_attempt(consuming, witness, queue, caplog):
    caplog.set_level('DEBUG', 'rabbitmq')
    consumer = Consumer(queue, retry=Retry([0.01]))
    consumer(lambda *_: 1 / 0)
    publish(witness, queue, 'body', message_id='a\x1b[2J')
    with consuming(consumer):
        parked(witness, queue)
    records = [each for each in caplog.records if hasattr(each, 'attempt')]
    assert {(each.queue, each.message_id) for each in records} == {(queue, 'a\\u{1b}[2J')}
    assert sorted((each.attempt, each.levelname) for each in records) == [
        *[(1, 'DEBUG'), (1, 'ERROR'), (1, 'INFO')],
        *[(2, 'DEBUG'), (2, 'ERROR'), (2, 'WARNING')],
    ]
    settled = [each for each in records if each.levelname == 'DEBUG']
    assert [(each.outcome, each.duration > 0) for each in settled] == [
        ('retried', True),
        ('parked', True),
    ]


def test_records_get_out_while_a_handler_holds_the_gil(unconfigured, proxy, witness, queue):
    unconfigured.configure(proxy)
    publish(witness, queue, 'holds the GIL')
    worker = unconfigured.start('start_consumers')
    worker.wait_for('took holds')
    proxy.cut()
    worker.wait_for('has lost its subscription')
    wait_for_consumers(witness, queue, 0)


def test_a_shutdown_timeout_names_the_message_and_shows_its_stack(unconfigured, witness, queue):
    publish(witness, queue, 'hangs', message_id='order-7')
    worker = unconfigured.start('start_consumers', '--shutdown-timeout', 0.1)
    worker.wait_for('took hangs')
    assert worker.stop() == 1
    assert re.search(r'ERROR .*"order-7".*\nStack(.|\n)*in wait_for_file', worker.stderr)
    assert '"order-7"' in worker.stderr.splitlines()[-1]


def test_a_record_factory_may_set_the_same_fields(consuming, witness, queue, caplog):
    plain = logging.getLogRecordFactory()

    def with_context(*arguments, **keywords):
        record = plain(*arguments, **keywords)
        record.queue = record.message_id = record.attempt = '-'
        return record

    consumer = Consumer(queue, retry=Retry([0.01]))
    consumer(lambda *_: 1 / 0)
    publish(witness, queue, 'body', message_id='order-7')
    logging.setLogRecordFactory(with_context)
    try:
        with consuming(consumer):
            parked(witness, queue)
    finally:
        logging.setLogRecordFactory(plain)
    about = [(each.levelname, each.attempt) for each in caplog.records if each.attempt != '-']
    assert {('ERROR', 1), ('ERROR', 2), ('WARNING', 2)} <= set(about)
