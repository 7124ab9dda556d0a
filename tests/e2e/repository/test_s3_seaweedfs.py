"""S3 repositories against SeaweedFS, which checks every signature."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from harness import DEPS, infer, onnx_models, serve_and_fail, wait_until
from harness.ports import HOST, free_ports
from harness.process import Process
from harness.services.s3 import Answer, MockS3, client_environment
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.full

KEY_ID, SECRET = "TESTKEY", "made+up/secret"


class Store:
    def __init__(self, address):
        self.address = address

    def call(self, method, path, content=b""):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        options = ["-q", "-fsS", "--noproxy", "*", "-m", "20", "-H", "Content-Type: text/plain"]
        url = f"http://{self.address}/{path}"
        command = [DEPS / "bin/curl", *options, *signing, "-X", method, "--data-binary", "@-", url]
        return subprocess.run(command, input=content, capture_output=True).returncode == 0

    def put(self, key, content):
        assert self.call("PUT", f"bucket/{quote(key)}", content)

    def put_scale(self, folder, factor):
        self.put(f"{folder}/model.onnx", onnx_models.scale(factor).SerializeToString())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    user = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    parts = ["s3", "master", "volume", "filer"]
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "ip": HOST,
        "ip.bind": HOST,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 32,
        "volume.minFreeSpace": "1MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "users.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    store = Store(f"{HOST}:{ports['s3.port']}")
    command = [DEPS / "envs/s3/bin/weed", "server", *(f"-{k}={v}" for k, v in flags.items())]
    weed = Process(command, client_environment(store.address, folder), folder)
    try:
        weed.wait_for_log("Start Seaweed S3 API Server", timeout=60)
        wait_until(lambda: store.call("PUT", "bucket"))
        yield store
    finally:
        weed.kill()
        for part in parts:  # No flag moves these.
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(True)


@pytest.fixture
def env(store, tmp_path):
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    return client_environment(store.address, tmp_path, **keys)


def factor(server, model, protocol="http"):
    rows = {"INPUT0": np.ones((1, 4), np.float32)}
    return infer(server.client(protocol), model, rows)["OUTPUT0"][0, 0]


@pytest.mark.parametrize("endpoint", ["", "{}/", "http://{}/"])
def test_odd_keys_are_signed_rightly(serve, store, env, tmp_path, endpoint):
    names = ["a b.txt", "c+d=e&f.txt", "größe 模型.txt", "100%25 (x)*~'.txt"]
    store.put_scale("my models+é/scale/1", 2)
    for name in names:
        store.put(f"my models+é/scale/{name}", name.encode())
    server = serve(f"s3://{endpoint.format(store.address)}bucket/my models+é", env=env)
    assert factor(server, "scale") == 2
    (copy,) = tmp_path.glob("downloads/*/scale")
    assert [(copy / name).read_text() for name in names] == names


def test_a_model_of_more_than_one_page(serve, store, env, tmp_path):
    store.put_scale("paged/scale/1", 2)
    assert store.call("PUT", "bucket/paged/scale/notes/a%20%2B[1-1010]", b"x")
    assert factor(serve("s3://bucket/paged", env=env), "scale") == 2
    assert len(list(tmp_path.glob("downloads/*/scale/notes/*"))) == 1010


def test_a_resumed_download_is_signed_rightly(serve, store, env):
    statuses = []

    def relay_and_cut(request, _):
        with closing(HTTPConnection(store.address, timeout=TIMEOUT_S)) as connection:
            connection.request("GET", request.target, headers=dict(request.headers))
            reply = connection.getresponse()
            statuses.append(reply.status)
            is_whole_object = request.key and reply.status == 200
            return Answer(reply.status, reply.read(), cut_at=10 if is_whole_object else None)

    store.put_scale("resumed/scale/1", 2)
    with MockS3() as relay:
        relay.meddle = relay_and_cut
        assert factor(serve(f"s3://{relay.address}/bucket/resumed", env=env), "scale") == 2
    assert set(statuses) == {200, 206}


def test_polling(serve, store, env):
    store.put_scale("polled/first/1", 2)
    server = serve(
        "s3://bucket/polled", "--model-control-mode=poll", "--repository-poll-secs=1", env=env
    )
    assert factor(server, "first") == 2
    store.put_scale("polled/first/2", 3)
    store.put_scale("polled/second/1", 4)
    wait_until(lambda: factor(server, "first") == 3)
    wait_until(lambda: server.get("/v2/models/second/ready").status == 200)
    assert store.call("DELETE", "bucket/polled/second/1/model.onnx")
    wait_until(lambda: "unloaded" in server.post("/v2/repository/index").text)
    assert factor(server, "first") == 3


def test_explicit_loads(serve, store, env, tmp_path, protocol):
    store.put_scale(f"{protocol}/scale/1", 2)
    server = serve(f"s3://bucket/{protocol}", "--model-control-mode=explicit", env=env)
    client = server.client(protocol)
    assert not client.is_model_ready("scale")
    client.load_model("scale")
    assert factor(server, "scale", protocol) == 2
    store.put_scale(f"{protocol}/scale/1", 3)
    client.load_model("scale")
    assert factor(server, "scale", protocol) == 3
    client.unload_model("scale")
    wait_until(lambda: not list((tmp_path / "downloads").iterdir()))


@pytest.mark.parametrize(
    ("url", "settings", "words"),
    [
        ("s3://missing/models", {}, "no such bucket"),
        ("s3://bucket/missing", {}, "no such folder"),
        ("s3://bucket", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "check the secret access key"),
        ("s3://bucket", {"AWS_ACCESS_KEY_ID": "WRONG"}, "does not know the access key ID"),
        ("s3://bucket", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials"),
    ],
)
def test_refusals(env, url, settings, words):
    log = serve_and_fail(url, env=env | settings).log
    assert words in log and SECRET not in log
