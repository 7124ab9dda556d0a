"""Each way to install, used on a machine that has neither the checkout nor .deps."""

import email
import json
import os
import platform
import re
import shutil
import subprocess
import zipfile
from contextlib import contextmanager
from pathlib import Path

import lightgbm
import numpy as np
import pytest
from PIL import Image

from harness import BUILD, DEPS, ROOT, Server, infer, tensor_config
from harness.environments import REPORTER, add_model, make_venv, report
from harness.isolation import (
    has_namespaces,
    is_ours,
    mapped_files,
    path_without_conda,
    without_checkout,
)
from harness.paths import environment_of
from harness.services.s3 import MockS3, client_environment

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

ANY_PORTS = ["--host=127.0.0.1", "--http-port=0", "--grpc-port=0", "--metrics-port=0"]
PATH = os.pathsep.join(it for it in os.environ["PATH"].split(os.pathsep) if not is_ours(it))
OUTSIDE = {"PATH": PATH, "VIRTUAL_ENV": "", "CONDA_PREFIX": "", "PYTHONPATH": "", "MAKEFLAGS": ""}
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so\.\d|ld-linux.*")


def run(*command, cwd="/", check=True, **env):
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **OUTSIDE, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (result.returncode == 0) == check, result.stdout
    return result.stdout


def away(*command, **options):
    return run(*without_checkout(), *command, **options)


def make(*arguments):
    """Leaves the build as it is, since other tests are using it."""
    return run("make", "--assume-old=all", f"BUILD={BUILD}", *arguments, cwd=ROOT)


def new_venv(path, *requirements):
    """Of the machine's own Python."""
    away("python3", "-m", "venv", "--without-pip", path)
    pip = [DEPS / "bin/python", "-m", "pip", "--python", path / "bin/python"]
    run(*pip, "install", "--no-compile", *requirements)
    return path


@contextmanager
def serving(program, *arguments, **env):
    server = Server(env=OUTSIDE | env, cwd=Path("/"))
    server.command = [*without_checkout(), program, *map(str, arguments), *ANY_PORTS]
    with server:
        yield server
        assert not list(filter(is_ours, mapped_files(server.pid)))


def mapped(server, name):
    (path,) = (it for it in mapped_files(server.pid) if Path(it).name.startswith(name))
    return Path(path)


def assert_the_example_works(server):
    line = server.wait_for_log(r"^ +(curl http.*)$")[1]
    reply = subprocess.check_output(["/bin/sh", "-c", line], env={"PATH": DEPS / "bin"})
    assert json.loads(reply)["outputs"][0]["data"][0].endswith(":0:setosa")


def assert_it_serves_both(prefix, repository, runtime, *flags, **env):
    add_model(repository)
    with serving(
        prefix / "bin/thalassa", "serve", "--example", repository, *flags, **env
    ) as server:
        assert_the_example_works(server)
        assert mapped(server, "libonnxruntime.so").is_relative_to(runtime)
        assert report(server)["prefix"] == str(runtime)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    make("dist", f"DIST={folder}")
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    (path,) = dist.glob(f"thalassa_server-*-py3-none-manylinux_2_28_{platform.machine()}.whl")
    return path


@pytest.fixture(scope="module")
def venv(tmp_path_factory, wheel):
    return new_venv(tmp_path_factory.mktemp("onnx") / "a venv", f"{wheel}[onnx]")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory, dist):
    folder = tmp_path_factory.mktemp("unpacked")
    (tarball,) = dist.glob(f"thalassa-*-linux-{platform.machine()}.tar.gz")
    run("tar", "xf", tarball, cwd=folder)
    (top,) = folder.iterdir()
    return top.rename(folder / "moved here")


