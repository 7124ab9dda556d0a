"""The base of the backends that run a framework's Python package inside the worker.

backends/NAME/model.py derives its TritonPythonModel from `Framework`. As for a native backend's
`run`, it then only maps tensors to tensors: requests are joined and split for it, and its signature
completes and checks the config.
"""

from .framework import Device, Framework, ModelError, Signature, Spec

__all__ = ["Device", "Framework", "ModelError", "Signature", "Spec"]
