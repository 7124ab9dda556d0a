"""Trains the iris classifier, and writes its model and labels to examples/models/iris.
Its twin in examples/numpy_models gets the same constants and labels.

    make deps-full && .deps/envs/full/bin/python examples/train_iris.py

The data is the Iris set that scikit-learn ships: 150 flowers measured by Edgar Anderson and
published by R. A. Fisher (1936).
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FOLDER = Path(__file__).resolve().parent / "models/iris"
TWIN = FOLDER.parents[1] / "numpy_models/iris"


def to_onnx(scaler: Any, classifier: Any) -> onnx.ModelProto:
    constants = {
        "mean": scaler.mean_,
        "deviation": scaler.scale_,
        "weights": classifier.coef_.T,
        "bias": classifier.intercept_,
    }
    graph = helper.make_graph(
        [
            helper.make_node("Sub", ["measurements", "mean"], ["centred"]),
            helper.make_node("Div", ["centred", "deviation"], ["scaled"]),
            helper.make_node("Gemm", ["scaled", "weights", "bias"], ["scores"]),
            helper.make_node("Softmax", ["scores"], ["probabilities"]),
        ],
        "iris",
        [helper.make_tensor_value_info("measurements", TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 3])],
        [numpy_helper.from_array(v.astype(np.float32), name) for name, v in constants.items()],
    )
    # Old versions, so that every ONNX Runtime still in use loads the file.
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    iris = load_iris()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    accuracy = cross_val_score(pipeline, iris.data, iris.target, cv=5).mean()
    pipeline.fit(iris.data, iris.target)

    for folder in (FOLDER, TWIN):
        (folder / "1").mkdir(parents=True, exist_ok=True)
        (folder / "labels.txt").write_text("".join(f"{name}\n" for name in iris.target_names))
    model = to_onnx(pipeline[0], pipeline[1])
    onnx.save(model, FOLDER / "1/model.onnx")
    constants = {it.name: numpy_helper.to_array(it).tolist() for it in model.graph.initializer}
    (TWIN / "1/constants.json").write_text(json.dumps(constants) + "\n")
    print(f"wrote {FOLDER}; accuracy in 5-fold cross-validation: {accuracy:.1%}")


if __name__ == "__main__":
    main()
