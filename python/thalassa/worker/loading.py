"""Imports a model's file as Triton does, and describes what goes wrong in it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

# The packages whose names on PyPI are not what they are imported as.
DISTRIBUTIONS = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "google": "protobuf",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
WITHHELD = (
    "in a batch of several requests. Its text is only in the server's log, because it may quote "
    "another client's data"
)
WORKER_DIRECTORY = os.path.dirname(__file__)
_model_folders: list[str] = []
snapshot_roots: list[str] = []


class ModelError(Exception):
    """A failure whose message says all: it is shown with no type and no traceback."""


def add_package(directory: str) -> str:
    """Makes the model's folder importable, and returns its name."""
    name = os.path.basename(directory)
    if not name.isdigit():  # It must not hide a real package, as a folder `vllm` would.
        name = "_model_" + name.replace(".", "_")
    package = ModuleSpec(name, None, is_package=True)
    package.submodule_search_locations = [directory]
    sys.modules[name] = importlib.util.module_from_spec(package)
    return name


def import_model(path: str, search_paths: Iterable[str]) -> ModuleType:
    """Imports the file as FOLDER.STEM, such as `1.model`, so that relative imports work."""
    sys.path.extend(each for each in search_paths if each not in sys.path)
    directory, file_name = os.path.split(path)
    _model_folders[:] = directory, os.path.dirname(directory)
    package_name = add_package(directory)
    name = f"{package_name}.{os.path.splitext(file_name)[0].replace('.', '_')}"
    loader = SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Skip cached bytecode, which misses an edit of the same size within the same second.
    source = loader.get_data(path)
    if b"\0" in source[:4]:
        raise ModelError(f"{path} is encoded as UTF-16, which Python cannot read; save it as UTF-8")
    exec(loader.source_to_code(source, path), module.__dict__)
    return module


def name_originals(text: str) -> str:
    """Turns the paths of a snapshot's copies into those that the user knows."""
    for root in snapshot_roots:
        text = text.replace(root, "")
    return text


def _is_the_models(frame: traceback.FrameSummary) -> bool:
    return not frame.filename.startswith((WORKER_DIRECTORY, "<frozen importlib"))


def format_traceback(error: BaseException) -> str:
    """As Python prints it, without the worker's own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = filter(_is_the_models, report.stack)
    return name_originals("".join(report.format()).rstrip())


def _is_in_model_folder(path: str) -> bool:
    """Whether a relative path would lead somewhere from the version's or the model's folder."""
    return any(os.path.exists(os.path.join(folder, path)) for folder in _model_folders)


def describe_failure(error: BaseException) -> str:
    """The error, any fix that we know, and where it was raised, in the layout that Triton uses."""
    if isinstance(error, ModelError):
        return name_originals(str(error))
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    if isinstance(error, ModuleNotFoundError) and error.name:
        top = error.name.partition(".")[0]
        pip = f"{shlex.quote(sys.executable)} -m pip install {DISTRIBUTIONS.get(top, top)}"
        text += f". The interpreter is {sys.executable}; install it there with: {pip}"
    missing = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(missing, str) and _is_in_model_folder(missing):
        text += (
            ". A relative path starts where the server was started, not at the model; "
            "join it to os.path.dirname(__file__)"
        )
    places = _places(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.insert(0, f"  {error.filename}({error.lineno}): {(error.text or '').strip()}\n")
    return _laid_out(text, places)


def describe_shared_failure(error: BaseException) -> str:
    """A message for all clients of a batch, without the exception's text, which may quote data."""
    places = _places(error)
    if isinstance(error, TypeError) and not places:  # The worker's own complaint about the model.
        return describe_failure(error)
    return _laid_out(f"{type(error).__name__} {WITHHELD}", places)


def _places(error: BaseException) -> list[str]:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return [f"  {f.filename}({f.lineno}): {f.name}\n" for f in frames if _is_the_models(f)]


def _laid_out(text: str, places: list[str]) -> str:
    return name_originals(f"{text}\n\nAt:\n{''.join(places)}" if places else text)
