"""pika is the yardstick: what it refuses we refuse, and what it accepts works or is explained."""

import contextlib
import os
import shutil
import socket
import ssl
import time

import pika
import pytest
from pika.exceptions import AMQPConnectionError, AMQPError, ProbableAuthenticationError

from django_rmq import Consumer, Producer, Retry
from tests.api.helpers import bodies, in_background, wait_for_consumers
from tests.support import drain, wait_until

from .certificates import P256, OpenSsl, tls_port

HOST = 'mq.shop.test'
NAMED = f'subjectAltName=DNS:{HOST}'
P384, P521 = (P256.replace('256', bits) for bits in ('384', '521'))


@pytest.fixture
def openssl(tmp_path):
    made = OpenSsl(tmp_path)
    made.self_sign('ca', 'authority')
    return made


def self_signed(subject, *extensions, **options):
    def make(openssl):
        openssl.self_sign('server', subject, *extensions, **options)
        return 'server.pem'

    return make


def issued(subject, *extensions, **options):
    def make(openssl):
        openssl.issue('server', subject, *extensions, **options)
        return 'ca.pem'

    return make


def expired(make):
    """For a certificate made with `-days 0`. OpenSSL 3.6 refuses fewer days."""

    def make_and_wait(openssl):
        trusted, made = make(openssl), time.time()
        wait_until(lambda: time.time() > made + 1)
        return trusted

    return make_and_wait


@expired
def self_signed_and_expired(openssl):
    openssl.issue('server', HOST)
    openssl('x509 -req -in server.csr -signkey server.key -days 0 -out server.pem')
    return 'server.pem'


def self_signed_by_a_stranger(openssl):
    openssl.self_sign('server', HOST, NAMED)
    openssl.self_sign('trusted', HOST, NAMED)
    return 'trusted.pem'


def issued_by_a_namesake(openssl):
    openssl.self_sign('namesake', 'authority')
    openssl.issue('server', HOST, by='namesake')
    return 'ca.pem'


def issued_by_another_server(*extensions, whose='basicConstraints=CA:FALSE'):
    def make(openssl):
        openssl.issue('other', 'other.test', whose)
        openssl.issue('server', HOST, *extensions, by='other')
        return 'other.pem'

    return make


def outside_its_issuers_names(*extensions):
    def make(openssl):
        openssl.self_sign('ca', 'authority', 'nameConstraints=permitted;DNS:other.test')
        return issued(HOST, *extensions)(openssl)

    return make


def pika_connects(port, ca_file):
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags = ssl.VERIFY_DEFAULT  # Python 3.13 is stricter than those before it
    options = pika.SSLOptions(context, HOST)
    try:
        pika.BlockingConnection(
            pika.ConnectionParameters('127.0.0.1', port, ssl_options=options)
        ).close()
    except (OSError, AMQPError):
        return False
    return True


@pytest.fixture(params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=['1.2', '1.3'])
def serve(request, configure, broker, openssl, tmp_path):
    """Points the alias at a port with that certificate, and tells whether pika connects to it."""

    def serve(make):
        ca_file = tmp_path / make(openssl)
        files = tmp_path / 'server.pem', tmp_path / 'server.key'
        port = configure.enter_context(tls_port(broker, *files, request.param))
        configure(broker, PORT=port, TLS={'CA_FILE': ca_file, 'SERVER_NAME': HOST})
        return pika_connects(port, ca_file)

    return serve


def cases(**named):
    return [pytest.param(*case, id=label) for label, case in named.items()]


@pytest.mark.parametrize(
    'make',
    cases(
        self_signed=[self_signed('any', NAMED)],
        self_signed_common_name=[self_signed(HOST, key='-newkey rsa:2048')],
        version_1=[issued(HOST)],
        version_1_p384=[issued(HOST, key=P384)],
        common_name=[issued(HOST.upper(), 'extendedKeyUsage=serverAuth')],
        common_name_beside_an_address=[issued(HOST, 'subjectAltName=IP:127.0.0.1')],
        wildcard=[issued('*.shop.test')],
        ed25519=[issued('any', NAMED, key='-newkey ed25519')],
    ),
)
def test_a_server_certificate_that_connects(serve, witness, queue, make):
    assert serve(make)
    Producer(queue=queue).publish('body')
    assert bodies(witness, queue) == [b'body']


