import pytest

from tests.faults.proxy import Proxy


@pytest.fixture
def durable_fleet(new_fleet):
    """A fleet on a Redis of its own, which keeps what it has acknowledged when it is killed."""
    return new_fleet(appendonly="yes", appendfsync="always")


@pytest.fixture
def proxy(shared_server):
    proxy = Proxy(shared_server.socket)
    yield proxy
    proxy.close()


@pytest.fixture
def proxied_fleet(proxy, shared_server, new_fleet):
    return new_fleet(shared_server, proxy.url)
