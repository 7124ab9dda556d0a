"""S3 repositories against a store that pages, fails and lies on demand."""

import json
import re
import ssl
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from harness import DEPS, ROOT, infer, onnx_models, serve_and_fail, tensor_config, wait_until
from harness.ports import HOST, reserved_ports
from harness.services.s3 import Answer, MockS3, client_environment, error
from harness.waiting import TIMEOUT_S

URL = "s3://bucket/models"
CONFIG = (
    'backend: "identity"\n'
    + tensor_config("input", "INPUT0", "FP32", [-1])
    + tensor_config("output", "OUTPUT0", "FP32", [-1])
).encode()
DATA = "models/echo/data.bin"
CONTENT = np.random.default_rng(0).bytes(100_000)
KEYS = {"AWS_ACCESS_KEY_ID": "ENV", "AWS_SECRET_ACCESS_KEY": "hush-secret"}


@pytest.fixture
def store():
    with MockS3() as mock:
        mock.objects |= {"models/echo/config.pbtxt": CONFIG, "models/echo/1/": b"", DATA: CONTENT}
        yield mock


@pytest.fixture
def env(store, tmp_path):
    return client_environment(store.address, tmp_path, AWS_MAX_ATTEMPTS="2")


def downloads(tmp_path):
    root = tmp_path / "downloads"
    files = (path for path in root.rglob("*") if path.is_file())
    return {"/".join(path.relative_to(root).parts[1:]): path.read_bytes() for path in files}


def fail_at_first(store, key, *faults):
    """Each fault turns the right answer to one request for `key` into a wrong one."""
    left = list(faults)
    store.meddle = lambda request, answer: left and request.key == key and left.pop(0)(answer)


def signer(request):
    """The key ID, region and token of a request."""
    scope = re.search(r"Credential=(\w+)/\d+/([\w-]+)/s3/", request.headers["Authorization"])
    return scope[1], scope[2], request.headers["x-amz-security-token"]


def test_pages_markers_and_odd_names(serve, store, env, tmp_path):
    store.page_size = 2
    odd = "a b+c&<é>%20?#.txt"
    store.objects |= {"models/": b"", "models/README": b"x", "models-old/other/1/": b""}
    store.objects |= {f"models/echo/{odd}": b"odd", "models/echo/1": b"", "models/echo/none": b""}
    for n in range(4):
        store.objects |= {f"models/m{n}/config.pbtxt": CONFIG, f"models/m{n}/7/": b""}
    server = serve(f"s3://{store.address}/bucket//models/", env=env)
    index = server.post("/v2/repository/index").ok()
    assert [(row["name"], row["version"], row["state"]) for row in index] == [
        ("echo", "1", "READY"),
        *((f"m{n}", "7", "READY") for n in range(4)),
    ]
    files = downloads(tmp_path)
    assert (files[f"echo/{odd}"], files["echo/none"]) == (b"odd", b"")
    assert files["echo/data.bin"] == CONTENT
    assert not any("Authorization" in request.headers for request in store.requests)
    server.stop()
    assert not list((tmp_path / "downloads").iterdir())


@pytest.mark.parametrize("key", ["", DATA], ids=["listing", "object"])
def test_passing_faults_are_retried(serve, store, env, tmp_path, key):
    fail_at_first(
        store,
        key,
        lambda answer: error(503, "SlowDown"),
        lambda answer: error(429, "TooManyRequests"),
        lambda answer: Answer(status=0),
        lambda answer: replace(answer, cut_at=30),
    )
    serve(URL, env=env | {"AWS_MAX_ATTEMPTS": ""})
    assert downloads(tmp_path)["echo/data.bin"] == CONTENT


