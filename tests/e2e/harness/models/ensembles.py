"""The text of ensemble configs, one tensor or step a line."""

from collections.abc import Mapping, Sequence

from ..repository import tensor_config

Names = str | Sequence[str] | Mapping[str, str]


def _map(field: str, prefix: str, names: Names) -> str:
    if not isinstance(names, Mapping):
        listed = names.split() if isinstance(names, str) else names
        names = {f"{prefix}{n}": name for n, name in enumerate(listed)}
    return " ".join(f'{field} {{ key: "{key}" value: "{value}" }}' for key, value in names.items())


def step(model: str, inputs: Names, outputs: Names, version: int = -1) -> str:
    """Names that are not a mapping go to INPUT0, INPUT1... and come from OUTPUT0, OUTPUT1..."""
    maps = f"{_map('input_map', 'INPUT', inputs)} {_map('output_map', 'OUTPUT', outputs)}"
    return f'step {{ model_name: "{model}" model_version: {version} {maps} }}\n'


def ensemble(
    *steps: str,
    inputs: str = "INPUT0",
    outputs: str = "OUTPUT0",
    dims: Sequence[int] = (-1,),
    max_batch_size: int = 0,
    extra: str = "",
) -> str:
    """An ensemble of FP32 tensors. `extra` is config text, such as more tensors."""
    config = f'platform: "ensemble" max_batch_size: {max_batch_size}\n'
    for kind, names in [("input", inputs), ("output", outputs)]:
        config += "".join(tensor_config(kind, name, "FP32", dims) for name in names.split())
    return f"{config}ensemble_scheduling {{\n{''.join(steps)}}}\n{extra}\n"
