"""What the `fil` backend takes from a model's file: columns, categories and early stopping."""

import json
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas
import pytest
import xgboost

from harness import infer, json_input, run_thalassa, tensor_config
from harness.models.tables import ask_json, input_types, outputs_of, post_frame

RNG = np.random.default_rng(5)
ROWS = 400
FRAME = pandas.DataFrame(
    {
        "weight": RNG.normal(size=ROWS),
        "port": pandas.Categorical(RNG.choice(["Gdańsk", "Bari", "Cork"], ROWS)),
        "deck": pandas.Categorical(RNG.choice([1, 2, 3], ROWS)),
    }
)
TARGET = FRAME.weight + (FRAME.port == "Cork") - (FRAME.deck == 2) + RNG.normal(size=ROWS) > 0
CODES = np.float32([FRAME.weight, FRAME.port.cat.codes, FRAME.deck.cat.codes]).T
PLAIN = RNG.normal(size=(ROWS, 2)).astype(np.float32)
# Days that FP32 cannot tell apart, and prices with a split at 0.2, which FP32 rounds up.
DAYS = np.stack([RNG.integers(20290301, 20290309, ROWS), RNG.choice([0.1, 0.3], ROWS)], 1)
LIBRARIES = ("xgboost", "lightgbm")


def parameters(**values):
    return "".join(
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
        for key, value in values.items()
    )


def triton_config(features):
    tensors = tensor_config("input", "input__0", "FP32", [features])
    tensors += tensor_config("output", "output__0", "FP32", [1])
    return f'backend: "fil"\nmax_batch_size: {ROWS}\n{tensors}{parameters(is_classifier="false")}'


def ensemble(step, inputs):
    text = f'platform: "ensemble"\nmax_batch_size: {ROWS}\n'
    text += "".join(tensor_config("input", *each) for each in inputs)
    text += tensor_config("output", "y", "FP32", [1])
    maps = "".join(f'input_map {{ key: "{name}" value: "{name}" }} ' for name, *_ in inputs)
    maps += 'output_map { key: "output__0" value: "y" }'
    return (
        f'{text}ensemble_scheduling {{ step {{ model_name: "{step}" model_version: -1 {maps} }} }}'
    )


def light(samples, target):
    return lightgbm.LGBMClassifier(n_estimators=6, n_jobs=1, verbose=-1).fit(samples, target)


def twins(levels):
    """An ordered category beside a column that looks the same to LightGBM."""
    codes = np.random.default_rng(6).integers(3, size=(2, ROWS))
    size = pandas.Categorical.from_codes(codes[0], levels, ordered=True)
    return pandas.DataFrame({"cabins": codes[1], "size": size}), codes[0] == 1


@pytest.fixture(scope="module")
def models():
    settings = {"n_estimators": 6, "n_jobs": 1}
    noise = PLAIN[:, 0] + RNG.normal(size=ROWS) > 0
    stopped = xgboost.XGBClassifier(n_estimators=60, early_stopping_rounds=9, n_jobs=1)
    stopped.fit(PLAIN[:300], noise[:300], eval_set=[(PLAIN[300:], noise[300:])], verbose=False)
    holes = np.where(PLAIN > 0.8, 9, PLAIN)
    return {
        "xgboost": xgboost.XGBClassifier(**settings, enable_categorical=True).fit(FRAME, TARGET),
        "lightgbm": light(FRAME, TARGET),
        "stopped": stopped,
        "labels": xgboost.XGBClassifier(**settings).fit(PLAIN, PLAIN > 0.3),
        "holes": xgboost.XGBClassifier(**settings, missing=9).fit(holes, np.abs(PLAIN[:, 0]) > 0.8),
        "days": light(DAYS, (DAYS[:, 0] == 20290305) ^ (DAYS[:, 1] > 0.2)),
        "twin_words": light(*twins(["S", "M", "L"])),
        "twin_numbers": light(*twins([1, 2, 3])),
    }


