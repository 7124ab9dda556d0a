"""Usage: torch_models.py FOLDER

Saves the models of test_pytorch.py, and in expected.npz what torch's own package answers.
Run it with a Python that has torch, and with python/ on PYTHONPATH.
"""

import sys
from pathlib import Path
from typing import Optional

import numpy as np
import torch
from torch import Tensor, nn

from thalassa import torchscript


class Pair(nn.Module):
    def forward(self, left: Tensor, right: Tensor):
        return left - right, left * 2


class Keyed(nn.Module):
    def forward(self, tensors: dict[str, Tensor]):
        return {"difference": tensors["left"] - tensors["right"]}


class Parts(nn.Module):
    def forward(self, x: Tensor):
        return x.unbind()


class Words(nn.Module):
    def forward(self, words: list[str]):
        return [word + "!" for word in words], torch.tensor([len(word) for word in words])


class Defaults(nn.Module):
    def forward(self, x: Tensor, bias: Optional[Tensor], scale: int = 3):  # noqa: UP045
        return x * scale if bias is None else x * scale + bias


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(10.0))

    def forward(self, index: Tensor):
        index.add_(1)
        return self.table[index].relu_()


class Counter(InPlace):
    def forward(self, index: Tensor):
        for part in [self.table[:1]]:
            part.add_(1)
        return self.table[index]


class Slope(nn.Module):
    def forward(self, x: Tensor):
        x = x.clone().requires_grad_(True)
        slope = torch.autograd.grad([(x**3).sum()], [x])[0]
        assert slope is not None
        return slope


class Accumulator(nn.Module):
    """With gradients on, torch would refuse to change the parameter."""

    def __init__(self):
        super().__init__()
        self.total = nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor):
        return self.total.add_(x)


class Ragged(nn.Module):
    def forward(self, values: Tensor, counts: Tensor):
        sizes: list[int] = counts.long().tolist()
        return torch.cat([part.cumsum(0) for part in values.split(sizes)])


class Divide(nn.Module):
    def forward(self, left: Tensor, right: Tensor):
        return torch.div(left, right, rounding_mode="trunc")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, x, extra, *, shift):
        y = self.layer(x - extra["offset"])
        return {"y": y, "more": (y + shift, y * 2)}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


OBSTACLES = {
    "apart": lambda x, y: x + y,
    "selects": lambda x, y: (x + y).nonzero(),
    "stacks": lambda x, y: torch.cat([x + y, y]),
    "two_counts": lambda x, y: x + y.sum(0),
    "pairwise": lambda x, y: (x + y) @ y.T,
    "total": lambda x, y: (x + y).sum(),
}


def export(module, path, *examples):
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(examples)
    torch.export.save(torch.export.export(module, examples, dynamic_shapes=shapes), path)


def main():
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for kind in (Pair, Keyed, Parts, Words, Defaults, InPlace, Counter, Divide, Slope, Ragged):
        torchscript.script(kind().eval()).save(folder / f"{kind.__name__}.pt")
    torchscript.script(Accumulator()).save(folder / "Accumulator.pt")
    torchscript.script(nn.Dropout()).save(folder / "training.pt")
    # A trace records the mode, so eval() comes too late.
    trace = torchscript.trace(nn.Dropout(), torch.ones(2), check_trace=False)
    trace.eval().save(folder / "traced_training.pt")
    index = torch.zeros(2, 1, dtype=torch.int64)
    export(InPlace(), folder / "in_place.pt2", index)
    export(Counter(), folder / "counter.pt2", index)
    export(nn.Dropout(), folder / "training.pt2", torch.ones(2, 3))
    for name, function in OBSTACLES.items():
        export(Function(function), folder / f"{name}.pt2", torch.ones(2, 3), torch.ones(2, 3))

    image = torch.randn(2, 3, 9, 14)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)).eval()
    torchscript.trace(network, torch.randn(1, 3, 5, 5)).save(folder / "traced.pt")
    torch.save(network, folder / "eager.pt")
    torch.save(network.state_dict(), folder / "state.pt")
    torch.save(network.state_dict(), folder / "legacy.pt", _use_new_zipfile_serialization=False)

    nested, x, offset, shift = Nested(), torch.randn(3, 4), torch.randn(3, 4), torch.randn(3, 2)
    rows = {0: torch.export.Dim("rows")}
    shapes = {"x": rows, "extra": {"offset": rows}, "shift": rows}
    program = torch.export.export(
        nested, (x, {"offset": offset}), {"shift": shift}, dynamic_shapes=shapes
    )
    torch.export.save(program, folder / "nested.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "compiled.pt2"))
    result = nested(x, {"offset": offset}, shift=shift)
    np.savez(
        folder / "expected.npz",
        image=image,
        features=network(image),
        x=x,
        offset=offset,
        shift=shift,
        y=result["y"],
        shifted=result["more"][0],
    )


if __name__ == "__main__":
    main()
