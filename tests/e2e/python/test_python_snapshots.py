"""A Python model keeps to the files that it was loaded from, and still reads and writes its own."""

import fcntl
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, DEPS, json_input, tensor_config
from harness.models.python_models import config, source
from harness.paths import environment_of
from harness.traffic import send

EXPLICIT = "--model-control-mode=explicit", "--load-model=*"
INPUTS = [json_input("IN", np.array([0], np.int32))]
OLD_TIME = 1_000_000_000, 1_000_000_000

# It answers with the value of the request's parameter `code`, and runs `start.py` at its start.
MODEL = source('''
    def initialize(self, args):
        from pathlib import Path
        import ctypes, sqlite3, subprocess

        def map_natively(path, protection=1):
            """As a library in C would, past Python's `open`."""
            libc = ctypes.CDLL(None)
            libc.mmap.restype = ctypes.c_void_p
            fd = libc.open(bytes(path), os.O_RDONLY)
            address = libc.mmap(None, ctypes.c_size_t(8 << 20), protection, 2, fd, ctypes.c_long(0))
            libc.close(fd)
            return np.frombuffer((ctypes.c_char * (8 << 20)).from_address(address), np.uint8)

        def cat(path):
            return subprocess.check_output(["cat", path], text=True)

        HERE = Path(__file__).parent
        self.names = {**globals(), **locals()}
        exec((HERE / "start.py").read_text(), self.names)

    def execute(self, requests):
        return [report(eval(json.loads(requests[0].parameters())["code"], self.names))]
''')


def add(repository, start="", files=None):
    folder = repository.add_python(
        "m", MODEL, config(output_type="BYTES"), files={"1/start.py": start}
    )
    for path, content in (files or {}).items():
        repository.write(path, content)
    return folder / "1"


def ask(server, code, model="m"):
    return json.loads(send(server, model, INPUTS, code=code).reply().ok()["outputs"][0]["data"][0])


def crash(server):
    assert "exited with status 9" in send(server, "m", INPUTS, code="os._exit(9)").reply().error


@pytest.mark.parametrize("python", [None, "python-oldest"])
def test_late_imports_and_reads_get_the_loaded_files(serve, repository, python):
    files = {"m/1/late.py": "N = 1", "m/tools/__init__.py": "N = 2", "m/1/words.txt": "old"}
    folder = add(repository, files=files)
    (folder / "alias.txt").symlink_to("words.txt")
    np.save(folder / "table.npy", np.arange(5))
    server = serve(repository, "--python", environment_of(python) if python else DEPS)
    (folder / "late.py").write_text("N = 10")
    shutil.rmtree(folder.parent / "tools")
    (folder / "words.txt").write_text("new")
    np.save(folder / "table.npy", np.zeros(2))

    assert ask(server, "[__import__('late').N, __import__('tools').N]") == [1, 2]
    assert ask(server, "__import__('late').__file__") == str(folder / "late.py")
    assert ask(server, "np.load(HERE / 'table.npy', mmap_mode='r').tolist()") == [0, 1, 2, 3, 4]
    assert ask(server, "(HERE / 'alias.txt').resolve().read_text()") == "old"
    assert ask(server, "open(HERE / 'words.txt').name") == str(folder / "words.txt")
    server.wait_for_log("words.txt' has changed, and the model reads it as it was when loaded")


def test_mapped_weights_and_libraries_outlast_being_overwritten(serve, repository):
    start = "a = map_natively(HERE / 'a.bin'); b = map_natively(HERE / 'b.bin', 3); b[5] = 77"
    start += "; early = ctypes.CDLL(HERE / 'early.so'); early.count_calls()"
    files = {f"m/1/{name}.bin": bytes([3]) * (4 << 20) for name in "abc"}
    files |= {
        f"m/1/{name}.so": BUILD / "tests/mocks/liboperators.so.1" for name in ("early", "late")
    }
    folder = add(repository, start, files)
    server = serve(repository)
    pid = ask(server, "[(c := map_natively(HERE / 'c.bin')).size, os.getpid()][1]")
    code = "[int(each[(4 << 20) - 1]) for each in (a, b, c)] + [int(b[5]), os.getpid()]"
    assert ask(server, code) == [3, 3, 3, 77, pid]
    for content in b"", bytes([8]) * (4 << 20):
        for name in files:
            repository.write(name, content)
        assert ask(server, code) == [3, 3, 3, 77, pid]
    late = f"ctypes.CDLL('{folder}/late.so')"
    assert ask(server, f"[early.count_calls(), {late}.count_calls()]") == [2, 1]


