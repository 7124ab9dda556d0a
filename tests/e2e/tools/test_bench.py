"""The benchmarks' arithmetic and their answer check. Nothing here judges speed."""

import math
import os
import subprocess
import sys

import pytest

from bench import grpc_load, nginx, wrk
from bench.load import Post
from bench.measure import Result, Settings, at_least, at_most, interleave, median_interval
from harness import ROOT
from harness.protocols.grpc_wire import Connection, framed, infer_request

ONE_TO_TEN = [7, 2, 9, 4, 1, 10, 3, 8, 5, 6]


@pytest.mark.parametrize(
    ("count", "interval"),
    [(5, (-math.inf, math.inf)), (6, (1, 6)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))],
)
def test_interval_has_the_ranks_of_the_sign_test(count, interval):
    assert median_interval(range(count, 0, -1)) == interval


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        (at_least(2), "pass"),
        (at_least(3), "inconclusive"),
        (at_least(9.5), "miss"),
        (at_most(9), "pass"),
        (at_most(8), "inconclusive"),
        (at_most(1.5), "miss"),
    ],
)
def test_an_interval_that_spans_the_target_is_no_pass(target, verdict):
    assert Result("", ONE_TO_TEN, "x", target).verdict == verdict


def test_sides_take_turns_to_go_first():
    clock = iter(range(6))
    assert interleave(3, lambda: next(clock), lambda: next(clock)) == [(0, 1), (3, 2), (4, 5)]


@pytest.mark.full
def test_a_wrong_answer_fails_a_run(tmp_path):
    settings = Settings(1, 1, min(os.sched_getaffinity(0)), tmp_path)
    with nginx.constant_reply(settings, '{"data":[0.5]}') as (address, _):
        request = Post("/", b"{}", {})
        assert wrk.post(address, request, 1, 1, b'{"data":[0.5000001]}').requests > 0
        for wrong in (b'{"data":[0.6]}', b'{"error":[0.5]}'):
            with pytest.raises(RuntimeError, match="did not answer every request correctly"):
                wrk.post(address, request, 1, 1, wrong)


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(p.stem for p in ROOT.glob("bench/cases/[a-z]*.py")))
def test_each_benchmark_runs_and_one_pair_proves_nothing(name):
    command = [sys.executable, "-m", "bench", name, "--pairs=1", "--seconds=1"]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests/e2e")}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    assert "INCONCLUSIVE" in result.stdout
    assert "PASS" not in result.stdout


def test_a_wrong_grpc_answer_fails_a_run(serve, repository):
    repository.add_identity("echo")
    server = serve(repository)
    request, other, refused = (
        infer_request(*each).SerializeToString() for each in [["echo"], ["echo", [2]], ["absent"]]
    )
    with Connection(server) as connection:
        reply = bytes(connection.call(framed(request)).body[5:])
    load = grpc_load.infer(server.grpc_port, request, reply, 2, 2)
    assert 0 < load.requests_per_second <= server.stats("echo")["inference_count"]
    for wrong, complaint in ((other, "not the expected one"), (refused, "status 0")):
        with pytest.raises(RuntimeError, match=complaint):
            grpc_load.infer(server.grpc_port, wrong, reply, 1, 30)  # It ends at the first answer.
