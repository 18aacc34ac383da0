import base64
import contextlib
import http.client
import json
from urllib.parse import quote

from .strict import OPERATOR
from .testkit import HOST, ServiceError
from .waiting import wait_until

HEADERS = {
    'Authorization': 'Basic ' + base64.b64encode(f'{OPERATOR}:{OPERATOR}'.encode()).decode(),
    'Content-Type': 'application/json',
}


class InternalServerError(ServiceError):
    pass


class Management:
    """RabbitMQ's HTTP API. Its counts and its list of connections lag by up to a few seconds.

    A path is given in parts, which are quoted here: `get('queues', '/', name)`.
    """

    def __init__(self, port):
        self.port = port
        self.url = f'http://{HOST}:{port}'

    def get(self, *path):
        """None if there is no such thing."""
        return self._request('GET', path)

    def put(self, *path, body=None):
        return self._request('PUT', path, body or {})

    def post(self, *path, body=None):
        return self._request('POST', path, body or {})

    def delete(self, *path):
        return self._request('DELETE', path)

    def queue(self, name):
        return self.get('queues', '/', name)

    def exchange(self, name):
        return self.get('exchanges', '/', name)

    def bindings(self, queue):
        """Pairs of exchange and routing key, without the default exchange's."""
        bindings = self.get('queues', '/', queue, 'bindings')
        return {(each['source'], each['routing_key']) for each in bindings if each['source']}

    def connections(self, name_part=''):
        return [
            each
            for each in self.get('connections')
            if name_part in each.get('client_properties', {}).get('connection_name', '')
        ]

    def names(self, kind, name_part):
        """Pairs of virtual host and name, for the kind 'queues' or 'exchanges'."""
        found = None

        def is_listed():
            nonlocal found
            # RabbitMQ 3.10 can't list the queues while anyone is declaring a stream.
            with contextlib.suppress(InternalServerError):
                found = self._request('GET', [kind], query='?disable_stats=true&columns=vhost,name')
            return found is not None

        wait_until(is_listed, f'the management API lists the {kind} without a 500')
        return [(each['vhost'], each['name']) for each in found if name_part in each['name']]

    def _request(self, method, path, body=None, query=''):
        target = '/api/' + '/'.join(quote(part, safe='') for part in path) + query
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as api:
            api.request(method, target, None if body is None else json.dumps(body), HEADERS)
            response = api.getresponse()
            content = response.read()
        if response.status == 404 and method in ('GET', 'DELETE'):
            return None
        if response.status >= 400:
            kind = InternalServerError if response.status == 500 else ServiceError
            raise kind(f'{method} {target}: {response.status} {content!r}')
        return json.loads(content) if content else None
