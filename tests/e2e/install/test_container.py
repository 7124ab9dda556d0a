"""What an image relies on and needs no engine: its entrypoint, any user, and unreadable mounts."""

import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, ROOT, THALASSA
from harness.environments import add_model, report
from harness.isolation import as_stranger
from harness.process import Process
from harness.server import serve_arguments

ENTRYPOINT = ROOT / "docker/entrypoint.sh"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(re.findall(r" (HOME|USER|container)=(\S+)", DOCKERFILE))
ADVICE = 'start the container with --user "$(id -u):$(id -g)"'


def enter(*arguments, typed=""):
    env = {"PATH": f"{BUILD}/bin:{os.defpath}", "HOME": os.environ["HOME"]}
    command = [ENTRYPOINT, *arguments]
    return subprocess.run(command, input=typed, env=env, capture_output=True, text=True)


def test_the_entrypoint_becomes_its_arguments():
    result = enter("sh", "-c", 'echo "$PPID|$1|$2"; exit 7', "sh", "two words", "")
    assert (result.returncode, result.stdout) == (7, f"{os.getpid()}|two words|\n")


def test_without_arguments_it_is_a_shell():
    assert enter(typed="echo $((6 * 7))").stdout == "42\n"


def test_flags_alone_go_to_tritonserver():
    assert enter("--help").stdout.startswith("Usage: tritonserver")


def test_a_user_with_no_name_and_no_home_serves_a_python_model(serve, repository, tmp_path):
    check = "import getpass, pathlib; pathlib.Path.home().joinpath(getpass.getuser()).touch()\n"
    folder = add_model(repository)
    (folder / "1/model.py").write_text(check + (folder / "1/model.py").read_text())
    env = IMAGE_VARIABLES | {"HOME": "/nowhere", "TMPDIR": str(tmp_path), "LOGNAME": ""}
    server = serve(repository, launcher=[*as_stranger(), str(ENTRYPOINT)], env=env)
    home = report(server)["variables"]["HOME"]
    assert os.path.dirname(home) == str(tmp_path)
    assert os.listdir(home) == ["thalassa"]


def refusal(tmp_path, example, unreadable, env):
    models = shutil.copytree(ROOT / "examples" / example, tmp_path / "models")
    (models / unreadable).chmod(0)
    process = Process([*as_stranger(), THALASSA, *serve_arguments([models])], env)
    status = process.wait()
    (models / unreadable).chmod(0o700)
    assert status == 1
    assert f"'{models / unreadable}' (Permission denied)" in process.log
    return process.log


@pytest.mark.parametrize(
    ("example", "unreadable"),
    [
        ("models", "."),
        ("models", "iris"),
        ("models", "iris/config.pbtxt"),
        ("models", "iris/labels.txt"),
        ("models", "iris/1"),
        ("models", "iris/1/model.onnx"),
        ("numpy_models", "iris/1/model.py"),
        ("numpy_models", "iris/1/constants.json"),
    ],
)
def test_a_permission_error_suggests_another_user(tmp_path, example, unreadable):
    assert ADVICE in refusal(tmp_path, example, unreadable, IMAGE_VARIABLES)


def test_outside_a_container_it_does_not(tmp_path, monkeypatch):
    monkeypatch.delenv("container", raising=False)
    assert "--user" not in refusal(tmp_path, "models", "iris/1", {})


def test_each_target_installs_extras_that_exist_and_ends_as_a_user():
    extras = re.findall(r"Provides-Extra: (\w+)", (ROOT / "scripts/release/METADATA").read_text())
    stages = dict(re.findall(r"^FROM common AS (\w+)\n((?:.+\n)+)", DOCKERFILE, re.MULTILINE))
    assert stages.keys() == {"slim", "all", "gpu"}
    installed = [re.search(r"install-wheel.sh (\S+)", text)[1] for text in stages.values()]
    assert set(",".join(installed).split(",")) == set(extras)
    assert all(text.endswith("USER 1000:0\n") for text in stages.values())
