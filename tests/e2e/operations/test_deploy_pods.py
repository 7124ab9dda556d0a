"""Starts each container of deploy/ as a kubelet would, and checks what no schema can."""

import os
import re
import subprocess
from contextlib import contextmanager

import pytest

from harness import BUILD, DEPS, ROOT, Server, run_thalassa, wait_until
from harness.reply import send
from harness.server import LOCAL_PORTS
from harness.services.manifests import DEPLOY, load, load_all

PATH = {"PATH": f"{BUILD}/bin:{DEPS}/bin:{os.environ['PATH']}"}
DEFAULT_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
DEFAULT_TERMINATION_S = 30
FLOWER = {"name": "measurements", "datatype": "FP32", "shape": [1, 4], "data": [5.1, 3.5, 1.4, 0.2]}

DEPLOYMENT, SERVICE, BUDGET = load_all("kubernetes/deployment.yaml")
POD = DEPLOYMENT["spec"]["template"]
KSERVE = load("kserve/runtime.yaml")
MODELMESH = load("modelmesh/runtime.yaml")["spec"]
PREDICTOR = load("kserve/inference-service.yaml")["spec"]["predictor"]["model"]


class Container:
    def __init__(self, owner, added=()):
        (self.spec,) = owner["containers"]
        self.words = [*self.spec.get("command", []), *self.spec["args"], *added]
        self.termination_s = owner.get("terminationGracePeriodSeconds", DEFAULT_TERMINATION_S)

    def number(self, flag, default=None):
        values = re.findall(rf"--{flag}=(\d+)", " ".join(self.words))
        return int(values[-1]) if values else default

    def service(self, port):
        """What the arguments put on a port, which is given by number or by name."""
        names = {each["name"]: each["containerPort"] for each in self.spec.get("ports", [])}
        services = {self.number(f"{name}-port", n): name for name, n in DEFAULT_PORTS.items()}
        return services[names.get(port) or int(port)]

    @contextmanager
    def running(self, mount, folder):
        """Only the addresses differ from a pod's, and `folder` replaces the volume."""
        words = [re.sub(rf"(?<![\w/]){mount}\b", str(folder), word) for word in self.words]
        self.server = server = Server(env=PATH)
        server.command = [*words, *LOCAL_PORTS]
        if words[:2] == ["/bin/sh", "-c"]:
            server.command = [*words[:2], " ".join([words[2], *LOCAL_PORTS])]
        server.__enter__()
        try:
            assert not re.search(r'^[WE]\d|"level": ?"(?i:warning|error)"', server.log, re.M)
            yield server
        finally:
            server.process.kill()

    def address(self, port):
        return getattr(self.server, f"{self.service(port)}_address")

    def passes(self, name):
        probe = self.spec[f"{name}Probe"]
        if get := probe.get("httpGet"):
            return send(self.address(get["port"]), "GET", get["path"]).status == 200
        command = [
            re.sub(r"127\.0\.0\.1:(\d+)", lambda match: self.address(match[1]), word)
            for word in probe["exec"]["command"]
        ]
        return subprocess.run(command, env=os.environ | PATH, check=False).returncode == 0


SERVING = {
    "deployment": (Container(POD["spec"]), POD["metadata"], "prometheus.io"),
    "kserve": (
        Container(KSERVE["spec"], PREDICTOR["args"]),
        KSERVE["spec"],
        "prometheus.kserve.io",
    ),
}


@pytest.mark.parametrize("name", SERVING)
def test_a_pod_answers_its_probes_and_serves_on_while_it_is_taken_out(name):
    container, annotated, prefix = SERVING[name]
    with container.running("/mnt/models", ROOT / "examples/models") as server:
        assert all(map(container.passes, ["startup", "readiness", "liveness"]))
        port, path = (annotated["annotations"][f"{prefix}/{key}"] for key in ("port", "path"))
        assert 'nv_inference_count{model="iris"' in send(container.address(port), "GET", path).text

        server.process.popen.terminate()
        wait_until(lambda: not container.passes("readiness"))
        assert container.passes("liveness")
        assert server.post("/v2/models/iris/infer", {"inputs": [FLOWER]}).status == 200
    stop_s = container.number("shutdown-grace-secs") + container.number("exit-timeout-secs")
    assert stop_s < container.termination_s


@pytest.mark.parametrize("owner", [POD["spec"], KSERVE["spec"]], ids=SERVING)
def test_a_pod_with_api_keys_is_still_probed_and_scraped(owner, tmp_path):
    (tmp_path / "keys").write_text("key")
    container = Container(owner, [f"--api-key-file={tmp_path}/keys"])
    with container.running("/mnt/models", ROOT / "examples/models") as server:
        assert all(map(container.passes, ["startup", "readiness", "liveness"]))
        assert server.metrics().families
        assert server.get("/v2").status == 401


def test_the_modelmesh_pod_makes_its_repository_and_answers_its_probe(tmp_path):
    container = Container(MODELMESH)
    with container.running("/models", tmp_path) as server:
        assert container.passes("liveness")
        assert (tmp_path / "_triton_models").stat().st_mode & 0o777 == 0o777
        (tmp_path / "_triton_models/iris").symlink_to(ROOT / "examples/models/iris")
        server.grpc_client().load_model("iris")
        server.stop()  # The signal reaches the server, not a shell.


def test_the_rules_of_modelmeshs_controller():
    container, adapter = Container(MODELMESH), MODELMESH["builtInAdapter"]
    assert container.spec["name"] == adapter["serverType"] == "triton"
    assert MODELMESH["grpcEndpoint"] == "port:8085"
    assert container.service(MODELMESH["grpcDataEndpoint"].removeprefix("port:")) == "grpc"
    assert container.service(adapter["runtimeManagementPort"]) == "grpc"
    memory = int(container.spec["resources"]["requests"]["memory"].removesuffix("Gi")) << 30
    assert adapter["memBufferBytes"] < memory


def test_the_inference_service_fits_the_runtime():
    assert KSERVE["spec"]["containers"][0]["name"] == "kserve-container"
    assert PREDICTOR["runtime"] == KSERVE["metadata"]["name"]
    assert PREDICTOR["protocolVersion"] in KSERVE["spec"]["protocolVersions"]
    formats = [each["name"] for each in KSERVE["spec"]["supportedModelFormats"]]
    assert PREDICTOR["modelFormat"]["name"] in formats


def test_the_other_objects_find_the_deployment():
    selectors = [each["spec"]["selector"]["matchLabels"] for each in (DEPLOYMENT, BUDGET)]
    assert [*selectors, SERVICE["spec"]["selector"]] == [POD["metadata"]["labels"]] * 3
    ports = {each["name"]: each["targetPort"] for each in SERVICE["spec"]["ports"]}
    assert list(map(Container(POD["spec"]).service, ports.values())) == list(ports)
    target = {key: DEPLOYMENT[key] for key in ("apiVersion", "kind")} | DEPLOYMENT["metadata"]
    assert load("kubernetes/autoscaler.yaml")["spec"]["scaleTargetRef"] == target


def test_the_images_have_this_version():
    text = "".join(path.read_text() for path in DEPLOY.glob("*/*.yaml"))
    (version,) = set(re.findall(r"image: thalassa:(\S+)-(?:slim|all|gpu)$", text, re.M))
    assert version in run_thalassa("serve", "--version").log.split()
