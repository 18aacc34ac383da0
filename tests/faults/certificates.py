"""Certificates as tutorials make them, and a TLS port that shows one in front of the broker."""

import contextlib
import functools
import select
import socket
import socketserver
import ssl
import subprocess
import threading

from tests.support import ROOT
from tests.support.testkit import HOST

P256 = '-newkey ec -pkeyopt ec_paramgen_curve:P-256'


@functools.cache
def _program():
    return subprocess.check_output([ROOT / 'scripts/service', 'openssl'], text=True).strip()


class OpenSsl:
    """Each certificate is NAME.pem, beside NAME.key."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, line):
        command = [_program(), *line.split()]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def self_sign(self, name, subject, *extensions, key=P256):
        added = ' '.join(f'-addext {each}' for each in extensions)
        self(f'req -x509 {key} -nodes -subj /CN={subject} {added} {self._outputs(name, "pem")}')

    def issue(self, name, subject, *extensions, by='ca', key=P256, options=''):
        """With no extensions, OpenSSL up to 3.1 makes one of version 1."""
        self(f'req -new {key} -nodes -subj /CN={subject} {self._outputs(name, "csr")}')
        if extensions:
            (self.folder / 'extensions').write_text('\n'.join(extensions))
            options += ' -extfile extensions'
        self(f'x509 -req -in {name}.csr -CA {by}.pem -CAkey {by}.key -out {name}.pem {options}')

    def _outputs(self, name, kind):
        return f'-keyout {name}.key -out {name}.{kind}'


@contextlib.contextmanager
def tls_port(broker, certificate, key, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.maximum_version = version
    context.set_ciphers('DEFAULT:@SECLEVEL=0')
    context.load_cert_chain(certificate, key)

    def relay(accepted, *_):
        with (
            contextlib.suppress(OSError),
            context.wrap_socket(accepted, server_side=True) as client,
            socket.create_connection((HOST, broker.port)) as upstream,
        ):
            other = {client: upstream, upstream: client}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                other[source].sendall(data)

    with socketserver.ThreadingTCPServer((HOST, 0), relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
