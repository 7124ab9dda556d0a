"""Tells PyTorch's file formats apart by their content."""

from __future__ import annotations

import enum
import zipfile

from thalassa.hosted import ModelError

HOW_TO_SAVE = (
    "save the model with "
    'torch.export.save(torch.export.export(model.eval(), example_inputs), "model.pt2")'
)


class Format(enum.Enum):
    TORCHSCRIPT = enum.auto()
    EXPORTED = enum.auto()  # By torch.export.save.
    COMPILED = enum.auto()  # By AOTInductor.


def _pickle(path: str) -> ModelError:
    return ModelError(
        f"'{path}' is not a saved program but a pickle from torch.save, such as a state dict; "
        f"{HOW_TO_SAVE}, or put its class in a model.py beside a state dict and write "
        'runtime: "model.py"'
    )


def _members(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            head = file.read(1)
    except OSError as error:
        raise ModelError(
            f"cannot open '{path}' ({error.strerror}); put the model there, or name its file in "
            "the config's default_model_filename"
        ) from None
    if head.startswith(b"\x80"):
        raise _pickle(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        raise ModelError(f"'{path}' is damaged, or is not a PyTorch file; {HOW_TO_SAVE}") from None


def identify(path: str) -> Format:
    members = _members(path)
    if any("data/aotinductor/" in each for each in members):
        return Format.COMPILED
    if any(each.endswith(("archive_format", "exported_program.json")) for each in members):
        return Format.EXPORTED
    if any(each.endswith("/constants.pkl") for each in members):
        return Format.TORCHSCRIPT
    if any(each.endswith("/data.pkl") for each in members):
        raise _pickle(path)
    raise ModelError(f"'{path}' is not a PyTorch file; {HOW_TO_SAVE}")