def test_a_stalled_download_goes_on_where_it_stopped(serve, store, env, tmp_path):
    def stall_from_the_start(request, answer):
        is_whole = request.key == DATA and "Range" not in request.headers
        return is_whole and replace(answer, cut_at=100, stall=True)

    store.meddle = stall_from_the_start
    # On a slow machine, any other request may run into so short a timeout too.
    serve(URL, env=env | {"THALASSA_S3_TIMEOUT_SECS": "1", "AWS_MAX_ATTEMPTS": ""})
    ranges = {request.headers["Range"] for request in store.requests if request.key == DATA}
    assert ranges == {None, "bytes=100-"}
    assert downloads(tmp_path)["echo/data.bin"] == CONTENT


def test_a_store_may_ignore_ranges(serve, store, env, tmp_path):
    fail_at_first(store, DATA, lambda a: replace(a, cut_at=100), lambda a: Answer(body=CONTENT))
    serve(URL, env=env)
    assert downloads(tmp_path)["echo/data.bin"] == CONTENT


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(body=CONTENT, cut_at=10), "after 2 attempts: no whole answer came"),
        (Answer(body=CONTENT[:10]), "10 of 100000 bytes came"),
        (Answer(body=CONTENT + b"x"), "more than the 100000 bytes that it listed"),
        (Answer(body=CONTENT, headers={"ETag": '"other"'}), "changed in the store"),
        (error(404, "NoSuchKey"), "changed in the store"),
        (error(500, "InternalError"), "after 2 attempts: the store is failing"),
    ],
    ids=["cut", "short", "long", "other-version", "deleted", "failing"],
)
def test_a_broken_download_loads_nothing(store, env, tmp_path, answer, words):
    store.meddle = lambda request, _: request.key == DATA and answer
    log = serve_and_fail(URL, env=env).log
    assert words in log and "'data.bin'" in log
    assert not downloads(tmp_path)


@pytest.mark.parametrize("changed", [DATA, "models/echo/config.pbtxt", "models/echo/new"])
def test_an_upload_during_the_download_is_noticed(store, env, changed):
    def upload(request, answer):
        if request.key == "models/echo/config.pbtxt":
            store.objects[changed] = store.objects.get(changed, b"x")[::-1]

    store.meddle = upload
    assert "changed in the store" in serve_and_fail(URL, env=env).log
    assert all(request.headers["If-Match"] for request in store.requests if request.key)


@pytest.mark.full
def test_polling_outlasts_an_outage_and_a_broken_update(serve, store, env):
    def served():
        rows = {"INPUT0": np.ones((1, 4), np.float32)}
        return infer(server.client("http"), "scale", rows)["OUTPUT0"][0, 0]

    key = "models/scale/1/model.onnx"
    store.objects = {key: onnx_models.scale(2).SerializeToString()}
    server = serve(URL, "--model-control-mode=poll", "--repository-poll-secs=1", env=env)
    store.meddle = lambda request, answer: Answer(body=b"<html>Down for repairs</html>")
    server.wait_for_log("cannot poll.*is not S3's")
    assert served() == 2

    store.meddle = lambda request, answer: request.key and Answer(body=answer.body[:9])
    store.objects[key] = onnx_models.scale(3).SerializeToString()
    wait_until(lambda: "bytes came" in server.post("/v2/repository/index").text)
    assert served() == 2

    store.meddle = lambda request, answer: None
    wait_until(lambda: served() == 3)
    store.objects.clear()
    wait_until(lambda: server.get("/v2/models/scale/ready").status != 200)


def test_stopping_does_not_wait_for_a_download(serve, store, env, tmp_path):
    patient = env | {"THALASSA_S3_TIMEOUT_SECS": "3600"}
    server = serve(URL, "--model-control-mode=poll", "--repository-poll-secs=1", env=patient)
    store.meddle = lambda request, answer: request.key and replace(answer, cut_at=1, stall=True)
    store.objects["models/late/1/model.onnx"] = CONTENT
    wait_until(lambda: any("late" in request.key for request in store.requests))
    server.process.popen.terminate()
    assert server.process.wait(timeout=15) == 0
    assert not downloads(tmp_path)


