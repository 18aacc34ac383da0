import contextlib
import itertools
import textwrap
import threading
import time

import pytest

from django_rmq import Producer
from tests.api.helpers import in_background
from tests.support import wait_until

REGISTER = """
from django_rmq import Consumer, Producer
from django_rmq.registries.registry import get_consumers_registry


def consumer(queue, **options):
    made = Consumer(queue, **options)
    get_consumers_registry().register(made)
    return made
"""


def start_worker(project, handlers):
    """`handlers` is source, whose functions are decorated with `@consumer(queue, ...)`."""
    project.write('shop/messaging.py', REGISTER + textwrap.dedent(handlers))
    return project.start('start_consumers')


def warm_producer(queue):
    """Has connected, and published b'first'."""
    producer = Producer(queue=queue)
    producer.publish('first')
    return producer


def failure_of(call, *arguments, kind, match=None, seconds=(0, 10), **keywords):
    """The error that the call raises, within the least and the most seconds."""
    __tracebackhide__ = True
    started = time.monotonic()
    with pytest.raises(kind, match=match) as raised:
        call(*arguments, **keywords)
    assert seconds[0] <= time.monotonic() - started < seconds[1]
    return raised.value


def wait_for_record(caplog, level, *parts, count=1):
    __tracebackhide__ = True

    def found():
        texts = [each.getMessage() for each in caplog.records if each.levelname == level]
        return sum(all(part in text for part in parts) for text in texts) >= count

    wait_until(found, f'{count} {level} records hold {parts}')


@contextlib.contextmanager
def publishing_meanwhile(queue, threads=4):
    """Healthy publishers, of which none may fail. Gives the list of the bodies that they send."""
    producer, sent, done = Producer(queue=queue), [], threading.Event()

    def publish(label):
        for number in itertools.count():
            producer.publish(body := b'%d %d' % (label, number))
            sent.append(body)
            if done.wait(0.001):
                return

    calls = [in_background(publish, label) for label in range(threads)]
    try:
        wait_until(lambda: len(sent) >= threads)
        yield sent
    finally:
        done.set()
    for call in calls:
        call.result(60)
