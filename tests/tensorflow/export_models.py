"""Writes the test models into a folder, each with what TensorFlow's Python package answers.

This runs in the `tensorflow` environment, and once, because importing TensorFlow takes seconds.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
OUT = Path(sys.argv[1])
RANDOM = np.random.default_rng(1)
WORDS = np.array(
    [[b"sea", b"\xff\x00 unknown"], [b"", b"a word too long to be kept inline"]], object
)
VOCABULARY = OUT / "vocabulary.txt"


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def record(name, inputs, outputs):
    arrays = {f"in:{key}": value for key, value in inputs.items()}
    arrays |= {f"out:{key}": np.asarray(value) for key, value in outputs.items()}
    np.savez(OUT / f"{name}.npz", **arrays)


def save_v1(name, session, signatures, *, tags=("serve",), as_text=False, **options):
    builder = v1.saved_model.Builder(str(OUT / name))
    definitions = {
        key: v1.saved_model.predict_signature_def(*sides) for key, sides in signatures.items()
    }
    builder.add_meta_graph_and_variables(session, list(tags), definitions, **options)
    builder.save(as_text)


def save_v2(name, module, function, specs, inputs=None):
    concrete = tf.function(function).get_concrete_function(**specs)
    tf.saved_model.save(module, str(OUT / name), signatures=concrete)
    if inputs:
        record(name, inputs, concrete(**{key: tf.constant(each) for key, each in inputs.items()}))


def vocabulary_table(table_class, path=str(VOCABULARY), default=-1):
    whole_line, line_number = (
        tf.lookup.TextFileIndex.WHOLE_LINE,
        tf.lookup.TextFileIndex.LINE_NUMBER,
    )
    lines = tf.lookup.TextFileInitializer(path, tf.string, whole_line, tf.int64, line_number)
    return table_class(lines, default)


def mnist():
    """As TensorFlow 1's tutorial exports it: reference variables, a table and a legacy_init_op."""
    with tf.Graph().as_default(), v1.Session() as session:
        images = v1.placeholder(tf.float32, [None, 784])
        scores = tf.nn.softmax(images @ v1.Variable(floats(784, 10), use_resource=False))
        digits = tf.lookup.KeyValueTensorInitializer(np.arange(10), np.arange(10)[::-1])
        classes = v1.lookup.StaticHashTable(digits, -1).lookup(tf.argmax(scores, 1))
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        signatures = {"predict_images": ({"inputs": images}, {"classes": classes})}
        v1.add_to_collection("legacy_init_op", v1.tables_initializer())
        save_v1("mnist", session, signatures)
        save_v1("text", session, signatures, as_text=True)
        rows = floats(4, 784)
        for name in ("mnist", "text"):
            record(name, {"inputs": rows}, {"classes": session.run(classes, {images: rows})})


def assets_v1():
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None, 2])
        ids = vocabulary_table(v1.lookup.StaticHashTable).lookup(words)
        session.run(v1.tables_initializer())
        save_v1(
            "assets_v1",
            session,
            {"serving_default": ({"words": words}, {"ids": ids})},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        record("assets_v1", {"words": WORDS}, {"ids": session.run(ids, {words: WORDS})})


def one_asset_twice():
    """Also returns its input, under two names."""
    with tf.Graph().as_default(), v1.Session() as session:
        words, path = v1.placeholder(tf.string, [None, 2]), tf.constant(str(VOCABULARY))
        ids, again = (vocabulary_table(v1.lookup.StaticHashTable, path, n) for n in (-1, -7))
        outputs = {"ids": ids.lookup(words) + again.lookup(words), "key": words, "same": words}
        session.run(v1.tables_initializer())
        save_v1(
            "twice",
            session,
            {"serving_default": ({"words": words}, outputs)},
            assets_collection=[path, path],
            main_op=v1.tables_initializer(),
        )
        record("twice", {"words": WORDS}, session.run(outputs, {words: WORDS}))


def choices():
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None])
        signatures = {"twice": ({"x": x}, {"y": x * 2}), "thrice": ({"x": x}, {"y": x * 3})}
        save_v1("choices", session, signatures, tags=("serve", "gpu"))


def graphs():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        tf.math.top_k(tf.add(x, 1, name="middle"), 2, name="top")
        tf.io.write_graph(graph, str(OUT), "top.graphdef", as_text=False)
    with tf.Graph().as_default() as graph:
        total = v1.Variable(100, use_resource=False)
        v1.variables_initializer([total], name="start")
        added = v1.assign_add(total, v1.placeholder(tf.int32, [], name="step"))
        tf.identity(added, name="total")
        tf.io.write_graph(graph, str(OUT), "sum.graphdef", as_text=False)


