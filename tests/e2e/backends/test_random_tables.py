"""Tabular models built at random answer data frames as the objects that were saved do."""

from dataclasses import dataclass

import joblib
import numpy as np
import pandas
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
from xgboost import XGBClassifier, XGBRegressor

from harness.models.tables import ask_grpc, ask_json

pytestmark = pytest.mark.filterwarnings("ignore")  # The libraries', about small and odd data.

ROWS, TRAINING, FITTING = 320, 280, 200
WORDS = ["north", "Śląsk", 'say "x"', "", "nan", "東京"]
NUMBERS = {
    "real": lambda rng: rng.normal(size=ROWS),
    "single": lambda rng: rng.normal(size=ROWS).astype(np.float32),
    "count": lambda rng: rng.integers(0, 40, ROWS),
    "flag": lambda rng: rng.random(ROWS) < 0.5,
    "date": lambda rng: 20310500 + rng.integers(1, 9, ROWS),
    "unix_time": lambda rng: 1_900_000_000 + rng.integers(0, 300, ROWS),
}
CATEGORIES = {
    "word": WORDS,
    "rank": [3, 1, 2, 4],  # Each but the last is also another's code.
    "store": [70, -5, 16777217, 16777216],
    "snowflake": [2**60 + 1, 2**60 + 2, 2**60 + 3],
    "rate": [0.1, 0.7, 1 / 3],
}


def pick(rng, options):
    options = list(options)
    return options[rng.integers(len(options))]


@dataclass
class Data:
    frame: pandas.DataFrame
    target: np.ndarray
    categorical: list[str]


def random_data(rng, *, as_dtype, without=(), classes=2):
    """`as_dtype` makes categories pandas categories. Every column bears on the target."""
    kinds = [kind for kind in CATEGORIES if kind not in without]
    names = [*rng.choice(list(NUMBERS), 3, False), *rng.choice(kinds, rng.integers(3), False)]
    columns, score = {}, rng.normal(size=ROWS)
    ordered = pick(rng, ["word", "rank", None, None])
    for name in map(str, rng.permutation(names)):
        if name in NUMBERS:
            column = pandas.Series(NUMBERS[name](rng))
            score += np.sin(column.rank(pct=True).to_numpy() * 7)
        else:
            values = CATEGORIES[name]
            codes = rng.integers(len(values), size=ROWS)
            column = pandas.Series(pandas.Categorical.from_codes(codes, values, name == ordered))
            column = column if as_dtype else pandas.Series(column.tolist())
            score += rng.normal(size=len(values))[codes]
        if rng.random() < 0.5 and name not in ("flag", "snowflake"):
            is_missing = rng.random(ROWS) < 0.15
            column, score = column.mask(is_missing), score + is_missing
        columns[name] = column
    target = pandas.qcut(score, classes, labels=False) if classes else score
    return Data(pandas.DataFrame(columns), target, [name for name in columns if name in CATEGORIES])


def random_booster(rng, *, is_pickled):
    """A fitted XGBoost or LightGBM estimator, and the rows to ask it about."""
    is_xgboost, classes, stops = rng.random() < 0.5, pick(rng, [0, 2, 2, 3]), rng.random() < 0.5
    data = random_data(rng, as_dtype=True, without=["rate"] if is_xgboost else [], classes=classes)
    frame, target = data.frame, data.target
    settings = {"n_estimators": 30, "learning_rate": 0.7, "n_jobs": 1}
    fitting = {}
    if is_xgboost:
        settings |= {"enable_categorical": True, "early_stopping_rounds": 4 if stops else None}
        if is_pickled and "count" in frame:  # XGBoost's own files do not keep `missing`.
            settings["missing"] = 7
        if classes == 2 and rng.random() < 0.3:
            target = np.stack([target, np.roll(target, 1), 1 - target], 1)
        model = (XGBClassifier if classes else XGBRegressor)(**settings)
        fitting["verbose"] = False
    else:
        model = (LGBMClassifier if classes else LGBMRegressor)(
            **settings, min_child_samples=5, verbose=-1
        )
        fitting["callbacks"] = [early_stopping(4, verbose=False)] if stops else []
    samples = frame
    if not data.categorical and rng.random() < 0.5:
        samples = frame = frame.astype(float)
        samples = samples.to_numpy()
    checks = [(samples[FITTING:TRAINING], target[FITTING:TRAINING])]
    model.fit(samples[:FITTING], target[:FITTING], eval_set=checks, **fitting)
    return model, frame[TRAINING:], samples[TRAINING:]


