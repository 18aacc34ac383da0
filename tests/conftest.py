import contextlib
import gc
import os

import pytest
from django import db

from tests.support import (
    Configure,
    Consuming,
    Database,
    DeadPort,
    ForkServer,
    Names,
    Node,
    Project,
    Proxy,
    SharedBroker,
    open_witness,
    scheduling,
    set_up_django,
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, 'workerinput'):
        scheduling.arrange(items)


def pytest_collection_finish():
    # Or else the collector would walk the thousands of tests again and again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log lone surrogates, which xdist can't send between its processes."""
    report = yield
    report.sections = [
        (title, text.encode(errors='backslashreplace').decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(scope='session')
def broker():
    """The node that all tests share. To kill, pause or alarm one, take `own_broker`."""
    with SharedBroker() as shared:
        yield shared


@pytest.fixture(scope='session')
def _spare_node():
    with Node(management=True) as node:
        yield node


@pytest.fixture
def own_broker(_spare_node, name):
    yield _spare_node
    _spare_node.heal()
    name.clean(_spare_node)


@pytest.fixture
def proxy(broker):
    with Proxy(broker.port) as in_front_of_broker:
        yield in_front_of_broker


@pytest.fixture
def witness(broker):
    with open_witness(broker) as channel:
        yield channel


@pytest.fixture
def guest(broker):
    """A witness that logs in as the product does, so it may send the `user_id` guest."""
    with open_witness(broker, 'guest') as channel:
        yield channel


@pytest.fixture
def name(request):
    """`name()` or `name('label')` gives a new name. What bears it is deleted after the test."""
    names = Names()
    # Asked for here so that it outlives this fixture, and only if the test uses it anyway.
    shared = request.getfixturevalue('broker') if 'broker' in request.fixturenames else None
    yield names
    if shared:
        names.clean(shared)


@pytest.fixture(scope='session')
def postgres():
    """A test that stops or kills it must start it again."""
    with Database('postgresql', fast=True) as server:
        yield server


@pytest.fixture(scope='session')
def database_server(request):
    """`postgres`, or MariaDB under `make test DATABASE=mariadb`."""
    engine = os.environ.get('DATABASE') or 'postgresql'
    if engine == 'postgresql':
        yield request.getfixturevalue('postgres')
    else:
        with Database(engine, fast=True) as server:
            yield server


@pytest.fixture(scope='session')
def dead_port():
    with DeadPort() as reserved:
        yield reserved


@pytest.fixture(scope='session')
def django_ready(tmp_path_factory, dead_port):
    """Django in this process. Until `configure`, its one alias points at `dead_port`."""
    set_up_django(tmp_path_factory.mktemp('django'), dead_port.port)


@pytest.fixture
def configure(django_ready, broker):
    """Points the alias 'default' at `broker`. Call it to point elsewhere: see `Configure`."""
    with Configure() as configure:
        configure(broker)
        yield configure
    db.connections.close_all()


@pytest.fixture
def consuming(configure, name):
    """`consuming(consumer)` gives a `Consuming`, which is stopped before the queues are deleted."""
    with contextlib.ExitStack() as running:
        yield lambda consumer: running.enter_context(Consuming(consumer))


@pytest.fixture(scope='session')
def fork_server():
    with ForkServer() as server:
        yield server


@pytest.fixture
def project(tmp_path, broker, name, fork_server):
    """A `Project` that points at `broker`. Its processes end before the queues are deleted."""
    with Project(tmp_path / 'project', fork_server) as project:
        project.configure(broker)
        yield project
