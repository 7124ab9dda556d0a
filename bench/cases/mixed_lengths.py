"""MiniLM on texts of 5 to 200 words from 32 clients, against ONNX Runtime called in-process.

Word counts are the quantiles of a log-normal, shuffled, which makes 41 tokens on average.
In-process, the texts are either all sorted and cut at 512 padded tokens, which a server cannot do,
or padded in eights as they arrive.
"""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import NormalDist

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from harness import Repository, Server
from harness.tensors import Arrays

from ..load import Post, check
from ..measure import Result, Settings, at_least, interleave, ratios
from ..runtime_limit import WHEEL_LIBRARY
from .minilm import fetch_model

CLIENTS = 32
TEXT_COUNT = 160
CONFIG = """max_batch_size: 64 instance_group { kind: KIND_CPU count: 1 }
dynamic_batching {
  padding {
    input { name: "input_ids" }
    input { name: "attention_mask" }
    input { name: "token_type_ids" }
    output { name: "last_hidden_state" }
  }
}"""

Text = NDArray[np.int64]


def make_texts() -> list[Text]:
    random = np.random.default_rng(0)
    logs = [NormalDist(3.2, 0.9).inv_cdf((n + 0.5) / TEXT_COUNT) for n in range(TEXT_COUNT)]
    words = random.permutation(np.exp(logs).clip(5, 200))
    return [random.integers(1000, 30000, round(1.1 * count) + 2) for count in words]


def padded(texts: Sequence[Text]) -> Arrays:
    longest = max(map(len, texts))
    ids = np.stack([np.pad(text, (0, longest - len(text))) for text in texts])
    return {
        "input_ids": ids,
        "attention_mask": (ids != 0).astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


def sorted_batches(texts: Sequence[Text]) -> list[Arrays]:
    groups: list[list[Text]] = [[]]
    for text in sorted(texts, key=len):
        if (len(groups[-1]) + 1) * len(text) > 512:
            groups.append([])
        groups[-1].append(text)
    return list(map(padded, groups))


def direct_rate(
    settings: Settings, session: onnxruntime.InferenceSession, batches: Sequence[Arrays]
) -> float:
    own_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {settings.server_core})
    start = time.perf_counter()
    for batch in batches:
        session.run(None, batch)
    seconds = time.perf_counter() - start
    os.sched_setaffinity(0, own_cores)
    return TEXT_COUNT / seconds


def served_rate(
    server: Server, requests: Sequence[Post], expected: Sequence[NDArray[np.float32]]
) -> float:
    """Each answer is compared with the text's solo answer, once the clock has stopped."""
    with ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        replies = list(pool.map(lambda request: request.send(server), requests))
        seconds = time.perf_counter() - start
    for reply, answer in zip(replies, expected, strict=True):
        check(reply, answer, tolerance=1e-4)
    return TEXT_COUNT / seconds


def run(settings: Settings) -> Iterator[Result]:
    model, texts = fetch_model(), make_texts()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    expected = [session.run(None, padded([text]))[0] for text in texts]
    requests = [Post.as_binary("model", padded([text])) for text in texts]
    in_eights = [padded(texts[n : n + 8]) for n in range(0, TEXT_COUNT, 8)]

    repository = Repository(settings.scratch / "models")
    repository.add_onnx("model", model, CONFIG)
    flag = f"--backend-config=onnxruntime,library={WHEEL_LIBRARY}"
    with Server(repository, flag, launcher=settings.pin) as server:
        served = partial(served_rate, server, requests, expected)
        served()  # The padding check runs here.
        direct = (
            partial(direct_rate, settings, session, b) for b in (sorted_batches(texts), in_eights)
        )
        rates = interleave(settings.pairs, served, *direct)
        metrics = server.metrics()
    targets = {"sorted batches": at_least(0.9), "padded batches of 8": at_least(2.5)}
    yield from ratios("Texts/s", rates, targets)
    padding, elements = (
        metrics.value(f"thalassa_batch_{name}_total") for name in ("padding_elements", "elements")
    )
    yield Result("Padding", [100 * padding / elements], "% of the tokens", None)
