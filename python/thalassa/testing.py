"""Calls a model.py with NumPy arrays and no server. docs/guides/python.md has examples."""

from __future__ import annotations

import asyncio
import copy
import inspect
import json
import os
import subprocess
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils import InferenceRequest, InferenceResponse, _runtime

from . import _mock_server, _program, _signature, numpy_aliases
from ._imports import own_imports
from ._signature import Config
from .worker.loading import import_model

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Fake", "InferenceError", "Model", "load_model"]

Arrays = dict[str, "NDArray[Any]"]
# A mock of another model: returns its outputs, or yields them if it is decoupled.
Fake = Callable[[Arrays], Union[Mapping[str, Any], Iterable[Mapping[str, Any]]]]


class InferenceError(Exception):
    """The model answered with a TritonError. `code` is that error's code."""

    def __init__(self, error: pb_utils.TritonError) -> None:
        super().__init__(error.message())
        self.code = error.code()


def load_model(
    path: str | os.PathLike[str],
    *,
    config: Mapping[str, Any] | None = None,
    fakes: Mapping[str, Fake] | None = None,
    timeout: float = 60.0,
) -> Model:
    """Imports and initializes a model's folder (its newest version), a version or a .py file.

    The fields of `config` replace those of config.pbtxt. `fakes` answer calls to other models,
    as does any other model that is open. `timeout` is the longest wait for a response, in seconds.
    """
    path = Path(path).resolve()
    folder, version = _locate(path)
    complete = _read_config(folder, config or {})
    file = path if path.is_file() else version / (complete["default_model_filename"] or "model.py")
    if not file.is_file():
        raise FileNotFoundError(f"{file} does not exist; pass a model's folder or its .py file")
    return Model(folder, file, complete, fakes or {}, timeout)


