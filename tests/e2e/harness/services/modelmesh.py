"""Does to a server what ModelMesh's Triton adapter and its REST proxy do, call for call."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray
from tritonclient.grpc import InferResult, model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

from ..server import LOCAL_PORTS, Server, tritonserver

FLAGS = [
    "--model-control-mode=explicit",
    "--strict-model-config=false",
    "--strict-readiness=false",
    "--allow-http=true",
    "--allow-sagemaker=false",
]
LOAD_TIMEOUT_S = 90
FILE_NAMES = {"onnx": "model.onnx", "pytorch": "model.pt", "tensorflow": "model.graphdef"}
FOLDER_NAMES = {"onnx": "model.onnx", "tensorflow": "model.savedmodel"}
CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ["INT64", "UINT64", "FP32", "FP64", "BYTES"]},
}


def without_name(config: str) -> str:
    """As Go prints it: a colon before each brace, one `dims` a line, and spaces at its whim."""
    message = text_format.Parse(config, model_config_pb2.ModelConfig())
    message.ClearField("name")
    return str(text_format.MessageToString(message, force_colon=True)).replace(": ", ":  ")


def layout(stored: Path, kind: str) -> dict[str, Path]:
    """Maps each link in a model's folder to its target, for a model without a config."""
    version = "1"
    if stored.is_dir():
        folders = [entry for entry in stored.iterdir() if entry.is_dir()]
        if folders and all(folder.name.isdigit() for folder in folders):
            stored = max(folders, key=lambda folder: int(folder.name))
            version = stored.name
        first, *others = stored.iterdir()
        stored = stored if others else first
    name = FOLDER_NAMES.get(kind, "") if stored.is_dir() else FILE_NAMES.get(kind, stored.name)
    return {f"{version}/{name}": stored}


class Mesh:
    """`models` stands for the pod's /models: pulled files lie in it, beside the repository."""

    def __init__(self, server: Server, models: Path, channel: grpc.Channel) -> None:
        self.server = server
        self.models = models
        self.repository = models / "_triton_models"
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)

    def call(self, method: str, **fields: Any) -> Any:
        request = getattr(service_pb2, f"{method}Request")(**fields)
        return getattr(self._stub, method)(request, timeout=LOAD_TIMEOUT_S)

    def start(self) -> list[str]:
        """The adapter's start. Returns the models that it found loaded, and so unloaded."""
        assert self.call("ServerReady").ready
        names = [model.name for model in self.call("RepositoryIndex", ready=True).models]
        for name in names:
            self.call("RepositoryModelUnload", model_name=name)
        for folder in self.repository.iterdir():
            self._delete(folder.name)
        assert self.call("ServerMetadata").version
        return names

    def load(self, model: str, source: Path, kind: str, config: str | None = None) -> None:
        """Pulls `source`, links it into the repository and loads it. `config` is written as is."""
        stored = self.models / model / source.name
        stored.parent.mkdir()
        # Copies that can be deleted, whatever the source's modes.
        for file in [source, *source.rglob("*")]:
            copy = stored / file.relative_to(source)
            if file.is_dir():
                copy.mkdir(parents=True, exist_ok=True)
            else:
                shutil.copyfile(file, copy)
        if (stored / "config.pbtxt").exists():
            links = {entry.name: entry for entry in stored.iterdir()}
            config = config or without_name(links["config.pbtxt"].read_text())
            del links["config.pbtxt"]
        else:
            links = layout(stored, kind)
        for name, target in links.items():
            link = self.repository / model / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        if config:
            (self.repository / model / "config.pbtxt").write_text(config)
        self.call("RepositoryModelLoad", model_name=model)

    def unload(self, model: str) -> None:
        self.call("RepositoryModelUnload", model_name=model)
        self._delete(model)

    def _delete(self, model: str) -> None:
        shutil.rmtree(self.repository / model)
        shutil.rmtree(self.models / model)

    def infer(self, model: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """With typed contents, which is all that the REST proxy sends."""
        inputs = []
        for name, array in arrays.items():
            datatype = np_to_triton_dtype(array.dtype)
            contents = {CONTENTS[datatype]: np.ravel(array).tolist()}
            inputs.append(
                {"name": name, "datatype": datatype, "shape": array.shape, "contents": contents}
            )
        response = self.call("ModelInfer", model_name=model, inputs=inputs)
        assert response.model_name == model
        assert len(response.raw_output_contents) == len(response.outputs)
        return {each.name: InferResult(response).as_numpy(each.name) for each in response.outputs}


@contextmanager
def pod(models: Path, *added: str, env: Mapping[str, str] | None = None) -> Iterator[Mesh]:
    """A server with ModelMesh's flags on an empty repository, once the adapter has started."""
    repository = models / "_triton_models"
    repository.mkdir(parents=True)
    flags = f"--model-repository={repository}", *FLAGS, *added, *LOCAL_PORTS
    with (
        tritonserver(*flags, env=env) as server,
        grpc.insecure_channel(server.grpc_address, [("grpc.enable_retries", 0)]) as channel,
    ):
        mesh = Mesh(server, models, channel)
        assert mesh.start() == []
        yield mesh
