"""XGBoost, LightGBM and scikit-learn, from PyPI's wheels; the first two also from conda-forge."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..contract import Arrays, Model, Provider, Tensor

FEATURES = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
CLASSES = FEATURES[:, :3].argmax(axis=1)
INPUT = Tensor("input__0", "FP32", [-1, 4])
SCORES = Tensor("output__0", "FP32", [-1, 3])
FIXED = {"variable": "a model has a fixed number of features"}


def build_xgboost(role: str, datatype: str, path: Path) -> Model:
    import xgboost

    settings = {"objective": "multi:softprob", "num_class": 3, "nthread": 1}
    xgboost.train(settings, xgboost.DMatrix(FEATURES, CLASSES), 3).save_model(path)
    booster = xgboost.Booster(model_file=path)

    def reference(inputs: Arrays) -> Arrays:
        rows = xgboost.DMatrix(inputs["input__0"])
        shap = booster.predict(rows, pred_contribs=True)
        return {"output__0": booster.predict(rows), "treeshap_output": shap}

    if role != "picky":
        return Model([INPUT], [SCORES], reference)
    outputs = [SCORES, Tensor("treeshap_output", "FP32", [-1, 3, 5])]
    good, bad = FEATURES[:1], np.float32([[0, np.inf, 0, 0]])
    return Model([INPUT], outputs, reference, "", {"input__0": good}, {"input__0": bad}, "`inf`")


def build_lightgbm(role: str, datatype: str, path: Path) -> Model:
    import lightgbm

    settings = {"objective": "multiclass", "num_class": 3, "num_threads": 1, "verbose": -1}
    lightgbm.train(settings, lightgbm.Dataset(FEATURES, CLASSES), 3).save_model(path)
    booster = lightgbm.Booster(model_file=path)
    return Model(
        [INPUT._replace(datatype=datatype)],
        [SCORES],
        lambda x: {"output__0": np.float32(booster.predict(x["input__0"]))},
    )


def build_sklearn(role: str, datatype: str, path: Path) -> Model:
    import joblib
    from sklearn.linear_model import LogisticRegression

    joblib.dump(LogisticRegression().fit(FEATURES.astype(float), CLASSES), path)
    estimator = joblib.load(path)
    outputs = [Tensor("predict", "INT64", [-1]), Tensor("predict_proba", "FP64", [-1, 3])]
    model = Model(
        [INPUT._replace(datatype=datatype)],
        [outputs[0]._replace(shape=[-1, 1]), outputs[1]],
        lambda x: {each.name: getattr(estimator, each.name)(x["input__0"]) for each in outputs},
    )
    if role != "picky":
        return model
    good, bad = np.float64(FEATURES[:1]), np.float64([[0, np.nan, 0, 0]])
    return replace(model, good={"input__0": good}, bad={"input__0": bad}, error="contains NaN")


XGBOOST = Provider("xgboost", "fil", "xgboost.ubj", build_xgboost, ["FP32"], lacks=FIXED)
LIGHTGBM = Provider(
    "lightgbm",
    "fil",
    "model.txt",
    build_lightgbm,
    ["FP64", "FP32"],
    lacks={**FIXED, "picky": "it has an answer for every value"},
)
SKLEARN = Provider(
    "sklearn", "sklearn", "model.joblib", build_sklearn, ["FP64", "FP32"], full=True, lacks=FIXED
)


def from_conda(provider: Provider, library: str) -> Provider:
    flag = f"--backend-config=fil,{provider.name}={{deps}}/envs/trees/lib/{library}"
    return replace(
        provider, name=f"{provider.name}_conda", full=True, flags=[flag], log="envs/trees/lib"
    )


PROVIDERS = [
    XGBOOST,
    LIGHTGBM,
    SKLEARN,
    from_conda(XGBOOST, "libxgboost.so"),
    from_conda(LIGHTGBM, "lib_lightgbm.so"),
]
