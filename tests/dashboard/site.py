"""A project with the admin pages, served by several real processes."""

import contextlib
import re
import socket
import sqlite3
from urllib.parse import urlencode

import pika

from tests.support import DeadPort, Names, Project, Proxy, depth, drain, publish, wait_until

PERMISSIONS = {
    'nobody': [],
    'viewer': ['view_queue'],
    'replayer': ['view_queue', 'replay_dead_letters'],
    'blind': ['replay_dead_letters', 'discard_dead_letters'],
    'operator': ['view_queue', 'replay_dead_letters', 'discard_dead_letters'],
    'pauser': ['view_queue', 'pause_consumers'],
    'retrier': ['view_queue', 'retry_outbox_rows'],
    'dropper': ['view_queue', 'drop_outbox_rows'],
}
CONTRIB = ['admin', 'auth', 'contenttypes', 'messages', 'sessions', 'staticfiles']
SETTINGS = {
    'DEBUG': True,
    'ROOT_URLCONF': 'urls',
    'PASSWORD_HASHERS': ['django.contrib.auth.hashers.MD5PasswordHasher'],
    'STATIC_URL': 'static/',
    # Without the CSRF middleware and with escaping off, as the pages must not rely on either.
    'MIDDLEWARE': [
        'django.contrib.sessions.middleware.SessionMiddleware',
        'django.contrib.auth.middleware.AuthenticationMiddleware',
        'django.contrib.messages.middleware.MessageMiddleware',
    ],
    'TEMPLATES': [
        {
            'BACKEND': 'django.template.backends.django.DjangoTemplates',
            'APP_DIRS': True,
            'OPTIONS': {
                'autoescape': False,
                'context_processors': [
                    'django.template.context_processors.request',
                    'django.contrib.auth.context_processors.auth',
                    'django.contrib.messages.context_processors.messages',
                ],
            },
        }
    ],
}
URLS = """
    from django.contrib import admin
    from django.urls import path

    from django_rmq.dashboard.admin import QueueAdmin
    from django_rmq.dashboard.models import Queue

    office = admin.AdminSite(name='office')
    office.register(Queue, QueueAdmin)

    urlpatterns = [path('admin/', admin.site.urls), path('office/', office.urls)]
"""
WSGI = """
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.wsgi import get_wsgi_application

    application = StaticFilesHandler(get_wsgi_application())
"""
# A browser keeps idle connections open, and each would occupy a worker that has one thread.
GUNICORN = """
    workers, threads = 3, 4
    preload_app = control_socket_disable = True
"""
MESSAGING = """
    from django_rmq import Consumer, QueueConfig, Reject, Retry
    from django_rmq.registries.registry import get_consumers_registry

    orders = Consumer('orders', retry=Retry(delays=[600, 3600]))
    mail = Consumer(
        QueueConfig('mail', dead_letter_exchange='', dead_letter_routing_key='mail/ü & failed')
    )
    legacy = Consumer(QueueConfig('legacy', dead_letter_exchange='failures'))


    @orders
    def bill(ch, method, props, body):
        raise Reject(body.decode(errors='replace')[:100])


    for consumer in (orders, mail, legacy, Consumer('plain')):
        get_consumers_registry().register(consumer)
"""
PREPARE = f"""
    from django.contrib.auth.models import Permission, User
    from django.core.management import call_command
    from django.test import Client

    call_command('migrate')
    call_command('setup_rabbitmq_topology')
    for name, codenames in {PERMISSIONS!r}.items():
        user = User.objects.create_user(name, password='secret', is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=each) for each in codenames])
        client = Client()
        client.force_login(user)
        print('session', name, client.session.session_key)
"""
DEAD = 'orders.dead'
MAIL_DEAD = 'mail/ü & failed'
LEGACY_DEAD = 'legacy.failed'
QUEUES = ['orders', 'orders.retry.600000', 'orders.retry.3600000', DEAD, 'mail', MAIL_DEAD]


