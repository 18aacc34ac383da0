import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from django_rmq import Producer
from django_rmq.connections import get_connection_manager
from django_rmq.dto.rabbitmq_config import NodeConfig, TlsConfig
from tests.support import wait_until


@pytest.fixture
def read(configure):
    def read(url, **keys):
        configure({'URL': url, **keys})
        return get_connection_manager().config

    return read


def test_the_broker_sees_what_the_parameters_ask_for(read, broker, name, queue):
    tls, label = broker.tls, name()
    read(
        f'pyamqp://127.0.0.1:{tls.port}//?ssl=1&cacertfile={tls.ca}&certfile={tls.client_cert}'
        f'&keyfile={tls.client_key}&server_name_indication=localhost&auth_mechanism=external'
        '&channel_max=17&heartbeat=33',
        CONNECTION_NAME=label,
    )
    assert checks.run_checks(tags=['rabbitmq']) == []
    Producer(queue=queue).publish('body')
    wait_until(lambda: broker.management.connections(label))
    (seen,) = broker.management.connections(label)
    keys = ['ssl', 'auth_mechanism', 'channel_max', 'timeout']
    assert [seen[key] for key in keys] == [True, 'EXTERNAL', 17, 33]


@pytest.mark.parametrize(
    'query', ['ssl=1', 'SSL=True', 'a=b;ssl=on', 'a=b?ssl=1', 'a=b&amp;ssl=1', 'ssl=1&ssl=1']
)
def test_ssl_is_amqps(read, query):
    assert read(f'amqp://mq/?{query}') == read('amqps://mq')


@pytest.mark.parametrize(
    'urls',
    [
        '\ufeffamqp://me:a,b@a;amqp://me:a,b@b:1;\r\n',
        'pyamqp://me:a,b@a//\nAMQP://me:a,b@b:1',
        ['amqp://me:a,b@a?ssl=0', 'amqp://me:a,b@b:1?channel_max=0'],
    ],
)
def test_ways_to_write_a_cluster(read, urls):
    config = read(urls)
    assert config.nodes == (NodeConfig('a', 5672), NodeConfig('b', 1))
    assert (config.password, config.virtual_host, config.tls) == ('a,b', '/', None)


def test_the_tls_dict_adds_to_the_url_and_wins(read):
    config = read('amqps://mq?cacertfile=a&certfile=b%20c', TLS={'CA_FILE': 'd', 'KEY_FILE': 'e'})
    assert config.tls == TlsConfig('d', 'b c', 'e')
    assert read('amqps://mq?cacertfile=a', TLS=True).tls == TlsConfig('a')


@pytest.mark.parametrize(
    'parameter',
    [
        'frame_max=8192',
        'connection_attempts=hunter2',
        'ssl=0',
        'ssl_options=None',
        'verify=verify_none',
        'verify=verify_peer',
        'server_name_indication=disable',
        'auth_mechanism=amqplain',
    ],
)
def test_a_parameter_without_effect_is_named_by_a_check(read, parameter):
    assert read('amqps://mq') == read(f'amqps://mq?{parameter}')
    (problem,) = checks.run_checks(tags=['rabbitmq'])
    assert problem.id == 'django_rmq.W001'
    assert repr(parameter.partition('=')[0]) in problem.msg
    assert 'hunter2' not in str(problem)


@pytest.mark.parametrize(
    ('url', 'cause'),
    [
        ('amqp://mq?heartbeat=None', '"heartbeat" must be a whole number'),
        ('amqp://mq?channel_max=65536', '"channel_max" must be'),
        ('amqp://mq?connection_timeout=1.5', '"connection_timeout" must be'),
        ('amqp://mq?ssl=hunter2', '"ssl" must be 1 or 0'),
        ('amqp://mq?ssl', '"ssl" must be 1 or 0'),
        ('amqp://mq?ssl=0&ssl=1', '"ssl" is given twice'),
        ('amqp://mq/shop&ssl=1', '"ssl" must follow a'),
        ('amqp://mq/shop;ssl=1', '"ssl" must follow a'),
        ('amqp://mq?cacertfile=ca.pem', '"cacertfile" needs TLS'),
        ('amqp://mq?verify=verify_peer', '"verify" needs TLS'),
        ('amqp://mq?login_method=EXTERNAL', '"login_method" needs TLS'),
        ('amqp://mq?tls=true', '"tls" asks for security'),
        ('amqp://mq?ssl_options=%7B%7D', '"ssl_options" asks for security'),
        ('amqps://mq?ssl_ca_certs=ca.pem', '"ssl_ca_certs" asks for security'),
        ('amqps://mq?cafile=ca.pem', '"cafile" asks for security'),
        ('amqps://mq?password=hunter2', '"password" asks for security'),
        ('amqps://mq?cacertfile=', '"cacertfile" is empty'),
        ('amqps://mq?auth_mechanism=hunter2', 'plain or external'),
        ('amqps://mq?auth_mechanism=external', 'needs TLS with a client certificate'),
        ('amqp://a,amqp://b?ssl=1', 'differ only'),
        ('amqp://me:hunter2@a:1,b:2', 'give each a whole URL'),
        ('amqp://a/shop,redis://b', 'scheme: redis'),
        ('amqp://mq/\udcff', 'not UTF-8'),
    ],
)
def test_a_wrong_url_names_the_cause(read, url, cause):
    with pytest.raises(ImproperlyConfigured, match=cause) as raised:
        read(url)
    assert 'hunter2' not in str(raised.value)
