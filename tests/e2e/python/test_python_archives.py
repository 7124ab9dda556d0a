"""An EXECUTION_ENV_PATH that names an archive."""

import io
import os
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Server, serve_and_fail
from harness.environments import add_model, make_venv, report
from harness.paths import environment_of

# Notes each run, and where it ran.
CONDA_UNPACK = b"import sys\nopen(sys.prefix + '/runs', 'a').write(sys.prefix + '\\n')\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/thalassa/environments"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return make_venv(tmp_path_factory.mktemp("packed") / "venv")


def pack(path, folder, members=None):
    """Archives `folder` and `members`, whose values are contents or the Path that a link names."""
    with tarfile.open(path, "w:gz") as archive:
        for child in folder.iterdir():
            archive.add(child, child.name)
        for name, content in (members or {}).items():
            member = tarfile.TarInfo(name)
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture
def archive(tmp_path, venv):
    return pack(tmp_path / "my env:1.tar.gz", venv, {"bin/conda-unpack": CONDA_UNPACK})


def prefix_of(server, model="reporter"):
    return Path(report(server, model)["prefix"])


@pytest.mark.concurrency
def test_it_is_unpacked_once_for_all_models_versions_and_servers(repository, archive, cache):
    every_version = "version_policy { all {} }"
    add_model(repository, "a", archive, versions=(1, 2), extra=every_version)
    add_model(repository, "b", f"$$TRITON_MODEL_DIRECTORY/../../{archive.name}")

    def run_server(_=None):
        with Server(repository) as server:
            models = ("a/versions/1", "a/versions/2", "b")
            return {prefix_of(server, model) for model in models}, server.log.count("unpacking '")

    with ThreadPoolExecutor() as pool:
        runs = [*pool.map(run_server, range(2)), run_server()]
    (prefix,) = cache.glob("*/env")
    assert sorted(runs, key=lambda run: run[1]) == [({prefix}, 0), ({prefix}, 0), ({prefix}, 1)]
    assert (prefix / "runs").read_text() == f"{prefix}\n"
    assert cache.stat().st_mode & 0o077 == 0


def test_a_changed_archive_replaces_the_old_copy_once_that_is_unused(
    serve, repository, archive, cache
):
    add_model(repository, environment=archive)
    old_server = serve(repository)
    os.utime(archive, (1, 1))
    old, new = prefix_of(old_server), prefix_of(serve(repository))
    assert set(cache.glob("*/env")) == {old, new} != {old}
    old_server.stop()
    assert prefix_of(serve(repository)) == new
    assert not old.parent.exists()


def test_the_copy_of_a_deleted_archive_goes(serve, repository, archive, cache, tmp_path):
    add_model(repository, environment=archive)
    serve(repository).stop()
    add_model(repository, environment=archive.rename(tmp_path / "renamed.tar.gz"))
    prefix = prefix_of(serve(repository))
    assert list(cache.glob("*/env")) == [prefix]


@pytest.mark.parametrize("lost", ["ready", "env/bin"])
def test_an_incomplete_copy_is_made_again(serve, repository, archive, cache, lost):
    add_model(repository, environment=archive)
    serve(repository).stop()
    (prefix,) = cache.glob("*/env")
    (prefix.parent / lost).rename(prefix / "leftover")
    assert prefix_of(serve(repository)) == prefix
    assert not (prefix / "leftover").exists()


def test_a_cache_that_others_can_write_to_is_not_used(serve, repository, archive, cache, tmp_path):
    add_model(repository, environment=archive)
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    variables = {"TMPDIR": str(tmp_path)}
    fallback = tmp_path / f"thalassa-environments-{os.geteuid()}"
    assert prefix_of(serve(repository, env=variables)).is_relative_to(fallback)
    fallback.chmod(0o777)
    assert "set XDG_CACHE_HOME" in serve_and_fail(repository, env=variables).log


def test_broken_archives_say_what_is_wrong_and_leave_nothing(
    serve, repository, archive, venv, cache, tmp_path
):
    (tmp_path / "cut").write_bytes(archive.read_bytes()[:-200])
    (tmp_path / "text").write_text("version 1\noid sha256:0\n" * 50)
    pack(tmp_path / "nested", venv.parent)
    pack(tmp_path / "stuck", venv, {"bin/conda-unpack": b"raise OSError('no room')"})
    complaints = {
        "cut": "it must be a whole archive",
        "text": "it must be a whole archive",
        "nested": "holds no working bin/python3 at its top",
        "stuck": "(OSError: no room)",
    }
    for name in complaints:
        add_model(repository, name, tmp_path / name)
    server = serve(repository, "--exit-on-error=false")
    reasons = {it["name"]: it["reason"] for it in server.post("/v2/repository/index").ok()}
    for name, complaint in complaints.items():
        assert f"'{tmp_path / name}'" in reasons[name]
        assert complaint in reasons[name]
    assert not list(cache.glob("*/env"))


def test_a_missing_tar_is_named(repository, archive):
    add_model(repository, environment=archive)
    assert "cannot start tar" in serve_and_fail(repository, env={"PATH": "/nowhere"}).log


def test_no_member_lands_outside_its_folder(serve, repository, venv, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    climb = "../" * 5 + "outside"
    members = {
        "dots": {f"{climb}/file": b"x"},
        "absolute": {f"{outside}/file": b"x"},
        "link": {"door": outside, "door/file": b"x"},
        "relative_link": {"door": Path(climb), "door/file": b"x"},
    }
    for name, extra in members.items():
        add_model(repository, name, pack(tmp_path / f"{name}.tar.gz", venv, extra))
    server = serve(repository, "--exit-on-error=false", env={"TAR_OPTIONS": "--absolute-names"})
    assert server.log.count("unpacking '") == len(members)
    assert not list(outside.iterdir())


@pytest.mark.full
@pytest.mark.timeout(600)
def test_a_real_conda_pack_archive(serve, repository, cache):
    folder = add_model(repository, environment="$$TRITON_MODEL_DIRECTORY/env.tar.gz")
    packer = environment_of("python-newest") / "bin/conda-pack"
    flags = ["--quiet", "--compress-level=1", "--exclude=bin/uv*"]
    source = ["--prefix", environment_of("python-oldest")]
    subprocess.run([packer, *source, *flags, "--output", folder / "env.tar.gz"], check=True)
    server = serve(repository)
    (prefix,) = cache.glob("*/env")
    seen = report(server)
    assert (seen["prefix"], seen["python"]) == (str(prefix), "3.9")
    assert seen["variables"]["CONDA_PREFIX"] == str(prefix)
    # Only conda-unpack can have written the new place into this file.
    assert f"prefix={prefix}\n" in (prefix / "lib/pkgconfig/python-3.9.pc").read_text()
    server.stop()
    shutil.rmtree(cache)
