"""How scikit-learn estimators take their columns. test_random_tables.py has the usual cases."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas
import pytest
from lightgbm import LGBMClassifier
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from harness import json_input, run_thalassa
from harness.models.tables import ask_json, input_types, outputs_of, post_frame

RNG = np.random.default_rng(8)
ROWS = 240
FRAME = pandas.DataFrame(
    {
        "note": RNG.choice(["late", "on time"], ROWS),
        "day": RNG.integers(20280701, 20280709, ROWS),
        "fee": RNG.choice([0.1, 0.3], ROWS),
        "lane": pandas.Series(RNG.choice(["fast", "slow", None], ROWS), dtype=object),
        "ticket": RNG.choice([2**61 + 1, 2**61 + 2], ROWS),
        "sent": pandas.to_datetime("2028-07-01")
        + pandas.to_timedelta(RNG.integers(9, size=ROWS), "D"),
    }
)
AS_SENT = FRAME.assign(sent=FRAME.sent.astype(str))
TARGET = (FRAME.day == 20280705) ^ (FRAME.fee > 0.2) ^ (RNG.random(ROWS) < 0.1)
NUMBERS = FRAME[["day", "fee"]]
LEVELS = FRAME[["fee", "day"]].astype({"day": "category"})
# Its name is also that of one of the backend's own files.
MODULE = """
from sklearn.base import BaseEstimator, TransformerMixin
from shared_features import centred

class Features(TransformerMixin, BaseEstimator):
    def fit(self, frame, target=None):
        return self

    def transform(self, frame):
        return frame[["fee", "lane"]].assign(
            fee=centred(frame.fee), size=frame["note"].str.len(), day=frame["sent"].dt.day_of_week
        )
