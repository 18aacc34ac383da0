"""Each restriction of `make test BROKER=strict` bites there, and in no other run."""

import contextlib

import pytest
from pika import BlockingConnection, URLParameters, exceptions

from tests.support import strict


@pytest.fixture
def connect(broker):
    """Gives a pika connection of the user that the product logs in as."""
    connections = []

    def connect():
        connections.append(BlockingConnection(URLParameters(broker.url)))
        return connections[-1]

    yield connect
    for each in connections:
        with contextlib.suppress(exceptions.AMQPError):
            each.close()


@contextlib.contextmanager
def refused_only_if_strict(cause):
    refusal = ''
    try:
        yield
    except exceptions.AMQPError as error:
        refusal = repr(error)
    assert cause in refusal if strict.IS_ON else not refusal


def test_the_channels_of_a_connection(connect):
    connection = connect()
    with refused_only_if_strict('NoFreeChannels'):
        for _ in range(33):
            connection.channel()


def test_the_channels_of_the_user(connect):
    with refused_only_if_strict('reached the maximum allowed user limit'):
        for connection in (connect(), connect()):
            for _ in range(21):
                connection.channel()


def test_a_name_outside_the_permissions(connect):
    with refused_only_if_strict('ACCESS_REFUSED'):
        connect().channel().queue_declare('of-another-tenant', exclusive=True)


def test_a_transient_queue(connect, name):
    with refused_only_if_strict('transient_nonexcl_queues'):
        connect().channel().queue_declare(name())


def test_the_default_queue_type(broker, queue):
    assert broker.management.queue(queue)['type'] == ('quorum' if strict.IS_ON else 'classic')
