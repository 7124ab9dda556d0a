"""gzip and deflate, in both directions."""

import gzip
import json
import zlib

import numpy as np
import pytest

from harness import infer
from harness.protocols.wire import JSON_SIZE, add_models, binary_body, json_body

ECHO = "/v2/models/echo/infer"
DECOMPRESS = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    return module_serve(add_models(module_repository))


@pytest.mark.concurrency
@pytest.mark.parametrize("size", [3, 1 << 20])
@pytest.mark.parametrize(("inward", "outward"), [("gzip", "deflate"), ("deflate", "gzip")])
def test_tritonclient(server, inward, outward, size):
    values = np.random.default_rng(1).integers(0, 16, size, np.uint8)
    options = {"request_compression_algorithm": inward, "response_compression_algorithm": outward}
    outputs = infer(server.http_client(), "echo", {"INPUT0": values}, **options)
    np.testing.assert_array_equal(outputs["OUTPUT0"], values)


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [
        ("gzip", "gzip"),
        ("br, DEFLATE, gzip", "deflate"),
        ("gzip;q=0.5, deflate ; q=0.75", "deflate"),
        ("gzip;q=1.0, deflate;q=0.999", "gzip"),
        ("gzip;q=0.1, identity;q=0.2", None),
        ("gzip;q=0", None),
        ("gzip;q=high", None),
        ("br", None),
        ("", None),
    ],
)
def test_accept_encoding(server, accepted, chosen):
    reply = server.post(ECHO, json_body([1, 2]), {"Accept-Encoding": accepted})
    assert reply.headers["Content-Encoding"] == chosen
    assert json.loads(DECOMPRESS[chosen](reply.body))["outputs"][0]["data"] == [1, 2]


def test_the_json_size_counts_uncompressed_bytes(server):
    body, headers = binary_body(bytes(5000))
    headers |= {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
    reply = server.post(ECHO, gzip.compress(body), headers)
    assert len(reply.body) < 500
    assert gzip.decompress(reply.body)[int(reply.headers[JSON_SIZE]) :] == bytes(5000)


def test_gzip_members_may_be_concatenated(server):
    body = json_body([4])
    packed = gzip.compress(body[:9]) + gzip.compress(body[9:])
    assert server.post(ECHO, packed, {"Content-Encoding": "gzip"}).ok()["outputs"][0]["data"] == [4]


@pytest.mark.parametrize(
    ("encoding", "body", "status", "words"),
    [
        ("br", json_body([1]), 501, "gzip or deflate"),
        ("gzip", json_body([1]), 400, "not valid gzip"),
        ("gzip", b"", 400, "cut short"),
        ("deflate", zlib.compress(json_body([1]))[:-2], 400, "cut short"),
        ("deflate", zlib.compress(b""), 400, "empty"),
    ],
)
def test_bad_encodings(server, encoding, body, status, words):
    reply = server.post(ECHO, body, {"Content-Encoding": encoding, "Accept-Encoding": "gzip"})
    assert reply.status == status
    assert words in reply.error
