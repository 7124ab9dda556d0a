"""ModelMesh's calls and layouts. test_modelmesh_frameworks.py has the large frameworks."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest
from tritonclient.utils import triton_to_np_dtype

from harness import onnx_models, tensor_config, wait_until
from harness.services import modelmesh
from harness.traffic import pending

MODEL = "scale__isvc-9f77f26bf2"
ROW = np.array([[1, 2, 3, 4]], np.float32)
TENSORS = "".join(tensor_config(k, f"{k.upper()}0", "FP32", [-1, 4]) for k in ("input", "output"))


@pytest.fixture
def mesh(tmp_path):
    with modelmesh.pod(tmp_path / "pod") as mesh:
        yield mesh


def factor(mesh, model=MODEL):
    return mesh.infer(model, {"INPUT0": ROW})["OUTPUT0"][0, 0]


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value


def test_an_empty_pod_is_live_and_warns_of_nothing(mesh):
    assert mesh.server.get("/v2/health/live").status == 200
    assert [line for line in mesh.server.log.splitlines() if line.startswith(("W", "E"))] == []


@pytest.mark.parametrize(
    ("files", "stored", "version"),
    [
        ({"net.onnx": 2}, "net.onnx", "1"),
        ({"download": 2}, "download", "1"),
        ({"m/net.onnx": 2}, "m", "1"),
        ({"m/9/net.onnx": 9, "m/10/net.onnx": 2}, "m", "10"),
        ({"m/1/model.onnx": 2, "m/config.pbtxt": f'name: "m" {TENSORS}'}, "m", "1"),
    ],
    ids=["file", "no suffix", "lone entry", "versions", "config"],
)
def test_a_layout_serves_as_soon_as_its_load_returns(mesh, repository, files, stored, version):
    for name, content in files.items():
        repository.write(name, content if isinstance(content, str) else onnx_models.scale(content))
    mesh.load(MODEL, repository.path / stored, "onnx")
    assert factor(mesh) == 2
    metadata = mesh.call("ModelMetadata", name=MODEL)
    assert (metadata.name, metadata.versions) == (MODEL, [version])
    assert [(each.name, each.shape) for each in metadata.inputs] == [("INPUT0", [-1, 4])]


def test_a_folder_with_external_weights_becomes_model_onnx(mesh, repository):
    path = repository.path / "model.onnx"
    onnx.save(onnx_models.scale(2), path, save_as_external_data=True, size_threshold=0)
    mesh.load(MODEL, repository.path, "onnx")
    assert (mesh.repository / MODEL / "1/model.onnx").is_dir()
    assert factor(mesh) == 2


def test_a_schema_becomes_a_config_of_the_backend_and_tensors(mesh, repository):
    file = repository.write("net.onnx", onnx_models.scale(2))
    mesh.load(MODEL, file, "onnx", modelmesh.without_name(f'backend: "onnxruntime" {TENSORS}'))
    assert factor(mesh) == 2


@pytest.mark.parametrize("model", [MODEL, "scale__ksp-b20a0c5aca"])
def test_a_config_that_the_adapter_cannot_read_keeps_its_name_and_loads(mesh, repository, model):
    config = 'name: "stored" response_cache { enable: false }'
    mesh.load(model, repository.add_onnx("stored", onnx_models.scale(2), config), "onnx", config)
    assert factor(mesh, model) == 2
    assert mesh.call("ModelConfig", name=model).config.name == model


def test_typed_contents_of_every_type(mesh, repository):
    mesh.load(MODEL, repository.add_identity(datatype=list(modelmesh.CONTENTS)), "triton")
    arrays = []
    for dtype in map(np.dtype, map(triton_to_np_dtype, modelmesh.CONTENTS)):
        limits = {"i": np.iinfo, "u": np.iinfo, "f": np.finfo}.get(dtype.kind)
        values = [limits(dtype).min, limits(dtype).max] if limits else [b"\xff", b""]
        arrays.append(np.array(values if dtype.kind != "b" else [True, False], dtype))
    outputs = mesh.infer(MODEL, {f"INPUT{n}": array for n, array in enumerate(arrays)})
    for n, array in enumerate(arrays):
        np.testing.assert_array_equal(outputs[f"OUTPUT{n}"], array, strict=True)


def test_a_failed_load_gives_its_reason_and_leaves_the_pod_ready(mesh, repository):
    error = refusal(mesh.load, MODEL, repository.write("net.onnx", b""), "onnx")
    assert "empty" in error.details()
    mesh.unload(MODEL)
    mesh.call("RepositoryModelUnload", model_name="never__isvc-0000000000")
    assert mesh.start() == []


def test_an_adapter_that_restarts_unloads_what_it_finds(mesh, repository):
    file = repository.write("net.onnx", onnx_models.scale(2))
    mesh.load(MODEL, file, "onnx")
    assert mesh.start() == [MODEL]
    assert mesh.start() == []
    mesh.load(MODEL, file, "onnx")
    assert factor(mesh) == 2


@pytest.mark.concurrency
def test_a_name_can_come_back_at_once_with_other_files(mesh, repository):
    for number in range(20):
        mesh.load(MODEL, repository.write("net.onnx", onnx_models.scale(number)), "onnx")
        assert factor(mesh) == number
        mesh.unload(MODEL)
        error = refusal(factor, mesh)
        assert error.code() in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAVAILABLE)


@pytest.mark.concurrency
def test_requests_outlive_the_unload_and_the_files(mesh, repository, tmp_path):
    gate = tmp_path / "gate"
    source = f"""
        import os, time
        import triton_python_backend_utils as pb_utils

        class TritonPythonModel:
            def execute(self, requests):
                while not os.path.exists({str(gate)!r}):
                    time.sleep(0.01)
                rows = pb_utils.get_input_tensor_by_name(requests[0], "INPUT0").as_numpy()
                return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", rows * 2)])]
    """
    mesh.load(MODEL, repository.add_python("stored", source, TENSORS), "triton")
    with ThreadPoolExecutor() as pool:
        try:
            answers = [pool.submit(factor, mesh) for _ in range(3)]
            wait_until(lambda: mesh.server.stats(MODEL)["execution_count"])
            wait_until(lambda: pending(mesh.server, MODEL) == 2)
            mesh.unload(MODEL)
        finally:
            gate.touch()
    assert [answer.result() for answer in answers] == [2, 2, 2]