@pytest.mark.parametrize("path", ["../../../out", "1/../../../../out", "{tmp}/out", "./out"])
def test_keys_cannot_lead_outside(store, env, tmp_path, path):
    store.objects["models/echo/" + path.format(tmp=tmp_path)] = b"x"
    assert "could lead outside" in serve_and_fail(URL, env=env).log
    assert not list(tmp_path.rglob("out"))
    assert not any(request.key for request in store.requests)


def test_dots_are_no_model(serve, store, env):
    store.objects |= {"models/../x": b"x", "models//x": b"x"}
    assert [row["name"] for row in serve(URL, env=env).post("/v2/repository/index").ok()] == [
        "echo"
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"</ListBucketResult>", b"", "is cut short"),
        (b"<Key>models/echo/d", b"<Key>elsewhere/d", "a key outside the folder"),
        (b"data.bin", b"x" * 2000, "a malformed key"),
        (b"data.bin", b"config.pbtxt/x", "cannot create 'config.pbtxt'"),
        (b">100000<", b">-1<", "a malformed size"),
        (b">100000<", b">18446744073709551615<", "MiB free; set TRITON_AWS_MOUNT_DIRECTORY"),
        (b">false<", b">true<", "does not lead to its next page"),
        (b"<IsTruncated>", b" " * (17 << 20), "longer than 16 MiB"),
    ],
    ids=["cut", "foreign", "long-key", "file-and-folder", "size", "huge", "endless", "long-page"],
)
def test_bad_listings(store, env, old, new, words):
    def spoil(request, answer):
        return None if request.key else Answer(body=answer.body.replace(old, new))

    store.meddle = spoil
    assert words in serve_and_fail(URL, env=env).log


def test_a_disk_that_fills_is_reported(serve, store, env, tmp_path):
    store.objects[DATA] = bytes(2 << 20)
    limit = (  # Python ignores SIGXFSZ, which the server must see to itself.
        "import os, resource, signal, sys; signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2);"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    server = serve(URL, "--exit-on-error=false", env=env, launcher=[sys.executable, "-c", limit])
    (row,) = server.post("/v2/repository/index").ok()
    assert "cannot write to the disk; set TRITON_AWS_MOUNT_DIRECTORY" in row["reason"]
    assert not downloads(tmp_path)


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (404, "NoSuchBucket", "no such bucket"),
        (403, "AccessDenied", "allow s3:ListBucket"),
        (403, "RequestTimeTooSkewed", "clock"),
        (400, "ExpiredToken", "renew the credentials"),
        (301, "PermanentRedirect", "set AWS_DEFAULT_REGION"),
    ],
)
def test_refusals_are_explained_without_secrets(store, env, status, code, words):
    answer = error(status, code, "<Message>hush-token</Message>")
    answer.headers["Location"] = f"http://{store.address}/bucket/moved"
    store.meddle = lambda *_: answer
    keys = KEYS | {"AWS_SESSION_TOKEN": "hush-token"}
    log = serve_and_fail(URL, "--log-verbose=3", env=env | keys).log
    assert words in log and code in log and "hush" not in log
    assert len(store.requests) == 1


@pytest.mark.parametrize(
    "answer",
    [
        Answer(301, headers={"x-amz-bucket-region": "eu-west-1"}),
        error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
    ],
    ids=["header", "body"],
)
def test_the_buckets_region_is_followed_and_kept(serve, store, env, answer):
    store.meddle = lambda request, _: signer(request)[1] != "eu-west-1" and answer
    serve(URL, env=env | KEYS)
    first, *later = (signer(request)[1] for request in store.requests)
    assert (first, set(later)) == ("us-east-1", {"eu-west-1"})


def signed_by_curl(request, secret):
    """The Authorization header that the curl program gives the same request."""
    key_id, region, _ = signer(request)
    command = [DEPS / "bin/curl", "-q", "-sS", "--noproxy", "*", "--user", f"{key_id}:{secret}"]
    command += ["--aws-sigv4", f"aws:amz:{region}:s3"]
    for name, value in request.headers.items():
        if name.lower().startswith(("host", "x-amz-")):
            command += ["-H", f"{name}: {value}"]
    with MockS3() as witness:
        command.append(f"http://{witness.address}{request.target}")
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT_S)
    return witness.requests[0].headers["Authorization"]


