"""What a plan finds through the management API."""

import contextlib
import http.server
import io
import json
import shutil
import subprocess
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command

from django_rmq import Binding, Producer, QueueConfig, QueueType, Retry
from tests.faults.certificates import OpenSsl, tls_port
from tests.support import CLASSIC

from .test_django_plan import plan, register

EVERYTHING = dict.fromkeys(['configure', 'write', 'read'], '.*')
PASSWORD = 'p@ss:hunter2'


@pytest.fixture
def site(broker, configure, name):
    """A virtual host whose name a shell would trip on, and a user with only the tag management."""
    host, user, api = f"{name('host')} it's $HOME", name('user'), broker.management
    api.put('vhosts', host)
    api.put('users', user, body={'password': PASSWORD, 'tags': 'management'})
    api.put('permissions', host, user, body=EVERYTHING)
    api.put('permissions', host, 'guest', body=EVERYTHING)
    configure(broker, VIRTUAL_HOST=host, USER=user, PASSWORD=PASSWORD, MANAGEMENT_URL=api.url)

    def set_policy(label, pattern, definition, kind='policies', **more):
        api.put(kind, host, label, body={'pattern': pattern, 'definition': definition, **more})

    yield SimpleNamespace(host=host, user=user, set_policy=set_policy)
    api.delete('vhosts', host)
    api.delete('users', user)


def set_up():
    call_command('setup_rabbitmq_topology', stdout=io.StringIO())


def notes(*labels):
    return [line for line in plan() if line.startswith(labels)]


def test_bindings_and_retry_queues_are_checked(site, broker):
    bindings = [
        Binding('shop', 'order.*', exchange_type='topic'),
        Binding('amq.headers', arguments={'x-match': 'all', 'size': 1}),
    ]
    register(QueueConfig('orders', bindings=bindings), retry=Retry([1]))
    assert notes('create binding') == [
        'create binding shop -> orders (order.*)',
        'create binding amq.headers -> orders',
    ]
    set_up()
    Producer(queue='orders').publish('later', delay=0.1)
    assert plan()[-1] == 'Plan: 7 in place'

    api = broker.management
    api.post('bindings', site.host, 'e', 'shop', 'q', 'orders', body={'routing_key': 'old'})
    for queue in ('orders.retry.5000', 'others.retry.5000', 'orders.retry.soon'):
        api.put('queues', site.host, queue, body={'durable': True})
    register(QueueConfig('orders', bindings=[Binding('amq.headers', arguments={'size': 2})]))
    create, extra, unused = notes('create', 'extra', 'unused')
    assert create == 'create binding amq.headers -> orders'
    assert extra.startswith('extra binding shop -> orders (old): the broker has it')
    assert unused.startswith('unused queue orders.retry.5000: nothing here declares it')


def test_the_commands_that_it_prints_exempt_our_queues(site, broker):
    api = broker.management
    api.put('queues', site.host, 'old.dead', body={'durable': True, 'arguments': CLASSIC})
    register('old', retry=Retry([]))
    register('orders', retry=Retry([60]))
    site.set_policy('expiry', '.*', {'expires': 86_400_000}, priority=2000)
    site.set_policy('cap', '^(?!amq\\.)', {'message-ttl': 30_000}, kind='operator-policies')
    foretold = notes('warning')
    assert [line.split(': ')[0] for line in foretold] == [
        'warning policy expiry on old.dead, old.suspects, orders.dead and 2 more',
        'warning operator policy cap on old.dead, old.suspects, orders.dead and 2 more',
    ]
    assert 'expires 86400000 deletes' in foretold[0]
    assert 'message-ttl 30000 ends a wait early' in foretold[1]
    set_up()
    assert notes('warning') == foretold
    Producer(queue='orders').publish('later', delay=100)
    assert 'and 2 more' not in notes('warning')[0]

    for fix in notes('fix'):
        script = f'rabbitmqctl() {{ printf "%s\\n" "$@"; }}; {fix.removeprefix("fix ")}'
        broker.ctl(*subprocess.check_output(['sh', '-c', script], text=True).splitlines())
    assert notes('warning', 'fix') == []
    # RabbitMQ 3.10's rabbitmqctl can't list the operator policy.
    listed = broker.eval(
        'lists:flatten([io_lib:format("~s ~s ~s,", [element(4, amqqueue:get_name(Q)), '
        'rabbit_policy:name(Q), rabbit_policy:name_op(Q)]) '
        f'|| Q <- rabbit_amqqueue:list(<<"{site.host}">>)]).'
    )
    applied = {name: rest for name, *rest in map(str.split, listed.strip('",').split(','))}
    assert applied.pop('old') == applied.pop('orders') == ['expiry', 'cap']
    assert 'rmq.delay.to.orders' in applied
    assert all(each == ['rmq-own-queues'] * 2 for each in applied.values()), applied


