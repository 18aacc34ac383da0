import json
import time
from types import SimpleNamespace

from pika import BasicProperties

from django_rmq import Consumer, Message, Producer, Retry
from tests.support import CLASSIC, depth, drain, exists, wait_until

OURS = {'x-queue-type': 'quorum', 'x-delivery-limit': 1_000_000_000}
KINDS = {
    'ours': OURS,
    'classic': {**CLASSIC, 'x-message-ttl': 3_600_000, 'x-dead-letter-exchange': 'none'},
    # 3.13 has no limit by default, and a low one shows a requeue at once.
    'foreign': {'x-queue-type': 'quorum', 'x-delivery-limit': 1},
}


def failing(queue, delays, times=None, error=None, **options):
    """A consumer whose handler raises, always or for its first calls, and the list of its calls."""
    consumer, calls = Consumer(queue, retry=Retry(delays), ack_on_return=True, **options), []

    @consumer
    def handle(ch, method, props, body):
        calls.append(SimpleNamespace(at=time.monotonic(), method=method, props=props, body=body))
        if times is None or len(calls) <= times:
            raise error or ValueError('no luck')

    return consumer, calls


def wait_for_depth(witness, queue, count):
    __tracebackhide__ = True
    wait_until(
        lambda: exists(witness, queue) and depth(witness, queue) == count, f'{queue} holds {count}'
    )


def parked(witness, queue, count=1):
    dead = f'{queue}.dead'
    # 3.13 closes a connection that gets from a quorum queue while that is still being declared.
    wait_until(lambda: exists(witness, dead) and depth(witness, dead) >= count, f'{dead} is filled')
    return drain(witness, dead, count)


def failure(origin, error='ValueError', **more):
    """The headers of a parked message."""
    return {
        'x-rmq-queue': origin,
        'x-rmq-exchange': 'shop',
        'x-rmq-routing-key': 'order.paid',
        'x-rmq-attempts': 3,
        'x-rmq-error-type': error,
        'x-rmq-error-message': 'no luck',
        'x-rmq-traceback': 'Traceback:\n  a frame\n',
        **more,
    }


def fill(dead, origin, count):
    """Each letter has its number as body and id. The odd ones failed with a KeyError."""
    headers = [failure(origin), failure(origin, 'KeyError')]
    Producer(queue=dead).publish_many(
        Message(str(n), properties=BasicProperties(message_id=str(n), headers=headers[n % 2]))
        for n in range(count)
    )


def objects(lines):
    return [json.loads(line) for line in lines]


def numbers_in(witness, queue, at_least=0):
    return [int(each.body) for each in drain(witness, queue, at_least)]


def take_all(witness, queue):
    """The bodies, much sooner than `drain` gives them."""
    count = depth(witness, queue)
    with witness.connection.channel() as channel:
        channel.basic_qos(prefetch_count=65_535)
        bodies = []
        for method, _, body in channel.consume(queue, inactivity_timeout=30) if count else []:
            bodies.append(body)
            if len(bodies) == count:
                channel.basic_ack(method.delivery_tag, multiple=True)
                break
    return bodies
