"""The broker ends a subscription and leaves its channel open, or the queue goes."""

import struct

import pytest

from django_rmq import Consumer, Retry
from tests.api.helpers import numbered, record, wait_for, wait_for_consumers
from tests.failures.helpers import OURS, parked, wait_for_depth
from tests.faults.helpers import wait_for_record
from tests.operations.scraping import Probes
from tests.support import Peer, publish, wait_until

from .helpers import LISTEN, QUORUM, declare, said, write_handlers


def test_the_timeout_of_4_3_is_acted_on_while_the_handler_is_stuck(project, proxy, witness, name):
    queue = declare(witness, name(), QUORUM)
    publish(witness, queue, *numbered(20))
    proxy.act_as_4_3()
    project.configure(proxy)
    handlers = f"""
        @consumer({queue!r}, prefetch_count=20, ack_on_return=True)
        def handle(ch, method, props, body):
            say('took', body.decode(), method.redelivered)
            wait_for_file('release')
    """
    write_handlers(project, handlers)
    worker = project.start('start_consumers', *LISTEN)
    probes = Probes(worker)
    worker.wait_for('took 0')
    wait_for_depth(witness, queue, 0)

    assert proxy.time_out_consumers() == 1
    worker.wait_for('consumer_timeout')
    probes.wait_until_unready('every handler is stuck')
    project.write('release', '')
    worker.wait_for('took', 21)
    probes.wait_until_ready()
    assert worker.stop() == 0
    assert said(worker, 'took') == [['0', 'False'], *([str(n), 'True'] for n in range(20))]


def test_a_message_that_always_meets_the_timeout_of_4_3_is_parked(
    configure, consuming, release, proxy, witness, name
):
    queue, calls = declare(witness, name(), QUORUM), []
    proxy.act_as_4_3()
    configure(proxy)
    consumer = Consumer(queue, concurrency=4, ack_on_return=True, retry=Retry([]))
    consumer(lambda *_: calls.append(1) or release.wait())
    publish(witness, queue, 'hangs')
    consuming(consumer)
    for count in (1, 2, 3):
        wait_for(calls, count)
        proxy.time_out_consumers()
    [letter] = parked(witness, queue)
    assert (letter.properties.headers['x-rmq-error-type'], len(calls)) == ('WorkerCrashed', 3)


def test_the_timeouts_of_4_3_count_against_a_suspect_of_the_first_release(
    configure, consuming, release, proxy, witness, queue
):
    """They show in x-acquired-count alone."""
    proxy.act_as_4_3()
    configure(proxy)
    consumer, calls = Consumer(queue, concurrency=2, ack_on_return=True, retry=Retry([])), []
    consumer(lambda *_: calls.append(1) or release.wait())
    suspects = declare(witness, f'{queue}.suspects', OURS)
    publish(witness, suspects, 'hangs', headers={'x-acquired-count': 5})
    consuming(consumer)
    wait_for(calls)
    proxy.time_out_consumers()
    assert ([each.body for each in parked(witness, queue)], len(calls)) == ([b'hangs'], 1)


def test_an_auto_delete_queue_that_went_with_the_connection_is_an_error(
    configure, consuming, proxy, witness, name, caplog
):
    queue = witness.queue_declare(name(), durable=True, auto_delete=True).method.queue
    configure(proxy)
    consumer = Consumer(queue)
    seen = record(consumer)
    consuming(consumer)
    wait_for_consumers(witness, queue)
    proxy.cut()
    wait_for_record(caplog, 'ERROR', queue, 'had gone', 'bindings')
    wait_for_consumers(witness, queue)
    publish(witness, queue, 'after')
    assert wait_for(seen)[0].body == b'after'


def test_a_consumer_needs_the_name_of_its_queue(configure):
    with pytest.raises(ValueError, match="the consumer's queue has no name"):
        Consumer('')


def method_frame(class_id, method_id, arguments, channel):
    return Peer.frame(1, channel, struct.pack('>HH', class_id, method_id) + arguments)


@pytest.mark.parametrize('requeue', [True, False])
@pytest.mark.parametrize(('call', 'method_id'), [('basic_reject', 90), ('basic_nack', 120)])
def test_a_reject_is_sent_as_a_reject(
    configure, consuming, wiretap, witness, queue, call, method_id, requeue
):
    """From 4.3 only a reject counts towards the delivery limit."""
    configure(wiretap)
    consumer, channels = Consumer(queue), []

    @consumer
    def handle(ch, method, props, body):
        getattr(ch, call)(method.delivery_tag, requeue=requeue)
        channels.append(ch.channel_number)
        ch.stop_consuming()

    publish(witness, queue, 'body')
    consuming(consumer).join()
    flags = requeue << 1 if call == 'basic_nack' else requeue
    frame = method_frame(60, method_id, struct.pack('>QB', 1, flags), *channels)
    wait_until(lambda: frame in wiretap.sent)
