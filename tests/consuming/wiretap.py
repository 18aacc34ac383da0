import contextlib
import socket
import threading

from tests.support.testkit import HOST, Endpoint


class Wiretap(Endpoint, contextlib.ExitStack):
    """Passes one connection on to a loopback port. `sent` is what its client has written."""

    def __init__(self, target_port):
        super().__init__()
        self.sent = bytearray()
        self._listener = self.enter_context(socket.create_server((HOST, 0)))
        self._server = self.enter_context(socket.create_connection((HOST, target_port)))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with contextlib.suppress(OSError), self._listener.accept()[0] as client:
            back = (self._server, client, bytearray())
            threading.Thread(target=_pump, args=back, daemon=True).start()
            _pump(client, self._server, self.sent)


def _pump(source, target, copy):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            copy += data
            target.sendall(data)