class Model:
    """What `load_model` returns. Use it in a `with`, or call `close`.

    `instance` is the TritonPythonModel, and `config` its config after auto-complete. What the
    model raises reaches the caller as it is.
    """

    instance: Any

    def __init__(
        self, folder: Path, file: Path, config: Config, fakes: Mapping[str, Fake], timeout: float
    ) -> None:
        self.config = config
        self._file = file
        self._timeout = timeout
        self._version = int(file.parent.name) if file.parent.name.isdigit() else 1
        _serve_numpy_aliases()
        with ExitStack() as stack:
            targets = {name: _fake_target(fake) for name, fake in fakes.items()}
            self._server = stack.enter_context(_joined_server(targets))
            self._loop = stack.enter_context(_running_loop())
            stack.enter_context(own_imports(folder, file.parent))
            with self._not_serving():
                self._initialize(folder)
            stack.callback(self._finalize)
            targets.setdefault(config["name"], self._answer_call)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Runs `finalize`, and forgets the model's modules."""
        self._cleanup.close()

    def request(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, bool | int | float | str] | None = None,
        request_id: str = "",
        correlation_id: int | str = 0,
        flags: int = 0,
    ) -> InferenceRequest:
        """A request for `execute`. Raises ValueError for inputs that the server would refuse."""
        return InferenceRequest._from_wire(
            _mock_server.Responder(self._decoupled),
            request_id,
            _signature.input_tensors(self.config, inputs),
            list(outputs) or [output["name"] for output in self.config["output"]],
            self.config["name"],
            self._version,
            dict(parameters or {}),
            correlation_id,
            flags,
            0,
        )

    def execute(self, requests: Sequence[InferenceRequest]) -> list[InferenceResponse]:
        """Runs one batch. Errors and parameters stay on the responses."""
        if self._decoupled:
            raise TypeError(f"model '{self.config['name']}' is decoupled; use stream()")
        self._execute(list(requests))
        return [next(self._responses(request)) for request in requests]

    def infer(self, inputs: Mapping[str, Any], **options: Any) -> Arrays:
        """The outputs for one request, or InferenceError. The options are those of `request`."""
        return _arrays(self.execute([self.request(inputs, **options)])[0])

    def stream(self, inputs: Mapping[str, Any], **options: Any) -> Generator[Arrays, None, None]:
        """The outputs of each response, as it is sent. Closing the generator cancels."""
        yield from map(_arrays, self._stream(self.request(inputs, **options)))

    def is_ready(self) -> bool:
        return not hasattr(self.instance, "is_ready") or self._run("is_ready") is True

    def metric(self, name: str, /, **labels: str) -> float:
        """The value of a custom metric; for a histogram, the sum of what it has observed."""
        return self._server.series[name, frozenset(labels.items())].value()

    @property
    def _decoupled(self) -> bool:
        return pb_utils.using_decoupled_model_transaction_policy(self.config)

    @contextmanager
    def _not_serving(self) -> Iterator[None]:
        self._server.version_directory = str(self._file.parent)
        self._server.serving = False
        try:
            yield
        finally:
            self._server.serving = True

    def _initialize(self, folder: Path) -> None:
        module = import_model(str(self._file), [str(self._file.parent), str(folder)])
        model_class = module.TritonPythonModel
        if hasattr(model_class, "auto_complete_config"):
            draft = model_class.auto_complete_config(pb_utils.ModelConfig(json.dumps(self.config)))
            if not isinstance(draft, pb_utils.ModelConfig):
                raise TypeError("auto_complete_config must return the ModelConfig that it is given")
            self.config = _with_tensor_defaults(json.loads(str(draft)))
        self.instance = model_class()
        name = self.config["name"]
        arguments = {
            "model_config": json.dumps(self.config),
            "model_instance_kind": "CPU",
            "model_instance_name": f"{name}_0_0",
            "model_instance_device_id": "0",
            "model_repository": str(folder),
            "model_version": str(self._version),
            "model_name": name,
        }
        if hasattr(self.instance, "initialize"):
            self._run("initialize", arguments)

    def _finalize(self) -> None:
        if hasattr(self.instance, "finalize"):
            with self._not_serving():
                self._run("finalize")

    def _run(self, hook: str, *arguments: object) -> Any:
        if self._loop.is_closed():
            raise RuntimeError(f"model '{self.config['name']}' has been closed")
        self._server.version_directory = str(self._file.parent)
        result = getattr(self.instance, hook)(*arguments)
        if inspect.iscoroutine(result):
            return asyncio.run_coroutine_threadsafe(result, self._loop).result()
        return result

    def _execute(self, requests: list[InferenceRequest]) -> None:
        responses = self._run("execute", list(requests))
        if responses is None:
            return
        if self._decoupled:
            raise TypeError("the execute of a decoupled model must return None")
        if not isinstance(responses, list) or len(responses) != len(requests):
            raise TypeError(f"execute must return a list of {len(requests)}, not {responses!r}")
        for request, response in zip(requests, responses):
            if response is not None:
                final = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
                request.get_response_sender().send(response, final)

    def _stream(self, request: InferenceRequest) -> Iterator[InferenceResponse]:
        def execute() -> None:
            try:
                self._execute([request])
            except BaseException as error:
                _responder_of(request).fail(error)

        threading.Thread(target=execute, daemon=True).start()
        return self._responses(request)

    def _responses(self, request: InferenceRequest) -> Iterator[InferenceResponse]:
        for sent in _responder_of(request).responses(self._timeout):
            tensors = [] if sent._error else sent._outputs
            outputs = _signature.output_tensors(self.config, tensors, request._output_names)
            yield InferenceResponse(outputs, sent._error, sent._parameters)

    def _answer_call(
        self, call: InferenceRequest, responder: _mock_server.Responder
    ) -> Iterator[InferenceResponse]:
        if self._decoupled and not responder.decoupled:
            raise TypeError(f"model '{self.config['name']}' is decoupled; pass decoupled=True")
        request = self.request(
            {tensor._name: tensor for tensor in call._inputs},
            outputs=call._output_names,
            parameters=call._parameters,
            request_id=call._request_id,
            correlation_id=call._correlation_id,
            flags=call._flags,
        )
        responder.decoupled = self._decoupled
        request._responder = responder
        callers_directory = self._server.version_directory
        for response in self._stream(request):
            self._server.version_directory = callers_directory
            yield response


