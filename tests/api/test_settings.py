import dataclasses
from pathlib import Path

import pytest
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.test import override_settings

from django_rmq.connections import get_connection_manager
from django_rmq.dto.rabbitmq_config import NodeConfig, RabbitMQConfig, TlsConfig


@pytest.fixture
def read(configure):
    def read(**alias):
        configure(alias)
        return get_connection_manager().config

    return read


def test_defaults(read):
    assert read(HOST='mq') == RabbitMQConfig(
        nodes=(NodeConfig(host='mq', port=5672),),
        virtual_host='/',
        user='guest',
        password='guest',
        heartbeat=60,
        blocked_connection_timeout=300,
        reconnect_initial_backoff=1.0,
        reconnect_max_backoff=30.0,
        shuffle_nodes=False,
        tls=None,
        connect_timeout=10,
        publish_timeout=30,
    )


def test_configs_are_frozen_and_hide_the_password(read):
    config = read(HOST='mq', PASSWORD='hunter2')
    assert 'hunter2' not in repr(config)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.user = 'other'
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.nodes[0].port = 1


@pytest.mark.parametrize('typed', ['{}', ' {} ', '{}\r\n'])
def test_values_from_the_environment_equal_clean_ones(read, typed):
    clean = {
        'HOST': 'mq',
        'PORT': 5673,
        'HEARTBEAT': 0,
        'SHUFFLE_NODES': False,
        'TLS': True,
        'BLOCKED_CONNECTION_TIMEOUT': 7,
        'CONNECT_TIMEOUT': 1.5,
        'PUBLISH_TIMEOUT': 4,
        'RECONNECT_INITIAL_BACKOFF': 0.5,
        'RECONNECT_MAX_BACKOFF': 9,
    }
    config = read(**{key: typed.format(value) for key, value in clean.items()})
    assert config == read(**clean)
    assert (config.nodes[0].port, config.heartbeat, config.connect_timeout) == (5673, 0, 1.5)


@pytest.mark.parametrize('unset', [None, ''])
def test_an_unset_variable_counts_as_absent(read, unset):
    keys = dict.fromkeys(['PORT', 'URL', 'USER', 'VIRTUAL_HOST', 'TLS', 'HEARTBEAT'], unset)
    assert read(HOST='mq', **keys) == read(HOST='mq')


def test_a_password_keeps_its_spaces_but_not_its_line_ending(read):
    assert read(HOST='mq', PASSWORD=' a b \r\n').password == ' a b '


def test_nodes_keep_their_order(read):
    config = read(NODES=[{'HOST': 'b', 'PORT': '1'}, {'HOST': '[::1]'}], SHUFFLE_NODES='yes')
    assert config.nodes == (NodeConfig('b', 1), NodeConfig('::1', 5672))
    assert config.shuffle_nodes is True


def test_tls_changes_the_default_port(read):
    assert read(HOST='mq', TLS=True).nodes[0].port == 5671
    assert read(URL='amqps://mq').nodes[0].port == 5671


def test_a_tls_file_may_be_a_path(read, broker):
    config = read(HOST='mq', TLS={'CA_FILE': Path(broker.tls.ca), 'SERVER_NAME': 'other'})
    assert config.tls == TlsConfig(ca_file=broker.tls.ca, server_name='other')


def test_a_url_equals_its_keys(read):
    assert read(URL='amqp://al%40ice:p%23%2F@mq:5673/shop%2Feu?heartbeat=5') == read(
        HOST='mq', PORT=5673, USER='al@ice', PASSWORD='p#/', VIRTUAL_HOST='shop/eu', HEARTBEAT=5
    )


def test_a_urls_timeout_is_in_milliseconds(read):
    assert read(URL='amqp://mq?connection_timeout=2500').connect_timeout == 2.5


def test_a_key_wins_over_the_url(read):
    config = read(URL='amqp://me:old@mq?heartbeat=5', PASSWORD='new', HEARTBEAT=7)
    assert (config.user, config.password, config.heartbeat) == ('me', 'new', 7)


