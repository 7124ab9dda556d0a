"""Files as editors save them, and the hidden and backup files around them."""

import json
import os

import numpy as np
import pytest

from harness import Repository, infer, onnx_models, serve_and_fail, wait_until
from harness.commands import run_tool
from harness.models import python_models
from harness.perf import target

SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "unended": lambda text: text.rstrip().encode(),
    "notepad": lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16": lambda text: ("\ufeff" + text).replace("\n", "\r\n").encode("utf-16-le"),
    "utf16be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
CONFIG = """\
# “分类”: three kinds
backend: "identity"
input {
    name: "INPUT0" data_type: TYPE_FP32 dims: 3
}
output {
    name: "OUTPUT0" data_type: TYPE_FP32 dims: 3 label_filename: "étiquettes 1.txt"
}
parameters { key: "sea" value { string_value: "海🌊" } }
"""
LABELS = ["猫", "crème brûlée", "🌊"]
SOURCE = python_models.source("""
def execute(self, requests):  # “注释”
    return [answer(np.array(["海🌊"], object)) for _ in requests]
""")
PYTHON_CONFIG = python_models.config("INT32", "BYTES")
ONE = {"IN": np.ones(1, np.int32)}
SCORES = {
    "inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [3], "data": [3, 2, 1]}],
    "outputs": [{"name": "OUTPUT0", "parameters": {"classification": 3}}],
}
IGNORED_FILES = [
    ".DS_Store",
    "._model.onnx",
    "._config.pbtxt",
    ".config.pbtxt.swp",
    ".ipynb_checkpoints/config-checkpoint.pbtxt",
    "__pycache__/model.cpython-312.pyc",
    "__MACOSX/1/._model.onnx",
    "Icon\r",
    "config.pbtxt~",
    "model.onnx~",
    "#config.pbtxt#",
    "config.pbtxt___jb_tmp___",
    "Thumbs.db",
    "desktop.ini",
    "model.onnx:Zone.Identifier",
    "$RECYCLE.BIN/desktop.ini",
    "System Volume Information/IndexerVolumeGuid",
    "@eaDir/model.onnx@SynoEAStream",
]
each_way = pytest.mark.parametrize("way", SAVED)


def add_classifier(repository, name, config, labels):
    repository.add(name, config, files={"étiquettes 1.txt": labels})


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for way, save in SAVED.items():
        add_classifier(module_repository, way, save(CONFIG), save("\n".join(LABELS) + "\n"))
    module_repository.add_identity("text", datatype="BYTES", dims=[2])
    return module_serve(module_repository)


@each_way
def test_configs_and_labels(server, way):
    config = server.get(f"/v2/models/{way}/config").ok()
    assert config["parameters"] == {"sea": {"string_value": "海🌊"}}
    (output,) = server.post(f"/v2/models/{way}/infer", SCORES).ok()["outputs"]
    assert [each.split(":")[2] for each in output["data"]] == LABELS


def test_labels_in_an_old_encoding_get_a_warning(serve, repository):
    add_classifier(repository, "m", CONFIG, "a\nb\ncrème".encode("cp1252"))
    assert "étiquettes 1.txt' is not UTF-8" in serve(repository).log


@pytest.mark.parametrize(
    "damaged", ["a\nb".encode("utf-16-le"), b"\xff\xfea\0b", b"\xff\xfe\x00\xd8a\0"]
)
def test_text_that_cannot_be_read_for_certain_is_refused(repository, damaged):
    add_classifier(repository, "m", CONFIG, damaged)
    assert "no byte order mark; save it as UTF-8" in serve_and_fail(repository).log


def test_python_source(serve, repository):
    ways = {"notepad": lambda text: SAVED["notepad"](text.replace("    ", "\t"))}
    for way, save in (ways | {"cr": SAVED["cr"], "utf16": SAVED["utf16"]}).items():
        repository.add(way, PYTHON_CONFIG, version_files={"model.py": save(SOURCE)})
    server = serve(repository, "--exit-on-error=false")
    for way in ("notepad", "cr"):
        assert infer(server.grpc_client(), way, ONE)["OUT"][0].decode() == "海🌊"
    assert "utf16/1/model.py is encoded as UTF-16" in server.log


