"""The `fil` backend, compared with the xgboost and lightgbm packages."""

import os
import re

import lightgbm
import numpy as np
import pytest
import xgboost

from harness import infer, json_input, tensor_config

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # XGBoost, of older kinds of model.

X = np.random.default_rng(1).normal(size=(3000, 5)).astype(np.float32)
X[::7, 2] = np.nan
TARGETS = {"binary": X[:, 0] + X[:, 1] > 0, "multi": X[:, [0, 1, 3]].argmax(1), "real": X[:, 0] * 3}
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


class XGBoost:
    def __init__(self, objective, target, **settings):
        settings |= {"objective": objective, "nthread": 1}
        self.booster = xgboost.train(settings, xgboost.DMatrix(X, target, nthread=1), 4)
        self.file = bytes(self.booster.save_raw("ubj"))

    def predict(self, rows, shap=False):
        return self.booster.predict(xgboost.DMatrix(rows, nthread=1), pred_contribs=shap)


class LightGBM:
    def __init__(self, objective, target, **settings):
        settings |= {"objective": objective, "num_threads": 1, "verbose": -1}
        self.booster = lightgbm.train(settings, lightgbm.Dataset(X, target), 4)
        self.file = self.booster.model_to_string().encode()

    def predict(self, rows, shap=False):
        return self.booster.predict(rows, pred_contrib=shap, num_threads=1)


@pytest.fixture(scope="module")
def forests():
    return {
        "xgboost_binary": XGBoost("binary:logistic", TARGETS["binary"]),
        "xgboost_multi": XGBoost("multi:softprob", TARGETS["multi"], num_class=3),
        "xgboost_softmax": XGBoost("multi:softmax", TARGETS["multi"], num_class=3),
        "xgboost_real": XGBoost("reg:squarederror", TARGETS["real"]),
        "xgboost_targets": XGBoost("reg:squarederror", X[:, :2]),
        "xgboost_linear": XGBoost("reg:squarederror", TARGETS["real"], booster="gblinear"),
        "lightgbm_binary": LightGBM("binary", TARGETS["binary"]),
        "lightgbm_multi": LightGBM("multiclass", TARGETS["multi"], num_class=3),
        "lightgbm_real": LightGBM("regression", TARGETS["real"]),
    }


def config(width=1, features=5, shap=None, **parameters):
    text = 'backend: "fil"\nmax_batch_size: 4096\n'
    text += tensor_config("input", "input__0", "FP32", [features])
    text += tensor_config("output", "output__0", "FP32", [width])
    if shap:
        text += tensor_config("output", "treeshap_output", "FP32", shap)
    for key, value in parameters.items():
        text += f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
    return text


PROBA = {"is_classifier": "true", "predict_proba": "true", "threshold": 0.5}
# The kind of model, its config, and what that makes of the package's prediction.
ANSWERS = {
    "score": ("binary", config(is_classifier="false"), lambda p: p),
    "threshold": ("binary", config(is_classifier="true", threshold=0.6), lambda p: p > 0.6),
    "old_name": ("binary", config(output_class="true", is_classifier="false"), lambda p: p > 0.5),
    "one_probability": ("binary", config(**PROBA), lambda p: p),
    "two_probabilities": ("binary", config(2, **PROBA), lambda p: np.stack([1 - p, p], 1)),
    "class": ("multi", config(is_classifier="true", cpu_nthread=1), lambda p: p.argmax(1)),
    "probabilities": ("multi", config(3, **PROBA), lambda p: p),
    "shap": ("real", config(shap=[6], is_classifier="false", algo="NAIVE"), lambda p: p),
    "class_shap": ("multi", config(3, shap=[3, 6], **PROBA), lambda p: p),
}
LIBRARIES = ("xgboost", "lightgbm")


