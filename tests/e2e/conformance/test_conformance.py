"""What every backend must do. Each provider gets a class, with one server for all of its tests."""

import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import Server, infer
from harness.loading import load_every_model
from harness.paths import INSTALL

from .contract import all_providers
from .deployment import DAMAGES, deploy, flags_of


def pytest_generate_tests(metafunc):
    if "datatype" in metafunc.fixturenames:
        metafunc.parametrize("datatype", metafunc.cls.provider.datatypes)


class Served:
    def __init__(self, provider, server, built):
        self.provider, self.server, self.built = provider, server, built

    def ask(self, client, name, inputs, like=None):
        """A batching model's one-dimensional tensors travel as [rows, 1]."""
        sent = {}
        for tensor in self.built[like or name]["inputs"]:
            array = inputs[tensor.name]
            array = array[:, None] if array.ndim == 1 and name != "variable" else array
            is_bf16 = tensor.datatype == "BF16"
            sent[tensor.name] = array.astype(ml_dtypes.bfloat16) if is_bf16 else array
        return infer(client, name, sent)

    def compare(self, name, answers, expected):
        for tensor in self.built[name]["outputs"]:
            got, wanted = answers[tensor.name], expected[tensor.name]
            wanted = wanted[:, None] if wanted.ndim == 1 and name != "variable" else wanted
            assert got.shape == wanted.shape
            if tensor.datatype == "BF16":
                assert got.dtype == ml_dtypes.bfloat16
                got = got.astype(np.float32)
            if wanted.dtype.kind == "f":
                error = self.provider.tolerance
                np.testing.assert_allclose(got, wanted, rtol=error, atol=error, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)

    def check(self, protocol, name, kind="good"):
        client = self.server.client(protocol)
        for inputs, expected in self.built[name][kind]:
            self.compare(name, self.ask(client, name, inputs), expected)

    def ask_together(self, name, requests):
        client = self.server.grpc_client()
        with ThreadPoolExecutor(len(requests)) as pool:
            return [pool.submit(self.ask, client, name, inputs) for inputs in requests]


def needs(feature):
    def mark(test):
        test.feature = feature
        return test

    return mark


class Conformance:
    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, tmp_path_factory):
        repository, built = deploy(cls.provider, tmp_path_factory.mktemp(cls.provider.name))
        with Server(repository, *flags_of(cls.provider)) as server:
            yield Served(cls.provider, load_every_model(server), built)

    def test_the_intended_runtime_loads_every_model(self, served):
        assert re.search(self.provider.log, served.server.log), served.server.log
        for name in served.built:
            assert served.server.get(f"/v2/models/{name}/ready").status == 200, served.server.log

    def test_datatype(self, served, protocol, datatype):
        assert datatype in [tensor.datatype for tensor in served.built[datatype]["inputs"]]
        served.check(protocol, datatype)

    def test_requests_are_joined_and_split(self, served):
        cases = served.built["rows"]["good"]
        answers = served.ask_together("rows", [inputs for inputs, _ in cases])
        for answer, (_, expected) in zip(answers, cases, strict=True):
            served.compare("rows", answer.result(), expected)
        assert int(served.server.stats("rows")["execution_count"]) == 1

    @needs("no_config")
    def test_the_file_alone_is_enough(self, served, protocol):
        inputs, expected = served.built["rows"]["good"][1]
        client = served.server.client(protocol)
        served.compare("rows", served.ask(client, "no_config", inputs, like="rows"), expected)

    @needs("variable")
    def test_shapes_change_from_request_to_request(self, served, protocol):
        served.check(protocol, "variable")

    @needs("empty")
    def test_empty_tensors(self, served, protocol):
        served.check(protocol, "variable", "empty")

    @needs("picky")
    def test_a_framework_error_fails_only_its_request(self, served):
        model = served.built["picky"]
        ((good, expected),) = model["good"]
        for requests in ([good, model["bad"], good], [model["bad"]] * 3, [good] * 3):
            for inputs, answer in zip(
                requests, served.ask_together("picky", requests), strict=True
            ):
                if inputs is good:
                    served.compare("picky", answer.result(), expected)
                else:
                    with pytest.raises(InferenceServerException, match=model["error"]):
                        answer.result()

    @pytest.mark.parametrize("damage", DAMAGES)
    def test_a_damaged_file_fails_its_model_and_names_the_cause(self, served, damage):
        rows = served.server.post("/v2/repository/index").ok()
        (row,) = (row for row in rows if row["name"] == damage)
        assert row["state"] == "UNAVAILABLE"
        assert re.search(rf"{self.provider.file_name}\S*' {DAMAGES[damage][1]}", row["reason"])

    def test_unloading_is_clean(self, served):
        """The last of the class, since it ends the server."""
        served.check("http", self.provider.datatypes[0])
        since = len(served.server.log)
        served.server.stop()
        assert not re.search(r"^[EW]\d|Traceback", served.server.log[since:], re.MULTILINE)


def class_for(provider):
    lacks = set(provider.lacks) | ({"empty"} if "variable" in provider.lacks else set())
    marks = [pytest.mark.full, pytest.mark.timeout(600)] if provider.full else []
    members = {"provider": provider, "pytestmark": marks}
    for name, member in vars(Conformance).items():
        if name.startswith("test_") and getattr(member, "feature", None) not in lacks:
            members[name] = member
    return type(f"Test_{provider.name}", (), {"served": vars(Conformance)["served"], **members})


PROVIDERS = [each for each in all_providers().values() if not (INSTALL and each.is_pinned_only)]
globals().update({f"Test_{each.name}": class_for(each) for each in PROVIDERS})
