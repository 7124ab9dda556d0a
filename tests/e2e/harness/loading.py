"""For repositories whose workers together take longer to start than a server is given."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from tritonclient.utils import InferenceServerException

from .server import START_TIMEOUT_S, Server

EXPLICIT = "--model-control-mode=explicit"


def load_every_model(server: Server) -> Server:
    """The server must have the flag EXPLICIT. Its index then tells which models failed, and why."""
    client = server.grpc_client()

    def load(name: str) -> None:
        with contextlib.suppress(InferenceServerException):
            client.load_model(name, client_timeout=START_TIMEOUT_S)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load, (each.name for each in client.get_model_repository_index().models)))
    return server
