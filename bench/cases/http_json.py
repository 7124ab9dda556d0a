"""A tiny dense ONNX model over JSON, against nginx returning the same reply as a constant."""

import json
from collections.abc import Iterator

from harness import Server

from .. import nginx, wrk
from ..dense import INFER_PATH, REQUEST, Dense
from ..measure import Result, Settings, at_least, at_most, interleave, ratio


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    body = json.dumps(REQUEST)
    with Server(model.repository, launcher=settings.pin) as server:
        reply = model.ask(server)
        with nginx.constant_reply(settings, reply) as nginx_address:
            ours, theirs = (f"http://{a}{INFER_PATH}" for a in (server.http_address, nginx_address))

            def pairs(connections: int) -> list[tuple[wrk.Load, wrk.Load]]:
                for url in (ours, theirs):  # Warms up, and checks every answer under this load.
                    wrk.post(url, body, connections, 1, expected=reply)
                timed = interleave(
                    settings.pairs,
                    lambda: wrk.post(ours, body, connections, settings.seconds),
                    lambda: wrk.post(theirs, body, connections, settings.seconds),
                )
                model.ask(server)
                return timed

            rates = [(a.requests_per_second, b.requests_per_second) for a, b in pairs(64)]
            yield ratio("Requests/s at 64 connections", rates, "nginx", at_least(0.6))
            latencies = [(a.p50_us, b.p50_us) for a, b in pairs(1)]
            yield ratio("p50 at 1 connection, in µs", latencies, "nginx", at_most(2.5))