def test_only_a_policy_that_applies_and_harms_is_reported(site):
    register('orders', retry=Retry([1]))
    site.set_policy('shadowed', 'dead$', {'expires': 60_000}, priority=1)
    site.set_policy('harmless', 'dead$', {'delivery-limit': 50}, priority=2)
    site.set_policy('elsewhere', '^orders$', {'expires': 60_000}, priority=3)
    site.set_policy('exchanges', '.*', {'expires': 60_000}, priority=4, **{'apply-to': 'exchanges'})
    site.set_policy('for-classic', '.*', {'expires': 60_000, 'queue-mode': 'lazy'}, priority=5)
    site.set_policy('longer', 'retry', {'message-ttl': 5000}, priority=6)
    assert notes('warning', 'fix') == []
    site.set_policy('short', 'dead$', {'max-length': 10, 'overflow': 'drop-head'}, priority=7)
    assert notes('warning', 'Plan') == [
        'warning policy short on orders.dead: max-length 10 drops or refuses messages; '
        'overflow "drop-head" drops what a queue can\'t take',
        'Plan: 4 to create, 1 warning',
    ]


def test_a_policy_that_would_delete_a_paused_queue_is_named(site, broker, rmq):
    quorum = {'queue_type': QueueType.QUORUM}
    register(QueueConfig('orders', **quorum), retry=Retry([]))
    register(QueueConfig('no-retry', **quorum))
    register(QueueConfig('classic', queue_type=QueueType.CLASSIC), retry=Retry([]))
    register(QueueConfig('own', **quorum, extra_arguments={'x-expires': 10**8}), retry=Retry([]))
    site.set_policy('expiry', '^[^.]+$', {'expires': 86_400_000})
    danger = 'policy expiry on orders: expires 86400000 deletes a quorum queue'
    [warning] = notes('warning', 'fix')
    assert warning.startswith(f'warning {danger}')

    def pause(queue):
        errors = io.StringIO()
        call_command('consumers', 'pause', queue, stdout=io.StringIO(), stderr=errors)
        return errors.getvalue()

    set_up()
    assert pause('orders').startswith(f'Warning: {danger}')
    assert pause('classic') == pause('own') == ''
    rmq.environment['RMQ_URL'] = broker.url.replace('%2F', quote(site.host))
    assert danger in rmq('pause', 'orders', '--management-url', broker.management.url).err
    with serving(lambda *_: (500, b'')) as (url, _):
        paused = rmq('pause', 'orders', '--management-url', url)
    assert (paused.out, "weren't checked" in paused.err) == ('Paused orders\n', True)


def test_a_refused_login_fails_after_the_plan_and_shows_no_password(site, broker):
    register('orders')
    broker.management.put('users', site.user, body={'password': PASSWORD, 'tags': ''})
    with_login = broker.management.url.replace('//', f'//{site.user}:{quote(PASSWORD)}@')
    for arguments in ([], ['--management-url', with_login]):
        out = io.StringIO()
        with pytest.raises(CommandError, match='give the user the tag management') as caught:
            call_command('setup_rabbitmq_topology', '--plan', *arguments, stdout=out)
        assert 'Plan: 1 to create' in out.getvalue()
        assert 'hunter2' not in out.getvalue() + str(caught.value)


