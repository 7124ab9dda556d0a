"""Large ensembles. Their cost is the server's CPU time, which does not depend on other programs."""

from itertools import pairwise

import numpy as np
import pytest

from harness import json_input, tensor_config
from harness.models.ensembles import ensemble, step
from harness.procfs import cpu_seconds


def identity(width=1):
    tensors = (
        tensor_config(kind, f"{kind.upper()}{n}", "FP32", [-1])
        for kind in ("input", "output")
        for n in range(width)
    )
    return f'backend: "identity" {"".join(tensors)}'


def ask(server, model, values, **more):
    body = {"inputs": [json_input(name, np.float32([n])) for name, n in values.items()], **more}
    outputs = server.post(f"/v2/models/{model}/infer", body).ok()["outputs"]
    return {output["name"]: output["data"][0] for output in outputs}


def chain(count):
    """Written from the last step to the first."""
    names = ["INPUT0", *(f"t{n}" for n in range(count - 1)), "OUTPUT0"]
    return ensemble(*reversed([step("one", a, b) for a, b in pairwise(names)]))


def fan(count):
    """Chains of 20 steps, side by side."""
    ends = [f"t{branch}_20" for branch in range(count // 20)]
    steps = [
        step("one", f"t{branch}_{n}" if n else "INPUT0", f"t{branch}_{n + 1}")
        for n in reversed(range(20))
        for branch in range(len(ends))
    ]
    return ensemble(*steps, outputs=" ".join(ends))


@pytest.mark.parametrize("shape", [chain, fan])
def test_loading_and_running_grow_with_the_steps(serve, repository, shape):
    repository.add("one", identity())
    repository.add("small", shape(500))
    repository.add("large", shape(8000))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=one")

    def costs(model, times):
        start = cpu_seconds(server.pid)
        for _ in range(times):
            for action in ["unload", "load"]:
                assert server.post(f"/v2/repository/models/{model}/{action}", {}).status == 200
        loaded = cpu_seconds(server.pid)
        for _ in range(times):
            assert set(ask(server, model, {"INPUT0": 7}).values()) == {7}
        return loaded - start, cpu_seconds(server.pid) - loaded

    for small, large in zip(costs("small", 16), costs("large", 1), strict=True):
        assert large < 4 * small + 0.05


def test_each_of_many_tensors_reaches_its_own_output(serve, repository):
    inputs, between, outputs = ([f"{kind}{n}" for n in range(40)] for kind in "xty")
    repository.add("wide", identity(40))
    steps = step("wide", inputs[::-1], between), step("wide", between, outputs)
    repository.add("e", ensemble(*steps, inputs=" ".join(inputs), outputs=" ".join(outputs)))
    server = serve(repository)
    values = {name: n for n, name in enumerate(inputs)}
    assert ask(server, "e", values) == {name: 39 - n for n, name in enumerate(outputs)}
    assert ask(server, "e", values, outputs=[{"name": "y9"}, {"name": "y30"}]) == {
        "y9": 30,
        "y30": 9,
    }


def test_ensembles_that_share_inner_ones_are_loaded_and_checked_in_linear_time(serve, repository):
    """There are a billion paths from the top to the model."""
    repository.add("a0", identity())
    repository.add("b0", identity())
    for level in range(1, 31):
        steps = step(f"a{level - 1}", "INPUT0", "OUTPUT0"), step(f"b{level - 1}", "INPUT0", "more")
        for name in "ab":
            repository.add(f"{name}{level}", ensemble(*steps, outputs="OUTPUT0 more"))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=*")
    assert server.get("/v2/models/a30/ready").status == server.get("/v2/health/ready").status == 200
    for action, is_ready in ("unload", False), ("load", True):
        assert server.post(f"/v2/repository/models/a0/{action}", {}).status == 200
        assert (server.get("/v2/models/a30/ready").status == 200) == is_ready
    repository.write("a0/config.pbtxt", identity() + " instance_group { count: 2 }")
    assert server.post("/v2/repository/models/a0/load", {}).status == 200
    assert ask(server, "a3", {"INPUT0": 7}) == {"OUTPUT0": 7, "more": 7}
