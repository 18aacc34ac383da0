"""A process that has no descriptor or thread left gets errors, and works once it has."""

import resource

import pytest

from tests.api.helpers import bodies
from tests.cli.program import Rmq, finish

SCRIPT = """
    import contextlib, os, resource
    from django.core.management import CommandError, call_command, load_command_class
    from pika.exceptions import AMQPConnectionError
    from django_rmq import Consumer, Producer
    from django_rmq.exceptions import BatchPublishError

    producer, consumer = Producer(queue={queue!r}), Consumer({queue!r})
    consumer.handler(print)
    dead_letters = load_command_class('django_rmq', 'dead_letters')

    @contextlib.contextmanager
    def limited(kind, most):
        before = resource.getrlimit(kind)
        resource.setrlimit(kind, (most, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(kind, before)

    def descriptors(free=0):
        os.close(lowest := os.dup(0))
        return limited(resource.RLIMIT_NOFILE, lowest + free)

    def threads():
        # Root ignores a limit on threads, but not one on the memory for their stacks.
        return limited(resource.RLIMIT_AS, 1 << 35)

    def fails(call, *arguments):
        try:
            call(*arguments)
        except (AMQPConnectionError, BatchPublishError, CommandError) as error:
            print(error)

    with {lacking}():
        fails(producer.publish, 'never')
        fails(producer.publish_many, ['never'])
        fails(consumer.consume)
        fails(call_command, dead_letters, 'list', {queue!r})
"""
EACH_DESCRIPTOR_IN_TURN = """
    for free in range(30):
        with descriptors(free), contextlib.suppress(AMQPConnectionError):
            producer.publish('at last')
            break
"""
HUGE_STACKS = {'RUST_MIN_STACK': str(1 << 36)}


def test_no_descriptor(project, witness, queue):
    source = SCRIPT.format(queue=queue, lacking='descriptors') + EACH_DESCRIPTOR_IN_TURN
    script = project.script(source)
    assert script.wait() == 0, script.output
    assert 'panic' not in script.output
    assert script.stdout.count("can't open a file descriptor") == 4, script.stdout
    assert bodies(witness, queue) == [b'at last']


def test_no_thread(project, queue):
    project.environment.update(HUGE_STACKS)
    script = project.script(SCRIPT.format(queue=queue, lacking='threads'))
    assert script.wait() == 0, script.output
    assert 'panic' not in script.output
    assert script.stdout.count("can't start a thread") == 4, script.stdout


@pytest.mark.parametrize(
    ('kind', 'most', 'cause'),
    [
        (resource.RLIMIT_NOFILE, 5, "can't open a file descriptor"),
        (resource.RLIMIT_AS, 1 << 35, "can't start a thread"),
    ],
)
def test_the_program(broker, tmp_path, kind, most, cause):
    with Rmq(broker.url, tmp_path) as rmq:
        rmq.environment.update(HUGE_STACKS)
        process = rmq.start('check', preexec_fn=lambda: resource.setrlimit(kind, (most, most)))
        assert cause in finish(process, status=1).err
