"""`thalassa optimize` on PyTorch models whose work depends on their inputs' values and lengths."""

import json

import numpy as np
import pytest

from harness import infer
from harness.optimize import config_of, dims_of, optimize, python, refusal, written_by

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

MODELS = """
import json, torch

class Tokens(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(40, 4)

class Trims(Tokens):
    def forward(self, ids):
        longest = max(int((ids != 0).sum(1).max()), 1)
        return self.table(ids[:, :longest]).mean(1)

class TrimsUnscriptably(Trims):
    def forward(self, *inputs):
        return super().forward(*inputs)

class Attends(Tokens):
    def forward(self, ids, mask):
        x = self.table(ids)
        scores = (x @ x.transpose(1, 2)).masked_fill(mask[:, None] == 0, -1e4)
        return scores.softmax(-1) @ x

class Truncates(Tokens):
    def forward(self, ids):
        if ids.size(1) > 3000:
            ids = ids[:, -5:]
        return self.table(ids).mean(1)

class TruncatesUnscriptably(Truncates):
    def forward(self, *inputs):
        return super().forward(*inputs)

class Bounded(Tokens):
    def forward(self, *inputs):
        assert inputs[0].size(1) <= 3000
        return self.table(inputs[0]).mean(1)

class Steps(Tokens):
    def forward(self, *inputs):
        return sum(self.table(ids) / n for n, ids in enumerate(inputs[0].unbind(1), 1))

class Bert(torch.nn.Module):
    def __init__(self):
        from transformers import BertConfig, BertModel
        super().__init__()
        torch.manual_seed(0)
        self.bert = BertModel(BertConfig(
            vocab_size=40, hidden_size=8, num_hidden_layers=1, num_attention_heads=2,
            intermediate_size=8, max_position_embeddings=64, initializer_range=0.5,
        ))

    def forward(self, ids, mask):
        return self.bert(input_ids=ids, attention_mask=mask)

if __name__ == "__main__":
    ids = torch.tensor([[5, 39, 2, 17, 0, 0, 0, 0, 0], [8, 1, 0, 0, 0, 0, 0, 0, 0]])
    calls = {
        "Trims": [[ids], [ids[1:]], [ids[:1, :3]]],
        "Attends": [[each, each.sign()] for each in (ids, ids[:1, :1], ids[1:].repeat(1, 7))],
        "Truncates": [[ids], [torch.arange(3500)[None] % 37]],
        "Steps": [[ids]],
    }
    json.dump({
        name: [([x.tolist() for x in each], globals()[name]()(*each).tolist()) for each in cases]
        for name, cases in calls.items()
    }, open("answers.json", "w"))
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return written_by("full", MODELS, tmp_path_factory.mktemp("models"))


@pytest.fixture
def check(models, serve, repository):
    """Holds the written model to PyTorch's own answers."""

    def check(name):
        client = serve(repository, python("full")).client("http")
        for arguments, expected in json.loads((models / "answers.json").read_text())[name]:
            inputs = {f"INPUT__{n}": np.array(each) for n, each in enumerate(arguments)}
            np.testing.assert_allclose(infer(client, "m", inputs)["OUTPUT__0"], expected, atol=1e-5)

    return check


def test_a_model_that_trims_padding_is_scripted_and_not_batched(models, repository, check):
    flags = ["--input=1x9:INT64", "--formats=torchscript,onnx"]
    _, results = optimize("full", f"{models}/make.py:Trims", repository, *flags)
    assert results["torchscript"] == "verified"
    assert "dynamic_batching" not in config_of(repository)
    check("Trims")


def test_a_trace_of_one_that_trims_padding_is_refused(models, repository, tmp_path):
    model, formats = f"{models}/make.py:TrimsUnscriptably", "--formats=onnx"
    log = refusal("full", model, repository, formats, "--input=1x9:INT64")
    assert "give --input .npy files of real values" in log

    np.save(tmp_path / "unpadded.npy", np.arange(1, 10)[None])
    log = refusal("full", model, repository, formats, f"--input={tmp_path}/unpadded.npy")
    assert "with padding of 0 at the end" in log


@pytest.mark.parametrize("format_name", ["torchscript", "torch-export", "onnx"])
def test_each_format_keeps_lengths_variable(models, repository, check, format_name):
    flags = ["--input=1x5:INT64", "--input=1x5:INT64", f"--formats={format_name}"]
    optimize("full", f"{models}/make.py:Attends", repository, *flags)
    assert dims_of(repository) == {"INPUT__0": [-1], "INPUT__1": [-1], "OUTPUT__0": [-1, 4]}
    assert "dynamic_batching" in config_of(repository)
    check("Attends")


def test_a_branch_on_a_length_that_was_never_tried_is_kept(models, repository, check):
    flags = ["--input=1x9:INT64", "--formats=onnx"]
    optimize("full", f"{models}/make.py:Truncates", repository, *flags)
    check("Truncates")


@pytest.mark.parametrize(("name", "length"), [("TruncatesUnscriptably", 9), ("Bounded", -1)])
def test_a_trace_is_variable_only_if_its_lost_branch_is_a_refusal(models, repository, name, length):
    optimize("full", f"{models}/make.py:{name}", repository, "--input=1x9:INT64", "--formats=onnx")
    assert dims_of(repository)["INPUT__0"] == [length]


def test_a_loop_that_no_format_keeps_is_served_at_the_sample_s_length(models, repository, check):
    flags = ["--input=1x9:INT64", "--formats=onnx"]
    log, _ = optimize("full", f"{models}/make.py:Steps", repository, *flags)
    assert "only the samples' sizes will be served" in log
    assert dims_of(repository)["INPUT__0"] == [9]
    check("Steps")


def test_a_transformers_model_passes_on_invented_ids(models, repository):
    flags = ["--input=1x8:INT64", "--input=1x8:INT64", "--formats=onnx"]
    optimize("full", f"{models}/make.py:Bert", repository, *flags)
    assert dims_of(repository)["OUTPUT__0"] == [-1, 8]
    assert "dynamic_batching" in config_of(repository)
