import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from django_rmq import Consumer, QueueConfig, QueueType, Retry
from django_rmq.registries.registry import get_consumers_registry


def problems():
    return checks.run_checks(tags=['rabbitmq'])


def test_clean_settings_pass_without_a_connection(configure, proxy):
    configure(proxy)
    assert problems() == []
    assert proxy.counters().accepted == 0


@pytest.mark.parametrize(
    ('alias', 'nearest'),
    [
        ({'HOST': 'mq', 'HEARTBEET': 5}, 'HEARTBEAT'),
        ({'HOST': 'mq', 'password': 'hunter2'}, 'PASSWORD'),
        ({'HOST': 'mq', 'USERNAME': 'me'}, 'USER'),
        ({'HOST': 'mq', 'VHOST': 'shop'}, 'VIRTUAL_HOST'),
        ({'NODES': [{'HOST': 'mq', 'PROT': 1}]}, 'PORT'),
        ({'HOST': 'mq', 'TLS': {'CAFILE': 'ca.pem'}}, 'CA_FILE'),
    ],
)
def test_an_unknown_key_is_a_warning_with_the_nearest(configure, alias, nearest):
    configure(alias)
    (problem,) = problems()
    assert (problem.id, problem.level) == ('django_rmq.W001', checks.WARNING)
    assert problem.hint == f'Did you mean {nearest!r}?'
    assert 'hunter2' not in str(problem)


@pytest.mark.parametrize(
    'keys',
    [
        *({key: True} for key in ['SSL', 'USE_SSL', 'USE_TLS', 'tls', 'TSL', 'SECURE']),
        *({key: 'hunter2'} for key in ['CA_FILE', 'certfile']),
        {'ssl_options': {'password': 'hunter2'}},
        {'OPTIONS': {'ssl': 'true'}},
        {'SCHEME': 'amqps'},
        {'BROKER_URL': 'amqps://me:hunter2@mq'},
        {'LOGIN_METHOD': 'EXTERNAL'},
        {'TLS': {'SSL_VERSION': 'TLSv1_3'}},
        {'HOST': None, 'NODES': [{'HOST': 'mq', 'TLS': True}]},
    ],
    ids=str,
)
def test_an_unknown_key_that_asks_for_security_stops_the_start(configure, keys):
    with pytest.raises(ImproperlyConfigured, match=r"asks for security.*'TLS': True") as raised:
        configure({'HOST': 'mq', **keys})
    assert 'hunter2' not in str(raised.value)


@pytest.mark.parametrize('off', [False, None, 0, '', 'false', 'Off\r\n'])
def test_security_that_is_turned_off_is_only_a_warning(configure, off):
    configure({'HOST': 'mq', 'SSL': off, 'OPTIONS': {'ssl': off}})
    assert [problem.id for problem in problems()] == ['django_rmq.W001'] * 2


def test_django_rmq_installed_beside_is_an_error(tmp_path, monkeypatch):
    metadata = tmp_path / 'django_rmq-1.0.5.dist-info' / 'METADATA'
    metadata.parent.mkdir()
    metadata.write_text('Metadata-Version: 2.1\nName: django-rmq\nVersion: 1.0.5\n')
    monkeypatch.syspath_prepend(tmp_path)
    (problem,) = problems()
    assert (problem.id, problem.level) == ('django_rmq.E002', checks.ERROR)
    assert 'django-rmq 1.0.5' in problem.msg


def test_a_consumer_that_would_drop_failures_is_a_warning():
    for consumer in [
        Consumer('unguarded'),
        Consumer('retried', retry=Retry([1])),
        Consumer(QueueConfig('guarded', dead_letter_exchange='')),
        Consumer(QueueConfig('stream', queue_type=QueueType.STREAM)),
    ]:
        get_consumers_registry().register(consumer)
    (problem,) = problems()
    assert problem.id == 'django_rmq.W002'
    assert "'unguarded'" in problem.msg