@pytest.fixture(scope="module")
def server(module_serve, module_repository, models, tmp_path_factory):
    files = {name: tmp_path_factory.mktemp("trees") / "model.json" for name in models}
    for name, model in models.items():
        getattr(model, "booster_", model).save_model(files[name])

    def add(name, content, config=None):
        module_repository.add(name, config, version_files={"model": content})

    for name, file in files.items():
        add(name, file)
    add("booster", bytes(models["stopped"].get_booster().save_raw("ubj")))
    add("stopped_triton", files["stopped"], triton_config(2))
    add("days_triton", files["days"], triton_config(2))
    add("lightgbm_triton", files["lightgbm"], triton_config(3))
    add("decisions", files["labels"], parameters(is_classifier="true", threshold=0.5))
    add("holes_told", files["holes"], parameters(missing=9))
    saved = json.loads(files["holes"].read_text())  # As releases before 2.0 wrote it.
    saved["learner"]["attributes"]["scikit_learn"] = json.dumps({"missing": 9, "gamma": np.nan})
    add("holes_saved", json.dumps(saved))
    saved = json.loads(files["xgboost"].read_text())  # As releases before 3.1 did.
    del saved["learner"]["gradient_booster"]["model"]["cats"]
    add("only_codes", json.dumps(saved))
    add("twin_named", files["twin_numbers"], parameters(category_columns="size"))
    by_name = [("deck", "INT32", [1]), ("port", "BYTES", [1]), ("weight", "FP64", [1])]
    module_repository.add("by_name", ensemble("lightgbm", by_name))
    module_repository.add("by_codes", ensemble("xgboost", [("input__0", "FP32", [3])]))
    flags = "--exit-on-error=false", "--model-control-mode=explicit", "--load-model=*"
    return module_serve(module_repository, *flags)


def post_matrix(server, model, rows, dtype=np.float32):
    inputs = [json_input("input__0", np.asarray(rows, dtype))]
    return server.post(f"/v2/models/{model}/infer", {"inputs": inputs})


def assert_scores(answer, model, samples):
    got = outputs_of(answer) if hasattr(answer, "status") else answer
    (scores,) = got.values()
    np.testing.assert_allclose(scores[:, 0], model.predict_proba(samples)[:, 1], rtol=1e-6)


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_metadata_lists_only_the_columns(server, library):
    assert input_types(server, library) == {"weight": "FP64", "port": "BYTES", "deck": "FP64"}


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_matrix_holds_codes_even_where_they_could_be_values(server, models, library):
    for dtype in (np.float32, np.float64):
        assert_scores(post_matrix(server, library, CODES, dtype), models[library], FRAME)
    error = post_matrix(server, library, [[0, 0, 3]]).error
    assert "column 'deck': 3 is not the code of one of its 3 categories; send each" in error
    both = [json_input("input__0", CODES), json_input("weight", CODES[:, :1])]
    assert "either it alone" in server.post(f"/v2/models/{library}/infer", {"inputs": both}).error
    named = [json_input(name, CODES[:, [i]]) for i, name in enumerate(FRAME)]
    assert (
        "send them as BYTES" in server.post(f"/v2/models/{library}/infer", {"inputs": named}).error
    )


def test_the_code_of_a_missing_value_counts_only_where_the_library_reads_it_so(server, models):
    row = FRAME[:1].assign(weight=0.0, deck=FRAME.deck[:1].mask([True]))
    codes = [[0, CODES[0, 1], -1]]
    assert_scores(post_matrix(server, "lightgbm", codes), models["lightgbm"], row)
    assert "NaN for a missing value" in post_matrix(server, "xgboost", codes).error


def test_a_new_category_is_treated_as_by_the_library(server, models):
    rows = FRAME[:4].assign(port=pandas.Categorical(["Riga"] * 4))
    assert_scores(ask_json(server, "lightgbm", rows), models["lightgbm"], rows)
    with pytest.raises(xgboost.core.XGBoostError):
        models["xgboost"].predict(rows)
    assert '"Riga" is not a category' in post_frame(server, "xgboost", rows).error


def test_fp32_is_refused_only_where_rounding_can_change_the_answer(server, models):
    assert input_types(server, "days") == {"input__0": "FP64"}
    harmless = [[20290100, 0.1], [7, 0.3], [np.nan, 0.25]]
    assert_scores(post_matrix(server, "days", harmless), models["days"], harmless)
    for row in ([20290305, 0.1], [0, 0.2]):
        assert_scores(post_matrix(server, "days", [row], np.float64), models["days"], [row])
        reply = post_matrix(server, "days", [row])
        assert reply.status == 400
        assert "send the original values as FP64" in reply.error


def test_early_stopping_counts_as_it_does_for_the_saved_object(server, models):
    model = models["stopped"]
    assert_scores(post_matrix(server, "stopped", PLAIN), model, PLAIN)
    all_trees = model.get_booster().inplace_predict(PLAIN)
    assert np.abs(all_trees - model.predict_proba(PLAIN)[:, 1]).max() > 0.05
    for name in ("booster", "stopped_triton"):
        scores = outputs_of(post_matrix(server, name, PLAIN))["output__0"]
        np.testing.assert_allclose(scores[:, 0], all_trees, rtol=1e-6)


def test_a_triton_config_is_served_as_by_triton(server, models):
    assert_scores(post_matrix(server, "days_triton", DAYS), models["days"], np.float32(DAYS))
    assert post_matrix(server, "lightgbm_triton", [[0, 0, 3]]).status == 200
    assert "expects 'FP32'" in post_matrix(server, "days_triton", DAYS, np.float64).error


