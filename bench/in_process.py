"""Usage: in_process.py MODEL INPUTS.npz OUTPUT.npy

Calls an ONNX or TorchScript model on one thread, with no server. It saves the model's answer, then
for each number on standard input makes that many calls and prints how many seconds they took.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def open_onnx(path: str, feed: dict[str, NDArray[Any]]) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feed)[0]


def open_torchscript(path: str, feed: dict[str, NDArray[Any]]) -> Callable[[], Any]:
    import torch

    torch.set_num_threads(1)

    with torch.inference_mode():
        module, tensors = torch.jit.load(path), list(map(torch.tensor, feed.values()))
    call: Callable[[], Any] = torch.inference_mode()(lambda: module(*tensors).numpy())
    return call


def main() -> None:
    model, input_path, output_path = sys.argv[1:]
    feed = dict(np.load(input_path))
    call = (open_onnx if model.endswith(".onnx") else open_torchscript)(model, feed)
    np.save(output_path, call())
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            call()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
