"""The outbox and the inbox under django-tenants, and with Django's connection pool."""

import uuid

import pytest

from tests.operations.scraping import Probes
from tests.support import drain, wait_until

from .tables import APPS, bodies

MESSAGING = """
from django_rmq import Consumer
from django_rmq.outbox import OutboxProducer
from django_rmq.registries.registry import get_consumers_registry

orders, bills = OutboxProducer(queue={orders!r}), OutboxProducer(queue={bills!r})
billing = Consumer({orders!r}, deduplicate=True, ack_on_return=True, concurrency=3)
get_consumers_registry().register(billing)
"""
TENANT_MODELS = """
from django_tenants.models import DomainMixin, TenantMixin


class Tenant(TenantMixin):
    pass


class Domain(DomainMixin):
    pass
"""
IN_A_TENANT = """
from django_tenants.utils import schema_context


@billing
def bill(ch, method, props, body):
    with schema_context('first'):
        bills.publish(body)
"""
PUBLISH = """
from django.db import transaction
from pika import BasicProperties

from shop.messaging import orders

{enter}
for body in ['a', 'b', 'a', 'c']:
    with transaction.atomic():
        orders.publish(body, properties=BasicProperties(message_id=body), ordering_key=1)
        transaction.set_rollback(body == 'b')
"""
ENTER_TENANT = """
from django.db import connection
from shop.models import Tenant

connection.set_tenant(Tenant.objects.create(schema_name='first'))
"""


@pytest.fixture
def own_database(postgres):
    database = f'hosting_{uuid.uuid4().hex}'
    postgres.sql(f'CREATE DATABASE {database}')
    return postgres.settings(NAME=database)


@pytest.fixture
def queues(witness, name):
    return {
        each: witness.queue_declare(name(), durable=True).method.queue
        for each in ('orders', 'bills')
    }


@pytest.fixture
def tenants(project, own_database, queues):
    shared = ['django_tenants', 'django.contrib.contenttypes', *APPS, 'shop']
    project.settings.update(
        DATABASES={'default': {**own_database, 'ENGINE': 'django_tenants.postgresql_backend'}},
        DATABASE_ROUTERS=['django_tenants.routers.TenantSyncRouter'],
        INSTALLED_APPS=shared,
        SHARED_APPS=shared,
        TENANT_APPS=['django.contrib.contenttypes'],
        TENANT_MODEL='shop.Tenant',
        TENANT_DOMAIN_MODEL='shop.Domain',
    )
    project.write('shop/models.py', TENANT_MODELS)
    project.write('shop/messaging.py', MESSAGING.format(**queues) + IN_A_TENANT)
    project.manage('makemigrations', 'shop')
    return project


def succeed(process):
    assert process.wait() == 0, process.output


def assert_each_is_billed_once(project, witness, queues, enter=''):
    succeed(project.script(PUBLISH.format(enter=enter)))
    relay = project.start('relay_outbox', '--listen', '127.0.0.1:0')
    worker = project.start('start_consumers')
    billed = drain(witness, queues['bills'], 2)
    Probes(relay).wait_until_ready()
    wait_until(lambda: not witness.queue_declare(queues['orders'], True).method.message_count)
    assert worker.stop() == relay.stop() == 0
    project.manage('relay_outbox', '--once')
    assert sorted(bodies(billed + drain(witness, queues['bills']))) == [b'a', b'c']
    assert 'ERROR' not in worker.stderr + relay.stderr


def test_a_publish_inside_a_tenant_is_relayed(tenants, witness, queues):
    tenants.manage('migrate_schemas', '--shared')
    assert_each_is_billed_once(tenants, witness, queues, ENTER_TENANT)


def test_a_check_names_the_apps_that_each_tenant_has(tenants, witness, queues):
    tenants.settings['TENANT_APPS'] += APPS[1:]
    for command in ('check', 'relay_outbox'):
        output = tenants.manage(command, status=1).output
        assert (output.count('django_rmq.E003'), 'SHARED_APPS alone' in output) == (2, True)

    # The way out that it names.
    tenants.settings['SILENCED_SYSTEM_CHECKS'] = ['django_rmq.E003']
    tenants.manage('migrate_schemas', '--shared')
    succeed(tenants.script(PUBLISH.format(enter=ENTER_TENANT)))
    tenants.settings.update(TENANT_APPS=['django.contrib.contenttypes'], SILENCED_SYSTEM_CHECKS=[])
    tenants.manage('tenant_command', 'relay_outbox', '--once', '--schema', 'first')
    assert bodies(drain(witness, queues['orders'])) == [b'a', b'a', b'c']


def test_a_pool_of_one_connection_is_enough(project, own_database, witness, queues):
    pool = {'min_size': 1, 'max_size': 1, 'timeout': 20}
    project.settings.update(
        DATABASES={'default': {**own_database, 'OPTIONS': {'pool': pool}}},
        INSTALLED_APPS=[*APPS, 'shop'],
    )
    handler = 'billing(lambda ch, method, props, body: bills.publish(body))\n'
    project.write('shop/messaging.py', MESSAGING.format(**queues) + handler)
    project.manage('migrate')
    assert_each_is_billed_once(project, witness, queues)
