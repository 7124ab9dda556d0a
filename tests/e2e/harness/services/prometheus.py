"""The real Prometheus, scraping one server."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from ..paths import environment_of
from ..ports import HOST, free_ports
from ..process import Process
from ..reply import send
from ..server import Server


@contextmanager
def scraping(server: Server, folder: Path, **labels: str) -> Iterator[Callable[[str], Any]]:
    """Yields a function from PromQL to its series. Each has the labels, and job="thalassa"."""
    target = {"targets": [server.metrics_address], "labels": labels}
    job = {"job_name": "thalassa", "static_configs": [target]}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    address = f"{HOST}:{free_ports(1)[0]}"
    flags = [f"--config.file={config}", f"--web.listen-address={address}"]
    process = Process([environment_of("prometheus") / "bin/prometheus", *flags], cwd=folder)

    def query(text: str) -> Any:
        reply = send(address, "GET", f"/api/v1/query?{urlencode({'query': text})}")
        return reply.ok()["data"]["result"]

    try:
        process.wait_for_log("Server is ready to receive web requests")
        yield query
    finally:
        process.kill()
