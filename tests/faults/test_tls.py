import shutil
from pathlib import Path

import pytest
from pika.exceptions import AMQPConnectionError

from django_rmq import Consumer, Producer
from tests.api.helpers import bodies, record, wait_for_consumers
from tests.support import Proxy, wait_until

from .helpers import failure_of, wait_for_record


@pytest.fixture
def tls(broker):
    return broker.tls


def secure(port, **keys):
    return {'HOST': '127.0.0.1', 'PORT': port, 'TLS': {'SERVER_NAME': 'localhost', **keys}}


def refused(match):
    error = failure_of(
        Producer().publish, 'body', 'key', kind=AMQPConnectionError, match=match, seconds=(0, 20)
    )
    assert error.maybe_delivered is False
    return error


def test_large_and_many_messages_cross_a_cut_link(configure, consuming, tls, queue):
    sent = [bytes([number]) * size for number, size in enumerate([0, 1, 16_384, 3 << 20] * 2)]
    with Proxy(tls.port) as proxy:
        configure(secure(proxy.port, CA_FILE=tls.ca), RECONNECT_INITIAL_BACKOFF=0.05)
        producer, consumer = Producer(queue=queue), Consumer(queue, prefetch_count=4)
        proxy.cut_after('to_server', 1 << 20)
        producer.publish_many(sent)
        seen = record(consumer)
        proxy.cut_after('to_client', 1 << 20)
        with consuming(consumer):
            wait_until(lambda: {each.body for each in seen} == set(sent))
        assert proxy.counters().accepted == 4


@pytest.mark.parametrize(('roots', 'status'), [('ca', 0), ('wrong_ca', 1)])
def test_the_platforms_roots_are_the_default(project, tls, witness, queue, roots, status):
    project.configure({'URL': f'amqps://localhost:{tls.port}'})
    project.environment['SSL_CERT_FILE'] = getattr(tls, roots)
    script = project.script(f'import django_rmq; django_rmq.Producer().publish("a", {queue!r})')
    assert script.wait() == status, script.output
    assert bodies(witness, queue) == ([] if status else [b'a'])
    assert ('CA file' in script.stderr) == bool(status)


def test_a_platform_without_roots(configure, tls, tmp_path, monkeypatch):
    monkeypatch.setenv('SSL_CERT_FILE', str(tmp_path / 'missing'))
    monkeypatch.setenv('SSL_CERT_DIR', str(tmp_path))
    configure(secure(tls.port))
    refused("platform's root certificates.*ca-certificates")


def test_a_wrong_ca(configure, tls):
    configure(secure(tls.port, CA_FILE=tls.wrong_ca))
    refused('certificate.*CA file')


@pytest.mark.parametrize('expected', [None, 'other.test'])
def test_a_wrong_name(configure, tls, expected):
    configure(secure(tls.port, CA_FILE=tls.ca, SERVER_NAME=expected))
    refused(f'{expected or "127.0.0.1"}.*localhost.*server name')


@pytest.mark.parametrize('has_one', [False, True], ids=['missing', 'untrusted'])
def test_a_wrong_client_certificate(configure, tls, has_one):
    wrong = {'CERT_FILE': tls.wrong_client_cert, 'KEY_FILE': tls.wrong_client_key}
    configure(secure(tls.mutual_port, CA_FILE=tls.ca, **(wrong if has_one else {})))
    for _ in range(20):  # the broker's alert races with our next write
        refused('client certificate')


def test_a_key_of_another_certificate(configure, tls):
    files = {'CERT_FILE': tls.client_cert, 'KEY_FILE': tls.wrong_client_key}
    configure(secure(tls.mutual_port, CA_FILE=tls.ca, **files))
    refused("don't go together")


@pytest.mark.parametrize('key', ['CA_FILE', 'CERT_FILE', 'KEY_FILE'])
@pytest.mark.parametrize('content', [None, b'', b'\x30\x82\xff', b'-----BEGIN secret'], ids=repr)
def test_an_unreadable_file_is_named(configure, tls, tmp_path, key, content):
    file = tmp_path / 'given.pem'
    if content is not None:
        file.write_bytes(content)
    files = {'CA_FILE': tls.ca, 'CERT_FILE': tls.client_cert, 'KEY_FILE': tls.client_key}
    configure(secure(tls.mutual_port, **{**files, key: file}))
    assert 'secret' not in str(refused('given.pem')).replace(str(file), '')


def test_files_as_people_save_them(configure, tls, tmp_path, witness, queue):
    def saved(label, *sources):
        texts = ['\ufeff' + Path(each).read_text().replace('\n', ' \r\n  ') for each in sources]
        (tmp_path / label).write_bytes(b'friendlyName: Z\xfcrich\n\n'.join(map(str.encode, texts)))
        return tmp_path / label

    bundle, both = (
        saved('cas', tls.wrong_ca, tls.ca),
        saved('both', tls.client_key, tls.client_cert),
    )
    configure(secure(tls.mutual_port, CA_FILE=bundle, CERT_FILE=both))
    Producer(queue=queue).publish('body')
    assert bodies(witness, queue) == [b'body']


def test_a_renewed_file_needs_no_restart(
    configure, consuming, tls, tmp_path, witness, queue, caplog
):
    ca = shutil.copy(tls.wrong_ca, tmp_path / 'ca.pem')
    configure(secure(tls.port, CA_FILE=ca), RECONNECT_INITIAL_BACKOFF=0.05)
    consumer = Consumer(queue)
    record(consumer)
    consuming(consumer)
    wait_for_record(caplog, 'ERROR', 'certificate')
    shutil.copy(tls.ca, ca)
    wait_for_consumers(witness, queue)


def test_tls_to_a_plain_port(configure, broker, tls):
    configure(secure(broker.port, CA_FILE=tls.ca))
    refused("doesn't speak TLS")


def test_plain_to_a_tls_port(configure, broker, tls):
    configure(broker, PORT=tls.port)
    refused('turn TLS on')


def test_the_management_port(configure, broker, tls):
    # Its server waits five seconds for the end of a line, and then hangs up.
    configure(broker, PORT=broker.management.port, CONNECT_TIMEOUT=60)
    refused('management port')
    configure(secure(broker.management.port, CA_FILE=tls.ca))
    refused("doesn't speak TLS")