@pytest.fixture(params=["venv", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


def shipped_files(prefix):
    below = [*prefix.glob("lib/thalassa/**/*"), *prefix.glob("share/thalassa/**/*")]
    paths = [prefix / "bin/thalassa", prefix / "bin/tritonserver", *below]
    return [path for path in paths if not path.is_dir() and path.suffix != ".pyc"]


def test_the_checkout_is_hidden_from_these_tests():
    # Inside a hidden checkout, .deps is not even there to list.
    seen = away("sh", "-c", 'ls -A "$@" 2>/dev/null | grep -v : | wc -w', "sh", ROOT, DEPS)
    assert (int(seen) == 0) == has_namespaces()


def test_the_wheel_is_small_and_has_every_extra(wheel):
    assert wheel.stat().st_size <= 20_000_000
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (it for it in archive.namelist() if it.endswith("/METADATA"))
        metadata = email.message_from_bytes(archive.read(name))
    extras = "onnx torch tensorflow openvino trees gpu tensorrt".split()
    assert metadata.get_all("Provides-Extra") == extras
    assert set(re.findall(r'extra == "(\w+)"', str(metadata))) == set(extras)
    needs = [it for it in metadata.get_all("Requires-Dist") if re.search("|".join(extras[:5]), it)]
    assert all(">=" in it for it in needs)
    assert any(re.fullmatch(r'pandas\S+; extra == "trees"', it) for it in needs)
    assert metadata["Version"] in run(BUILD / "bin/thalassa", "version")


def test_it_needs_only_glibc_2_28(prefix):
    binaries = [path for path in shipped_files(prefix) if path.read_bytes()[:4] == b"\x7fELF"]
    assert prefix / "bin/thalassa" in binaries
    (objdump,) = DEPS.glob(f"bin/{platform.machine()}-conda-linux-gnu-objdump")
    headers = run(objdump, "--private-headers", *binaries)
    assert max(map(int, re.findall(r" GLIBC_2\.(\d+)", headers))) <= 28
    needed = set(re.findall(r"NEEDED +(\S+)", headers)) - {path.name for path in binaries}
    assert [name for name in needed if not GLIBC.fullmatch(name)] == []
    for run_path in re.findall(r"R(?:UN)?PATH +(.*)", headers):
        assert all(folder.startswith("$ORIGIN") for folder in run_path.split(":"))


def test_a_file_that_needs_a_newer_glibc_stops_the_release(tmp_path):
    script = "import release; release.GLIBC = (2, 3); import release.__main__ as it; it.main()"
    command = ["python3", "-c", script, "wheel", BUILD, tmp_path]
    assert "thalassa needs glibc 2." in run(*command, cwd=ROOT / "scripts", check=False)
    assert not list(tmp_path.iterdir())


def test_pip_reads_the_metadata_of_a_source_archive_without_building(tmp_path):
    script = f"import release.hooks as it; print(it.build_sdist({str(tmp_path)!r}))"
    name = run("python3", "-c", script, cwd=ROOT / "scripts").strip()
    pip = [DEPS / "bin/python", "-m", "pip", "install", "--dry-run", "--no-index", "--no-deps"]
    assert "Would install thalassa-server-" in run(*pip, tmp_path / name, PATH="/nowhere")


def test_no_file_names_the_build_or_links_to_it(prefix):
    for path in shipped_files(prefix):
        assert path.resolve().is_relative_to(prefix)
        content = path.read_bytes()
        assert not any(bytes(top) + b"/" in content for top in (ROOT, DEPS)), path


def test_it_has_every_backend_and_each_librarys_licence(prefix):
    built = BUILD / "lib/thalassa/backends"
    wanted = {path.relative_to(built) for path in built.glob("*/*")}
    for path in wanted:
        left_out = path.name == "__pycache__"
        assert left_out or (prefix / "lib/thalassa/backends" / path).exists(), path

    licenses = prefix / "share/thalassa/licenses"
    rows = re.findall(r"^(\S+) \S+ \(.+\): (.+)$", (licenses / "README.txt").read_text(), re.M)
    libraries = {path.name for path in prefix.glob("lib/thalassa/*/lib*.so*")}
    assert {name for _, names in rows for name in names.split()} == libraries | {"libupb.a"}
    for package, _ in rows:
        texts = [path.read_text() for path in (licenses / package).iterdir() if path.is_file()]
        assert re.search("copyright", "".join(texts), re.IGNORECASE), package


def test_the_wheel_serves_from_its_venv_while_another_is_active(venv, repository, tmp_path):
    other = str(make_venv(tmp_path / "other"))
    assert_it_serves_both(venv, repository, venv, VIRTUAL_ENV=other, CONDA_PREFIX=other)


def test_the_tarball_serves_given_a_runtime(unpacked, venv, repository):
    assert_it_serves_both(unpacked, repository, venv, f"--python={venv}")


def test_the_tarball_serves_through_a_link_with_no_python(unpacked, tmp_path):
    (tmp_path / "thalassa").symlink_to(unpacked / "bin/thalassa")
    for name in ("unshare", "sh", "mount"):
        (tmp_path / name).symlink_to(shutil.which(name))
    with serving("thalassa", "serve", "--example", PATH=str(tmp_path)) as server:
        assert_the_example_works(server)
        assert mapped(server, "libonnxruntime.so").is_relative_to(unpacked)


def test_make_install_honours_destdir_and_replaces_a_running_copy(tmp_path):
    arguments = ["install", f"DESTDIR={tmp_path}", "PREFIX=/opt/my place"]
    make(*arguments)
    prefix = tmp_path / "opt/my place"
    assert (prefix / "include/thalassa/backend.h").exists()
    (stale := prefix / "lib/thalassa/lib/libolder.so.1").touch()
    with serving(prefix / "bin/tritonserver", "--example") as server:
        make(*arguments)
        assert_the_example_works(server)
    assert not stale.exists()


def test_a_bare_wheel_serves_the_example_says_what_to_install_and_uninstalls(wheel, tmp_path):
    downloaded = tmp_path / "wheels"
    first = tmp_path / "connected"
    away("python3", "-m", "venv", "--without-pip", first)
    pip = [DEPS / "bin/python", "-m", "pip", "--python"]
    run(*pip, first, "download", "--dest", downloaded, wheel)
    bare = new_venv(tmp_path / "env", "--no-index", "--find-links", downloaded, "thalassa-server")
    with serving(bare / "bin/thalassa", "serve", "--example") as server:
        assert_the_example_works(server)
        assert "runs as a Python model" in server.log
    model = bare / "share/thalassa/examples/models"
    line = f"run: {bare}/bin/python3 -m pip install"
    assert f"{line} onnxruntime" in away(bare / "bin/thalassa", "check", model, check=False)
    listing = away(bare / "bin/thalassa", "backends")
    assert f"{line} torch" in listing
    assert "make " not in listing
    run(*pip, bare, "uninstall", "--yes", "thalassa-server")
    left = [str(path.relative_to(bare)) for path in bare.rglob("*") if not path.is_dir()]
    assert [name for name in left if "thalassa" in name or "triton" in name] == []


def test_the_trees_extra_serves_lightgbm(wheel, repository, tmp_path):
    rows = np.random.default_rng(0).random((64, 3), np.float32)
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, rows.sum(axis=1)), 3)
    booster.save_model(tmp_path / "trees.txt")
    env = new_venv(tmp_path / "env", f"{wheel}[trees]")
    assert not re.search(
        r"^(fil|sklearn) .*(missing|broken)", away(env / "bin/thalassa", "backends"), re.M
    )
    with serving(env / "bin/thalassa", "serve", tmp_path / "trees.txt") as server:
        (answer,) = infer(server.client("http"), "trees", {"input__0": rows[:1]}).values()
    assert answer.item() == pytest.approx(booster.predict(rows[:1]).item())


