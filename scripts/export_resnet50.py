"""Usage: export_resnet50.py FOLDER

Downloads microsoft/resnet-50 from Hugging Face and writes it to FOLDER:

    batched.onnx   pixel_values [N, 3, 224, 224] -> logits [N, 1000]
    traced.pt      the same as TorchScript
    single.onnx    data_0 [1, 3, 224, 224] -> fc6_1 [1, 1000, 1, 1], as in Triton's quick start

Run it with .deps/envs/full/bin/python.
"""

import sys
from pathlib import Path

import torch
from transformers import ResNetForImageClassification

MODEL = "microsoft/resnet-50"


def export(network: torch.nn.Module, path: Path, names: tuple[str, str], batched: bool) -> None:
    partial = path.with_suffix(".partial")
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 3, 224, 224),),
        partial,
        input_names=[names[0]],
        output_names=[names[1]],
        dynamic_axes={name: {0: "batch"} for name in names} if batched else None,
        opset_version=17,
        dynamo=False,
    )
    partial.replace(path)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    network = ResNetForImageClassification.from_pretrained(MODEL)
    network.register_forward_hook(lambda _module, _inputs, output: output.logits)
    export(network, folder / "batched.onnx", ("pixel_values", "logits"), batched=True)
    traced = torch.jit.trace(torch.nn.Sequential(network).eval(), torch.zeros(1, 3, 224, 224))
    traced.save(folder / "traced.partial")
    (folder / "traced.partial").replace(folder / "traced.pt")
    network.register_forward_hook(lambda _module, _inputs, logits: logits.reshape(1, 1000, 1, 1))
    export(network, folder / "single.onnx", ("data_0", "fc6_1"), batched=False)


if __name__ == "__main__":
    main()