@pytest.mark.parametrize(
    ('make', 'cause', 'pika_accepts'),
    cases(
        self_signed_name=(self_signed(HOST, 'subjectAltName=DNS:b.test'), 'b.test', False),
        self_signed_common_name=(self_signed('b.test'), 'b.test.*server name', False),
        self_signed_expired=(self_signed_and_expired, 'expired', False),
        self_signed_client=(self_signed(HOST, 'extendedKeyUsage=clientAuth'), 'serverAuth', False),
        stranger=(self_signed_by_a_stranger, 'unknown issuer.*self-signed', False),
        version_1_name=(issued('b.test'), 'b.test', False),
        version_1_expired=(expired(issued(HOST, options='-days 0')), 'expired', False),
        version_1_namesake=(issued_by_a_namesake, 'CA file', False),
        version_1_no_authority=(issued_by_another_server(), 'CA file', False),
        no_authority=(issued_by_another_server(NAMED), 'CA file', False),
        unmarked_issuer=(issued_by_another_server(NAMED, whose=NAMED), 'CA file', False),
        version_1_constrained=(outside_its_issuers_names(), 'no name constraints', False),
        constrained=(outside_its_issuers_names('basicConstraints=CA:FALSE'), 'AltName', False),
        wide_wildcard=(issued('*.test'), 'subjectAltName', False),
        expired=(expired(issued(HOST, NAMED, options='-days 0')), 'expired', False),
        sha1=(issued(HOST, NAMED, options='-sha1'), 'SHA-256', False),
        critical=(issued(HOST, NAMED, '1.2.3=critical,ASN1:NULL'), r'd \(Unsupported', False),
        sha512=(issued(HOST, NAMED, options='-sha512'), 'ECDSA with SHA-512', True),
        authority=(issued(HOST, NAMED, 'basicConstraints=CA:TRUE'), 'CA:FALSE', True),
        p521=(issued(HOST, NAMED, key=P521), 'key is RSA.*P-384', True),
    ),
)
def test_a_server_certificate_that_is_refused(serve, make, cause, pika_accepts):
    assert serve(make) == pika_accepts
    with pytest.raises(AMQPConnectionError, match=cause):
        Producer().publish('body', 'key')


@pytest.mark.parametrize('extensions', [[], [NAMED]], ids=['version_1', 'version_3'])
def test_a_server_that_lacks_its_certificates_key(configure, openssl, tmp_path, extensions):
    def issue(name):
        """Each has the same length."""
        openssl.issue(name, HOST, *extensions, key=ed25519, options='-set_serial 1')
        return ssl.PEM_cert_to_DER_cert((tmp_path / f'{name}.pem').read_text())

    def greet(listener):
        # TLS 1.2 sends the certificate in the clear.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.load_cert_chain(tmp_path / 'own.pem', tmp_path / 'own.key')
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        with listener.accept()[0] as client:
            incoming.write(client.recv(1 << 16))
            with contextlib.suppress(ssl.SSLWantReadError):
                context.wrap_bio(incoming, outgoing, server_side=True).do_handshake()
            client.sendall(outgoing.read().replace(own, shown))
            client.recv(1 << 16)

    ed25519 = '-newkey ed25519'
    openssl.self_sign('ca', 'authority', key=ed25519)
    own, shown = issue('own'), issue('shown')
    with socket.create_server(('127.0.0.1', 0)) as listener:
        in_background(greet, listener)
        tls = {'CA_FILE': tmp_path / 'ca.pem', 'SERVER_NAME': HOST}
        configure({'HOST': '127.0.0.1', 'PORT': listener.getsockname()[1], 'TLS': tls})
        with pytest.raises(AMQPConnectionError, match="signature that can't be verified"):
            Producer().publish('body', 'key')


