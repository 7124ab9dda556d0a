"""scripts/setup.py installs only what is new. A shell script stands in for the conda client."""

import re
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, DEPS, ROOT


class Checkout:
    def __init__(self, path):
        self.path = path
        for folder in ("scripts", "deps/conda", "bin"):
            (path / folder).mkdir(parents=True)
        shutil.copy(ROOT / "scripts/setup.py", path / "scripts")
        self.write_list("build", "# A comment.\ngcc=14\n")
        self.write_list("test", "python=3.12\n")

    def write_list(self, group, text):
        (self.path / f"deps/conda/{group}.txt").write_text(text)

    def provide(self, client, status=0):
        script = self.path / "bin" / client
        script.write_text(f'#!/bin/sh\necho "{client} called with $*"\nexit {status}\n')
        script.chmod(0o755)

    def set_up(self, *groups, **variables):
        command = [sys.executable, self.path / "scripts/setup.py", *groups]
        env = {"PATH": str(self.path / "bin"), **variables}
        return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "checkout")


@pytest.mark.parametrize("client", ["micromamba", "mamba", "conda"])
def test_only_the_group_is_installed_and_only_once(checkout, client):
    checkout.provide(client)
    first = checkout.set_up("build")
    assert f"{client} called with install" in first.stderr
    assert first.stderr.endswith("conda-forge gcc=14\n")
    second = checkout.set_up("build")
    assert (second.returncode, second.stderr) == (0, "")


def test_a_new_group_keeps_earlier_pins(checkout):
    checkout.provide("micromamba")
    checkout.set_up("build")
    assert checkout.set_up("test").stderr.endswith("conda-forge gcc=14 python=3.12\n")


def test_a_changed_pin_is_installed_and_so_is_its_reversal(checkout):
    checkout.provide("micromamba")
    for pin in ("gcc=14", "gcc=15", "gcc=14"):
        checkout.write_list("build", pin)
        assert checkout.set_up("build").stderr.endswith(f"conda-forge {pin}\n")


def test_a_failed_install_is_tried_again(checkout):
    checkout.provide("micromamba", status=3)
    failed = checkout.set_up("build")
    assert failed.returncode == 1
    assert "micromamba ended with status 3" in failed.stderr
    checkout.provide("micromamba")
    assert "micromamba called" in checkout.set_up("build").stderr


def test_a_linked_environment_is_installed_under_its_real_path(checkout, tmp_path):
    checkout.provide("micromamba")
    (tmp_path / "common").mkdir()
    (checkout.path / ".deps").symlink_to(tmp_path / "common")
    assert f"--prefix {tmp_path}/common " in checkout.set_up("build").stderr


def test_a_mirror_takes_the_place_of_conda_forge(checkout):
    checkout.provide("micromamba")
    result = checkout.set_up("build", CONDA_FORGE_MIRROR="file:///mirror/conda-forge")
    assert result.stderr.endswith("--channel file:///mirror/conda-forge gcc=14\n")


@pytest.mark.parametrize("tool", ["AR", "RANLIB", "STRIP", "READELF", "MAKE_PROGRAM"])
def test_the_build_uses_no_tool_that_the_machine_may_lack(tool):
    cache = (BUILD / "CMakeCache.txt").read_text()
    assert re.search(rf"^CMAKE_{tool}:\w+=(.*)", cache, re.MULTILINE)[1].startswith(f"{DEPS}/bin/")
