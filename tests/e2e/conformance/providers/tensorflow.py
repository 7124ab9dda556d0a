"""SavedModel on both builds of TensorFlow's library, GraphDef, and Keras in the worker."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..contract import EVERY_DATATYPE, Arrays, Model, Provider, Tensor

DTYPES = {"BYTES": "string", "BF16": "bfloat16"}
ORDER = [2, 0, 3, 1]


def dtype_of(datatype: str) -> str:
    return DTYPES.get(datatype, datatype.lower().replace("fp", "float"))


def open_shape(tensor: Tensor) -> list[int | None]:
    return [None if size < 0 else size for size in tensor.shape]


def tensors_of(role: str, datatype: str) -> tuple[list[Tensor], list[Tensor]]:
    x = Tensor("x", datatype, [-1, -1, -1] if role == "variable" else [-1, 4])
    if role == "rows":
        return [x, x._replace(name="w")], [x._replace(name="y"), x._replace(name="z")]
    return [x._replace(datatype="INT64") if role == "picky" else x], [x._replace(name="y")]


def compute(role: str, x: Any, w: Any = None) -> dict[str, Any]:
    import tensorflow as tf

    if role == "rows":
        return {"y": x + w, "z": tf.gather(w, ORDER, axis=1)}
    if role == "picky":
        return {"y": tf.gather([5.0, 6.0], x)}
    return {"y": tf.concat([x, x], 1) if role == "variable" else tf.gather(x, ORDER, axis=1)}


def finish(role: str, datatype: str, function: Callable[..., Any]) -> Model:
    """`function` is the saved file as the package loads it, from tensors to a dict of them."""
    import tensorflow as tf

    inputs, outputs = tensors_of(role, datatype)

    def reference(arrays: Arrays) -> Arrays:
        feed = {name: tf.constant(arrays[name], dtype_of(kind)) for name, kind, _ in inputs}
        results = {name: value.numpy() for name, value in function(**feed).items()}
        return {n: a.astype(np.float32) if datatype == "BF16" else a for n, a in results.items()}

    model = Model(inputs, outputs, reference)
    if role != "picky":
        return model
    good, bad = np.array([[0, 1, 1, 0]]), np.array([[0, 1, 7, 0]])
    return replace(model, good={"x": good}, bad={"x": bad}, error=r"is not in \[0, 2\)")


def build_saved_model(role: str, datatype: str, path: Path) -> Model:
    import tensorflow as tf

    inputs, _ = tensors_of(role, datatype)
    specs = {each.name: tf.TensorSpec(open_shape(each), dtype_of(each.datatype)) for each in inputs}
    function = tf.function(lambda **feed: compute(role, **feed), autograph=False)
    tf.saved_model.save(tf.Module(), str(path), function.get_concrete_function(**specs))
    return finish(role, datatype, tf.saved_model.load(str(path)).signatures["serving_default"])


def build_graph(role: str, datatype: str, path: Path) -> Model:
    import tensorflow as tf

    v1 = tf.compat.v1
    inputs, outputs = tensors_of(role, datatype)
    with tf.Graph().as_default() as graph:
        feed = [v1.placeholder(dtype_of(x.datatype), open_shape(x), x.name) for x in inputs]
        for name, result in compute(role, *feed).items():
            tf.identity(result, name)
    path.write_bytes(graph.as_graph_def().SerializeToString())
    saved = v1.GraphDef.FromString(path.read_bytes())
    whole = v1.wrap_function(lambda: v1.import_graph_def(saved, name=""), [])
    pruned = whole.prune([f"{x.name}:0" for x in inputs], {y.name: f"{y.name}:0" for y in outputs})
    return finish(role, datatype, lambda **arrays: pruned(*arrays.values()))


def build_keras(role: str, datatype: str, path: Path) -> Model:
    import keras

    layers = keras.layers
    inputs, _ = tensors_of(role, datatype)
    feed = {
        x.name: keras.Input(open_shape(x)[1:], dtype=dtype_of(x.datatype), name=x.name)
        for x in inputs
    }
    x = feed["x"]
    if role == "rows":
        results = {"y": layers.Add()([x, feed["w"]]), "z": layers.Dense(4)(x)}
    elif role == "picky":
        results = {"y": layers.Reshape([4])(layers.Embedding(2, 1)(x))}
    elif role == "variable":
        results = {"y": layers.Concatenate(axis=1)([x, x])}
    else:
        results = {"y": layers.ReLU(dtype=dtype_of(datatype))(x)}
    keras.Model(feed, results).save(path)
    loaded = keras.models.load_model(path)
    return finish(role, datatype, lambda **arrays: loaded(arrays))


WHEEL = Provider(
    name="tensorflow_wheel",
    backend="tensorflow",
    file_name="model.savedmodel",
    inner_file="saved_model.pb",
    build=build_saved_model,
    datatypes=EVERY_DATATYPE,
    environment="tensorflow",
    full=True,
    log="site-packages/tensorflow/libtensorflow_cc",
)
CONDA = replace(
    WHEEL,
    name="tensorflow_conda",
    flags=["--backend-config=tensorflow,library={environment}/lib/libtensorflow.so.2"],
    log="lib/libtensorflow.so",
)
GRAPH = replace(
    WHEEL, name="tensorflow_graphdef", file_name="model.graphdef", inner_file="", build=build_graph
)
KERAS = Provider(
    name="keras",
    backend="keras",
    file_name="model.keras",
    build=build_keras,
    datatypes=["FP32", "BF16"],  # Each costs a worker, which takes seconds to import TensorFlow.
    environment="tensorflow",
    full=True,
)
PROVIDERS = [WHEEL, CONDA, GRAPH, KERAS]
