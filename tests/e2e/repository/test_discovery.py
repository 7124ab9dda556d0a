"""Finding models and versions, and loading them."""

import numpy as np
import pytest

from harness import Repository, infer, json_input, onnx_models, serve_and_fail, tensor_config

ONES = np.ones((1, 4), np.float32)


def call(server, model, version=None):
    path = f"/v2/models/{model}" + ("" if version is None else f"/versions/{version}")
    return server.post(f"{path}/infer", {"inputs": [json_input("INPUT0", ONES)]})


def factor(server, model, version=None):
    return call(server, model, version).ok()["outputs"][0]["data"][0]


def index(server):
    return server.post("/v2/repository/index").ok()


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", [10]),
        ("version_policy { latest { num_versions: 2 } }", [2, 10]),
        ("version_policy { all {} }", [0, 2, 10]),
        ("version_policy { specific { versions: [0, 2, 7] } }", [0, 2]),
    ],
)
def test_version_policies(serve, repository, policy, served):
    repository.write("m/config.pbtxt", policy)
    for name in ("0", "2", "10", "011", "v12"):
        repository.write(f"m/{name}/model.onnx", onnx_models.scale(int(name.lstrip("v"))))
    server = serve(repository)
    assert server.get("/v2/models/m").ok()["versions"] == [str(number) for number in served]
    assert ("lists version 7, which has no folder" in server.log) == ("7" in policy)
    assert factor(server, "m") == served[-1]
    for number in (0, 2, 10, 11):
        if number in served:
            assert factor(server, "m", number) == number
        else:
            assert call(server, "m", number).status == 404


def test_symlinks_and_several_repositories(serve, repository, tmp_path):
    store = Repository(tmp_path / "store")
    store.add_onnx("real", onnx_models.scale(2))
    (repository.path / "model_link").symlink_to(store.path / "real")
    (repository.path / "version_link").mkdir()
    (repository.path / "version_link/3").symlink_to(store.path / "real/1")
    repository.add("file_link")
    (repository.path / "file_link/1/model.onnx").symlink_to(store.path / "real/1/model.onnx")
    (repository.path / "dangling").symlink_to(tmp_path / "nowhere")
    server = serve("--model-repository", repository, "--model-store", store)
    names = ["file_link", "model_link", "real", "version_link"]
    assert [row["name"] for row in index(server)] == names
    assert [factor(server, name) for name in names] == [2] * 4
    assert "dangling': it is a link that leads nowhere" in server.log


def test_a_name_in_two_repositories_loads_from_neither(repository, tmp_path):
    other = Repository(tmp_path / "other")
    for each in (repository, other):
        each.add_onnx("m", onnx_models.scale(2))
    log = serve_and_fail(repository, other).log
    assert "two models called 'm'" in log
    assert str(other.path) in log


def test_a_file_a_model_folder_and_a_flat_folder(serve, repository):
    file = repository.write("files/my-model.v2.onnx", onnx_models.scale(2))
    repository.write("files/config.pbtxt", "not read for a single file")
    folder = repository.add_onnx("folder", onnx_models.scale(3), versions=[5])
    flat = repository.write("flat/model.onnx", onnx_models.scale(4)).parent
    server = serve(file, f"{folder}/", ".", cwd=flat)
    assert factor(server, "my-model.v2") == 2
    assert factor(server, "folder", 5) == 3
    assert factor(server, "flat", 1) == 4


def test_ignored_files_and_odd_names(serve, repository):
    for name in ("1", "模型 a"):
        repository.add_onnx(name, onnx_models.scale(2))
    for ignored in (".ipynb_checkpoints/x", "__pycache__/x", "README.md", "1/.DS_Store"):
        repository.write(ignored, "")
    server = serve(repository)
    assert [row["name"] for row in index(server)] == ["1", "模型 a"]
    assert infer(server.grpc_client(), "模型 a", {"INPUT0": ONES})["OUTPUT0"][0, 0] == 2


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("m/model.onnx", "move model.onnx to 1/model.onnx"),
        ("m/v1/model.onnx", "a plain number, such as 1"),
    ],
)
def test_a_wrong_layout_names_the_fix(repository, file, message):
    repository.write(file, onnx_models.scale(2))
    assert message in serve_and_fail(repository).log