def test_a_completed_config_serves_alike_when_it_is_loaded_again(server, models):
    for name, rows, samples in (("stopped", PLAIN, PLAIN), ("lightgbm", CODES, FRAME)):
        config = server.get(f"/v2/models/{name}/config").ok()
        body = {"parameters": {"config": json.dumps(config)}}
        assert server.post(f"/v2/repository/models/{name}/load", body).status == 200
        assert_scores(post_matrix(server, name, rows), models[name], samples)


def test_each_label_gets_a_decision(server, models):
    decisions = outputs_of(post_matrix(server, "decisions", PLAIN))["output__0"]
    np.testing.assert_array_equal(decisions, models["labels"].predict(PLAIN))


@pytest.mark.parametrize("name", ["holes_told", "holes_saved"])
def test_xgboosts_own_missing_value(server, models, name):
    rows = np.float32([[9, 0], [np.nan, 0], [0.1, 9]])
    assert_scores(post_matrix(server, name, rows), models["holes"], rows)


def test_files_that_do_not_show_their_categories(server, models):
    assert input_types(server, "only_codes") == {"input__0": "FP32"}
    assert_scores(post_matrix(server, "only_codes", CODES), models["xgboost"], FRAME)
    assert input_types(server, "twin_words") == {"input__0": "FP64"}
    index = {each["name"]: each for each in server.post("/v2/repository/index", {}).ok()}
    assert 'key: "category_columns"' in index["twin_numbers"]["reason"]
    frame, _ = twins([1, 2, 3])
    assert_scores(ask_json(server, "twin_named", frame), models["twin_numbers"], frame)


def test_raw_and_generate_requests(server, models):
    model = models["lightgbm"]
    expected = model.predict_proba(FRAME[:1])[0, 1]
    headers = {"Inference-Header-Content-Length": "0"}
    reply = server.post("/v2/models/lightgbm/infer", CODES[0].tobytes(), headers)
    assert np.frombuffer(reply.body[-4:], np.float32)[0] == pytest.approx(expected)
    reply = server.post("/v2/models/lightgbm/generate", {"input__0": CODES[0].tolist()})
    assert reply.ok()["output__0"] == pytest.approx(expected)
    reply = server.post("/v2/models/lightgbm/generate", {"weight": None, "port": None, "deck": 2})
    row = FRAME[FRAME.deck == 2][:1].assign(weight=np.nan, port=lambda f: f.port.mask([True]))
    assert reply.ok()["output__0"] == pytest.approx(model.predict_proba(row)[0, 1])


def test_columns_must_have_the_same_rows(server):
    inputs = [json_input(name, np.ones((n, 1))) for name, n in (("weight", 2), ("deck", 1))]
    inputs.append({"name": "port", "datatype": "BYTES", "shape": [1, 1], "data": ["Bari"]})
    assert (
        "batch size does not match"
        in server.post("/v2/models/xgboost/infer", {"inputs": inputs}).error
    )


def test_ensembles_send_either_form(server, models):
    columns = {
        "weight": FRAME[["weight"]].to_numpy(),
        "port": FRAME[["port"]].to_numpy(object),
        "deck": FRAME[["deck"]].to_numpy(np.int32),
    }
    assert_scores(infer(server.grpc_client(), "by_name", columns), models["lightgbm"], FRAME)
    assert_scores(post_matrix(server, "by_codes", CODES), models["xgboost"], FRAME)


def test_the_tools_follow_the_metadata(server, models):
    address = f"--url={server.http_address}"
    done = run_thalassa("infer", address, "--json", "xgboost", "weight=null", "port=Cork", "deck=3")
    row = FRAME[(FRAME.port == "Cork") & (FRAME.deck == 3)][:1].assign(weight=np.nan)
    (output,) = json.loads(done.log)["outputs"]
    assert output["data"] == pytest.approx([models["xgboost"].predict_proba(row)[0, 1]])
    done = run_thalassa("perf", "-m", "xgboost", "-u", server.http_address, "--request-count=20")
    assert done.status == 0, done.log


@pytest.mark.concurrency
def test_clients_with_different_forms_keep_their_own_answers(server, models):
    def client(number):
        part = slice(number * 3, number * 3 + 3)
        if number % 4 == 0:
            assert post_matrix(server, "lightgbm", [[0, 0, 7]]).status == 400
        elif number % 4 == 1:
            assert_scores(
                ask_json(server, "lightgbm", FRAME[part]), models["lightgbm"], FRAME[part]
            )
        else:
            reply = post_matrix(server, "lightgbm", CODES[part], f"f{4 if number % 2 else 8}")
            assert_scores(reply, models["lightgbm"], FRAME[part])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(80)))
