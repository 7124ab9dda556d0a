"""What is done to the server while the clients work. Each action takes a Client."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from harness import wait_until

from . import models
from .client import PATIENCE_S
from .traffic import make_job, make_sequence
from .usage import workers

KILLED = ["python", "quick", "tokens", "tally"]


def write(repository, model, ledger, setup):
    models.write(repository, model, ledger.next_factor(model), setup.settings)


def control(client, model, verb):
    return client.post(f"/v2/repository/models/{model}/{verb}")


def swap(repository, model, client):
    write(repository, model, client.ledger, client.setup)
    reply = control(client, model, "load")
    assert reply.status == 200 or client.ledger.is_stopping, reply.body
    if reply.status == 200:
        client.ledger.loaded(model)
        client.ledger.count(f"reloads: {model}")


def reload(repository, model, client):
    if model in ("onnx", "python"):
        stats = client.server.get(f"/v2/models/{model}/stats").ok()["model_stats"][0]
        if stats["inference_stats"]["success"]["count"] > stats["execution_count"]:
            client.ledger.count(f"versions that batched: {model}")
    swap(repository, model, client)


def fail_to_reload(repository, client):
    """The version that serves must go on, so this explains no error."""
    path = repository.path / "onnx/1/model.onnx"
    path.write_bytes(path.read_bytes()[:20])
    assert "onnx" in control(client, "onnx", "load").error
    client.ledger.count("reloads that failed on purpose")
    client.ask(make_job(client, "onnx"), "HTTP binary")
    reload(repository, "onnx", client)


def unload(client):
    with client.ledger.fault("unload", "fleeting"):
        assert control(client, "fleeting", "unload").status == 200
        assert client.ask(make_job(client, "fleeting"), "gRPC raw").error
        assert control(client, "fleeting", "load").status == 200
    client.ledger.count("unloads")


def _one_request(client, model):
    return make_sequence(client, model, 1)[0] if model == "tally" else make_job(client, model)


def _probe(client, model):
    return client.ask(_one_request(client, model), "gRPC stream")


def _kill(client, model, pid):
    """The fault lasts until the server has noticed the death, and the model answers again."""
    server, since = client.server, len(client.server.log)
    with suppress(ProcessLookupError), client.ledger.fault("kill", model):
        if pid not in workers(server):
            return  # Its version has been replaced.
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: pid not in workers(server), timeout=PATIENCE_S)
        noticed = f"(Restarting the Python worker of|successfully unloaded) '{model}"
        server.wait_for_log(noticed, since, PATIENCE_S)
        wait_until(
            lambda: not _probe(client, model).error or client.ledger.is_stopping, timeout=PATIENCE_S
        )
        client.ledger.count(f"workers killed: {model}")


def kill_at_any_moment(model, client):
    outcome = _probe(client, model)
    if not outcome.error:
        _kill(client, model, outcome.answers[0].parameters["pid"])


def kill_in_a_request(note, model, client):
    note.write_text("")
    job = _one_request(client, model)
    job.parameters["victim"] = str(note)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(client.ask, job, "gRPC stream")
        wait_until(lambda: asked.done() or note.read_text().endswith("\n"), timeout=PATIENCE_S)
        if not asked.done():
            _kill(client, model, int(note.read_text()))
        assert asked.result().error


def reloads(repository, names):
    each = [partial(reload, repository, model) for model in names]
    return [*each, partial(fail_to_reload, repository), unload]


def kills(note):
    ways = [kill_at_any_moment, partial(kill_in_a_request, note)]
    return [partial(way, model) for way in ways for model in KILLED]


EVENTS = [
    *(f"workers killed: {model}" for model in KILLED),
    "versions that batched: onnx",
    "versions that batched: python",
    "reloads that failed on purpose",
    "unloads",
    "errors: explained by kill",
    "errors: explained by unload",
]
