"""gRPC below tritonclient: bare stubs, and HTTP/2 frames that no real client would send."""

import socket
import ssl
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

import h2.connection
import h2.events
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from ..ports import HOST
from ..server import Server
from ..waiting import TIMEOUT_S

SERVICE = "/inference.GRPCInferenceService/"
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", str: "string_param"}


def infer_request(model: str, array: Any = (1.0,), request_id: str = "", **parameters: Any) -> Any:
    """A ModelInferRequest whose INPUT0 is raw. Anything but an array is taken as FP32."""
    data: NDArray[Any] = array if isinstance(array, np.ndarray) else np.array(array, np.float32)
    request = service_pb2.ModelInferRequest(model_name=model, id=request_id)
    request.inputs.add(name="INPUT0", datatype=np_to_triton_dtype(data.dtype), shape=data.shape)
    request.raw_input_contents.append(data.tobytes())
    for name, value in parameters.items():
        setattr(request.parameters[name], PARAMETER_FIELDS[type(value)], value)
    return request


def framed(message: Any, flag: int = 0) -> bytes:
    """A message, or its bytes, behind gRPC's prefix."""
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return struct.pack(">BI", flag, len(data)) + data


@dataclass
class Answer:
    """What has come on one stream so far. Trailers are among the headers."""

    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None

    @property
    def status(self) -> int:
        return int(self.headers["grpc-status"])

    @property
    def message(self) -> str:
        return unquote(self.headers["grpc-message"], errors="strict")


class Connection:
    """An HTTP/2 client that reads only when asked. With `reading` off it opens no window."""

    def __init__(self, server: Server, tls: ssl.SSLContext | None = None) -> None:
        self.socket = socket.create_connection((HOST, server.grpc_port), TIMEOUT_S)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)
        self.h2 = h2.connection.H2Connection()
        self.answers: defaultdict[int, Answer] = defaultdict(Answer)
        self.events: list[Any] = []
        self.reading = True
        self.closed = False
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.sync()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def flush(self) -> None:
        if data := self.h2.data_to_send():
            self.socket.sendall(data)

    def open(self, method: str = "ModelInfer", headers: Mapping[str, str] | None = None) -> int:
        fields = {
            ":method": "POST",
            ":scheme": "http",
            ":authority": HOST,
            ":path": SERVICE + method,
            "content-type": "application/grpc",
            **(headers or {}),
        }
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, list(fields.items()))
        return stream

    def send(self, stream: int, data: bytes, end: bool = False) -> None:
        step = self.h2.max_outbound_frame_size
        for start in range(0, len(data), step):
            self.h2.send_data(stream, data[start : start + step])
        if end:
            self.h2.end_stream(stream)
        self.flush()

    def call(
        self, data: bytes, method: str = "ModelInfer", headers: Mapping[str, str] | None = None
    ) -> Answer:
        stream = self.open(method, headers)
        self.send(stream, data, end=True)
        return self.wait(stream)

    def wait(self, stream: int) -> Answer:
        answer = self.answers[stream]
        self.read_until(lambda: answer.ended or answer.reset is not None)
        return answer

    def sync(self) -> None:
        """Returns once the server has read all that was sent."""
        count = len(self.seen(h2.events.PingAckReceived))
        self.h2.ping(b"12345678")
        self.read_until(lambda: len(self.seen(h2.events.PingAckReceived)) > count)

    def seen(self, kind: type) -> list[Any]:
        return [event for event in self.events if isinstance(event, kind)]

    def read_until(self, predicate: Callable[[], object]) -> None:
        while not predicate():
            assert not self.closed, "the server closed the connection"
            self.flush()
            data = self.socket.recv(1 << 20)
            self.closed = not data
            for event in self.h2.receive_data(data):
                self._note(event)

    def _note(self, event: Any) -> None:
        if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
            fields = {bytes(name).decode(): bytes(value).decode() for name, value in event.headers}
            self.answers[event.stream_id].headers |= fields
        elif isinstance(event, h2.events.DataReceived):
            self.answers[event.stream_id].body += event.data
            if self.reading:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.StreamEnded):
            self.answers[event.stream_id].ended = True
        elif isinstance(event, h2.events.StreamReset):
            self.answers[event.stream_id].reset = event.error_code
        else:
            self.events.append(event)

    def frames_until_closed(self) -> list[tuple[int, bytes]]:
        """The type and payload of each further frame. None is answered."""
        self.flush()
        data = b"".join(iter(lambda: self.socket.recv(1 << 20), b""))
        frames = []
        while data:
            end = 9 + int.from_bytes(data[:3])
            frames.append((data[3], data[9:end]))
            data = data[end:]
        return frames
