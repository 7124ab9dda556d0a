"""Statistics and metrics after the same traffic."""

import numpy as np
import pytest

from harness import tensor_config, wait_until

from . import differences
from .questions import Failure, add_python, field, get, infer, rpc, strings

pytestmark = pytest.mark.full

GOOD = "[response(OUT=ONES[None])]"
RAISES = "throw(ValueError)"
ERROR = "[failure()]"
CLOCK_FIELDS = {"ns", "last_inference"}
PHASES = ("compute_input", "compute_output")
LOAD_DURATION = "nv_model_load_duration_secs"


def add_models(repository):
    config = "max_batch_size: 4\n" + tensor_config("input", "CASE", "BYTES", [1])
    config += tensor_config("output", "OUT", "FP32", [2])
    config += 'metric_tags { key: "team" value: "search" }'
    for name in ("counted", "failing", "refusing"):
        add_python(repository, name, "cases", config, cases=[GOOD, RAISES, ERROR])


def outcomes(server, model, at_least):
    """Successes and failures. A request may be counted after its answer."""

    def counts():
        stats = server.stats(model)["inference_stats"]
        return stats["success"]["count"], stats["fail"]["count"]

    wait_until(lambda: sum(counts()) >= at_least)
    return counts()


@pytest.fixture(scope="module", autouse=True)
def traffic(pair):
    for protocol, case in [
        ("http", GOOD),
        ("grpc", RAISES),
        ("http", RAISES),
        *[("grpc", GOOD)] * 2,
    ]:
        pair.agree(infer(protocol, "counted", {"CASE": strings([case])}))
    assert pair.agree(lambda server: outcomes(server, "counted", 5)) == (3, 2)


def timeless(value, name=""):
    """Keeps of each time only whether it is zero, and leaves PHASES' times to their own test."""
    if isinstance(value, dict):
        kept = {k: v for k, v in value.items() if not (name in PHASES and k == "ns")}
        return {k: bool(v) if k in CLOCK_FIELDS else timeless(v, k) for k, v in kept.items()}
    return list(map(timeless, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    "question", [get("/v2/models/counted/stats"), rpc("ModelStatistics", name="counted")]
)
def test_statistics(pair, question):
    assert int(pair.agree(field(question, "model_stats", 0, timeless))["inference_count"]) == 3


def test_statistics_cover_every_ready_version(pair):
    def versions(stats):
        return [(each["name"], each["version"]) for each in stats]

    assert pair.agree(field(get("/v2/models/stats"), "model_stats", versions))


@pytest.mark.parametrize("phase", PHASES)
def test_time_around_execute(pair, phase):
    question = field(get("/v2/models/counted/stats"), "model_stats", 0, "inference_stats", phase)
    assert pair.agree(field(question, "ns", bool))


def test_a_refused_request_is_no_failure(pair, protocol):
    assert isinstance(pair.agree(infer(protocol, "refusing", {"CASE": np.ones((1, 1))})), Failure)
    stats = pair.agree(field(get("/v2/models/refusing/stats"), "model_stats", 0))
    assert stats["inference_stats"]["fail"]["count"] == 0


def test_an_error_response_is_a_failure(pair):
    pair.agree(infer("http", "failing", {"CASE": strings([ERROR])}))

    def counted(server):
        return outcomes(server, "failing", 1)

    pair.differ(differences.ERRORS_COUNTED, counted, triton=(1, 0), thalassa=(0, 1))


def is_shared(name):
    return not name.startswith("thalassa_") and name != LOAD_DURATION


def test_metric_families(pair):
    def families(server):
        return {family.name: family.type for family in server.metrics().families}

    assert pair.agree(lambda server: {k: v for k, v in families(server).items() if is_shared(k)})
    for why, name in [
        (differences.OWN_METRICS, "thalassa_batch_size"),
        (differences.LOAD_DURATION, LOAD_DURATION),
    ]:
        present = field(families, lambda names, name=name: name in names)
        pair.differ(why, present, triton=False, thalassa=True)


def test_series_of_a_model(pair):
    def series(server):
        return {
            (s.name, *sorted(s.labels.items())): None if "duration" in s.name else s.value
            for s in server.metrics().samples
            if s.labels.get("model") == "counted" and is_shared(s.name)
        }

    assert pair.agree(series)
