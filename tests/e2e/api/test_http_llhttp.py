"""Our HTTP/1.1 parser beside llhttp, Node's, on generated streams of requests.

Whatever we accept, llhttp accepts with the same methods, headers, bodies and ends. Each way in
which the two differ is listed here with its reason, and must still occur.
"""

import json
import random
import re
import struct
import subprocess
from collections import Counter
from itertools import zip_longest

import httptools

from harness import BUILD

# What only we refuse, by words of our message.
STRICTER = {
    "not a proxy": "CONNECT would turn the rest of the stream into a tunnel.",
    "the only Transfer-Encoding": "We decode no other coding, so the body would be wrong.",
    "Transfer-Encoding needs HTTP/1.1": "RFC 9112 6.1 calls the framing of that in 1.0 faulty.",
    "Host may be sent only once": "RFC 9112 3.2; a proxy might go by the other one.",
    "not of the form 'GET /v2 HTTP/1.1'": "llhttp also speaks RTSP, and 0.9 without a version.",
    "this port speaks HTTP/1.1": "llhttp frames what claims to be 0.9 or 2.0 as if it were 1.1.",
    "path must start with '/'": "Only http and https URLs can name this server.",
    "the URL has a blank": "llhttp skips extra spaces, which RFC 9112 3 warns of.",
    "this is not an HTTP request": "llhttp skips a bare LF before a request.",
    "a chunk's extension": "llhttp lets a name or value be empty, or a value end in quotes.",
}

# Where we go on and llhttp does not: words of its event, what the stream must hold, and why.
# In none of them do both read on from different places.
LAXER = [
    (
        "Invalid method|space after method",
        rb"",
        "Any token is a method. Routing then answers 405, and says which to use.",
    ),
    ("char in url path", rb"[\x80-\xff]", "People type model names into curl unencoded."),
    ("char in url server", rb"http://", "The host in a target is dropped unread."),
    ("invalid `Transfer-Encoding`", rb"(?i)chunked *\t", "RFC 9110 5.5: a tab may end a value."),
    ("^end|upgrade", rb"Upgrade:", "We decline the h2c that Java's client offers, and read on."),
    ("^close", rb"Proxy-Connection:", "It is no standard header, and not addressed to us."),
    ("^keep-alive", rb"keep-alive, close", "Of the two, close wins with us in HTTP/1.0 too."),
    (
        "Data after",
        rb"\n0.*\r\n.*Connection:",
        "RFC 9110 6.5.1: a trailer does not count as a header.",
    ),
]


def ours(streams):
    data = b"".join(struct.pack("=I", len(stream)) + stream for stream in streams)
    output = subprocess.run([BUILD / "tests/read_http1"], input=data, capture_output=True)
    assert output.returncode == 0, output.stderr
    lines = output.stdout.splitlines()
    return [
        joined((kind, bytes.fromhex(text)) for kind, text in json.loads(line)[:-1])
        for line in lines
    ]


def joined(events):
    """With each body in one piece."""
    result = []
    for kind, data in events:
        if kind == "body" and result[-1][0] == "body":
            data = result.pop()[1] + data
        result.append((kind, data))
    return result


class Llhttp:
    """Gives the events that read_http1 does."""

    def __init__(self, stream):
        self.events, self.headers, self.closed = [], [], False
        self.parser = httptools.HttpRequestParser(self)
        try:
            self.parser.feed_data(stream)
        except httptools.HttpParserUpgrade:
            self.events.append(("error", b"upgrade"))
        except httptools.HttpParserError as error:
            if not self.closed:
                self.events.append(("error", str(error).encode()))
        self.events = joined(self.events)

    def on_message_begin(self):
        self.headers = []

    def on_header(self, name, value):
        self.headers += [("name", name), ("value", value.strip(b" \t"))]

    def on_headers_complete(self):
        self.keeps_alive = self.parser.should_keep_alive()
        self.events += [("method", self.parser.get_method()), *self.headers]
        self.events.append(("keep-alive" if self.keeps_alive else "close", b""))

    def on_body(self, data):
        self.events.append(("body", data))

    def on_message_complete(self):
        self.events.append(("end", b""))
        self.closed = not self.keeps_alive


def choices(text):
    return text.split(b"|")