def test_a_restart_runs_the_loaded_version_after_a_refused_update(serve, repository, tmp_path):
    start = """
sys.path.append(str(HERE / "../../.common"))
import helper, shared
facts = [helper.N, shared.N, cat(HERE / "weights"), cat(HERE / "../labels"), cat(HERE / "linked")]
facts += [cat(args["model_repository"] + "/../.common/notes"), cat(HERE / ".hidden")]
"""
    files = {"m/1/helper.py": "N = 1", ".common/shared.py": "N = 2", ".common/notes": "n"}
    files |= {"m/1/weights": "w", "m/labels": "l", "m/1/.hidden": "h"}
    folder = add(repository, start, files)
    (tmp_path / "blob").write_text("b")
    (folder / "linked").symlink_to(tmp_path / "blob")
    (folder / "loop").symlink_to("../..")
    server = serve(repository, *EXPLICIT)
    loaded = [1, 2, "w", "l", "b", "n", "h"]
    crash(server)
    assert ask(server, "[facts, pb_utils.get_model_dir()]") == [loaded, str(folder)]

    (folder / "model.py").write_text("raise RuntimeError('a bad update')")
    for changed in folder / "helper.py", repository.path / ".common/shared.py":
        changed.write_text("N = 0")
    for changed in folder / "weights", folder.parent / "labels", tmp_path / "blob":
        changed.write_text("?")
    assert "a bad update" in server.post("/v2/repository/models/m/load").error
    crash(server)
    assert ask(server, "facts") == loaded
    server.wait_for_log("has changed since the model was loaded")
    error = send(server, "m", INPUTS, code="open(HERE / 'nothing')").reply().error
    assert f"'{folder}/nothing'" in error
    assert f"\n  {folder}/model.py(" in error

    (folder / ".hidden").rename(tmp_path / "hidden")
    shutil.rmtree(folder)
    folder.mkdir()
    (tmp_path / "hidden").rename(folder / ".hidden")
    crash(server)
    assert ask(server, "facts") == loaded


def test_what_a_model_writes_lands_in_its_folder(serve, repository):
    files = {"m/1/count": "0", "m/1/state": "a", "m/1/scratch": "stale", "m/1/cache": "stale"}
    start = """
if open(HERE / "cache").read() == "stale":
    os.system(f"echo made > {HERE}/cache")
assert open(HERE / "cache").read() == "made\\n"
"""
    folder = add(repository, start, files)
    with closing(sqlite3.connect(folder / "seen.db")) as database:
        database.execute("create table seen (n)")
    server = serve(repository)

    def write_and_read(n):
        ask(server, "(HERE / 'count').write_text(str(int((HERE / 'count').read_text()) + 1))")
        replace = "(HERE / 'state').read_text(), (HERE / 'next').write_text('{}'), os.replace({})"
        ask(server, replace.format(n, "HERE / 'next', HERE / 'state'"))
        ask(
            server,
            "sqlite3.connect(HERE / 'seen.db').executescript('insert into seen values (1)') and 0",
        )
        # File times can lag the clock by a tick.
        echo = f"os.system(f'sleep 0.02; echo {n} > {{HERE}}/scratch')"
        assert ask(server, echo + " or open(HERE / 'scratch').read()") == f"{n}\n"
        reading = "[(HERE / name).read_text() for name in ('count', 'state', 'cache')]"
        assert ask(server, reading) == [str(n), str(n), "made\n"]
        assert [(folder / name).read_text() for name in ("count", "state")] == [str(n)] * 2
        assert not (folder / "next").exists()
        with closing(sqlite3.connect(folder / "seen.db")) as database:
            assert database.execute("select count(*) from seen").fetchone() == (n,)

    write_and_read(1)
    crash(server)
    assert ask(server, "str(HERE)") == str(folder)
    write_and_read(2)
    (folder / "model.py").write_text("")
    crash(server)
    assert ask(server, "str(HERE)") != str(folder)
    write_and_read(3)


