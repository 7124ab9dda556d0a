"""Linux-only calls stay behind src/base/os.h, and the POSIX way beside them works."""

import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, DEPS, ROOT, THALASSA, wait_until

LINUX = ROOT / "src/base/linux"
WORKER_LINUX = ROOT / "python/thalassa/worker/linux.py"
POSIX = ROOT / "src/base/posix"
POSIX_BUILD = BUILD / "posix"

HEADERS = r"""
    linux/\w+ asm/\w+ link malloc \w*intrin cpuid
    sys/(auxv|epoll|eventfd|inotify|prctl|random|sendfile|signalfd|syscall|sysinfo|timerfd|vfs)
"""
FUNCTIONS = r"""
    (epoll|inotify|io_uring|memfd|pidfd|timerfd)_\w+ eventfd\w* signalfd sched_[gs]etaffinity
    sched_getcpu pthread_\w+_np posix_spawn\w+_np malloc_(trim|usable_size) mallinfo2? mallopt
    accept4 pipe2 dup3 prctl prlimit sendfile (vm)?splice copy_file_range fallocate syncfs mremap
    (send|recv)mmsg ppoll getrandom getauxval gettid syscall sysinfo close_range renameat2 statx
    execvpe dlinfo dladdr1 dl_iterate_phdr secure_getenv fopencookie
    mempcpy memrchr rawmemchr strchrnul strverscmp qsort_r tdestroy
"""
CONSTANTS = r"""
    EPOLL\w+ (MFD|EFD|TFD|F_SEAL|FALLOC_FL|PR_SET|PR_GET)_\w+ F_(SETSIG|ADD_SEALS|[GS]ETPIPE_SZ)
    SOCK_(CLOEXEC|NONBLOCK) MSG_(MORE|ZEROCOPY) TCP_(CORK|QUICKACK|DEFER_ACCEPT|USER_TIMEOUT)
    O_(PATH|TMPFILE|DIRECT) MAP_(POPULATE|HUGETLB) MADV_(HUGEPAGE|POPULATE_\w+) POLLRDHUP
    CLOCK_(BOOTTIME|\w+_COARSE) SCHED_(BATCH|IDLE) RUSAGE_THREAD RTLD_DEEPBIND FNM_EXTMATCH
    cpu_set_t __linux__ __x86_64__
"""


def any_of(words):
    return f"(?:{'|'.join(words.split())})"


LINUX_ONLY = re.compile(
    rf"<{any_of(HEADERS)}\.h>|\b{any_of(FUNCTIONS)}(?=\()|\b{any_of(CONSTANTS)}\b"
    r"""|["']/(?:proc|sys)\b|base/(?:linux|posix)/"""
)
# Strings are matched only so that nothing in one is taken for a comment.
C_COMMENT = re.compile(r"""('(?:\\.|[^'\\])'|"(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*""", re.DOTALL)


def linux_only(text, suffix=".c"):
    code = re.sub(r"#.*", "", text) if suffix == ".py" else C_COMMENT.sub(r"\1", text)
    return [found[0] for found in LINUX_ONLY.finditer(code)]


def test_nothing_linux_only_lies_outside_its_folder():
    sources = [
        path
        for top in ("src", "include", "backends", "python")
        for path in (ROOT / top).rglob("*")
        if path.suffix in {".c", ".cc", ".h", ".py"}
        and path.parent != LINUX
        and path != WORKER_LINUX
    ]
    assert POSIX / "poller.c" in sources
    found = [
        f"{path.relative_to(ROOT)}: {word}"
        for path in sources
        for word in linux_only(path.read_text(), path.suffix)
    ]
    assert found == [], "use src/base/os.h or src/base/bytes.h, or add to them"


@pytest.mark.parametrize(
    ("text", "suffix", "found"),
    [
        ("#include <sys/epoll.h>", ".c", ["<sys/epoll.h>"]),
        ("accept4(fd, 0, 0, SOCK_CLOEXEC);", ".c", ["accept4", "SOCK_CLOEXEC"]),
        ('f("/*"); open("/proc/stat"); /* */', ".c", ['"/proc']),
        ("/* Not prctl(), nor EPOLLET. */ posix_fallocate(fd, 0, 1);", ".c", []),
        ("os.sched_getaffinity(0)  # Not prctl().", ".py", ["sched_getaffinity"]),
    ],
)
def test_the_rule_itself(text, suffix, found):
    assert linux_only(text, suffix) == found


