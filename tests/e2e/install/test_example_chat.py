"""examples/chat streams transformers' greedy answer through curl, a token at a time."""

import json
import subprocess
from contextlib import contextmanager
from itertools import islice

import pytest

from harness import DEPS
from harness.examples import REFERENCES, copy_example, full_python, output_of

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

PATH = "/v2/models/chat/generate_stream"
MAX_TOKENS = 40
STORY = "Write a long story about a lighthouse keeper."
QUESTION = "What is the capital of France?"
JAPANESE = "Repeat this: 東京の灯台"


@pytest.fixture(scope="module")
def expected():
    arguments = [str(MAX_TOKENS), STORY, QUESTION, JAPANESE]
    return json.loads(output_of(full_python(), REFERENCES / "greedy.py", *arguments))


@pytest.fixture(scope="module")
def server(module_serve, tmp_path_factory, expected):
    """`expected` has downloaded the model by now."""
    example = copy_example("chat", tmp_path_factory.mktemp("example"))
    return module_serve(example / "models", "--python", full_python())


@contextmanager
def curl(server, prompt, **fields):
    """Yields the pieces of text as curl prints them. Leaving hangs up."""
    body = json.dumps({"text_input": prompt, **fields})
    command = [DEPS / "bin/curl", "-sSN", "--noproxy", "*", server.http_address + PATH, "-d", body]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        events = (line.removeprefix("data: ") for line in process.stdout if line.strip())
        try:
            yield (json.loads(event)["text_output"] for event in events)
        finally:
            process.kill()


def test_each_token_is_an_event(server, expected):
    with curl(server, STORY, max_tokens=MAX_TOKENS) as pieces:
        assert list(pieces) == expected[STORY]["tokens"]


def test_an_answer_ends_by_itself(server, expected):
    assert len(expected[QUESTION]["tokens"]) < MAX_TOKENS
    with curl(server, QUESTION) as pieces:
        assert "".join(pieces) == expected[QUESTION]["text"]


def test_a_character_of_several_tokens_arrives_whole(server, expected):
    assert "\N{REPLACEMENT CHARACTER}" in expected[JAPANESE]["tokens"]
    with curl(server, JAPANESE, max_tokens=MAX_TOKENS) as pieces:
        assert "".join(pieces) == expected[JAPANESE]["text"]


def test_tokens_arrive_during_generation_and_hanging_up_stops_it(server, expected):
    since = len(server.log)
    with curl(server, STORY, max_tokens=2000) as pieces:
        assert list(islice(pieces, 3)) == expected[STORY]["tokens"][:3]
    # Only a generation that still runs can be cancelled, so those tokens came before its end.
    server.wait_for_log(r"cancelled after \d+ tokens", since)
    with curl(server, QUESTION, max_tokens=2) as pieces:
        assert list(pieces) == expected[QUESTION]["tokens"][:2]
    assert server.log[since:].count("cancelled after") == 1


@pytest.mark.parametrize("max_tokens", [0, 1_000_000])
def test_an_impossible_length_is_refused(server, max_tokens):
    reply = server.post(PATH, {"text_input": QUESTION, "max_tokens": max_tokens})
    assert reply.status == 400
    assert f"max_tokens is {max_tokens}" in reply.text