@each_way
def test_key_files(serve, repository, tmp_path, way):
    (tmp_path / "keys").write_bytes(SAVED[way]("first\n# für Tests\n\n    last\n"))
    server = serve(repository, "--api-key-file", tmp_path / "keys")
    statuses = [server.get("/v2", {"x-api-key": key}).status for key in ("first", "last", "other")]
    assert statuses == [200, 200, 401]


@each_way
def test_the_tools_input_files(server, tmp_path, way):
    folder = tmp_path / "我的 data"
    folder.mkdir()

    def save(name, text):
        (folder / name).write_bytes(SAVED[way](text + "\n"))
        return folder / name

    def succeed(*arguments):
        result = run_tool(*arguments, *target(server))
        assert result.returncode == 0, result.stderr
        return result.stdout

    def as_json(value):
        return json.dumps(value, indent=4, ensure_ascii=False)

    words = ["海🌊", "b"]
    printed = succeed("infer", "text", save("in.json", as_json(words)), "--json")
    assert json.loads(printed)["outputs"][0]["data"] == words

    perf = ["perf", "-m", "text", "--request-count", 2]
    steps = {"data": [{"INPUT0": words}], "validation_data": [{"OUTPUT0": words}]}
    succeed(*perf, "--input-data", save("steps.json", as_json(steps)))
    save("INPUT0", "\n".join(words))
    gaps = save("gaps", "1000\n3000")
    assert "Rate: 500 " in succeed(*perf, "--input-data", folder, "--request-intervals", gaps)


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_names_and_folders_in_any_script(serve, tmp_path, locale):
    repository = Repository(tmp_path / "Mes modèles (1)" / os.fsdecode(b"caf\xe9 100%"))
    names = ["模型 a+b", "cafe\u0301 #1"]
    repository.add_python(
        names[0], "import helper" + SOURCE, PYTHON_CONFIG, files={"helper.py": ""}
    )
    repository.add_onnx(names[1], onnx_models.scale(2))
    server = serve(repository, env={"LC_ALL": locale, "PYTHONCOERCECLOCALE": "0"})
    for protocol in ("http", "grpc"):
        client = server.client(protocol)
        assert infer(client, names[0], ONE)["OUT"][0].decode() == "海🌊"
        assert (
            infer(client, names[1], {"INPUT0": np.ones((1, 4), np.float32)})["OUTPUT0"][0, 0] == 2
        )
    for name in names:
        assert server.metrics().value("nv_inference_request_success", model=name) == 2


def write_ignored_files(repository, content):
    for folder in ("", "m/", "m/1/"):
        for name in IGNORED_FILES:
            repository.write(folder + name, content)


def models(server):
    return {row["name"]: row.get("state") for row in server.post("/v2/repository/index").ok()}


def test_hidden_and_editor_files_are_no_models_and_no_changes(serve, repository):
    repository.add_onnx("m", onnx_models.scale(2))
    write_ignored_files(repository, "before")
    server = serve(repository, "--model-control-mode=poll", "--repository-poll-secs=1")
    assert models(server) == {"m": "READY"}
    infer(server.http_client(), "m", {"INPUT0": np.ones((1, 4), np.float32)})

    write_ignored_files(repository, "and after")
    for marker in ("first", "second"):  # By the second, a reload of `m` would have ended.
        repository.add_identity(marker)
        wait_until(lambda marker=marker: models(server).get(marker) == "READY")
    assert models(server).keys() == {"m", "first", "second"}
    assert server.stats("m")["inference_count"] == 1
    assert "is not read" not in server.log


@pytest.mark.parametrize("name", ["config.pbtxt.txt", "Config.pbtxt", "config.pbtx", "config.txt"])
def test_a_config_under_another_name_gets_a_warning(serve, repository, name):
    repository.add_onnx("m", onnx_models.scale(2), files={name: "max_batch_size: 2"})
    assert f"m/{name}' is not read; if it is the model's config, rename" in serve(repository).log
