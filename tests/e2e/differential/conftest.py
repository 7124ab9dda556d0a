import pytest

from harness import Repository, Server, Triton

from .pair import Pair

FLAGS = ["--http-header-forward-pattern=^x-pass-", "--grpc-header-forward-pattern=^x-pass-"]


@pytest.fixture(scope="package")
def pair(request, tmp_path_factory):
    """Both servers, on the models of the modules that were selected."""
    repository = Repository(tmp_path_factory.mktemp("models"))
    for module in {test.module for test in request.session.items if "pair" in test.fixturenames}:
        module.add_models(repository)
    with Server(repository, *FLAGS) as thalassa, Triton(repository, *FLAGS) as triton:
        yield Pair(triton, thalassa)