@pytest.mark.parametrize(
    ("machine", "name"), [("x86_64", "linux-64"), ("aarch64", "linux-aarch64")]
)
def test_set_up_asks_for_the_sysroot_of_the_machine(monkeypatch, machine, name):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", machine)))
    setup = runpy.run_path(str(ROOT / "scripts/setup.py"))
    packages = setup["read_list"](ROOT / "deps/conda/build.txt")
    assert [package for package in packages if "linux" in package] == [f"sysroot_{name}"]


def test_optimize_takes_its_server_along_when_it_is_killed(repository):
    repository.add_identity("echo")
    script = f"""
import os, pathlib
from thalassa.optimize.server import serving
with serving("{THALASSA}", pathlib.Path("{repository}/echo"), False):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.call([sys.executable, "-c", script], cwd=ROOT / "python") == -signal.SIGKILL
    wait_until(lambda: "Thalassa has stopped" in Path(f"{repository}/echo.log").read_text())


def run(*command, **variables):
    env = os.environ | {"PATH": f"{DEPS}/bin:{os.environ['PATH']}"} | variables
    result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.full
def test_the_option_swaps_the_one_folder_and_recompiles_nothing_else(tmp_path):
    def compilations(way):
        flags = (f"-DCMAKE_PREFIX_PATH={DEPS}", f"-DTHALASSA_OS={way}")
        run("cmake", "-B", tmp_path, "-G", "Ninja", *flags)
        commands = run("ninja", "-C", tmp_path, "-t", "commands", "thalassa", "thalassa_python")
        return {line for line in commands.splitlines() if " -c " in line}

    def folders(commands):
        return {Path(command.split()[-1]).parent for command in commands}

    linux, posix = compilations("linux"), compilations("posix")
    assert folders(linux - posix) == {LINUX}
    assert folders(posix - linux) == {POSIX}


@pytest.fixture(scope="module")
def posix_build():
    run("ninja", "-C", BUILD, "posix")
    return POSIX_BUILD


@pytest.mark.full
def test_the_posix_build_imports_nothing_linux_only(posix_build):
    def imports(path):
        names = re.findall(r" U (\w+)", run("nm", "--dynamic", path))
        return {name for name in names if re.fullmatch(any_of(FUNCTIONS), name)}

    for path in ("bin/thalassa", "lib/thalassa/backends/python/libthalassa_python.so"):
        assert imports(BUILD / path)
        assert imports(posix_build / path) == set()


@pytest.mark.full
def test_unit_tests_pass_the_posix_way(posix_build):
    programs = sorted(posix_build.glob("tests/*_test"))
    assert posix_build / "tests/base_os_test" in programs
    for program in programs:
        run(program)


@pytest.mark.full
def test_the_posix_build_finds_its_backends_when_started_by_name(posix_build):
    path = f"{posix_build}/bin:{os.environ['PATH']}"
    assert re.search(r"^onnxruntime\b", run("thalassa", "backends", PATH=path), re.MULTILINE)


END_TO_END = {
    "test_onnx.py": ["results_match_the_python_package"],
    "test_python_supervision.py": [
        "a_dying_worker_fails_its_request_and_the_next_succeeds",
        "a_signal_to_the_worker_waits_for_the_servers_own_stop",
        "an_async_instance_takes_many_requests_only_if_asked",
        "killing_the_server_leaves_no_process_and_no_shared_memory",
        f"huge_tensors_cross_with_no_setting[{100 << 20}]",
    ],
    "test_perf.py": ["a_rate_is_never_exceeded", "a_request_larger_than_every_buffer"],
    "test_analyze.py": ["resumes_and_leaves_no_server_behind"],
}


@pytest.mark.full
def test_end_to_end_tests_pass_the_posix_way(posix_build):
    tests = [
        f"tests/e2e/{file}::test_{name}" for file, names in END_TO_END.items() for name in names
    ]
    run(sys.executable, "-m", "pytest", "-q", *tests, THALASSA_BUILD=str(posix_build))