def test_a_missing_path_and_a_missing_backend(repository):
    assert "check the path" in serve_and_fail(repository.path / "absent").log
    repository.add("m", 'backend: "onyx"')
    log = serve_and_fail(repository).log
    assert "there is no backend 'onyx'" in log
    assert "onnxruntime" in log


@pytest.mark.parametrize("strict", [True, False])
def test_a_broken_model_leaves_the_others_serving(serve, repository, strict):
    repository.add_onnx("good", onnx_models.scale(2))
    repository.add_onnx("broken", onnx_models.scale(2), "version_policy { all {} }")
    repository.write("broken/2/model.onnx", b"not a model")
    server = serve(repository, "--exit-on-error=false", f"--strict-readiness={strict}")
    assert factor(server, "good") == 2
    assert [row["state"] for row in index(server)] == ["UNAVAILABLE", "UNAVAILABLE", "READY"]
    assert index(server)[0]["reason"].startswith("version 2: ")
    assert server.post("/v2/repository/index", {"ready": True}).ok() == index(server)[2:]
    assert (call(server, "broken").status, call(server, "broken", 1).status) == (404, 503)
    assert server.get("/v2/models/broken/ready").status == 400
    assert server.get("/v2/health/ready").status == (400 if strict else 200)
    assert "did you mean 'good'?" in call(server, "goood").error


def warm_up(data, batch_size=2, count=0):
    return (
        f'model_warmup {{ name: "sample" batch_size: {batch_size} count: {count} inputs {{'
        f' key: "INPUT0" value {{ data_type: TYPE_INT64 dims: 1 {data} }} }} }}\n'
    )


def test_warm_up_runs_on_each_instance_and_is_not_counted(serve, repository):
    config = (
        'backend: "script" max_batch_size: 4 instance_group { count: 2 }\n'
        + tensor_config("input", "INPUT0", "INT64", [1])
        + tensor_config("output", "OUTPUT0", "INT64", [1])
    )
    repository.add("m", config + warm_up("zero_data: true", 3, 2) + warm_up("random_data: true"))
    server = serve(repository)
    assert server.metrics().value("script_responses_total") == 2 * (3 * 2 + 2)
    assert server.stats("m")["execution_count"] == 0


def test_a_warm_up_batch_that_would_fill_memory_fails_the_load(repository):
    repository.add_identity(
        "m",
        datatype="INT64",
        dims=[1],
        max_batch_size=4,
        extra=warm_up("zero_data: true", batch_size=4_000_000),
    )
    assert "batch_size 4000000 needs more than 2 GiB" in serve_and_fail(repository).log


def test_warm_up_data_comes_from_a_file_and_its_failure_fails_the_load(serve, repository):
    lookup = onnx_models.graph(
        [onnx_models.node("Gather", ["table", "INPUT0"], ["OUTPUT0"])],
        [onnx_models.tensor("INPUT0", "INT64", (-1, 1))],
        [onnx_models.tensor("OUTPUT0", "FP32", (-1, 1))],
        {"table": np.zeros(3, np.float32)},
    )
    for name, value in (("inside", 2), ("outside", 3)):
        files = {"warmup/index": np.int64(value).tobytes()}
        repository.add_onnx(name, lookup, warm_up('input_data_file: "index"'), files=files)
    inside, outside = index(serve(repository, "--exit-on-error=false"))
    assert inside["state"] == "READY"
    assert "config.pbtxt:1" in outside["reason"]
    assert "warm-up 'sample' failed" in outside["reason"]
    assert "out of data bounds" in outside["reason"]
