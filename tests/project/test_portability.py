"""Linux-only calls stay behind src/os/os.h."""

import os
import re
import runpy

import pytest

from harness import ROOT

LINUX = ROOT / "src/os/linux"
WORKER_LINUX = ROOT / "python/thalassa/worker/linux.py"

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
    rawmemchr strchrnul strverscmp qsort_r tdestroy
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
    r"""|["']/(?:proc|sys)\b|os/linux/"""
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
    assert ROOT / "src/os/os.h" in sources
    found = [
        f"{path.relative_to(ROOT)}: {word}"
        for path in sources
        for word in linux_only(path.read_text(), path.suffix)
    ]
    assert found == [], "use src/os/os.h, or add to it"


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
