"""The steps of docs/topology.md for changing a queue's type, while two publishers run."""

import contextlib
import itertools
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

from django_rmq import Binding, Consumer, Producer, QueueConfig, QueueType, Reject, Retry
from tests.api.helpers import wait_for_consumers
from tests.support import ROOT, depth, wait_until

PAGE = (ROOT / 'docs' / 'topology.md').read_text(encoding='utf-8')
PAUSE, MOVE, REPLAY = re.search(r'```sh\n(rmq pause.*?)\n```', PAGE, re.DOTALL)[1].splitlines()


def test_every_accepted_message_is_handled(rmq, consuming, broker, witness, name):
    invoices, shop = name('invoices'), name('shop')
    bindings = [Binding(shop, 'invoice.*', exchange_type='topic')]
    old = QueueConfig(invoices, queue_type=QueueType.CLASSIC)
    new = QueueConfig(f'{invoices}.v2', queue_type=QueueType.QUORUM)
    accepted, handled, failed, is_over = set(), set(), set(), threading.Event()

    def handle(ch, method, props, body):
        if method.routing_key != new.name and body.endswith(b'0') and body not in failed:
            failed.add(body)
            raise Reject if body == b'0' else ValueError
        handled.add(body)

    def consume(config):
        consumer = Consumer(config, 20, retry=Retry([0.3]), ack_on_return=True)
        consumer.handler(handle)
        return consuming(consumer)

    def keep_publishing():
        for number in itertools.count(step=2):
            by_name.publish(b'%d' % number)
            by_exchange.publish(b'%d' % (number + 1), 'invoice.sent')
            accepted.update([b'%d' % number, b'%d' % (number + 1)])
            if is_over.wait(0.005):
                return

    def let_some_through():
        enough = len(accepted) + 40
        wait_until(lambda: len(accepted) >= enough or publishing.done())

    def run(line):
        return rmq(*shlex.split(line.replace('invoices', invoices))[1:]).out

    first = consume(QueueConfig(invoices, queue_type=QueueType.CLASSIC, bindings=bindings))
    wait_for_consumers(witness, invoices)
    by_name, by_exchange = Producer(queue=old), Producer(shop)
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as on_exit:
        on_exit.callback(is_over.set)
        publishing = pool.submit(keep_publishing)
        wait_until(lambda: handled and depth(witness, f'{invoices}.dead'))

        # 1, with a backlog from a slow deployment
        first.stop()
        let_some_through()
        run(PAUSE)
        of_old, of_new = consume(old), consume(new)
        # RabbitMQ 3.10 may refuse messages for a quorum queue that is still being created.
        wait_for_consumers(witness, new.name)
        by_name = Producer(queue=new)
        let_some_through()
        # 2
        witness.queue_bind(new.name, shop, 'invoice.*')
        witness.queue_unbind(invoices, shop, 'invoice.*')
        # 3
        assert run(MOVE) != 'Moved 0\n'
        wait_until(lambda: not depth(witness, f'{invoices}.retry.300') and run(MOVE) == 'Moved 0\n')
        assert run(REPLAY) == 'Replayed 1\n'
        # 4
        of_old.stop()
        of_new.stop()
        consume(QueueConfig(new.name, queue_type=QueueType.QUORUM, bindings=bindings))
        assert (run(MOVE), run(REPLAY)) == ('Moved 0\n', 'Replayed 0\n')
        for suffix in ('', '.retry.300', '.suspects', '.dead'):
            assert witness.queue_delete(invoices + suffix).method.message_count == 0
        let_some_through()
    publishing.result()
    wait_until(lambda: handled == accepted)
