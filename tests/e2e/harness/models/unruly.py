"""A model of tests/backends/unruly.c."""

from ..protocols.wire import json_body
from ..reply import Reply
from ..repository import Repository, tensor_config
from ..server import Server


def add(repository: Repository) -> Repository:
    repository.add("unruly", 'backend: "unruly"\n' + tensor_config("input", "INPUT0", "UINT8", [1]))
    return repository


def ask(server: Server, **parameters: object) -> Reply:
    texts = {name: str(value) for name, value in parameters.items()}
    return server.post("/v2/models/unruly/infer", json_body([1], parameters=texts))
