"""examples/embeddings gives what sentence-transformers gives, alone and in batches."""

import json
import queue
import sys

import numpy as np
import pytest

from harness import infer, make_inputs
from harness.examples import REFERENCES, copy_example, full_python, output_of

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

SENTENCE = "The tide comes in twice a day, and the boats in the harbour rise with it. "
SHORT = ["A cat sleeps on the mat.", "", "Ünïcödé, 東京 and an emoji 🌊", "  spaces\tand\nlines "]
# No two of these would be padded to the same length if each were tokenized alone.
UNEVEN = [SENTENCE * count for count in range(1, 9)]
TOO_LONG = SENTENCE * 40
TEXTS = [*SHORT, *UNEVEN, TOO_LONG]


@pytest.fixture(scope="module")
def expected():
    vectors = json.loads(output_of(full_python(), REFERENCES / "embed.py", *TEXTS))
    return dict(zip(TEXTS, vectors, strict=True))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = copy_example("embeddings", tmp_path_factory.mktemp("example"))
    output_of(full_python(), folder / "download.py")
    return folder


@pytest.fixture(scope="module")
def server(module_serve, example):
    return module_serve(example / "models", "--python", full_python())


def column(texts):
    return {"text": np.array(texts, dtype=object).reshape(-1, 1)}


def assert_embeddings(actual, texts, expected):
    wanted = np.array([expected[text] for text in texts], np.float32)
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4, strict=True)


def test_one_request_with_texts_of_every_length(server, protocol, expected):
    outputs = infer(server.client(protocol), "embed", column(TEXTS))
    assert_embeddings(outputs["embedding"], TEXTS, expected)


def test_requests_of_different_lengths_share_the_encoder(server, expected):
    client = server.grpc_client()
    answers = queue.SimpleQueue()
    groups = [[text, *SHORT[: index % 3]] for index, text in enumerate(UNEVEN)] * 4
    before = server.stats("encoder")["execution_count"]
    for texts in groups:
        client.async_infer(
            "embed",
            make_inputs(client, column(texts)),
            lambda result, error, texts=texts: answers.put((texts, result, error)),
        )
    for _ in groups:
        texts, result, error = answers.get()
        assert error is None
        assert_embeddings(result.as_numpy("embedding"), texts, expected)
    assert server.stats("encoder")["execution_count"] - before < len(groups)


def test_generate_takes_plain_json(server, expected):
    reply = server.post("/v2/models/embed/generate", {"text": SHORT[0]}).ok()
    assert_embeddings(np.array([reply["embedding"]], np.float32), SHORT[:1], expected)


def test_the_client_ranks_the_closest_text_first(server, example):
    texts = ["Interest rates rose again.", "A kitten naps on the rug.", "The train is late."]
    command = [sys.executable, example / "search.py", "--url", server.http_address]
    lines = output_of(*command, "A cat is sleeping", *texts).splitlines()
    assert len(lines) == len(texts)
    assert lines[0].endswith(texts[1])
