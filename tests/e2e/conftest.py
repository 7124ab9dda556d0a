"""Fixtures for every end-to-end test. docs/internals/development.md describes them."""

from contextlib import ExitStack

import pytest
from hypothesis import settings

from harness import Repository, Server
from harness.certificates import Certificates
from harness.paths import SHARED_MODELS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

CONCURRENT_LOOP_COUNT = 4
LOG_TAIL_CHARACTERS = 8000
SERVERS = pytest.StashKey[list[Server]]()


def _starter(node, tests):
    """Yields a function that starts servers, and stops them all when `node` ends."""
    concurrent = any(test.get_closest_marker("concurrency") for test in tests)
    with ExitStack() as stack:

        def start(*arguments, **options):
            if concurrent:
                options.setdefault("loop_count", CONCURRENT_LOOP_COUNT)
            server = stack.enter_context(Server(*arguments, **options))
            node.stash.setdefault(SERVERS, []).append(server)
            return server

        yield start


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def serve(request):
    """serve(PATH..., FLAG...) starts a server that lasts for this test."""
    yield from _starter(request.node, [request.node])


@pytest.fixture(scope="module")
def module_serve(request):
    """The same for a whole module. One `concurrency` test in it gives the server four loops."""
    tests = [test for test in request.session.items if test.path == request.path]
    yield from _starter(request.node, tests)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "models")


@pytest.fixture(scope="module")
def module_repository(tmp_path_factory):
    return Repository(tmp_path_factory.mktemp("models"))


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    """Runs a test once for each protocol; pass it to `server.client`."""
    return request.param


@pytest.fixture(scope="session")
def shared_models():
    if not SHARED_MODELS.is_dir():
        pytest.skip("../shared/models, which holds models that others made, is absent")
    return SHARED_MODELS


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of each server's log under a failure."""
    report = yield
    if report.failed:
        for node in item.listchain():
            for server in node.stash.get(SERVERS, []):
                report.sections.append(("server log", server.log[-LOG_TAIL_CHARACTERS:]))
    return report
