"""A mock of S3 on loopback that fails on demand. It checks no signature."""

import hashlib
import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from ..ports import HOST
from ..waiting import TIMEOUT_S

BUCKET = "bucket"
PAGE = "a+// %2Fé="  # Begins each continuation token.
SETTINGS = """AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_PROFILE AWS_REGION
    AWS_DEFAULT_REGION AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE AWS_ENDPOINT_URL_S3 AWS_CA_BUNDLE
    AWS_MAX_ATTEMPTS TRITON_CLOUD_CREDENTIAL_PATH""".split()


def client_environment(address: str, home: Path, **settings: str) -> dict[str, str]:
    """Hides the developer's own account, and sends even a bare s3://bucket to `address`."""
    (home / "downloads").mkdir(exist_ok=True)
    return dict.fromkeys(SETTINGS, "") | {
        "HOME": str(home),
        "no_proxy": "*",
        "AWS_ENDPOINT_URL": f"http://{address}",
        "TRITON_AWS_MOUNT_DIRECTORY": str(home / "downloads"),
        **settings,
    }


class Request(NamedTuple):
    key: str  # Empty for a listing.
    query: dict[str, str]
    headers: Message
    target: str  # The path and query as they were sent.


@dataclass
class Answer:
    status: int = 200  # 0 closes the connection instead.
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_at: int | None = None  # The body ends here, short of its Content-Length.
    stall: bool = False  # Then nothing happens until the client leaves.


def error(status: int, code: str, more: str = "") -> Answer:
    return Answer(status, f"<Error><Code>{code}</Code>{more}</Error>".encode())


def etag(content: bytes) -> str:
    return f'"{hashlib.md5(content).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = TIMEOUT_S
    server: "MockS3"

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        request = Request(key, dict(parse_qsl(query)), self.headers, self.path)
        self.server.requests.append(request)
        answer = self.server.answer(request) if bucket == BUCKET else error(404, "NoSuchBucket")
        answer = self.server.meddle(request, answer) or answer
        self.close_connection = not answer.status or answer.cut_at is not None
        if answer.status:
            self.send_response(answer.status)
            for header in {"Content-Length": str(len(answer.body)), **answer.headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.body[: answer.cut_at])
        if answer.stall:
            self.rfile.read(1)

    def log_message(self, *_: Any) -> None:
        pass


class MockS3(socketserver.ThreadingTCPServer):
    """One bucket. `meddle` sees each request with its right answer, and may return another."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__((HOST, 0), Handler)
        self.address = f"{HOST}:{self.server_address[1]}"
        self.objects: dict[str, bytes] = {}
        self.requests: list[Request] = []
        self.page_size = 1000
        self.meddle: Callable[[Request, Answer], Answer | None] = lambda request, answer: None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: Any) -> None:
        """The client hangs up on answers that it refuses."""

    def answer(self, request: Request) -> Answer:
        if not request.key:
            return self._list(request.query)
        content = self.objects.get(request.key)
        if content is None:
            return error(404, "NoSuchKey")
        if request.headers.get("If-Match", etag(content)) != etag(content):
            return error(412, "PreconditionFailed")
        start = int(request.headers.get("Range", "0").strip("bytes=-"))
        headers = {"ETag": etag(content)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return Answer(206 if start else 200, content[start:], headers)

    def _list(self, query: dict[str, str]) -> Answer:
        prefix = query.get("prefix", "")
        entries: dict[str, str] = {}
        for key, content in sorted(self.objects.copy().items()):
            if not key.startswith(prefix):
                continue
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                name = escape(f"{prefix}{folder}/")
                entries[name] = f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            else:
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size>"
                    f"<ETag>{escape(etag(content), {'"': '&quot;'})}</ETag></Contents>"
                )
        start = int(query.get("continuation-token", "0").removeprefix(PAGE))
        end = start + self.page_size
        page = "".join(list(entries.values())[start:end])
        page += f"<IsTruncated>{str(end < len(entries)).lower()}</IsTruncated>"
        if end < len(entries):
            page += f"<NextContinuationToken>{PAGE}{end}</NextContinuationToken>"
        return Answer(body=f'<ListBucketResult xmlns="s3">{page}</ListBucketResult>'.encode())