def test_its_libstdcxx_suits_every_framework(unpacked):
    """conda-forge's builds need a newer one than many systems have."""
    conda = environment_of("trees") / "lib/libxgboost.so"
    flags = [f"--python={environment_of('tensorflow')}", f"--backend-config=fil,xgboost={conda}"]
    listing = run(unpacked / "bin/thalassa", "backends", *flags)
    assert str(conda) in listing
    listing += run(unpacked / "bin/thalassa", "backends", f"--python={DEPS}")
    assert "broken" not in listing
    for title in ("ONNX Runtime", "OpenVINO", "XGBoost", "LightGBM", "TensorFlow"):
        assert re.search(rf" {title} +\d\S+ +{DEPS}/", listing), listing


def test_tls_s3_and_pictures_work_from_the_wheel(venv, certificates, tmp_path):
    config = 'backend: "identity"\n' + tensor_config("input", "INPUT0", "UINT8", [2, 2, 3])
    config += tensor_config("output", "OUTPUT0", "UINT8", [2, 2, 3])
    program = venv / "bin/thalassa"
    with MockS3() as store:
        store.objects |= {"models/echo/config.pbtxt": config.encode(), "models/echo/1/": b""}
        env = client_environment(store.address, tmp_path)
        flags = certificates.flags("grpc")
        with serving(program, "serve", "s3://bucket/models", *flags, **env) as server:
            assert certificates.client(server, "grpc").is_model_ready("echo")
            for name in ("grey.png", "grey.jpg"):
                Image.new("RGB", (2, 2), (90, 90, 90)).save(tmp_path / name)
                words = ["infer", "--json", "-u", server.http_address, "echo", tmp_path / name]
                assert json.loads(away(program, *words))["outputs"][0]["data"] == [90] * 12


