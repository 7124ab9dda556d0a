"""docs/guides/writing-a-backend.md, followed to the letter."""

import json
import os
import re
import subprocess

from harness import DEPS, ROOT

GUIDE = (ROOT / "docs/guides/writing-a-backend.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


def test_the_guides_backend_builds_and_answers(serve, tmp_path):
    (tmp_path / "linear.c").write_text("\n".join(blocks("c")))
    (commands,) = blocks("sh")
    env = {"THALASSA": str(ROOT), "PATH": f"{DEPS}/bin:{os.environ['PATH']}"}
    built = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True)
    assert (built.returncode, built.stderr) == (0, b"")

    server = serve("models", "--backend-directory", "backends", cwd=tmp_path)
    request, answer = blocks("json")
    assert server.post("/v2/models/price/infer", request).ok() == json.loads(answer)
    assert "dynamic_batching" in server.get("/v2/models/price/config").ok()