def random_pipeline(rng, data):
    encoder = pick(
        rng,
        [
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            OrdinalEncoder(encoded_missing_value=-1),
            TargetEncoder(),
            make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()),
        ],
    )
    numbers = [name for name in data.frame if name not in data.categorical]
    scaler = make_pipeline(SimpleImputer(), StandardScaler())
    branches = [(name, clone(encoder), [name]) for name in data.categorical]
    steps = [ColumnTransformer([*branches, ("numbers", scaler, numbers[: rng.integers(2, 4)])])]
    if rng.random() < 0.3:  # The encoders come second, and find their columns by position.
        order = [str(name) for name in rng.permutation(data.frame.columns)]
        moved = [
            (name, each, [order.index(c) for c in cs]) for name, each, cs in steps[0].transformers
        ]
        reorder = ColumnTransformer([("all", "passthrough", order)]).set_output(transform="pandas")
        steps = [reorder, ColumnTransformer(moved)]
    last = [
        LogisticRegression(),
        RandomForestClassifier(5, random_state=0),
        LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1),
    ]
    return make_pipeline(*steps, pick(rng, last))


def random_estimator(rng):
    """A fitted scikit-learn estimator, in a wrapper or not, and the rows to ask it about."""
    as_dtype = rng.random() < 0.5
    without = ["rate", "snowflake"] if as_dtype else []
    data = random_data(rng, as_dtype=as_dtype, without=without, classes=pick(rng, [2, 3]))
    takers = [
        HistGradientBoostingClassifier(max_iter=8, early_stopping=rng.random() < 0.5),
        LGBMClassifier(n_estimators=5, min_child_samples=5, n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True),
    ]
    first, second = (
        clone(pick(rng, takers)) if as_dtype and rng.random() < 0.7 else random_pipeline(rng, data)
        for _ in range(2)
    )
    frame, target = data.frame[:TRAINING], data.target[:TRAINING]
    pair = [("first", first), ("second", second)]
    wrappers = [
        lambda: first,
        lambda: CalibratedClassifierCV(first, cv=2),
        lambda: CalibratedClassifierCV(FrozenEstimator(first.fit(frame, target))),
        lambda: VotingClassifier(pair, voting="soft"),
        lambda: StackingClassifier(pair, cv=2),
        lambda: GridSearchCV(first, {}, cv=2),
    ]
    model = pick(rng, wrappers)()
    if isinstance(model, VotingClassifier | StackingClassifier):
        target = np.array(WORDS)[target]
    return model.fit(frame, target), data.frame[TRAINING:], data.frame[TRAINING:]


def columns_of(array):
    return np.reshape(array, (len(array), -1))


def test_native_files(serve, repository, tmp_path):
    cases = {}
    for seed in range(24):
        rng = np.random.default_rng([1, seed])
        model, *_ = cases[seed] = random_booster(rng, is_pickled=False)
        file = tmp_path / f"{seed}.{pick(rng, ['json', 'ubj'])}"
        (model.booster_ if hasattr(model, "booster_") else model).save_model(file)
        repository.add(f"scores{seed}", version_files={"model": file})
        config = 'parameters { key: "is_classifier" value { string_value: "true" } }'
        repository.add(f"labels{seed}", config, version_files={"model": file})
    server = serve(repository)
    for seed, (model, frame, samples) in cases.items():
        scores = predictions = model.predict(samples)
        if hasattr(model, "predict_proba"):
            scores = model.predict_proba(samples)
            scores = scores[:, 1] if scores.shape[1] == 2 else scores
            labels = ask_json(server, f"labels{seed}", frame)["output__0"]
            np.testing.assert_array_equal(labels, columns_of(predictions), f"seed {seed}")
        for ask in (ask_json, ask_grpc):
            got = ask(server, f"scores{seed}", frame)["output__0"]
            np.testing.assert_array_equal(
                np.float32(got), np.float32(columns_of(scores)), f"seed {seed}"
            )


@pytest.mark.parametrize(
    "seeds",
    [range(2), *(pytest.param(range(n, n + 6), marks=pytest.mark.full) for n in range(2, 50, 6))],
    ids=str,
)
def test_pickles(serve, repository, seeds):
    cases = {}
    for seed in seeds:
        rng = np.random.default_rng([2, seed])
        cases[seed] = (
            random_booster(rng, is_pickled=True) if seed % 4 == 3 else random_estimator(rng)
        )
        joblib.dump(cases[seed][0], repository.add(f"m{seed}") / "1/model.joblib")
    server = serve(repository, env={"OMP_NUM_THREADS": "1"})
    for seed, (model, frame, samples) in cases.items():
        for ask in (ask_json, ask_grpc):
            outputs = ask(server, f"m{seed}", frame)
            expected = columns_of(model.predict(samples))
            np.testing.assert_array_equal(outputs["predict"], expected, f"seed {seed}")
            if hasattr(model, "predict_proba"):
                # Where no step shows that a column was FP32, its values are sent as FP64.
                tolerance = 1e-5 if "single" in frame else 0
                np.testing.assert_allclose(
                    outputs["predict_proba"],
                    model.predict_proba(samples),
                    rtol=0,
                    atol=tolerance,
                    err_msg=f"seed {seed}",
                )