@pytest.mark.parametrize("place", ["", "none"])
def test_a_reload_runs_an_edit_that_keeps_size_and_time(serve, repository, monkeypatch, place):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("THALASSA_SNAPSHOT_DIRECTORY", place)
    folder = add(repository, "sys.path.append(str(HERE / '../../.common')); import near, far")

    def deploy(n):
        for path in "m/1/near.py", ".common/far.py":
            os.utime(repository.write(path, f"N = {n}"), OLD_TIME)

    deploy(1)
    server = serve(repository, *EXPLICIT)
    assert Path(ask(server, "near.__spec__.cached")).exists()
    deploy(2)
    assert ask(server, "[near.N, far.N, near.__file__]") == [1, 1, str(folder / "near.py")]
    assert server.post("/v2/repository/models/m/load").status == 200
    assert ask(server, "[near.N, far.N]") == [2, 2]


def test_a_load_is_skipped_only_if_no_imported_module_has_changed(serve, repository):
    start = "sys.path.append(str(HERE / '../../.common')); import far"
    add(repository, start, {".common/far.py": "N = 1"})
    server = serve(repository, *EXPLICIT)
    pid = ask(server, "os.getpid()")
    assert server.post("/v2/repository/models/m/load").status == 200
    assert ask(server, "os.getpid()") == pid
    repository.write(".common/far.py", "N = 22")
    assert server.post("/v2/repository/models/m/load").status == 200
    assert ask(server, "far.N") == 22


def test_a_lone_script_keeps_what_it_names_and_imports(serve, tmp_path):
    completing = """
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "IN", "data_type": "TYPE_INT32", "dims": [1]})
        config.add_output({"name": "OUT", "data_type": "TYPE_STRING", "dims": [1]})
        return config
"""
    folder, place = tmp_path / "home", tmp_path / "snapshots"
    folder.mkdir()
    place.mkdir()
    files = {"m.py": MODEL + completing, "start.py": "import helper", "helper.py": "N = 4"}
    for name, text in (files | {"holiday.mov": ""}).items():
        (folder / name).write_text(text)
    server = serve(folder / "m.py", env={"THALASSA_SNAPSHOT_DIRECTORY": str(place)})
    assert not list(place.rglob("holiday.mov"))
    for name in files:
        (folder / name).write_text("raise SystemExit")
    crash(server)
    assert ask(server, "helper.N") == 4


HOSTED = """
import glob, os, subprocess
import numpy as np
from thalassa.hosted import Framework

class TritonPythonModel(Framework):
    def load(self, path, config):
        parts = sorted(glob.glob(path + "*"))
        self.weights = np.array(subprocess.check_output(["cat", *parts]).split(), np.int32)

    def run(self, inputs, output_names):
        if inputs["IN"][0]:
            os._exit(9)
        return {"OUT": self.weights}
"""


def test_a_hosted_framework_restarts_on_the_loaded_files(serve, repository, tmp_path):
    (tmp_path / "backends/hosted").mkdir(parents=True)
    (tmp_path / "backends/hosted/model.py").write_text(HOSTED)
    text = 'backend: "hosted" default_model_filename: "weights"\n'
    text += tensor_config("input", "IN", "INT32", [1]) + tensor_config(
        "output", "OUT", "INT32", [-1]
    )
    repository.add("m", text, version_files={"weights": "1 2 "})
    server = serve(repository, "--backend-directory", tmp_path / "backends")
    for name in "weights.part2", "weights":
        repository.write(f"m/1/{name}", "7 ")
        assert send(server, "m", [json_input("IN", np.array([1], np.int32))]).reply().status == 500
        assert send(server, "m", INPUTS).reply().ok()["outputs"][0]["data"] == [1, 2]


SAVE_TENSORS = """
import sys, safetensors.torch, torch
weights = {"w": torch.full([1 << 20], float(sys.argv[2]))}
safetensors.torch.save_file(weights, sys.argv[1] + "/w.safetensors")
torch.save(weights, sys.argv[1] + "/w.pt")
"""


@pytest.mark.full
@pytest.mark.timeout(600)
def test_torch_and_safetensors_keep_the_weights_that_they_map(serve, repository, tmp_path):
    start = """
import safetensors.torch, torch
first = safetensors.torch.load_file(HERE / "w.safetensors")["w"]
second = torch.load(HERE / "w.pt", mmap=True)["w"]
second[:9] += 1
"""
    folder, python = add(repository, start), environment_of("full") / "bin/python"
    for place, value in (folder, "2"), (tmp_path, "5"):
        subprocess.run([python, "-c", SAVE_TENSORS, place, value], check=True)
    server = serve(repository, "--python", python)
    for name in "w.safetensors", "w.pt":
        shutil.copyfile(tmp_path / name, folder / name)
    code = "[first[-1].item(), second[-1].item(), second[0].item()]"
    assert ask(server, code) == [2, 2, 3]
    crash(server)
    assert ask(server, code) == [2, 2, 3]