@pytest.mark.parametrize(
    ("secret", "token"),
    [("hush+/secret", ""), ("hush: é" * 20, "hush+/=" * 300)],
    ids=["lasting", "temporary"],
)
def test_signatures_equal_curls(serve, store, env, secret, token):
    names = ["a b", "c+d=e&f", "100%25 %2F", "größe 模型", "(x)*~'!$,;:@?#[]", "deep/er"]
    files = {"config.pbtxt": CONFIG, "1/": b"", "cut": CONTENT} | dict.fromkeys(names, b"x")
    store.objects = {f"my models+é/echo/{name}": content for name, content in files.items()}
    store.page_size = 4
    fail_at_first(store, "my models+é/echo/cut", lambda answer: replace(answer, cut_at=100))
    keys = KEYS | {"AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": token}
    settings = env | keys | {"AWS_REGION": "eu-west-1", "TZ": "FAR-14"}
    server = serve("s3://bucket//my models+é//", "--log-verbose=3", env=settings)
    assert "hush" not in server.log

    assert {request.key for request in store.requests} > {f"my models+é/echo/{n}" for n in names}
    assert any("continuation-token" in request.query for request in store.requests)
    assert any("Range" in request.headers for request in store.requests)
    for request in store.requests:
        assert request.headers.get_all("Host") == [store.address]
        assert signer(request) == ("ENV", "eu-west-1", token or None)
        assert request.headers["Authorization"] == signed_by_curl(request, secret)
        signed_at = datetime.fromisoformat(request.headers["x-amz-date"])
        assert abs(datetime.now(UTC) - signed_at) < timedelta(minutes=15)


def test_no_option_is_newer_than_libcurl_7_61():
    """libcurl numbers its options in the order of their arrival."""
    last_of_7_61 = 278
    header = (DEPS / "include/curl/curl.h").read_text()
    numbers = dict(re.findall(r"\((CURLOPT_\w+),\s*CURLOPTTYPE_\w+,\s*(\d+)", header))
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]"))
    used = set(re.findall(r"\bCURLOPT_\w+", sources))
    assert used and not {name for name in used if int(numbers[name]) > last_of_7_61}


def test_a_tls_library_that_cannot_start_is_not_called_missing(env, tmp_path):
    (tmp_path / "openssl.cnf").write_text(
        "openssl_conf = top\n[top]\nproviders = all\n[all]\nnull = on\n[on]\nactivate = 1\n"
    )
    log = serve_and_fail(URL, env=env | KEYS | {"OPENSSL_CONF": str(tmp_path / "openssl.cnf")}).log
    assert "OPENSSL_CONF" in log and "install" not in log


def secure_copy(store, certificates, identity):
    secure = MockS3()
    secure.objects = store.objects
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.pem(identity), certificates.key(identity))
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    return secure


def test_a_certificate_for_another_name_is_refused_at_once(store, env, certificates):
    trusting = env | KEYS | {"AWS_CA_BUNDLE": certificates.pem("root")}
    with secure_copy(store, certificates, "client") as secure:
        log = serve_and_fail(f"s3://https://{secure.address}/bucket/models", env=trusting).log
    assert "set AWS_CA_BUNDLE" in log and "attempts" not in log
    assert not secure.requests


def test_tls_is_verified(serve, store, env, certificates):
    secure = secure_copy(store, certificates, "server")
    url = f"s3://https://{secure.address}/bucket/models"
    with secure:
        assert "set AWS_CA_BUNDLE" in serve_and_fail(url, env=env | KEYS).log
        assert not secure.requests
        server = serve(url, env=env | KEYS | {"AWS_CA_BUNDLE": certificates.pem("root")})
    assert server.get("/v2/models/echo/ready").status == 200


