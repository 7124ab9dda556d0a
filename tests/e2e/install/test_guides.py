"""Follows the two quick starts from top to bottom, on ports of the kernel's choice."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

from harness import BUILD, DEPS, ROOT, Server, onnx_models
from harness.process import assert_no_sanitizer_report, environment
from harness.server import LOCAL_PORTS

VARIABLES = {"PATH": f"{BUILD}/bin:{DEPS}/bin:{os.environ['PATH']}"}


class Reader:
    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack
        self.server = None
        self.seen = ""

    def run(self, command, **variables):
        env = environment(VARIABLES | variables)
        result = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        assert_no_sanitizer_report(result.stderr)
        self.seen += result.stdout

    def enter(self, words):
        match words:
            case ["pip", "install", ".[onnx]"]:
                pass  # The tests of packaging run it.
            case ["tritonserver", *_] | ["thalassa", "serve", *_]:
                self.stack.close()
                self.server = Server(env=VARIABLES, cwd=self.folder)
                self.server.command = [*words, *LOCAL_PORTS]
                self.stack.enter_context(self.server)
            case ["thalassa", "infer" | "perf", *_]:
                self.run([*words, "-u", self.server.http_address])
            case ["thalassa", "check" | "backends", *_]:
                self.run(words)
            case ["curl", "-f", url, *rest]:
                address, _, path = url.partition("/")
                service = {"localhost:8000": "http", "localhost:8002": "metrics"}[address]
                address = getattr(self.server, f"{service}_address")
                self.run(["curl", "-f", f"{address}/{path}", *rest])
            case _:
                raise AssertionError(f"teach this test to run {words}")


def follow(guide, folder):
    """Returns all that the guide's commands print. A block that starts with a path is that file."""
    with ExitStack() as stack:
        reader = Reader(folder, stack)
        for language, block in re.findall(r"```(\w*)\n(.*?)```", (ROOT / guide).read_text(), re.S):
            if name := re.match(r"# (models/\S+)", block):
                (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
                (folder / name[1]).write_text(block)
            elif language == "python":
                reader.run([sys.executable, "-c", block], PYTHONPATH=str(ROOT / "python"))
            else:
                for line in block.replace("\\\n", "").splitlines():
                    reader.enter(shlex.split(line))
    return reader.seen


def test_moving_from_triton(tmp_path):
    shutil.copytree(ROOT / "examples/models", tmp_path / "models")
    seen = follow("docs/guides/from-triton.md", tmp_path)
    for text in '"max_batch_size":64', "nv_inference_count", "probabilities", "infer/sec":
        assert text in seen


def test_the_quick_start_in_chinese(tmp_path):
    (tmp_path / "model.onnx").write_bytes(onnx_models.identity().SerializeToString())
    seen = follow("README.zh-CN.md", tmp_path)
    for text in '"name":"probabilities"', "infer/sec", "[2. 4. 6.]":
        assert text in seen