class Site:
    def __init__(self, project, proxy, virtual_host, port, apps=()):
        self.project, self.proxy, self._port = project, proxy, port
        project.configure(proxy, VIRTUAL_HOST=virtual_host, CONNECT_TIMEOUT=600)
        project.settings.update(SETTINGS, RABBITMQ_DEAD_QUEUES={'legacy': LEGACY_DEAD})
        project.settings['INSTALLED_APPS'] += [
            *(f'django.contrib.{app}' for app in CONTRIB),
            'django_rmq.outbox',
            'django_rmq.dashboard',
            *apps,
        ]
        project.settings['DATABASES']['default']['ATOMIC_REQUESTS'] = True
        project.write('wsgi.py', WSGI)
        project.write('gunicorn.conf.py', GUNICORN)
        project.write('urls.py', URLS)
        project.write('shop/messaging.py', MESSAGING)
        self.sessions = dict(re.findall(r'^session (\w+) (\w+)$', self.run(PREPARE), re.MULTILINE))
        self.serve()
        self.root = f'http://127.0.0.1:{port}'
        self.overview = f'{self.root}/admin/django_rmq_dashboard/queue/'

    def serve(self):
        address = f'127.0.0.1:{self._port}'
        self.server = self.project.python('-m', 'gunicorn', '--bind', address, 'wsgi')
        wait_until_serving(self.server, self._port)

    def run(self, source):
        script = self.project.script(source)
        assert script.wait() == 0, script.output
        return script.stdout

    def dead(self, path='', queue=DEAD, using='default', **query):
        return f'{self.overview}dead/{path}?{urlencode({"using": using, "queue": queue, **query})}'

    def sql(self, statement):
        file = self.project.settings['DATABASES']['default']['NAME']
        with contextlib.closing(sqlite3.connect(file)) as database, database:
            return database.execute(statement).fetchall()

    def log(self):
        return self.sql(
            'SELECT username, action_flag, change_message FROM django_admin_log '
            'JOIN auth_user ON auth_user.id = user_id'
        )


@contextlib.contextmanager
def open_site(broker, folder, apps=(), database=None):
    """In a virtual host of its own."""
    host = Names()('dashboard')
    broker.management.put('vhosts', host)
    everything = dict.fromkeys(['configure', 'write', 'read'], '.*')
    broker.management.put('permissions', host, 'guest', body=everything)
    try:
        with DeadPort() as reserved, Proxy(broker.port) as proxy, Project(folder) as project:
            if database is not None:
                use_database(project, database)
            site = Site(project, proxy, host, reserved.port, apps)
            site.broker, site.virtual_host = broker, host
            yield site
    finally:
        broker.management.delete('vhosts', host)


def use_database(project, settings):
    project.settings['DATABASES'] = {'default': dict(settings)}
    if 'mysql' in settings['ENGINE']:
        project.write('shop/__init__.py', 'import pymysql\npymysql.install_as_MySQLdb()\n')


@contextlib.contextmanager
def open_channel(site):
    """A witness in the site's virtual host, whose queues start empty."""
    broker = site.broker
    parameters = pika.ConnectionParameters(broker.host, broker.port, site.virtual_host, heartbeat=0)
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(MAIL_DEAD, durable=True)
        for queue in QUEUES:
            channel.queue_purge(queue)
        yield channel


def wait_until_serving(server, port):
    def is_listening():
        assert server.returncode is None, server.output
        with socket.socket() as probe:
            return probe.connect_ex(('127.0.0.1', port)) == 0

    wait_until(is_listening, 'the site is up')


def park(channel, *ids, error='ValueError', origin='orders', headers=None):
    """Writes what the engine writes, which is quicker than a worker. The body is the id."""
    stored = {
        'x-rmq-queue': origin,
        'x-rmq-exchange': '',
        'x-rmq-routing-key': origin,
        'x-rmq-attempts': 3,
        'x-rmq-error-type': error,
        'x-rmq-error-message': 'no good',
        **(headers or {}),
    }
    for each in ids:
        publish(channel, DEAD, each, message_id=each, headers=stored)


def park_many(channel, count, queue=DEAD):
    """Quickly. Their ids are numbers, and their bodies are such as `{"order": "N-7."}`."""
    before = depth(channel, queue)
    with channel.connection.channel() as unconfirmed:
        for number in range(count):
            error = 'KeyError' if number % 6 == 0 else 'ValueError'
            headers = {'x-rmq-queue': 'orders', 'x-rmq-error-type': error}
            properties = pika.BasicProperties(message_id=str(number), headers=headers)
            unconfirmed.basic_publish('', queue, f'{{"order": "N-{number}."}}', properties)
        # A close can drop what the broker's channel has yet to pass to a quorum queue.
        wait_until(lambda: depth(channel, queue) == before + count)


def bodies(channel, queue):
    return sorted(each.body.decode() for each in drain(channel, queue))