def broken_models(forests):
    """The file, the config and what the error must say."""
    ubj, text = forests["xgboost_binary"].file, forests["lightgbm_binary"].file
    json = bytes(forests["xgboost_binary"].booster.save_raw("json"))
    return {
        "features": (ubj, config(features=4), r"input 'input__0' .* write dims: \[5\]"),
        "lightgbm_features": (text, config(features=6), r"write dims: \[5\]"),
        "width": (ubj, config(3, **PROBA), r"output 'output__0' .* write dims: \[1\]"),
        "flag": (ubj, config(is_classifier="yes"), '\'is_classifier\' is "yes"; write "true"'),
        "type": (ubj, config(model_type="catboost"), "write xgboost, xgboost_json"),
        "treelite": (b"\4\0\0\0", config(model_type="treelite_checkpoint"), "Treelite .*joblib"),
        "empty": (b"", config(), "is empty"),
        "pointer": (LFS_POINTER, config(), "git lfs pull"),
        "pickle": (b"\x80\x04junk", config(), "not a model that XGBoost or LightGBM saved"),
        "old": (bytes(160) + b"gbtree" + bytes(200), config(), "old binary format"),
        "half_ubj": (ubj[: ubj.index(b"}", len(ubj) // 2) + 1], None, "truncated"),
        "half_json": (json[: json.index(b"}", len(json) // 2) + 1], None, "truncated"),
        "half_text": (text[: len(text) // 3], None, "truncated"),
    }


@pytest.fixture(scope="module")
def server(module_serve, module_repository, forests):
    def add(name, file, text=None, file_name="xgboost.model", **others):
        module_repository.add(name, text, version_files={file_name: file, **others})

    for name, forest in forests.items():
        add(name, forest.file, file_name="any name", notes="tree\nfelling")
    for library in LIBRARIES:
        for case, (kind, text, _) in ANSWERS.items():
            add(f"{library}-{case}", forests[f"{library}_{kind}"].file, text)
    add("softmax", forests["xgboost_softmax"].file, config(3, **PROBA))
    add("crlf", forests["lightgbm_real"].file.replace(b"\n", b"\r\n"))
    booster = forests["xgboost_real"].booster
    add("json", bytes(booster.save_raw("json")), settings=booster.save_config())
    both = {"model.txt": forests["lightgbm_real"].file, "xgboost.ubj": forests["xgboost_real"].file}
    module_repository.add("picks_text", config(model_type="lightgbm"), version_files=both)
    module_repository.add("picks_ubj", config(model_type="xgboost_ubj"), version_files=both)
    module_repository.add("picks_neither", version_files=both)
    for name, (file, text, _) in broken_models(forests).items():
        add(name, file, text)
    # Whatever the environment asks of OpenMP, no team of threads may appear.
    return module_serve(module_repository, "--exit-on-error=false", env={"OMP_NUM_THREADS": "500"})


def predict(server, model, rows=X):
    return infer(server.grpc_client(), model, {"input__0": rows})


def assert_rows_close(got, expected):
    np.testing.assert_allclose(got, np.reshape(expected, (len(got), -1)), rtol=1e-5, atol=1e-6)


def reason(server, model):
    index = server.post("/v2/repository/index", {}).ok()
    return next(each.get("reason", "") for each in index if each["name"] == model)


def test_a_file_of_any_name_needs_no_config(server, forests):
    for name, forest in forests.items():
        (answer,) = predict(server, name).values()
        assert_rows_close(answer, forest.predict(X))
    assert server.get("/v2/models/xgboost_real/config").ok()["backend"] == "fil"


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("case", ANSWERS)
def test_parameters_choose_the_answer(server, forests, library, case):
    kind, _, expected = ANSWERS[case]
    forest = forests[f"{library}_{kind}"]
    for rows in (X[:1], X[:1100]):
        outputs = predict(server, f"{library}-{case}", rows)
        assert_rows_close(outputs["output__0"], expected(forest.predict(rows)))
        if "shap" in case:
            shap = outputs["treeshap_output"]
            assert shap.shape[1:] == ((3, 6) if kind == "multi" else (6,))
            assert_rows_close(shap.reshape(len(rows), -1), forest.predict(rows, shap=True))


@pytest.mark.parametrize(
    ("model", "like"),
    [
        ("softmax", "xgboost_multi"),
        ("crlf", "lightgbm_real"),
        ("json", "xgboost_real"),
        ("picks_text", "lightgbm_real"),
        ("picks_ubj", "xgboost_real"),
    ],
)
def test_other_forms_of_a_model(server, forests, model, like):
    assert_rows_close(predict(server, model)["output__0"], forests[like].predict(X))


def test_mistakes_fail_the_load_with_the_fix(server, forests):
    for name, (_, _, expected) in broken_models(forests).items():
        assert re.search(expected, reason(server, name)), name
    assert "both 'model.txt' and 'xgboost.ubj'" in reason(server, "picks_neither")
    server.wait_for_log("parameter 'algo' tunes NVIDIA's FIL")


def test_openmp_starts_no_threads(server):
    for library in LIBRARIES:
        predict(server, f"{library}-class_shap")
    assert len(os.listdir(f"/proc/{server.pid}/task")) < 500


def test_lone_files(serve, forests, tmp_path):
    (tmp_path / "churn").write_bytes(forests["xgboost_real"].file)
    (tmp_path / "price.pt").write_bytes(forests["lightgbm_real"].file)
    server = serve(tmp_path / "churn", tmp_path / "price.pt")
    for name, like in (("churn", "xgboost_real"), ("price", "lightgbm_real")):
        assert_rows_close(predict(server, name)["output__0"], forests[like].predict(X))
    short = {"inputs": [json_input("input__0", np.zeros((1, 4), np.float32))]}
    assert server.post("/v2/models/churn/infer", short).status == 400


def test_the_mushroom_models(serve, shared_models):
    folders = [shared_models / f"repository/mushroom-{library}" for library in LIBRARIES]
    server = serve(*folders)
    rows = (np.random.default_rng(2).random((8, 126)) < 0.3).astype(np.float32)
    first = xgboost.Booster(model_file=folders[0] / "1/xgboost.json").predict(xgboost.DMatrix(rows))
    second = lightgbm.Booster(model_file=folders[1] / "1/model.txt").predict(rows)
    assert_rows_close(predict(server, "mushroom-xgboost", rows)["output__0"], first)
    assert_rows_close(predict(server, "mushroom-lightgbm", rows)["output__0"], second)