def test_the_tarball_serves_tls_where_there_is_nothing_but_glibc_2_28(
    unpacked, certificates, tmp_path
):
    assert has_namespaces(), "this test needs user namespaces, to change its root folder"
    (libraries,) = DEPS.glob(f"{platform.machine()}-conda-linux-gnu/sysroot/lib64")
    assert (libraries / "libc-2.28.so").exists()
    for name in ("lib64", "proc", "dev"):
        (tmp_path / name).mkdir()
    (tmp_path / "lib").symlink_to("lib64")
    for library in libraries.iterdir():
        if GLIBC.fullmatch(library.name):
            shutil.copy(library, tmp_path / "lib64")
    shutil.copytree(unpacked, tmp_path / "opt", symlinks=True)
    shutil.copytree(certificates.folder, tmp_path / certificates.folder.relative_to("/"))
    enter = 'mount --rbind /proc proc && mount --rbind /dev dev && exec unshare --root . "$@"'
    server = Server(env=OUTSIDE, cwd=tmp_path)
    server.command = ["unshare", "--map-root-user", "--mount", "sh", "-c", enter, "sh"]
    server.command += [
        "/opt/bin/tritonserver",
        "--example",
        *certificates.flags("grpc"),
        *ANY_PORTS,
    ]
    with server:
        assert_the_example_works(server)
        assert certificates.client(server, "grpc").is_model_ready("iris")
        assert mapped(server, "libcrypto.so").parent.name == "spare"


def test_the_python_packages_are_importable_and_serve_finds_its_program(venv):
    script = """if True:
        import sys, urllib.request
        import numpy as np, thalassa, thalassa.testing, triton_python_backend_utils
        examples = sys.prefix + "/share/thalassa/examples"
        model = thalassa.testing.load_model(examples + "/numpy_models/iris")
        print(model.infer({"measurements": np.ones((1, 4), "f")})["probabilities"].shape)
        with thalassa.serve("--example") as server:
            print(urllib.request.urlopen(server.url + "/v2/models/iris/ready").status)
    """
    assert away(venv / "bin/python", "-c", script, no_proxy="*") == "(1, 3)\n200\n"


def test_a_worker_in_another_python_sees_nothing_of_the_venv(venv, repository):
    guard = "import importlib.util\nassert not importlib.util.find_spec('onnxruntime')\n"
    add_model(repository, environment=environment_of("python-oldest"), source=guard + REPORTER)
    server = Server(env=OUTSIDE)
    server.command = [venv / "bin/thalassa", "serve", str(repository), *ANY_PORTS]
    with server:
        assert report(server)["python"] == "3.9"


@pytest.mark.timeout(2400)
def test_pip_installs_from_a_git_url_with_no_conda_and_no_deps(repository, tmp_path):
    run("git", "clone", "--quiet", "--bare", ROOT, tmp_path / "thalassa.git")
    env = tmp_path / "env"
    away("python3", "-m", "venv", env)
    # Before version 24, pip wants a host in the URL.
    requirement = f"thalassa-server[onnx] @ git+file://localhost{tmp_path}/thalassa.git"
    path = path_without_conda(tmp_path / "bin")
    assert "py-rattler" in away(env / "bin/pip", "install", "-v", requirement, PATH=path)
    assert_it_serves_both(env, repository, env)
