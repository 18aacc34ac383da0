"""Publishing from views, under real application servers."""

import contextlib
import http.client
import json
import re
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from signal import SIGINT

import pytest

from tests.api.helpers import bodies, in_background
from tests.support import Proxy, wait_until

URLS = """
    import os

    from django.http import HttpResponse
    from django.urls import path
    from django_rmq import Producer

    producers = {{alias: Producer(queue={queue!r}, using=alias) for alias in ('default', 'slow')}}


    def blocking(request, alias, body):
        producers[alias].publish(body)
        return HttpResponse(str(os.getpid()))


    async def awaiting(request, alias, body):
        await producers[alias].apublish(body)
        return HttpResponse(str(os.getpid()))


    urlpatterns = [
        path('blocking/<alias>/<body>', blocking),
        path('awaiting/<alias>/<body>', awaiting),
    ]
"""
WSGI = """
    from django.core.wsgi import get_wsgi_application

    application = get_wsgi_application()

    from shop.urls import producers

    producers['default'].publish('master')
"""
GUNICORN = """
    bind = '127.0.0.1:0'
    preload_app = True
    control_socket_disable = True


    def on_exit(server):
        from shop.urls import producers

        producers['default'].publish('master')
"""
AT_EXIT = """
    import asyncio
    import atexit
    import os

    from shop.urls import producers
    from wsgi import application


    @atexit.register
    def say_goodbye():
        body = f'goodbye from {os.getpid()}'
        producers['default'].publish(body)
        producers['slow'].publish_many([body])  # an alias that has not connected yet
        asyncio.run(producers['default'].apublish(body))
"""
ASGI = """
    from django.core.asgi import get_asgi_application

    application = get_asgi_application()
"""
SENT = [f'body-{number}' for number in range(40)]


@pytest.fixture
def slow(broker):
    with Proxy(broker.port) as in_front_of_broker:
        yield in_front_of_broker


@pytest.fixture
def serve(project, proxy, slow, queue):
    project.configure(proxy, slow=slow)
    project.settings.update(ROOT_URLCONF='shop.urls', ALLOWED_HOSTS=['127.0.0.1'])
    project.write('shop/urls.py', URLS.format(queue=queue))
    for file, source in {'wsgi.py': WSGI, 'gunicorn.conf.py': GUNICORN, 'asgi.py': ASGI}.items():
        project.write(file, source)

    def serve(command):
        program, *arguments = command.split()
        execute = 'import os, sys; os.execv(sys.argv[1], sys.argv[1:])'
        server = project.python('-c', execute, Path(sys.executable).with_name(program), *arguments)
        port = int(wait_until(lambda: re.search(r'127\.0\.0\.1:([1-9]\d*)', server.output))[1])

        def get(path):
            with contextlib.closing(
                http.client.HTTPConnection('127.0.0.1', port, timeout=60)
            ) as client:
                client.request('GET', path)
                response = client.getresponse()
                assert response.status == 200, server.output
                return int(response.read())

        return server, get

    return serve


def send_all(get, view):
    """The pids that answered."""
    with ThreadPoolExecutor(8) as pool:
        return set(pool.map(get, [f'/{view}/default/{body}' for body in SENT]))


def send_all_while_one_waits(get, view, slow):
    slow.stall()
    waiting = in_background(get, f'/{view}/slow/slow')
    wait_until(lambda: slow.counters().accepted)
    pids = send_all(get, view)
    assert not waiting.done()
    slow.resume()
    return pids | {waiting.result(30)}


@pytest.mark.parametrize(
    'options', ['--workers 3', '--worker-class gthread --threads 4', '--worker-class gevent']
)
def test_gunicorn_with_preload(serve, proxy, slow, witness, queue, options):
    server, get = serve(f'gunicorn {options} wsgi')
    if 'class' in options:
        pids, others = send_all_while_one_waits(get, 'blocking', slow), ['slow']
    else:
        pids, others = send_all(get, 'blocking'), []
    assert server.stop() == 0
    assert 'Traceback' not in server.output
    expected = sorted([*SENT, *others, 'master', 'master'])
    assert sorted(body.decode() for body in bodies(witness, queue)) == expected
    assert server.pid not in pids
    assert proxy.counters().accepted == 1 + len(pids)


def uwsgi_worker_is_idle(stats):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(stats))
        with client.makefile() as report:
            return json.load(report)['workers'][0]['status'] == 'idle'


@pytest.mark.parametrize('options', ['', '--lazy-apps --threads 2'])
def test_uwsgi_workers_exit_quietly_and_may_publish_as_they_do(
    serve, project, tmp_path_factory, witness, queue, options
):
    project.write('at_exit.py', AT_EXIT)
    stats = tmp_path_factory.mktemp('u') / 'stats'  # a socket's path must be short
    server, get = serve(
        f'uwsgi --http-socket 127.0.0.1:0 --master --virtualenv {sys.prefix} --module at_exit '
        f'--need-app --max-requests 2 --min-worker-lifetime 0 --stats {stats} {options}'
    )
    (recycled,) = {get(f'/blocking/default/{body}') for body in 'ab'}
    server.wait_for('Respawned')
    stopped = get('/blocking/default/c')
    # uWSGI skips atexit in a worker that it stops in mid-request.
    wait_until(lambda: uwsgi_worker_is_idle(stats))
    assert server.stop(SIGINT) == 0
    received = Counter(each.decode() for each in bodies(witness, queue))
    assert [received[body] for body in 'abc'] == [1, 1, 1]
    assert [received[f'goodbye from {pid}'] for pid in (recycled, stopped)] == [3, 3]
    assert not re.search('panic|Traceback', server.output), server.output


def test_uvicorn(serve, proxy, slow, witness, queue):
    _, get = serve('uvicorn --host 127.0.0.1 --port 0 --lifespan off asgi:application')
    send_all_while_one_waits(get, 'awaiting', slow)
    send_all(get, 'blocking')
    assert sorted(body.decode() for body in bodies(witness, queue)) == sorted([*SENT * 2, 'slow'])
    assert proxy.counters().accepted == 1


def test_greenlets_consume_and_publish_on_one_thread(project, witness, name, queue):
    source = f"""
        from gevent import monkey
        monkey.patch_all()

        import threading
        import django, gevent
        from django_rmq import Consumer, Producer, QueueConfig

        django.setup()
        config, stop, everybody = QueueConfig({name()!r}), threading.Event(), threading.Barrier(3)
        consumer = Consumer(config, concurrency=3, ack_on_return=True)

        @consumer
        def handle(ch, method, props, body):
            everybody.wait(30)
            Producer().publish(body, {queue!r})
            stop.set()

        consuming = gevent.spawn(consumer.consume, stop)
        gevent.sleep(0)
        Producer(queue=config).publish_many(['a', 'b', 'c'])
        consuming.get()
    """
    script = project.python(project.write('green.py', source))
    assert script.wait() == 0, script.output
    assert sorted(bodies(witness, queue)) == [b'a', b'b', b'c']
