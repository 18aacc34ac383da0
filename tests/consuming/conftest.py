import threading

import pytest

from tests.api.conftest import dead, exchange, guarded, queue

from .wiretap import Wiretap

__all__ = ['dead', 'exchange', 'guarded', 'queue']


@pytest.fixture
def release(consuming):
    """What a hung handler waits for. It is set before the test's consumers are stopped."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def wiretap(broker):
    with Wiretap(broker.port) as in_front_of_broker:
        yield in_front_of_broker