def test_wrong_settings_and_calls_are_explained(configure, broker):
    with pytest.raises(CommandError, match='goes with --plan'):
        call_command('setup_rabbitmq_topology', management_url='http://localhost')
    configure(broker, other=broker, MANAGEMENT_URL=f' {broker.management.url}/#/queues\n')
    assert plan().count('Plan: nothing to declare') == 2
    with pytest.raises(CommandError, match='choose it with --using'):
        plan('--management-url', broker.management.url)
    with pytest.raises(ImproperlyConfigured, match='MANAGEMENT_URL is wrong') as caught:
        configure(broker, MANAGEMENT_URL='ops:hunter2@localhost:15672')
    assert 'hunter2' not in str(caught.value)


@contextlib.contextmanager
def serving(answer):
    """`answer(kind, query)` gives a status and a body, or None to stay silent."""
    requests, is_over = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            url = urlsplit(self.path)
            if (given := answer(url.path.split('/')[2], parse_qs(url.query))) is None:
                is_over.wait()
                return
            status, body = given
            self.send_response(status)
            self.send_header('Location', '/api/elsewhere/')
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(('127.0.0.1', 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f'http://127.0.0.1:{server.server_port}', requests
        finally:
            is_over.set()
            server.shutdown()


@pytest.fixture
def definitions(tmp_path, name):
    queue = name()
    (tmp_path / 'file.json').write_text(json.dumps({'queues': [{'name': queue}]}))
    return SimpleNamespace(queue=queue, plan=['topology', 'plan', 'file.json', '--management-url'])


def test_every_page_is_read_and_hidden_policies_are_named(rmq, definitions):
    def answer(kind, query):
        if kind == 'queues':
            retry = {'name': f'{definitions.queue}.retry.{query["page"][0]}', 'messages': 7}
            return 200, {'items': [retry], 'page_count': 3}
        odd = {'name': 'odd\x1b[2J', 'pattern': '(', 'definition': {}}
        return {'bindings': (200, []), 'policies': (200, [odd])}.get(kind, (401, {}))

    with serving(answer) as (url, _):
        out = rmq(*definitions.plan, url).out
    assert out.count('and it holds 7') == 3
    assert "[2J: its pattern can't be read" in out
    assert '\x1b' not in out
    assert "doesn't show the operator-policies" in out


@pytest.mark.parametrize(
    ('given', 'problem', 'most_requests'),
    [
        ((302, b''), 'redirects', 1),
        ((500, b'guest:guest'), 'answered 500', 1),
        ((200, b'<html>guest:guest'), 'gave no list of queues', 1),
        ((200, b' ' * (65 << 20)), 'sent over 64 MiB', 1),
        ((200, {'items': [], 'page_count': 10**9}), 'has over 1000 pages', 1000),
        (None, "didn't answer in time", 1),
    ],
    ids=['redirect', 'error', 'html', 'huge', 'endless', 'silent'],
)
def test_a_wrong_server_is_given_up(rmq, broker, definitions, given, problem, most_requests):
    if given is None:
        rmq.environment['RMQ_URL'] += '?connection_timeout=1000'
    with serving(lambda *_: given) as (url, requests):
        result = rmq(*definitions.plan, url, status=1)
    assert problem in result.err
    assert 'guest:guest' not in result.err
    assert (len(requests), 'Plan: 1 to create' in result.out) == (most_requests, True)


def test_https_trusts_the_brokers_authority(rmq, broker, definitions, tmp_path):
    shutil.copy(broker.tls.ca, tmp_path / 'ca.pem')
    shutil.copy(broker.tls.ca_key, tmp_path / 'ca.key')
    OpenSsl(tmp_path).issue('api', 'localhost', 'subjectAltName=DNS:localhost')
    with tls_port(broker.management, tmp_path / 'api.pem', tmp_path / 'api.key') as port:
        call = [*definitions.plan, f'https://localhost:{port}']
        assert 'certificate' in rmq(*call, status=1).err
        rmq(*call, '--url', f'amqps://localhost:{broker.tls.port}', '--ca-file', broker.tls.ca)
