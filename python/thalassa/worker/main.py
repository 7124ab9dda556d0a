"""A worker's life: import, complete the config, initialize, serve, finalize."""

from __future__ import annotations

import atexit
import faulthandler
import json
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from . import linux, protocol, signals, spawned
from .files import ModelFiles
from .link import Link, Message, messages
from .loading import ModelError, describe_failure, format_traceback, import_model
from .snapshot import is_within

if TYPE_CHECKING:
    from .runtime import Runtime
    from .serving import Instance

# What auto_complete_config may change.
AMENDABLE = ("max_batch_size", "input", "output", "dynamic_batching", "model_transaction_policy")


def _start_runtime(link: Link, version_directory: str) -> Runtime:
    """NumPy is first imported here, where its absence can be reported like any other."""
    from triton_python_backend_utils import _runtime

    from .. import numpy_aliases
    from .runtime import Runtime

    runtime = _runtime.current = Runtime(link, version_directory)
    signals.expose_forks()
    numpy_aliases.install(lambda message: link.log(protocol.LOG_WARNING, message))
    return runtime


def _find_class(path: str, search_paths: list[str]) -> Any:
    model_class = getattr(import_model(path, search_paths), "TritonPythonModel", None)
    if model_class is None:
        raise TypeError(f"{path} must define a class called TritonPythonModel")
    if not callable(getattr(model_class, "execute", None)):
        raise TypeError(f"TritonPythonModel in {path} must have a method execute(self, requests)")
    return model_class


def _auto_complete(model_class: Any, draft_json: str | None) -> str:
    from triton_python_backend_utils import ModelConfig

    if draft_json is None or not hasattr(model_class, "auto_complete_config"):
        return ""
    completed = model_class.auto_complete_config(ModelConfig(draft_json))
    if not isinstance(completed, ModelConfig):
        raise TypeError("auto_complete_config must return the ModelConfig that it was given")
    before, after = json.loads(draft_json), completed.as_dict()
    return json.dumps({k: after[k] for k in AMENDABLE if k in after and after[k] != before.get(k)})


def _initialize(
    link: Link, model: Any, directory: str, files: ModelFiles, message: Message
) -> Instance:
    from .serving import Instance

    _, config_json, name, version, instance_name, (kind, device), path, settings, concurrent = (
        message
    )
    if hasattr(model, "describe_to_server"):
        model.place((kind, device), files.locate(path), settings)
    args = {
        "model_config": config_json,
        "model_instance_kind": kind,
        "model_instance_name": instance_name,
        "model_instance_device_id": str(device),
        "model_repository": files.locate(directory),
        "model_version": str(version),
        "model_name": name,
    }
    instance = Instance(link, model, args, concurrent)
    instance.call_hook("initialize", args)
    return instance


def _start(link: Link, work: Iterator[Message]) -> tuple[Runtime, Instance, ModelFiles]:
    _, version, *items = next(work)
    if version != protocol.VERSION:
        raise ModelError(
            f"the files in {os.path.dirname(__file__)} are from another release of Thalassa than "
            "the running server; restart the server after an upgrade, or else reinstall"
        )
    path, is_backend, directory, version_directory, draft_json, may_amend, *rest = items
    root, is_restart, cpu_count, is_offered_gpu, device, model_file, settings = rest
    path, directory = os.fsdecode(path), os.fsdecode(directory)
    files = ModelFiles(link, os.fsdecode(root), directory, bool(draft_json), is_restart)
    brings_its_code = is_within(path, directory)
    if brings_its_code:
        files.before_reading(model_writes=True)
    runtime = _start_runtime(link, files.locate(version_directory))
    # Our folder was first on the path to find our packages. The model's folders go before it.
    ours = sys.path.pop(0)
    theirs = [os.path.dirname(path)] if is_backend else [version_directory, directory]
    spawned.publish(files.locate(path), directory, runtime.version_directory, os.fsdecode(root))
    model_class = _find_class(files.locate(path), [*map(files.locate, theirs), ours])
    is_hosted = hasattr(model_class, "describe_to_server")
    if not brings_its_code:
        files.before_reading(model_writes=not is_hosted)
        runtime.version_directory = files.locate(version_directory)
    amendment = _auto_complete(model_class, draft_json if may_amend else None)
    model = model_class() if is_hosted else None
    if model:
        model.cpu_count = cpu_count
    obstacle = signature = None
    if model and draft_json:
        obstacle, signature = model.describe_to_server(
            draft_json, is_offered_gpu, device, files.locate(model_file), settings
        )
        if may_amend and not amendment:
            amendment = json.dumps(model.amend(json.loads(draft_json)))
    link.send((protocol.REPORT_IMPORTED, amendment, obstacle, signature))

    message = next(work)
    instance = _initialize(link, model or model_class(), directory, files, message)
    files.after_initialize(lambda: instance.entered_ns)
    linux.trim_heap()  # Compiling and loading leave megabytes of freed memory behind.
    runtime.check_readiness = instance.is_ready
    runtime.serving = True
    link.send(
        (protocol.REPORT_INITIALIZED, hasattr(model_class, "is_ready"), instance.is_synchronous)
    )
    return runtime, instance, files


def _leave(status: int) -> NoReturn:
    """Exits without waiting for the model's threads, which may never end."""
    # `multiprocessing` waits at exit for each child that is not a daemon.
    if status and "multiprocessing" in sys.modules:
        for child in sys.modules["multiprocessing"].active_children():
            if not child.daemon:
                child.kill()
    # Python runs this with the threads' exit hooks. It tells an open executor's processes to end.
    if not status and "concurrent.futures.process" in sys.modules:
        sys.modules["concurrent.futures.process"]._python_exit()
    atexit._run_exitfuncs()
    os._exit(status)


def main() -> NoReturn:
    signals.survive()
    faulthandler.enable()
    del sys.argv[1:]
    link = Link()
    work = messages(protocol.FD_WORK)
    try:
        runtime, instance, files = _start(link, work)
    except BaseException as error:
        if not isinstance(error, ModelError):
            link.log(protocol.LOG_ERROR, format_traceback(error))
        link.send((protocol.REPORT_FAILED, describe_failure(error)))
        _leave(1)

    from .runtime import call_depth

    is_first_batch = True
    for message in work:
        if message[0] == protocol.WORK_FINALIZE:
            break
        files.before_batch()
        call_depth.set(message[2])
        runtime.batch_depth = message[2]
        link.is_slow_to_answer = message[3]
        if message[0] == protocol.WORK_EXECUTE:
            instance.execute(message[1])
        else:
            instance.execute_prefetched(message[1])
        if is_first_batch:
            is_first_batch = False
            files.after_first_batch()
    runtime.serving = False
    instance.finalize()
    _leave(0)
