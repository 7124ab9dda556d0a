"""A loaded version does not change with its files: native backends, and where the copies go."""

import os
import shutil

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from harness import BUILD, Server, infer, onnx_models, serve_and_fail, wait_until
from harness.isolation import mapped_files
from harness.models import openvino_models, tensorflow_models
from harness.models.openvino_models import ops

ROWS = 50_000
PLACE = "THALASSA_SNAPSHOT_DIRECTORY"


def table(seed):
    return np.random.default_rng(seed).random((ROWS, 8), np.float32)


def save_onnx(path, seed, location="parts/table.weights"):
    graph = onnx.helper.make_graph(
        [make_node("Gather", ["table", "index"], ["rows"])],
        "lookup",
        [onnx_models.tensor("index", "INT64", [-1])],
        [onnx_models.tensor("rows", "FP32", [-1, 8])],
        [onnx.numpy_helper.from_array(table(seed), "table")],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location)
    return path.parent / location


def save_openvino(path, seed):
    index = openvino_models.parameter("index", [-1], openvino_models.openvino.Type.i32)
    openvino_models.save(path, [index], {"rows": ops.gather(table(seed), index, 0)})
    return path.with_suffix(".bin")


def assert_serves(server, seed, model="m"):
    metadata = server.get(f"/v2/models/{model}").ok()["inputs"][0]
    index = np.full([1] * len(metadata["shape"]), ROWS - 1, metadata["datatype"].lower())
    rows = infer(server.http_client(), model, {"index": index})["rows"]
    np.testing.assert_array_equal(rows.ravel(), table(seed)[-1])


@pytest.fixture
def place(tmp_path, monkeypatch):
    folder = tmp_path / "snapshots"
    folder.mkdir()
    monkeypatch.setenv(PLACE, str(folder))
    return folder


def copies(place):
    return sorted(
        name
        for folder, _, names in os.walk(place)
        for name in names
        if name[0] != "." and not os.path.islink(f"{folder}/{name}")
    )


@pytest.mark.parametrize(
    ("save", "name"), [(save_onnx, "model.onnx"), (save_openvino, "model.xml")]
)
def test_overwritten_weights_wait_for_a_load(serve, repository, tmp_path, place, save, name):
    weights = save(repository.path / "m/1" / name, 1)
    update = save(tmp_path / "update" / name, 2)
    server = serve(repository, "--model-control-mode=explicit", "--load-model=m")
    assert str(weights) not in mapped_files(server.pid)

    weights.write_bytes(b"")  # As `cp` leaves it at first.
    assert_serves(server, 1)
    refusal = server.post("/v2/repository/models/m/load").error
    assert f"'{weights.parent}/model.xml'" in refusal or save is save_onnx
    assert str(place) not in refusal
    shutil.copyfile(update, weights)
    assert_serves(server, 1)

    assert server.post("/v2/repository/models/m/load").status == 200
    assert_serves(server, 2)
    assert server.post("/v2/repository/models/m/unload").status == 200
    wait_until(lambda: not list(place.iterdir()))


def test_only_what_would_stay_mapped_is_copied(serve, repository, tmp_path, place):
    repository.add_onnx("whole", onnx_models.scale(2))
    repository.write("whole/1/notes.txt", "beside it")
    weights = save_onnx(tmp_path / "downloads/lookup.onnx", 3, "onnx__Gather_7")
    (tmp_path / "downloads/lookup.zip").write_text("not the model's")
    server = serve(repository, tmp_path / "downloads/lookup.onnx")
    assert copies(place) == ["lookup.onnx", "onnx__Gather_7"]
    weights.write_bytes(b"")
    assert_serves(server, 3, "lookup")


@pytest.fixture
def library(tmp_path):
    return shutil.copyfile(BUILD / "tests/mocks/liboperators.so.1", tmp_path / "liboperators.so")


def test_a_library_of_operators_can_be_overwritten(serve, repository, library):
    config = f'model_operations {{ op_library_filename: "{library}" }}'
    repository.add_onnx("m", onnx_models.scale(3), config)
    server = serve(repository, "--model-control-mode=explicit", "--load-model=m")
    (mapped,) = (path for path in mapped_files(server.pid) if "liboperators" in path)
    assert mapped != str(library)
    library.write_bytes(b"")
    server.stop()  # Closing a library runs its code.


@pytest.mark.full
def test_tensorflow_keeps_its_assets_and_libraries(serve, repository, place, library):
    config = f'model_operations {{ op_library_filename: "{library}" }}'
    for name in "m", "twin":
        folder = tensorflow_models.add(repository, name, "assets_v2", config)
    flags = "--model-control-mode=explicit", "--load-model=*"
    server = serve(repository, *flags, "--python", tensorflow_models.environment())
    (asset,) = (folder / "assets").iterdir()
    assert copies(place) == sorted(["liboperators.so", asset.name, asset.name])
    assert str(library) not in mapped_files(server.pid)
    for path in asset, library:
        path.write_bytes(b"")
    assert "restart the server" in server.post("/v2/repository/models/twin/load").error
    inputs, expected = tensorflow_models.example("assets_v2")
    tensorflow_models.assert_same(infer(server.http_client(), "twin", inputs), expected)


def test_a_killed_servers_copies_go_at_the_next_start(serve, repository, tmp_path, place):
    save_onnx(repository.path / "m/1/model.onnx", 4)
    living = serve(repository)
    kept = list(place.iterdir())
    killed = Server(repository).__enter__()
    killed.process.kill()
    assert len(list(place.iterdir())) == 2

    (tmp_path / "empty").mkdir()
    serve(tmp_path / "empty", "--model-control-mode=explicit")
    assert list(place.iterdir()) == kept
    assert_serves(living, 4)


def test_without_room_the_load_fails_unless_copies_are_turned_off(serve, repository, place):
    save_onnx(repository.path / "m/1/model.onnx", 5)
    log = serve_and_fail(repository, env={PLACE: str(place / "missing")}).log
    assert "cannot keep a copy of the model's files" in log
    assert f"Set {PLACE} to a writable folder that has room" in log

    flags = "--model-control-mode=explicit", "--log-error=false"
    cramped = serve(repository, *flags, launcher=["prlimit", "--fsize=100000"])
    assert "File too large" in cramped.post("/v2/repository/models/m/load").error
    assert not list(place.iterdir())

    assert_serves(serve(repository, env={PLACE: "none"}), 5)
    assert not list(place.iterdir())


def test_an_unusable_temporary_folder_is_passed_over(serve, repository, tmp_path):
    weights = save_onnx(repository.path / "m/1/model.onnx", 6)
    server = serve(repository, env={"TMPDIR": str(tmp_path / "missing")})
    weights.write_bytes(b"")
    assert_serves(server, 6)
