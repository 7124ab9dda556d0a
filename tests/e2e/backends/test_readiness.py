"""Readiness while a model's own check hangs, or the model is busy."""

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import json_input, procfs, wait_until
from harness.models.ensembles import ensemble, step
from harness.models.python_models import config, source
from harness.traffic import send
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.concurrency

# Each method waits while the file of its name exists, and says that it does.
GATED = """
    def wait(self, name):
        import time
        gate = os.path.join(os.environ["GATES"], name)
        if os.path.exists(gate):
            pb_utils.Logger.log_info(f"{name} waits")
        while os.path.exists(gate):
            time.sleep(0.005)

    def execute(self, requests):
        self.wait("execute")
        return [answer(value(request)) for request in requests]

    def is_ready(self):
        self.wait("is_ready")
        return True
"""
PIPELINE = ensemble(step("db", {"IN": "INPUT0"}, {"OUT": "OUTPUT0"}))


@pytest.fixture
def server(serve, repository, tmp_path):
    repository.add_python("db", source(GATED), config("FP32", "FP32"))
    repository.add("pipeline", PIPELINE)
    repository.add_identity("fine")
    return serve(repository, env={"GATES": str(tmp_path)})


def test_nothing_waits_behind_a_check_that_hangs(serve, repository, tmp_path):
    gate = tmp_path / "gate"
    gate.touch()
    repository.add("db", 'backend: "fussy"' + config("FP32", "FP32"))
    repository.add("pipeline", PIPELINE)
    repository.add_identity("fine")
    server = serve(repository, env={"FUSSY_READY_GATE": str(gate)})
    threads = procfs.status_number(server.pid, "Threads")
    with grpc.insecure_channel(server.grpc_address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        # With no earlier answer to give, these wait for the check.
        crowd = [
            stub.ModelReady.future(service_pb2.ModelReadyRequest(name=name), TIMEOUT_S)
            for name in ("db", "pipeline") * 20
        ]
        server.wait_for_log("checking readiness")
        assert stub.ModelReady(service_pb2.ModelReadyRequest(name="fine")).ready
        assert stub.ServerLive(service_pb2.ServerLiveRequest()).live
        assert not stub.ServerReady(service_pb2.ServerReadyRequest()).ready
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.NOT_SERVING
        paths = ("models/fine/ready", "health/live", "health/ready", "models/fine/stats")
        assert [server.get(f"/v2/{path}").status for path in paths] == [200, 200, 400, 200]
        assert procfs.status_number(server.pid, "Threads") < threads + 8
        assert server.log.count("checking readiness") == 1

        gate.unlink()
        assert not any(each.exception() for each in crowd)
    wait_until(lambda: server.get("/v2/health/ready").status == 200)


@pytest.mark.full
def test_a_late_check_keeps_its_last_answer_until_it_has_failed(server, tmp_path):
    assert server.get("/v2/models/db/ready").status == 200
    (tmp_path / "is_ready").touch()
    assert server.get("/v2/health/ready").status == 200
    wait_until(lambda: server.get("/v2/health/ready").status == 400)
    assert server.get("/v2/models/pipeline/ready").status == 400
    assert server.log.count("is_ready waits") == 1
    (tmp_path / "is_ready").unlink()
    wait_until(lambda: server.get("/v2/models/pipeline/ready").status == 200)


def test_a_busy_model_is_ready(server, tmp_path):
    (tmp_path / "execute").touch()
    requests = [send(server, "db", [json_input("IN", np.array([n], np.float32))]) for n in range(3)]
    server.wait_for_log("execute waits")
    assert server.get("/v2/models/db/ready").status == 200
    assert server.get("/v2/health/ready").status == 200
    (tmp_path / "execute").unlink()
    assert [request.reply().status for request in requests] == [200] * 3


@pytest.mark.full
def test_each_instance_has_its_own_time_for_the_check(serve, repository):
    slow = source("""
        def execute(self, requests):
            pass

        def is_ready(self):
            import time
            time.sleep(1.5)
            return True
    """)
    repository.add_python("m", slow, config().replace("KIND_CPU", "KIND_CPU count: 4"))
    server = serve(repository)
    assert server.get("/v2/models/m/ready").status == 200
    assert server.get("/v2/health/ready").status == 200


@pytest.mark.full
def test_a_model_that_holds_the_gil_for_longer_than_a_check_may_take_is_ready(serve, repository):
    holding = source("""
        def execute(self, requests):
            import ctypes
            pb_utils.Logger.log_info("holding the GIL")
            ctypes.PyDLL(None).sleep(8)
            return [answer(value(request)) for request in requests]

        def is_ready(self):
            return True
    """)
    repository.add_python("m", holding, config())
    server = serve(repository)
    assert server.get("/v2/models/m/ready").status == 200
    request = send(server, "m", [json_input("IN", np.int32([1]))])
    server.wait_for_log("holding the GIL")

    def is_answered_while_ready():
        assert server.get("/v2/health/ready").status == 200
        return request.is_answered()

    wait_until(is_answered_while_ready)
    assert request.reply().status == 200
