"""Usage: torch_effects.py

Saves and loads small models in each of PyTorch's formats, and prints as JSON what the backend reads
from their graphs, beside whether a run really changes their answers. Run it with a Python that has
torch, and with python/ and backends/ on PYTHONPATH.
"""

import io
import json
import warnings

import torch
from pytorch.graphs import effects_of_export, effects_of_script
from torch import nn
from torch.nn import functional

from thalassa import torchscript


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", torch.ones(4))
        self.register_buffer("b", torch.ones(4))
        self.layer = nn.Linear(4, 4)


class ThroughView(Base):
    def forward(self, x):
        self.a.view(2, 2)[0].mul_(2)
        return x + self.a


class ThroughChunk(Base):
    def forward(self, x):
        self.a.chunk(2)[1].add_(1)
        return x + self.a


class ThroughList(Base):
    def forward(self, x):
        tensors = [x.clone()]
        tensors.append(self.b)
        for each in tensors:
            each.add_(1)
        return x + self.b


class ThroughDict(Base):
    def forward(self, x):
        {"x": x}.get("missing", self.b).add_(1)
        return x + self.b


class ThroughBranch(Base):
    def forward(self, x):
        (x.clone() if x.dim() == 7 else self.b).add_(1)
        return x + self.b


class ThroughLoop(Base):
    def forward(self, x):
        target = x.clone()
        for _ in range(x.dim()):
            target.add_(1)
            target = self.a
        return x + self.a


class ThroughUnmarkedView(Base):
    def forward(self, x):
        return x + functional.dropout(self.a.type_as(x), training=False).add_(1)


class AsOut(Base):
    def forward(self, x):
        torch.add(self.b, self.a, out=self.a)
        return x + self.a


class UnderNoGrad(Base):
    def forward(self, x):
        with torch.no_grad():
            self.layer.bias.add_(1)
        return self.layer(x)


class Assigns(Base):
    def forward(self, x):
        self.a = self.a + 1
        return x + self.a


class Appends(Base):
    sizes: list[int]

    def __init__(self):
        super().__init__()
        self.sizes = [0]

    def forward(self, x):
        self.sizes.append(x.size(0))
        return x + len(self.sizes)


class Forks(Base):
    def step(self, x):
        return x + self.a.add_(1)

    def forward(self, x):
        return torch.jit._wait(torch.jit._fork(self.step, x))


class UpdatesStatistics(Base):
    def forward(self, x):
        return functional.batch_norm(x, self.a, self.b, training=True) + self.a


class Renormalises(Base):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding.from_pretrained(torch.ones(4, 4), max_norm=0.1)

    def forward(self, x):
        before = self.table.weight.sum()
        return self.table(x.argmin(1)) + before


class Residual(Base):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(
            nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(inplace=True)
        )

    def forward(self, x):
        y = self.steps(x)
        y += self.a
        return torch.cat([self.b[None], y])[1:].relu_() * torch.tensor([2.0])


class ChangesItsInput(Base):
    def forward(self, x):
        with torch.no_grad():
            parts = [self.layer(x.mul_(2)).relu_()]
        parts.append(self.a[x.argmax(1)][:, None].add_(1))
        return torch.cat(parts, 1)


class Attends(Base):
    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, x):
        return self.block(x[:, None])


class Recurs(Base):
    def __init__(self):
        super().__init__()
        self.cells = nn.GRU(4, 4, num_layers=2, dropout=0.5)

    def forward(self, x):
        return self.cells(x[None])[0]


class OwnStatistics(Base):
    def __init__(self):
        super().__init__()
        self.norm = nn.InstanceNorm1d(1)

    def forward(self, x):
        return self.norm(x[:, None])


SCRIPT_ONLY = [ThroughDict, Assigns, Appends, Forks]
STATEFUL = [ThroughView, ThroughChunk, ThroughList, ThroughBranch, ThroughLoop, ThroughUnmarkedView]
STATEFUL += [AsOut, UnderNoGrad, UpdatesStatistics, Renormalises]
PURE = [Residual, ChangesItsInput, Attends, Recurs, OwnStatistics]
FORMS = ["scripted", "traced", "exported", "decomposed"]
X = torch.arange(12.0).reshape(3, 4)


def reloaded(package, model):
    file = io.BytesIO()
    package.save(model, file)
    return package.load(io.BytesIO(file.getvalue()))


def examine(model, form):
    example = (X.flip(1),)  # Tracing runs the model, and must leave something for X to change.
    if form in ("scripted", "traced"):
        is_traced = form == "traced"
        convert = torchscript.trace if is_traced else torchscript.script
        options = {"example_inputs": example, "check_trace": False} if is_traced else {}
        module = reloaded(torchscript, convert(model, **options))
        effects = effects_of_script(module)
    else:
        program = torch.export.export(model, example)
        program = program.run_decompositions() if form == "decomposed" else program
        program = reloaded(torch.export, program)
        effects, module = effects_of_export(program), program.module()
    first, second = module(X.clone()), module(X.clone())
    return {**effects._asdict(), "varies": not torch.allclose(first, second)}


def main():
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    found = {"eval": {}, "train": {}}
    for kind in SCRIPT_ONLY + STATEFUL + PURE:
        for form in FORMS[:1] if kind in SCRIPT_ONLY else FORMS:
            for mode in found if kind in PURE else ["eval"]:
                torch.manual_seed(0)
                found[mode][f"{kind.__name__} {form}"] = examine(getattr(kind(), mode)(), form)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