@pytest.fixture
def log_in(configure, broker, tmp_path):
    """Points the alias at the real node, with a client certificate that its authority signed."""
    shutil.copy(broker.tls.ca, tmp_path / 'ca.pem')
    shutil.copy(broker.tls.ca_key, tmp_path / 'ca.key')
    openssl = OpenSsl(tmp_path)

    def log_in(user, key=P256, convert='pkey'):
        openssl.issue('client', user, key=key)
        openssl(f'{convert} -in client.key -out saved.key')
        files = {'CERT_FILE': tmp_path / 'client.pem', 'KEY_FILE': tmp_path / 'saved.key'}
        tls = {'CA_FILE': broker.tls.ca, 'SERVER_NAME': 'localhost', **files}
        configure(broker, PORT=broker.tls.mutual_port, TLS=tls, AUTH='EXTERNAL', PASSWORD='wrong')

    return log_in


@pytest.fixture
def user(broker, name):
    """One with no password."""
    user = name('user')
    broker.management.put('users', user, body={'password_hash': '', 'tags': ''})
    everything = dict.fromkeys(['configure', 'write', 'read'], '.*')
    broker.management.put('permissions', '/', user, body=everything)
    yield user
    broker.management.delete('users', user)


@pytest.mark.parametrize(
    ('key', 'convert'),
    [(P256, 'ec'), (P384, 'pkey'), ('-newkey rsa:2048', 'pkey -traditional')],
    ids=['sec1', 'p384', 'pkcs1'],
)
def test_a_login_by_certificate(log_in, user, witness, queue, key, convert):
    log_in(user, key, convert)
    # The broker refuses any other user_id than the connection's.
    Producer(queue=queue).publish('body', properties=pika.BasicProperties(user_id=user))
    assert [each.properties.user_id for each in drain(witness, queue, 1)] == [user]


def test_a_message_with_a_user_id_is_parked_after_such_a_login(
    log_in, user, consuming, witness, guest, queue
):
    log_in(user)
    consumer = Consumer(queue, retry=Retry([]))
    consumer.handler(lambda *_: 1 / 0)
    consuming(consumer)
    wait_for_consumers(witness, queue)
    guest.basic_publish('', queue, b'body', pika.BasicProperties(user_id='guest'))
    (letter,) = drain(witness, f'{queue}.dead', 1)
    assert letter.properties.user_id is None
    assert letter.properties.headers['x-rmq-original'] == {'user_id': 'guest'}


def test_a_certificate_that_names_no_user(log_in):
    log_in('nobody')
    with pytest.raises(ProbableAuthenticationError, match='user that the client certificate'):
        Producer().publish('body', 'key')


@pytest.mark.parametrize(
    ('key', 'convert', 'cause'),
    [
        (P256, 'pkey -aes128 -passout pass:secret', 'has a passphrase'),
        (P256, 'ec -aes128 -passout pass:secret', 'has a passphrase'),
        (P256, 'pkey -outform DER', 'convert other formats'),
        (P521, 'pkey', 'unsupported kind.*P-384'),
    ],
)
def test_a_client_key_that_cannot_be_used(log_in, key, convert, cause):
    log_in('guest', key, convert)
    with pytest.raises(AMQPConnectionError, match=f'saved.key.*{cause}'):
        Producer().publish('body', 'key')


def test_a_file_that_blocks_holds_up_no_other_connection(configure, broker, tmp_path, queue):
    os.mkfifo(pipe := tmp_path / 'ca.pem')
    stuck = broker.settings(TLS={'CA_FILE': pipe}, CONNECT_TIMEOUT=0.2)
    configure(broker, stuck=stuck)
    try:
        with pytest.raises(AMQPConnectionError, match='TLS files were not read'):
            Producer(queue=queue, using='stuck').publish('body')
        Producer(queue=queue, using='default').publish('body')
    finally:
        os.close(os.open(pipe, os.O_RDWR))  # ends the read