def version_2():
    text = tf.Module()
    text.table = vocabulary_table(tf.lookup.StaticHashTable)
    save_v2(
        "assets_v2",
        text,
        lambda words: {"ids": text.table.lookup(words), "joined": words + "!"},
        {"words": tf.TensorSpec([None, None], tf.string)},
        {"words": WORDS},
    )

    wide = tf.Module()
    wide.weights = tf.Variable(floats(2000))
    save_v2(
        "wide",
        wide,
        lambda x, scale: {"y": x * wide.weights * scale, "same": x},
        {"x": tf.TensorSpec([None, 2000]), "scale": tf.TensorSpec([])},
        {"x": floats(3, 2000), "scale": np.float32(2)},
    )
    save_v2("unranked", tf.Module(), lambda x: {"y": -x}, {"x": tf.TensorSpec(None)})

    pick = tf.Module()
    pick.values = tf.Variable([10.0, 20.0, 30.0])
    pick.calls = tf.Variable(0)

    def count_and_pick(index):
        calls = tf.cond(tf.size(index) > 0, lambda: pick.calls.assign_add(1), lambda: 0)
        with tf.control_dependencies([calls]):
            return {"value": tf.gather(pick.values, index), "calls": calls + index * 0}

    index = {"index": tf.TensorSpec([None, 1], tf.int32)}
    save_v2("pick", pick, lambda index: {"value": tf.gather(pick.values, index)}, index)
    save_v2("counter", pick, count_and_pick, index)

    summing = tf.Module()
    summing.total = tf.Variable([[100]])
    number = tf.TensorSpec([None, 1], tf.int32)

    def add(IN, START=0):
        return {"OUT": IN * 0 + summing.total.assign(summing.total * (1 - START) + IN)}

    save_v2("summing", summing, add, {"IN": number})
    save_v2("controlled", summing, add, {"IN": number, "START": number})
    pair = {"a": number, "b": number}
    save_v2("quotient", tf.Module(), lambda a, b: {"q": a // b, "r": a % b}, pair)


def keras_models():
    layers = keras.layers
    keras.utils.set_random_seed(1)
    dense = keras.Sequential(
        [keras.Input([4], name="x"), layers.Dropout(0.5), layers.Dense(3, name="y")]
    )
    rows = floats(2, 4)
    for file in ("dense.keras", "dense.h5"):
        dense.save(OUT / file)
    dense.export(OUT / "exported", verbose=False)
    record("dense", {"x": rows}, {"y": dense(rows)})
    record("exported", {"x": rows}, {"output_0": dense(rows)})

    word, item = keras.Input([2], dtype="string"), keras.Input([None], dtype="int32")
    outputs = [
        layers.StringLookup(vocabulary=["sky", "sea"], name="id")(word),
        layers.Embedding(3, 2, name="vector")(item),
    ]
    mixed = keras.Model({"word": word, "item": item}, outputs)
    mixed.save(OUT / "mixed.keras")
    inputs = {"word": WORDS, "item": np.array([[0, 1], [2, 1]], np.int32)}
    results = mixed({key: tf.constant(each) for key, each in inputs.items()})
    record("mixed", inputs, dict(zip(["id", "vector"], results, strict=True)))


def nested_keras():
    a, b, c = (keras.Input([2], name=name) for name in "abc")

    def times(factor, x, name=None):
        return keras.layers.Rescaling(factor, name=name)(x)

    inner = {"width": times(2.0, a), "corners": (times(3.0, b), times(5.0, c))}
    outputs = [[times(7.0, a, "z"), times(11.0, b, "y")], {"box": inner, "area": times(13.0, c)}]
    keras.Model({"pair": [b, a], "one": c}, outputs).save(OUT / "nested.keras")
    x, y, z = floats(3, 2, 2)
    expected = {"z": 7 * x, "y": 11 * y, "box.width": 2 * x, "area": 13 * z}
    expected |= {"box.corners.0": 3 * y, "box.corners.1": 5 * z}
    record("nested", {"pair.1": x, "pair.0": y, "one": z}, expected)
    keras.Model([[b, a], c], [[times(2.0, a, "p"), times(3.0, b + c, "q")]]).save(
        OUT / "lists.keras"
    )
    record("lists", {"a": x, "b": y, "c": z}, {"p": 2 * x, "q": 3 * (y + z)})


def stateful_keras():
    """Records three steps of two sequences."""
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input(batch_shape=[1, 2, 3], name="x"),
            layers.Bidirectional(layers.GRU(2, stateful=True, return_sequences=True)),
            layers.LSTM(2, stateful=True, name="y"),
        ]
    )
    model.save(OUT / "stateful.keras")
    steps, answers = floats(2, 3, 1, 2, 3), []
    for sequence in steps:
        fresh = keras.models.load_model(OUT / "stateful.keras")
        answers.append([np.asarray(fresh(step)) for step in sequence])
    record("stateful", {"x": steps}, {"y": answers})


VOCABULARY.write_text("sky\nsea\na word too long to be kept inline\n")
for export in (mnist, assets_v1, one_asset_twice, choices, graphs, version_2):
    export()
for export in (keras_models, nested_keras, stateful_keras):
    export()
VOCABULARY.unlink()  # The models must use their own copies.
