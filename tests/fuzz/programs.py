"""Each fuzz program's seeds, its dictionary, and the sources whose coverage is its measure."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import seeds

SOURCE = Path(__file__).resolve().parents[2] / "src"


@dataclass
class Program:
    seeds: Callable[[], Iterator[bytes]]
    sources: str  # A regular expression for their paths.
    words: list[bytes]


def quoted(words: bytes) -> list[bytes]:
    return [b'"%s"' % word for word in words.split()]


def schema_words(file: str) -> list[bytes]:
    """The names of its fields and enum values."""
    return sorted(set(re.findall(rb"(\w+) = \d+", (SOURCE / "proto" / file).read_bytes())))


DATATYPES = b" ".join(name.encode() for name in seeds.DATATYPES)
PARAMETERS = (
    b"priority timeout sequence_id sequence_start sequence_end classification binary_data "
    b"binary_data_size binary_data_output shared_memory_region shared_memory_byte_size "
    b"shared_memory_offset triton_enable_empty_final_response"
)
NUMBERS = (
    b"-0 -1 255 256 65504 65536 2147483648 4294967296 9223372036854775807 -9223372036854775808 "
    b"18446744073709551615 18446744073709551616 1e39 1e-46 1e309 4.9e-324"
).split()
TYPED = [mark.encode() for mark in "\ufeff \u201c \u2019 \uff1a \uff0c".split()] + [b"\xc2\xa0"]
JSON = [
    *rb"true false null NaN Infinity -Infinity [] {} \u0000 \ud83d\ude00 \udc00 // /*".split(),
    *quoted(b"id inputs outputs parameters name shape datatype data"),
    *quoted(DATATYPES + b" " + PARAMETERS),
    *NUMBERS,
]
HTTP = (
    b"\r\n|\r\n\r\n|0\r\n\r\n|HTTP/1.0|HTTP/1.1|http://|Content-Length: |Host: |;a=b|"
    b"Transfer-Encoding: chunked\r\n|Connection: close\r\n|keep-alive|Expect: 100-continue\r\n|"
    b"ffffffffffffffff|7fffffff"
).split(b"|")
VARINTS = [b"\xff" * 9 + b"\x01", b"\xff\xff\xff\xff\x0f", b"\x80\x80\x80\x80\x10", b"\x80\x00"]
ESCAPES = rb"\x00 \xff \377 \u00e9 \U0001F600 \ud83d 0x7f 017 1.5f inf -inf nan".split()

PROGRAMS = {
    "http1": Program(
        seeds.http1, r"/(http1/parser|traceparent|base64|compress)\.c", [*HTTP, *NUMBERS]
    ),
    "grpc": Program(
        seeds.grpc,
        r"src/(api/grpc/(decode|contents|framing)|proto/wire)\.c",
        [*DATATYPES.split(), *PARAMETERS.split(), *VARINTS],
    ),
    "json": Program(
        seeds.json_bodies,
        r"src/(api/kserve/(decode\w*|generate_codec|tensor_json_read)|json/\w+)\.c",
        [*JSON, *TYPED, *quoted(b"text_input x pairs instances input float32")],
    ),
    "config": Program(
        seeds.config,
        r"src/proto/(text_\w+|json)\.c",
        [*schema_words("model_config.proto"), *NUMBERS, *TYPED, *ESCAPES],
    ),
    "worker": Program(
        seeds.worker,
        r"backends/python/(marshal|wire|channel)\.c",
        [seeds.dumps(value) for value in (None, (), "", b"", -1, 2**63, -(2**63), 2**64, (0, 8))],
    ),
    "files": Program(
        seeds.files,
        r"/(npy|file_kind|common/protobuf|tensorflow/(source|saved_model|effects))\.c",
        [*NUMBERS, *VARINTS, b"True", b"'descr':", b"'shape':", b"VarHandleOp", b"legacy_init_op"],
    ),
    "replies": Program(
        seeds.replies,
        r"/(client/(http1|http2|decode|elements)|s3/xml|s3/listing)\.c",
        [*HTTP, *JSON, *VARINTS, *b"&amp; &#x1F600; &#233; <Key> </Key> <Key/> /../".split()],
    ),
}
