"""The scikit-learn backend, compared with the estimators themselves. See also conformance/."""

import joblib
import numpy as np
import pandas
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from harness import infer, tensor_config

X = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
LABELS = np.where(X[:, 0] > 0, "ναι", "no")
FRAME = pandas.DataFrame({"age": X[:, 0], "city": np.where(X[:, 1] > 0, "Oslo", "Λάρισα")})
TEXTS = [f"{label} thanks" for label in LABELS]


def encoded(texts):
    return np.array([[text.encode()] for text in texts], object)


@pytest.fixture(scope="module")
def estimators():
    columns = make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["age"]))
    return {
        "labels": make_pipeline(StandardScaler(copy=False), LogisticRegression()).fit(
            X + 1, LABELS
        ),
        "columns": make_pipeline(columns, LogisticRegression()).fit(FRAME, LABELS),
        "text": make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, LABELS),
    }


@pytest.fixture(scope="module")
def server(module_serve, module_repository, estimators):
    for name, estimator in estimators.items():
        joblib.dump(estimator, module_repository.add(name) / "1/model.joblib")
    return module_serve(module_repository)


@pytest.mark.parametrize(
    ("model", "samples", "inputs"),
    [
        ("labels", X, {"input__0": X}),
        ("columns", FRAME, {"age": X[:, :1], "city": encoded(FRAME["city"])}),
        ("text", TEXTS, {"input__0": encoded(TEXTS)}),
    ],
)
def test_pipelines_need_no_config(server, estimators, model, samples, inputs):
    outputs = infer(server.grpc_client(), model, inputs)
    estimator = estimators[model]
    np.testing.assert_array_equal(outputs["predict"], encoded(estimator.predict(samples.copy())))
    expected = estimator.predict_proba(samples.copy())
    np.testing.assert_allclose(outputs["predict_proba"], expected, rtol=1e-6)


@pytest.mark.full
def test_the_config_chooses_the_types(serve, repository):
    config = "max_batch_size: 64\n" + tensor_config("input", "input__0", "FP64", [2])
    config += tensor_config("output", "predict", "FP32", [1])
    estimator = LinearRegression().fit(pandas.DataFrame(X, columns=["a", "b"]), X @ [2, 3])
    joblib.dump(estimator, repository.add("typed", config) / "1/model.joblib")
    server = serve(repository)
    outputs = infer(server.http_client(), "typed", {"input__0": X.astype(np.float64)})
    np.testing.assert_allclose(
        outputs["predict"], X @ np.float32([[2], [3]]), atol=1e-4, strict=True
    )


@pytest.mark.full
def test_bad_files_fail_with_the_cause(serve, repository):
    path = repository.add("unfitted") / "1/model.joblib"
    joblib.dump(LinearRegression(), path)
    repository.add("half", version_files={"model.joblib": path.read_bytes()[:100]})
    server = serve(repository, "--exit-on-error=false")
    reasons = {e["name"]: e.get("reason", "") for e in server.post("/v2/repository/index", {}).ok()}
    assert "not fitted" in reasons["unfitted"]
    assert "truncated" in reasons["half"]


def test_the_shared_svm(serve, shared_models):
    server = serve(shared_models / "loose/mnist-svm.joblib")
    digits = load_digits().data[-2:].astype(np.float32)
    outputs = infer(server.http_client(), "mnist-svm", {"input__0": digits})
    assert {name: array.tolist() for name, array in outputs.items()} == {"predict": [[9], [8]]}