"""
SHARED_MODULE = "def centred(column):\n    return column.fillna(column.mean())\n"


def encoding(*names, remainder="drop"):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((encoder, list(names)), remainder=remainder)


def serve_all(serve, repository, estimators):
    for name, estimator in estimators.items():
        joblib.dump(estimator, repository.add(name) / "1/model.joblib")
    return serve(repository, env={"OMP_NUM_THREADS": "1"})


def post(server, model, **arrays):
    inputs = [json_input(name, np.asarray(array)) for name, array in arrays.items()]
    return server.post(f"/v2/models/{model}/infer", {"inputs": inputs})


def assert_agrees(outputs, estimator, samples):
    np.testing.assert_allclose(outputs["predict_proba"], estimator.predict_proba(samples), 1e-6)


@pytest.fixture(scope="module")
def estimators():
    encoded = make_pipeline(encoding("day", "fee", "lane", "ticket"), LogisticRegression())
    return {
        "encoded": encoded.fit(FRAME, TARGET),
        "binned": HistGradientBoostingClassifier(max_iter=5).fit(NUMBERS, TARGET),
    }


@pytest.fixture(scope="module")
def server(module_serve, module_repository, estimators):
    return serve_all(module_serve, module_repository, estimators)


def test_columns_that_are_dropped_are_not_asked_for_but_may_be_sent(server, estimators):
    types = {"day": "FP64", "fee": "FP64", "lane": "BYTES", "ticket": "INT64"}
    assert input_types(server, "encoded") == types
    assert_agrees(ask_json(server, "encoded", FRAME), estimators["encoded"], FRAME)
    columns = {name: FRAME[[name]] for name in types}
    reply = post(server, "encoded", **columns, note=np.zeros((ROWS, 1), np.float32))
    assert_agrees(outputs_of(reply), estimators["encoded"], FRAME)


@pytest.mark.parametrize(
    ("name", "dtype", "fix"),
    [
        ("day", np.float32, "original values as FP64"),
        ("fee", np.float32, "original values as FP64"),
        ("ticket", np.float64, "original values as INT64"),
    ],
)
def test_categories_that_were_rounded_are_refused(server, name, dtype, fix):
    columns = {each: FRAME[[each]] for each in input_types(server, "encoded")}
    reply = post(server, "encoded", **columns | {name: FRAME[[name]].astype(dtype)})
    assert reply.status == 400
    assert f"column '{name}'" in reply.error
    assert fix in reply.error


def test_codes_are_not_taken_for_strings(server):
    columns = {each: FRAME[[each]] for each in input_types(server, "encoded")}
    assert "as BYTES" in post(server, "encoded", **columns | {"lane": np.ones((ROWS, 1))}).error


def test_an_fp32_matrix_keeps_its_answer_unless_rounding_can_change_it(server, estimators):
    def frame(rows):
        return pandas.DataFrame(rows, columns=NUMBERS.columns)

    harmless = [[20280100, 0.1], [5, 0.3], [np.nan, 0.123456789]]
    reply = post(server, "binned", input__0=np.float32(harmless))
    assert_agrees(outputs_of(reply), estimators["binned"], frame(harmless))
    for rows in ([[0, 0.1], [20280705, 0.1]], [[0, 0.1], [0, 0.2]]):
        assert (
            "row 1 of 'input__0' may have lost"
            in post(server, "binned", input__0=np.float32(rows)).error
        )
        reply = post(server, "binned", input__0=np.float64(rows))
        assert_agrees(outputs_of(reply), estimators["binned"], frame(rows))


@pytest.mark.concurrency
def test_one_clients_missing_values_leave_the_others_alone(server, estimators):
    def client(number):
        rows = FRAME[number : number + 2].astype({"ticket": object})
        if number % 3 == 0:
            rows = rows.assign(ticket=np.nan, day=np.nan, lane=None).astype({"ticket": object})
        assert_agrees(ask_json(server, "encoded", rows), estimators["encoded"], rows)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(32)))


def test_perf_makes_up_valid_rows(server):
    done = run_thalassa("perf", "-m", "encoded", "-u", server.http_address, "--request-count=3")
    assert done.status == 0, done.log


def test_the_users_own_code_beside_the_model(serve, repository, monkeypatch):
    folder = repository.add(
        "own", version_files={"columns.py": MODULE}, files={"shared_features.py": SHARED_MODULE}
    )
    monkeypatch.setattr(sys, "path", [str(folder / "1"), str(folder), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    features = importlib.import_module("columns").Features()
    estimator = make_pipeline(
        features, encoding("lane", remainder="passthrough"), LogisticRegression()
    )
    server = serve_all(serve, repository, {"own": estimator.fit(FRAME, TARGET)})
    del sys.modules["columns"], sys.modules["shared_features"]
    types = {"fee": "FP64", "lane": "BYTES", "note": "BYTES", "sent": "BYTES"}
    assert input_types(server, "own") == types
    assert_agrees(ask_json(server, "own", AS_SENT), estimator, FRAME)


@pytest.mark.full
def test_pickled_boosters_take_values_and_never_codes(serve, repository):
    boosters = {
        "lightgbm": LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1),
        "xgboost": XGBClassifier(n_estimators=4, n_jobs=1, enable_categorical=True),
    }
    server = serve_all(serve, repository, {k: v.fit(LEVELS, TARGET) for k, v in boosters.items()})
    for name in boosters:
        assert "a code cannot be told" in post(server, name, input__0=np.float32([[0.1, 2]])).error
    new = LEVELS[:2].assign(day=pandas.Categorical([5, 20280705]))
    assert_agrees(ask_json(server, "lightgbm", new), boosters["lightgbm"], new)
    assert "5.0 is not a category" in post_frame(server, "xgboost", new).error


@pytest.mark.full
def test_less_usual_inputs(serve, repository):
    singles = RNG.normal(size=(ROWS, 2)).astype(np.float32)
    mixed = FRAME[["note", "day"]].to_numpy(object)
    union = FeatureUnion([("encoded", encoding("fee")), ("as_they_are", "passthrough")])
    fitted = {
        "union": make_pipeline(union, LGBMClassifier(n_jobs=1, verbose=-1)).fit(NUMBERS, TARGET),
        "times": make_pipeline(encoding("sent"), LogisticRegression()).fit(FRAME, TARGET),
        "singles": make_pipeline(StandardScaler(), KMeans(3)).fit(singles),
        "mixed": make_pipeline(encoding(0, 1), LogisticRegression()).fit(mixed, TARGET),
        "logs": make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()).fit(
            NUMBERS, TARGET
        ),
    }
    server = serve_all(serve, repository, fitted)
    assert_agrees(ask_json(server, "times", AS_SENT), fitted["times"], FRAME)
    clusters = ask_json(server, "singles", pandas.DataFrame(singles))["predict"]
    np.testing.assert_array_equal(clusters[:, 0], fitted["singles"].predict(singles))
    assert_agrees(
        ask_json(server, "mixed", pandas.DataFrame(mixed.astype(str))), fitted["mixed"], mixed
    )
    for name in ("logs", "union"):
        assert_agrees(ask_json(server, name, NUMBERS), fitted[name], NUMBERS)