def test_a_database_keeps_its_locks_and_its_writes(serve, repository):
    start = """
database = sqlite3.connect(HERE / "seen.db", isolation_level=None)
database.execute("pragma journal_mode = wal")
database.execute("select * from seen").fetchall()
"""
    folder = add(repository, start)

    def run(name, statement):
        with closing(sqlite3.connect(folder / name)) as database:
            return database.execute(statement).fetchone()

    for name in "seen.db", "late.db":
        run(name, "create table seen (n)")
    server = serve(repository)
    for n in 1, 2, 3:  # A reader that finds no lock deletes the write-ahead log as it leaves.
        ask(server, "database.execute('insert into seen values (1)').rowcount")
        assert run("seen.db", "select count(*) from seen") == (n,)
    (folder / "model.py").write_text("")
    crash(server)
    ask(
        server,
        "sqlite3.connect(HERE / 'late.db').executescript('insert into seen values (1)') and 0",
    )
    assert run("late.db", "select count(*) from seen") == (1,)


def test_versions_share_the_files_that_the_model_writes(serve, repository):
    folder = add(repository, files={"m/count": "0"})
    server = serve(repository, *EXPLICIT)
    count = folder.parent / "count"
    step = f"Path('{count}').write_text(str(int(Path('{count}').read_text()) + 1))"
    ask(server, step)
    other = serve(repository)
    for each in server, other, server, other:
        ask(each, step)
    assert count.read_text() == "5"


def test_a_model_sees_the_folders_that_it_removes_and_replaces(serve, repository):
    files = {f"m/1/{name}/entry": name for name in ("cache", "live", "next")}
    add(repository, "import shutil; [each.read_text() for each in HERE.glob('*/entry')]", files)
    server = serve(repository)
    ask(server, "shutil.rmtree(HERE / 'cache')")
    ask(server, "[os.rename(HERE / a, HERE / b) for a, b in [('live', 'old'), ('next', 'live')]]")
    assert ask(server, "(HERE / 'live/entry').read_text()") == "next"
    for name in "cache", "next":
        error = send(server, "m", INPUTS, code=f"open(HERE / '{name}/entry').read()").reply().error
        assert "FileNotFoundError" in error


def test_a_scratch_file_is_read_as_a_native_library_just_wrote_it(serve, repository):
    start = """
libc = ctypes.CDLL(None)

def convert(name):
    fd = libc.open(bytes(HERE / name), os.O_WRONLY)
    libc.write(fd, b"new", 3)
    libc.close(fd)
    return (HERE / name).read_text()
"""
    add(repository, start, {f"m/1/scratch{n}": "old" for n in range(80)})
    server = serve(repository)
    assert [ask(server, f"convert('scratch{n}')") for n in range(80)] == ["new"] * 80


def test_a_lock_file_keeps_others_out(serve, repository):
    start = "import fcntl; held = open(HERE / 'cache.lock'); fcntl.flock(held, fcntl.LOCK_EX)"
    folder = add(repository, start, {"m/1/cache.lock": ""})
    serve(repository)
    with open(folder / "cache.lock") as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("python", [None, "python-oldest"])
def test_a_worker_in_the_copy_renames_and_removes_the_users_folders(serve, repository, python):
    start = """
import tempfile

def save():
    with tempfile.TemporaryDirectory(dir=HERE) as scratch:
        os.mkdir(scratch + "/inner")
        Path(scratch, "inner/input").write_text("a client's")
    draft = tempfile.mkdtemp(dir=HERE)
    Path(draft, "state").write_text("kept")
    os.rename(draft, HERE / "saved")
    return (HERE / "saved/state").read_text()
"""
    folder = add(repository, start)
    server = serve(repository, "--python", environment_of(python) if python else DEPS)
    (folder / "model.py").write_text("")
    crash(server)
    assert ask(server, "save()") == "kept"
    assert (folder / "saved/state").read_text() == "kept"
    assert set(os.listdir(folder)) - {"__pycache__"} == {"model.py", "start.py", "saved"}
