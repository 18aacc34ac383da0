from pika import BasicProperties

from django_rmq.outbox import OutboxProducer
from tests.faults.interceptor import Interceptor, returning_every_mandatory_message
from tests.support import drain, wait_until

from .tables import bodies, count, execute, relay_once


def test_a_row_that_no_queue_takes_is_sent(database, witness, name, queue):
    heard, unheard = name('heard'), name('unheard')
    witness.queue_bind(queue, 'amq.direct', heard)
    events = OutboxProducer('amq.direct', database=database, mandatory=False)
    events.publish('unheard', unheard, ordering_key=1)
    events.publish('heard', heard, ordering_key=1)
    relay_once(database)
    assert bodies(drain(witness, queue)) == [b'heard']
    assert execute(database, 'SELECT id FROM rmq_outbox') == []


def test_its_row_has_the_format_that_every_relay_reads(database):
    OutboxProducer('amq.direct', database=database, mandatory=False).publish('body', 'key')
    assert execute(database, 'SELECT version FROM rmq_outbox') == [(1,)]


def test_a_delayed_row_is_not_sent_again_for_its_return(
    configure, relaying, broker, witness, queue
):
    witness.queue_bind(queue, 'amq.direct', queue)
    events = OutboxProducer('amq.direct', database='server')
    events.publish('delayed', queue, BasicProperties(headers={'x-delay': 1000}))
    events.publish('plain', queue)
    with Interceptor(broker.port, returning_every_mandatory_message) as interceptor:
        configure(interceptor)
        relaying('server')
        wait_until(lambda: count('server', where='attempts >= 3'), 'the plain row is retried')
    assert bodies(drain(witness, queue)).count(b'delayed') == 1
    [(error,)] = execute('server', 'SELECT error FROM rmq_outbox WHERE attempts = 1')
    assert 'mandatory=False' in error
