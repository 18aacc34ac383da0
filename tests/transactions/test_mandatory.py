from django_rmq.outbox import OutboxProducer
from tests.support import drain

from .tables import bodies, execute, relay_once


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
