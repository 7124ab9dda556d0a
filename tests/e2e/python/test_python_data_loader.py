"""PyTorch's DataLoader in a Python model. It has signal handlers and exit hooks of its own."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import json_input, wait_until
from harness.examples import full_python
from harness.models.python_models import config, source
from harness.traffic import send

pytestmark = pytest.mark.full

DATASET = """
import multiprocessing, signal, torch

class Squares(torch.utils.data.Dataset):
    def __init__(self, how):
        self.how = how

    def __len__(self):
        return 8

    def __getitem__(self, index):
        row = np.float32([index * index])
        if self.how == "call":
            call = pb_utils.InferenceRequest(
                model_name="echo", inputs=[pb_utils.Tensor("INPUT0", row)],
                requested_output_names=[])
            row = call.exec().output_tensors()[0].as_numpy().copy()
        if self.how == "raise":
            raise ValueError("no such row")
        if self.how == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.from_numpy(row)

def loader(how="compute", **options):
    return torch.utils.data.DataLoader(Squares(how), batch_size=2, num_workers=2, **options)
"""
MODEL = """
def initialize(self, args):
    self.kept = loader(persistent_workers=True)
    next(iter(self.kept))
    self.pids = [each.pid for each in multiprocessing.active_children()]

def execute(self, requests):
    options = json.loads(requests[0].parameters())
    rows = self.kept if options.pop("kept", False) else loader(**options)
    return [report({"rows": torch.cat(list(rows)).flatten().tolist(), "pids": self.pids})]
"""
SQUARES = [n * n for n in range(8)]


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("echo")
    module_repository.add_python("m", source(MODEL) + DATASET, config(output_type="BYTES"))
    return module_repository


@pytest.fixture(scope="module")
def server(module_serve, models):
    return module_serve(models, "--python", full_python())


def attempt(server, **options):
    return send(server, "m", [json_input("IN", np.int32([0]))], **options).reply()


def load(server, **options):
    return json.loads(attempt(server, **options).ok()["outputs"][0]["data"][0])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kept": True},
        {"how": "call"},
        {"multiprocessing_context": "spawn"},
        {"multiprocessing_context": "forkserver"},
    ],
    ids=str,
)
def test_a_loader_gives_every_row(server, options):
    assert load(server, **options)["rows"] == SQUARES


@pytest.mark.parametrize(("how", "error"), [("raise", "no such row"), ("die", "DataLoader worker")])
def test_a_loader_that_fails_fails_only_its_request(server, how, error):
    before = load(server, kept=True)
    assert error in attempt(server, how=how).error
    assert load(server, kept=True) == before


def test_a_loaders_processes_end_with_the_model(serve, models):
    server = serve(models, "--python", full_python())
    pids = load(server, kept=True)["pids"]
    assert len(pids) == 2
    server.stop()
    assert "did not finish" not in server.log
    assert "Traceback" not in server.log
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))
