import textwrap

from tests.faults.helpers import REGISTER

LISTEN = ('--listen', '127.0.0.1:0')
QUORUM = {'x-queue-type': 'quorum'}
PRELUDE = """
import asyncio, ctypes, os, pathlib, time

from django_rmq import QueueConfig, Retry


def say(*words):
    os.write(1, (' '.join(map(str, words)) + '\\n').encode())


def wait_for_file(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.01)
"""


def write_handlers(project, handlers):
    """As for `start_worker`, and they may use what `PRELUDE` has."""
    project.write('shop/messaging.py', REGISTER + PRELUDE + textwrap.dedent(handlers))


def said(process, word):
    """The other words of each line that starts with this one."""
    lines = [line.split() for line in process.stdout.splitlines()]
    return [line[1:] for line in lines if line[:1] == [word]]


def declare(witness, queue, arguments=None):
    return witness.queue_declare(queue, durable=True, arguments=arguments).method.queue
