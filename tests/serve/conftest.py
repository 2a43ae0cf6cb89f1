import pytest

from tests.serve.running import InThread


@pytest.fixture
def start():
    servers = []

    def start(**options):
        servers.append(InThread(**options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="module")
def module_server():
    server = InThread(threads=4)
    yield server
    server.stop()


@pytest.fixture
def server(module_server):
    """One server for a whole file, with its service as new."""
    service = module_server.service
    answer = service.answer
    yield module_server
    service.answer = answer
    service.release.clear()
    for record in (service.asked, service.prepared, service.cancelled):
        record.clear()