@pytest.mark.parametrize('url', ['amqp://mq', 'amqp://mq/', 'amqp://mq/%2F', ' amqp://mq\r\n'])
def test_a_url_without_a_virtual_host_means_the_default(read, url):
    assert read(URL=url) == read(HOST='mq')


@pytest.mark.parametrize('urls', [['amqp://a', 'amqp://b:1'], 'amqp://a, amqp://b:1'])
def test_several_urls_are_a_cluster(read, urls):
    assert read(URL=urls).nodes == (NodeConfig('a', 5672), NodeConfig('b', 1))


@pytest.mark.parametrize(
    ('alias', 'cause'),
    [
        ({}, 'give one of HOST, NODES and URL'),
        ({'HOTS': 'mq'}, "Did you mean 'HOST'"),
        ({'HOST': 'mq', 'NODES': [{'HOST': 'a'}]}, 'not both HOST and NODES'),
        ({'HOST': 'mq', 'URL': 'amqp://mq'}, 'not both HOST and URL'),
        ({'NODES': []}, 'NODES must be a non-empty list'),
        ({'NODES': ['a:1']}, r"\['NODES'\]\[0\] must be a dict"),
        ({'NODES': [{'PORT': 1}]}, 'HOST is missing'),
        ({'NODES': [{'HOST': 'a'}], 'PORT': 1}, 'PORT goes with HOST'),
        ({'HOST': 'mq:5672'}, 'A port goes in PORT'),
        ({'HOST': 'amqp://me:hunter2@mq'}, 'address in URL'),
        ({'HOST': 'mq', 'PORT': 'amqp://me:hunter2@mq'}, 'PORT must be a whole number'),
        ({'HOST': 'mq', 'PORT': 65536}, 'PORT must be'),
        ({'HOST': 'mq', 'HEARTBEAT': -1}, 'HEARTBEAT must be'),
        ({'HOST': 'mq', 'PUBLISH_TIMEOUT': 'nan'}, 'PUBLISH_TIMEOUT must be'),
        ({'HOST': 'mq', 'CONNECT_TIMEOUT': 0}, 'CONNECT_TIMEOUT must be'),
        ({'HOST': 'mq', 'AUTH': 'hunter2'}, "AUTH must be 'plain' or 'external'"),
        ({'HOST': 'mq', 'AUTH': 'external'}, 'needs TLS with a client certificate'),
        ({'HOST': 'mq', 'TLS': 'maybe'}, 'TLS must be True or False'),
        ({'HOST': 'mq', 'TLS': {'KEY_FILE': 'key.pem'}}, 'KEY_FILE needs CERT_FILE'),
        ({'HOST': 'mq', 'VIRTUAL_HOST': 'v' * 256}, '255'),
        ({'URL': 'http://me:hunter2@mq'}, 'URL is wrong'),
        ({'URL': 'amqp://me:hunter2#x@mq'}, 'URL is wrong'),
        ({'URL': 'amqp://mq', 'TLS': True}, 'TLS and URL disagree'),
        ({'URL': ['amqp://a/one', 'amqp://b/two']}, 'differ only in their host and port'),
    ],
)
def test_a_wrong_alias_names_the_cause(read, alias, cause):
    with pytest.raises(ImproperlyConfigured, match=cause) as raised:
        read(**alias)
    assert "RABBITMQ_CONNECTIONS['default']" in str(raised.value)
    assert 'hunter2' not in str(raised.value)


@pytest.mark.parametrize('value', [{}, None, 'amqp://mq', {'HOST': 'mq'}, 'missing'])
def test_the_setting_must_hold_aliases(value):
    with override_settings(RABBITMQ_CONNECTIONS=value):
        if value == 'missing':
            del settings.RABBITMQ_CONNECTIONS
        with pytest.raises(ImproperlyConfigured, match='non-empty dict of aliases'):
            apps.get_app_config('django_rmq').ready()
