"""Usage: torch_models.py FOLDER

Saves the models of test_pytorch.py, and in expected.npz what torch's own package answers.
Run it with a Python that has torch.
"""

import sys
from pathlib import Path
from typing import Optional

import numpy as np
import torch
from torch import Tensor, nn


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
        self.table[:1].add_(1)
        return self.table[index]


class Heavy(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.ones(8 << 20))

    def forward(self, index: Tensor):
        return self.table[index]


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


def main():
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for kind in (Pair, Keyed, Parts, Words, Defaults, InPlace, Counter, Heavy, Divide):
        torch.jit.script(kind().eval()).save(folder / f"{kind.__name__}.pt")
    torch.jit.script(nn.Dropout()).save(folder / "training.pt")

    image = torch.randn(2, 3, 9, 14)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)).eval()
    torch.jit.trace(network, torch.randn(1, 3, 5, 5)).save(folder / "traced.pt")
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
