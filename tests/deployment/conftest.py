import pytest

from tests.deployment.servers import Certificates, Sentinel


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def new_sentinel(no_leaks):
    sentinels = []
    yield lambda **options: sentinels.append(Sentinel(**options)) or sentinels[-1]
    for sentinel in sentinels:
        sentinel.close()