BODY = b"GET /inner HTTP/1.1\r\n\r\n"  # 23 bytes, or 0x17.
LENGTHS = choices(
    b"0|22|24|023|+23|-23|-0|2 3|23,23|23, 23|23;|0x17|23.0|2e1|| 23 |\t23|23\t|23\x0b|\xb23|"
    b"4294967319|9223372036854775808|18446744073709551615|18446744073709551639"
)
CODINGS = choices(
    b'Chunked| chunked |chunked\t|\tchunked|chunked,|,chunked|chunked;q=1|"chunked"|xchunked|'
    b"chunkedx|identity|gzip, chunked|chunked, gzip|chunked, chunked|\x0bchunked|"
)
SIZES = choices(
    b"16|18|017|+17|-17|0x17| 17|17 |17\t||g|100000017|ffffffffffffffff|10000000000000017|"
    + b"0" * 20
    + b"17"
)
EXTENSIONS = choices(
    b';a|;a=b|;a=b;c|;a="b c"|;a="\\""|;a=""|;a="\xe9\t"|;|;;|;a;|;=b|;a=|; a| ;a|;a |;a =b|;a= b|'
    b';a="b|;a="b\\"|;a="b"c|;a=b"c"|;a="\r\n"|;a\n|;a\rb|;a=\xe9|;a,b|;a=b=c'
)
OTHER_HEADERS = choices(
    b"Host: b|A:|A: \xe9|A: b\x00|A: b\x7f|A|: b|A B: c|A: b\r\n c|A: b\r\n\tContent-Length: 23|"
    b"Connection: close|Connection: Keep-Alive|Connection: a, close|Connection: close\t|"
    b"Connection: keep-alive, close|Connection: closed|Proxy-Connection: close|"
    b"Connection: upgrade\r\nUpgrade: h2c|Expect: 100-continue|Content_Length: 23"
)
METHODS = choices(b"GET|HEAD|PUT|OPTIONS|CONNECT|get|BREW||\r\nGET|\nGET| GET")
TARGETS = choices(
    b"*|/a?b=c#d|http://h:1/a|http://h|ftp://h/|h:1|http://h\\/|a|/\xc3\xa9|/a b|/\t|| /"
)
VERSIONS = choices(b"HTTP/1.0|HTTP/1.0|HTTP/0.9|HTTP/2.0|HTTP/1.2|HTTP/1.10|http/1.1|RTSP/1.0|")
DAMAGE = choices(b'|\r|\n|\r\n| |\t|0|f|;|:|,|=|"|\\|/|?|#|@|x|\x00|\xff')


def generate(chance):
    """A request that is usual but for a few places, and a plain one after it."""

    def pick(usual, others, odds=0.15):
        return chance.choice(others) if chance.random() < odds else usual

    def line(text):
        return text + pick(b"\r\n", [b"\n", b"\r", b"\r\r\n", b" \r\n"], 0.01)

    def field(name, value):
        name = pick(name, [name.lower(), name.upper(), name + b" ", b" " + name], 0.1)
        return name + pick(b": ", [b":", b":\t", b":\r\n "], 0.1) + value

    def length():
        return field(b"Content-Length", pick(b"23", LENGTHS, 0.4))

    def coding():
        return field(b"Transfer-Encoding", pick(b"chunked", CODINGS))

    def chunk():
        return line(pick(b"17", SIZES) + pick(b"", EXTENSIONS, 0.3)) + line(BODY)

    def other():
        return chance.choice(OTHER_HEADERS)

    def extras():
        return pick([], [[length()], [coding()], [other()], [other()]], 0.3)

    is_chunked = chance.random() < 0.5
    headers = [b"Host: a", coding() if is_chunked else length(), *extras()]
    chance.shuffle(headers)
    start = [
        pick(b"POST", METHODS, 0.1),
        pick(b"/", TARGETS, 0.1),
        pick(b"HTTP/1.1", VERSIONS, 0.1),
    ]
    stream = b"".join(map(line, [b" ".join(start), *headers, b""]))
    if is_chunked:
        stream += b"".join(chunk() for _ in range(chance.randrange(3)))
        stream += b"".join(map(line, [b"0" + pick(b"", EXTENSIONS), *extras(), b""]))
    else:
        stream += BODY
    if chance.random() < 0.2:
        at = chance.randrange(len(stream))
        stream = stream[:at] + chance.choice(DAMAGE) + stream[at + chance.randrange(2) :]
    return stream + b"GET /after HTTP/1.1\r\n\r\n"


def first_difference(mine, theirs):
    """The event of each at which they part, or None."""
    for index, (a, b) in enumerate(zip_longest(mine, theirs, fillvalue=("more", b""))):
        if a == b or a[0] == b[0] == "error":
            continue
        if a[0] == b[0] == "body" and b[1].startswith(a[1]) and mine[index + 1 :]:
            return mine[index + 1], b
        if a[0] == b[0] == "body" and a[1].startswith(b[1]) and theirs[index + 1 :]:
            return a, theirs[index + 1]
        return a, b
    return None


def explain(stream, mine, theirs):
    """The reason for a difference, or None if it is not listed."""
    if mine[0] == "error":
        # Past an offer to upgrade, llhttp has stopped reading.
        found = [why for words, why in STRICTER.items() if words in mine[1].decode()]
        if found or theirs[0] != "end":
            return next(iter(found), None)
    event = f"error {theirs[1].decode()}" if theirs[0] == "error" else theirs[0]
    for words, cause, why in LAXER:
        if re.search(words, event) and re.search(cause, stream):
            return why
    return None


def test_every_difference_from_llhttp_is_a_listed_one():
    chance = random.Random(1)
    streams = [generate(chance) for _ in range(30_000)]
    reasons = set()
    agreed = Counter()
    for stream, mine in zip(streams, ours(streams), strict=True):
        difference = first_difference(mine, Llhttp(stream).events)
        if difference:
            reason = explain(stream, *difference)
            assert reason, (stream, difference)
            reasons.add(reason)
        else:
            agreed[mine[-1][0]] += 1
    assert reasons == {*STRICTER.values(), *(why for _, _, why in LAXER)}
    assert min(agreed["end"], agreed["error"]) > len(streams) / 5
