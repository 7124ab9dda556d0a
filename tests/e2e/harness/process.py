"""A child process whose output can be read and waited on while it runs."""

import contextlib
import os
import re
import select
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .waiting import TIMEOUT_S

PIPE_BYTES = 1 << 16  # All that a pipe holds.
SANITIZER_REPORT = re.compile(
    r"(?:ERROR|WARNING|SUMMARY|FATAL): \w+Sanitizer|:\d+: runtime error: "
)
# A refused allocation must reach the server's own handling, as it does without a sanitizer.
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "allocator_may_return_null=1",
    "LSAN_OPTIONS": f"suppressions={Path(__file__).with_name('leaks.supp')}:print_suppressions=0",
    "TBB_ENABLE_SANITIZERS": "1",  # Or OpenVINO opens libraries in a way that they refuse.
    "TSAN_OPTIONS": "allocator_may_return_null=1:second_deadlock_stack=1"
    f":suppressions={Path(__file__).with_name('races.supp')}",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """A machine's own GPUs are hidden, so that tests run alike everywhere."""
    return {**SANITIZER_OPTIONS, **os.environ, "CUDA_VISIBLE_DEVICES": "", **(extra or {})}


def assert_no_sanitizer_report(log: str) -> None:
    assert not SANITIZER_REPORT.search(log), f"a sanitizer reported a fault:\n{log}"


class Process:
    """Runs in a process group of its own. `log` holds its stdout and stderr."""

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.popen = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment(env),
            cwd=cwd,
            process_group=0,
        )
        assert self.popen.stdout
        self._output = self.popen.stdout
        os.set_blocking(self._output.fileno(), False)
        self._pieces: list[str] = []
        self._open_line = b""
        self._ended = self._is_blocked = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        poller = select.poll()
        poller.register(self._output, select.POLLIN)
        with self._output:
            while not self._ended:
                poller.poll()
                with self._changed:
                    self._changed.wait_for(lambda: not self._is_blocked)
                    self._empty_pipe()

    def _empty_pipe(self) -> None:
        """With the lock held."""
        if self._ended or self._is_blocked:
            return
        with contextlib.suppress(BlockingIOError):
            fresh = os.read(self._output.fileno(), PIPE_BYTES)
            data, self._ended = self._open_line + fresh, not fresh
            end = len(data) if self._ended else data.rfind(b"\n") + 1
            self._pieces.append(data[:end].decode(errors="replace"))
            self._open_line = data[end:]
            self._changed.notify_all()

    @property
    def log(self) -> str:
        """Every line that has been written by now, however far behind the reading thread is."""
        with self._changed:
            self._empty_pipe()
            return "".join(self._pieces)

    @contextmanager
    def log_blocked(self) -> Iterator[None]:
        """Meanwhile, its output is a full pipe that nobody reads."""
        with open(f"/proc/{self.popen.pid}/fd/2", "wb", buffering=0) as pipe:
            self._set_blocked(True)
            try:
                os.set_blocking(pipe.fileno(), False)
                while pipe.write(b"\n"):
                    continue
                yield
            finally:
                self._set_blocked(False)

    def _set_blocked(self, is_blocked: bool) -> None:
        with self._changed:
            self._is_blocked = is_blocked
            self._changed.notify_all()

    def wait_for_log(
        self, pattern: str, since: int = 0, timeout: float = TIMEOUT_S
    ) -> re.Match[str]:
        """Waits for a match after `since`, which is an earlier `len(log)`."""
        regex = re.compile(pattern, re.MULTILINE)
        with self._changed:
            self._changed.wait_for(lambda: regex.search(self.log, since) or self._ended, timeout)
            match = regex.search(self.log, since)
        reason = "the process ended" if self._ended else f"{timeout} s passed"
        assert match, f"{reason} before the log had {pattern!r}:\n{self.log}"
        return match

    def wait(self, timeout: float = TIMEOUT_S) -> int:
        """Returns the exit status once the log is complete. Kills the group if it hangs."""
        try:
            status = self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout} s:\n{self.log}") from None
        self._reader.join(timeout)
        return status

    def kill(self) -> None:
        if self.popen.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()