def _responder_of(request: InferenceRequest) -> _mock_server.Responder:
    if not isinstance(request._responder, _mock_server.Responder):
        raise TypeError("make each request with model.request(inputs)")
    return request._responder


def _arrays(response: InferenceResponse) -> Arrays:
    """BF16, which NumPy lacks, comes as the uint16 of its bits."""
    if response._error is not None:
        raise InferenceError(response._error)
    return {tensor._name: tensor._array for tensor in response._outputs}


def _fake_target(fake: Fake) -> _mock_server.Target:
    def answer(
        call: InferenceRequest, responder: _mock_server.Responder
    ) -> Iterator[InferenceResponse]:
        result = fake({each._name: _signature.as_received(each)._array for each in call._inputs})
        if not isinstance(result, Mapping) and not responder.decoupled:
            raise TypeError(f"model '{call._model_name}' is decoupled; pass decoupled=True")
        for outputs in [result] if isinstance(result, Mapping) else result:
            wanted = (name for name in outputs if name in (call._output_names or outputs))
            yield InferenceResponse([_signature.to_tensor(name, outputs[name]) for name in wanted])
            if responder.cancelled:
                return

    return answer


def _locate(path: Path) -> tuple[Path, Path]:
    """The model's folder and its version's. They are the same for a lone file."""
    directory = path.parent if path.is_file() else path
    versions = [each for each in directory.iterdir() if each.name.isdigit() and each.is_dir()]
    if versions and directory == path:
        return directory, max(versions, key=lambda version: int(version.name))
    return directory.parent if directory.name.isdigit() else directory, directory


def _read_config(folder: Path, overrides: Mapping[str, Any]) -> Config:
    file = folder / "config.pbtxt"
    written = _parse_config(file) if file.exists() else {}
    defaults: Config = {
        "name": folder.name,
        "platform": "",
        "backend": "python",
        "max_batch_size": 0,
        "input": [],
        "output": [],
        "instance_group": [{"kind": "KIND_CPU", "count": 1}],
        "default_model_filename": "model.py",
        "parameters": {},
    }
    unset = {name: value for name, value in defaults.items() if not written.get(name)}
    return _with_tensor_defaults({**written, **unset, **copy.deepcopy(dict(overrides))})


def _parse_config(file: Path) -> Config:
    """Has the server's own parser read the file. It does not load the model."""
    program = _program.find()
    if program is None:
        raise FileNotFoundError(f"cannot read {file}: {_program.MISSING}")
    command = [program, "check", "--parse-config", str(file)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode != 0:
        raise ValueError(result.stderr.strip().removeprefix("thalassa: "))
    config: Config = json.loads(result.stdout)
    return config


def _with_tensor_defaults(config: Config) -> Config:
    for kind, defaults in (("input", {"optional": False}), ("output", {})):
        config[kind] = [
            {"data_type": "TYPE_INVALID", "dims": [], **defaults, **each} for each in config[kind]
        ]
    return config


@cache
def _serve_numpy_aliases() -> None:
    numpy_aliases.install(lambda message: warnings.warn(message, stacklevel=3))


@contextmanager
def _joined_server(targets: dict[str, _mock_server.Target]) -> Iterator[_mock_server.Server]:
    server = _runtime.current
    if not isinstance(server, _mock_server.Server):
        server = _runtime.current = _mock_server.Server()
    server.tables.append(targets)
    try:
        yield server
    finally:
        server.tables[:] = [table for table in server.tables if table is not targets]
        if not server.tables:
            _runtime.current = None


@contextmanager
def _running_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """One lasting loop on a thread of its own, so that a test may have a loop too."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _cancel_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
