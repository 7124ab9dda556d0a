"""Starts real servers on real model repositories. docs/internals/development.md has the tour."""

from .metrics import Metrics
from .models import onnx_models
from .paths import BUILD, DEPS, ROOT, THALASSA
from .reply import Reply
from .repository import Repository, tensor_config
from .server import Exit, Server, run_thalassa, serve_and_fail
from .tensors import infer, json_input, make_inputs
from .triton import Triton
from .waiting import wait_until

__all__ = [
    "BUILD",
    "DEPS",
    "ROOT",
    "THALASSA",
    "Exit",
    "Metrics",
    "Reply",
    "Repository",
    "Server",
    "Triton",
    "infer",
    "json_input",
    "make_inputs",
    "onnx_models",
    "run_thalassa",
    "serve_and_fail",
    "tensor_config",
    "wait_until",
]
