import pytest


@pytest.mark.parametrize('separator', [',', '; ', None])
def test_several_urls_are_a_cluster(rmq, broker, proxy, dead_port, queue, separator):
    def option(*urls):
        return [f'--url={each}' for each in ([separator.join(urls)] if separator else urls)]

    assert rmq('check', *option(broker.url, proxy.url)).out.count('OK: ') == 2
    rmq('publish', *option(dead_port.url, broker.url), queue, 'body')


def test_a_login_by_certificate_from_the_url_and_the_options(rmq, broker):
    tls = broker.tls
    url = f'amqp://me:wrong@localhost:{tls.port}?ssl=1&auth_mechanism=external&cacertfile={tls.ca}'
    assert 'client certificate' in rmq('check', '--url', url, status=2).err
    rmq('check', '--url', url, '--cert-file', tls.client_cert, '--key-file', tls.client_key)


def test_a_parameter_is_named_in_a_warning_or_an_error(rmq, broker):
    assert '"locale" is ignored' in rmq('check', '--url', f'{broker.url}?locale=en').err
    assert '"heartbeat"' in rmq('check', '--url', f'{broker.url}?heartbeat=None', status=2).err