@pytest.fixture
def profiles(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id=DEFAULT\naws_secret_access_key=s\n# aws_access_key_id=OLD\n"
        "[work]\r\naws_access_key_id = WORK\r\naws_secret_access_key = s\r\naws_session_token = t=="
    )
    (tmp_path / ".aws/config").write_text(
        "[profile work]\nregion = eu-north-1\n[profile sso]\nsso_session = x\n"
        "[profile here]\naws_access_key_id = HERE\naws_secret_access_key = s\n"
    )
    entries = {
        "": {"profile": "work"},
        "s3://bucket/mod": {"key_id": "FILE", "secret_key": "s", "region": "r", "profile": ""},
        "s3://bucket": {"key_id": "SHORTER", "secret_key": "s"},
    }
    (tmp_path / "keys.json").write_text(json.dumps({"s3": entries}))
    (tmp_path / "profile.json").write_text(json.dumps({"s3": {"": entries[""]}}))
    (tmp_path / "broken.json").write_text('{"s3": {"": {"secret_key": hush}}}')


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("DEFAULT", "us-east-1", None)),
        ({"AWS_PROFILE": "work"}, ("WORK", "eu-north-1", "t==")),
        ({"AWS_PROFILE": "here", "AWS_DEFAULT_REGION": "r"}, ("HERE", "r", None)),
        (KEYS | {"AWS_PROFILE": "work"}, ("ENV", "eu-north-1", None)),
        (KEYS | {"AWS_SESSION_TOKEN": "t", "AWS_REGION": "r"}, ("ENV", "r", "t")),
        (KEYS | {"TRITON_CLOUD_CREDENTIAL_PATH": "keys.json"}, ("FILE", "r", None)),
        (KEYS | {"TRITON_CLOUD_CREDENTIAL_PATH": "profile.json"}, ("WORK", "eu-north-1", "t==")),
    ],
)
def test_credentials(serve, store, env, profiles, tmp_path, settings, expected):
    serve(URL, env=env | settings, cwd=tmp_path)
    assert {signer(request) for request in store.requests} == {expected}


def test_renewed_credentials_need_no_restart(serve, store, env, profiles, tmp_path):
    server = serve(URL, "--model-control-mode=explicit", "--load-model=echo", env=env)
    (tmp_path / ".aws/credentials").write_text(
        "[default]\naws_access_key_id=NEW\naws_secret_access_key=s"
    )
    store.requests.clear()
    assert server.post("/v2/repository/models/echo/load").status == 200
    assert {(request.key, signer(request)[0]) for request in store.requests} == {("", "NEW")}


@pytest.mark.parametrize(
    ("url", "settings", "words"),
    [
        ("gs://bucket/models", {}, "Google Cloud Storage, which is not supported"),
        ("as://account/container", {}, "Azure Storage, which is not supported"),
        ("ftp://127.0.0.1/models", {}, "name a local folder or s3://"),
        ("s3://bucket/modles", {}, "no such folder"),
        ("s3://me:hush@127.0.0.1:{closed}/bucket", {}, "no user or password"),
        (f"s3://{HOST}:{{closed}}/bucket", {}, "after 2 attempts: no whole answer came from"),
        (URL, {"AWS_SECRET_ACCESS_KEY": "hush"}, "add the access key ID"),
        (URL, KEYS | {"AWS_SESSION_TOKEN": "hush\n"}, "a line break"),
        (URL, {"AWS_PROFILE": "sso"}, "'sso' is missing or has no keys"),
        (URL, {"TRITON_CLOUD_CREDENTIAL_PATH": "{tmp}/broken.json"}, "is not a JSON object"),
        (URL, {"AWS_REGION": "eu/west"}, "is not an S3 region"),
        (URL, {"AWS_MAX_ATTEMPTS": "0"}, "give a number from 1"),
    ],
)
def test_mistakes_refuse_to_start(env, profiles, tmp_path, url, settings, words):
    settings = {name: value.format(tmp=tmp_path) for name, value in settings.items()}
    with reserved_ports(1) as (closed,):
        log = serve_and_fail(url.format(closed=closed), env=env | settings).log
    assert words in log and "hush" not in log
