"""The server's copy of a model's files, as they were when its version was loaded.

A model is given the user's own paths, so that what it writes lands where the user looks for it.
A mount namespace could put the copy at those paths, but needs privileges that containers lack.
Three things keep it from seeing a file that someone else has changed since:

- Imports and Python's `open` read the copy. redirect.py installs that.
- What a native library has mapped by the end of the first batch is moved onto the copy.
- A worker that starts after a change is given the copy's paths, since a native library's reads
  cannot be redirected. Links complete the copy, and Python's writes still go to the originals.

A file that the model itself changes is released: its copy becomes a link, which every instance
sees, and so do its copies in the model's other snapshots. src/model/files/snapshot.h
describes the layout.
"""

from __future__ import annotations

import math
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from . import linux

CHUNK = 1 << 20
LONGEST_TICK_NS = 10_000_000  # How far a file's times can lag the clock.
MOST_CHECKS = 2000  # Files that a worker checks before its batches, in all.
WORKSPACE_PREFIX = "thalassa-files-"
SQLITE_HEADER = b"SQLite format 3\0"
NOT_AN_ADDITION = re.compile(r"/(\.[^/]*|__pycache__|\d+)$")  # Digits name another version.
OWN_FILES = "keep the files that it writes in a hidden folder, or outside its own"


class Original(NamedTuple):
    resolved: str
    stamp: str


def _stamp(path: str) -> str:
    try:
        info = os.stat(path)
    except OSError:
        return ""
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"


def _changed_at_ns(path: str) -> int:
    """0 if the file has gone."""
    return int(_stamp(path).rpartition(" ")[2] or 0)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


class Snapshot:
    def __init__(self, root: str, folder: str, warn: Callable[[str], None]) -> None:
        self.root = root
        self.imports_root = f"{root}/.imports"  # Modules from outside the model's folder.
        self.runs_from_copy = False
        # On the monotonic clock: since when a change may be the work of the model's own code.
        self.entered_ns: Callable[[], float] = lambda: math.inf
        self._folder = folder
        self._warn = warn
        self._open = open
        self._replace, self._unlink = os.replace, os.unlink  # Before redirect.py wraps them.
        with open(f"{root}/.manifest", "rb") as file:
            self._taken_ns = os.fstat(file.fileno()).st_mtime_ns
            fields = iter(os.fsdecode(file.read()).split("\0"))
        self._originals = {path: Original(*rest) for path, *rest in zip(fields, fields, fields)}
        self._aliases: dict[str, list[str]] = {}
        for path, original in self._originals.items():
            self._aliases.setdefault(original.resolved, []).append(path)
        self._names = set(map(os.path.basename, [*self._originals, *self._aliases]))
        self._read: set[str] = set()  # Files that the model has read while unchanged.
        self._before_batch: dict[str, str] = {}  # The other files' stamps before this batch.
        self._checks_left = MOST_CHECKS
        self._folders: dict[str, str] = {}  # The model's folder of each snapshot, by its root.
        self._is_starting = False
        self._warned: set[str] = set()

    def _is_kept(self, path: str) -> bool:
        with suppress(OSError):
            return stat.S_ISREG(os.lstat(self.root + path).st_mode)
        return False

    def _has_changed(self, path: str) -> bool:
        return _stamp(path) != self._originals[path].stamp

    def _find(self, path: str) -> str | None:
        """The kept file that a path of the model's choosing leads to, or led to at the load."""
        if os.path.basename(path) not in self._names:
            return None
        known = os.path.abspath(path)
        if known not in self._originals or "../" in path:
            known = self._aliases.get(os.path.realpath(path), [""])[0]
        return known if known and self._is_kept(known) else None

    def _temporary_name(self) -> str:
        return f"{self.root}/.temporary-{os.getpid()}-{threading.get_ident()}"

    def _link(self, path: str, root: str = "") -> None:
        """Replaces a copy with a link to its original, or on a full disk just removes it."""
        copy = (root or self.root) + path
        temporary = self._temporary_name()
        try:
            os.symlink(path, temporary)
            self._replace(temporary, copy)
        except OSError:
            for each in temporary, copy:
                with suppress(OSError):
                    self._unlink(each)

    def _release(self, path: str) -> None:
        for alias in self._aliases[self._originals[path].resolved]:
            self._link(alias)

    def _other_roots(self) -> Iterator[str]:
        """The snapshots of the model's other versions, and of a load that replaces this one."""
        workspace, name = os.path.split(self.root)
        place = os.path.dirname(workspace)
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(place)
        roots = [f"{place}/{each}/{name}" for each in names if each.startswith(WORKSPACE_PREFIX)]
        self._folders = {root: self._folders.get(root) or self._folder_of(root) for root in roots}
        return (
            k for k, folder in self._folders.items() if folder == self._folder and k != self.root
        )

    def _folder_of(self, root: str) -> str:
        """Empty unless it is this user's snapshot of a Python model."""
        with suppress(OSError):
            if os.lstat(os.path.dirname(root)).st_uid == os.geteuid():
                with self._open(f"{root}/.model", "rb") as file:
                    return os.fsdecode(file.read())
        return ""

    def _release_elsewhere(self, path: str) -> None:
        """Releases the file in other snapshots, lest a version rewrite it from its old copy."""
        if is_within(path, self._folder):
            for root in self._other_roots():
                with suppress(OSError):
                    copy = root + path
                    if os.path.isfile(copy) and os.path.realpath(copy) == copy:
                        self._link(path, root)

    def _release_unasked(self, path: str) -> None:
        self._release(path)
        self._warn(
            f"'{path}' changed while the model's code ran, so it is taken for a file that the "
            f"model writes, and is not kept as it was; {OWN_FILES}"
        )

    def stamp_before_batch(self) -> None:
        """Notes the stamps: file times are too coarse to tell if a change preceded a batch."""
        self._before_batch = {}
        if self._checks_left > 0:
            self._checks_left -= len(self._originals)
            self._before_batch = {
                path: _stamp(path) for path in self._originals.keys() - self._read
            }

    def _changed_in_call(self, path: str, lag_ns: int) -> bool:
        if _stamp(path) == self._before_batch.get(path):
            return False
        entered_ns = time.time_ns() - time.monotonic_ns() + self.entered_ns()
        return _changed_at_ns(path) >= entered_ns - lag_ns

    def path_to_read(self, path: str, lag_ns: int = LONGEST_TICK_NS) -> str:
        known = self._find(path)
        if known is None:
            return path
        if not self._has_changed(known):
            self._read.add(known)
            return self.root + known
        if (self._is_starting or known not in self._read) and self._changed_in_call(known, lag_ns):
            # The model has probably written the file through a native library or a program.
            self._release_unasked(known)
            return path
        if known not in self._warned:
            self._warned.add(known)
            self._warn(
                f"'{known}' has changed, and the model reads it as it was when loaded. "
                f"Load the model again to use the new file; or if the model wrote it, {OWN_FILES}"
            )
        return self.root + known

    def is_only_in_copy(self, path: str) -> bool:
        """Whether the path is a folder of the copy, or a file that a native library put there."""
        absolute = os.path.abspath(path)
        return (
            self.runs_from_copy
            and absolute.removeprefix(self.root) not in self._originals
            and os.path.exists(path)
            and is_within(os.path.realpath(path), self.root)
        )

    def path_to_write(self, path: str) -> str:
        """Releases a file that the model is about to write, replace or remove. Returns its path."""
        if self.runs_from_copy and is_within(absolute := os.path.abspath(path), self.root):
            original = absolute[len(self.root) :]
            if self.is_only_in_copy(path) or not os.path.isdir(self._folder):
                return path
            if os.path.isdir(os.path.dirname(absolute)):
                os.makedirs(os.path.dirname(original), exist_ok=True)
            if is_within(os.path.realpath(os.path.dirname(absolute)), self.root):
                self._link(original)
            path = original
        known = self._find(path)
        if known:
            self._release(known)
        self._release_elsewhere(known or os.path.abspath(path))
        return path

    def release_folder(self, folder: str) -> None:
        """Releases the files of a folder that the model has renamed or replaced."""
        absolute, resolved = os.path.abspath(folder), os.path.realpath(folder)
        for path, original in self._originals.items():
            if is_within(path, absolute) or is_within(original.resolved, resolved):
                self._release(path)
                self._release_elsewhere(path)

    def original_of(self, path: str) -> str | None:
        """The user's path for a path within the copy, if the model was given the copy's paths."""
        if self.runs_from_copy and is_within(absolute := os.path.abspath(path), self.root):
            return absolute[len(self.root) :]
        return None

    def rename_original_folder(self, old: str, new: str) -> None:
        """Repeats on the originals the model's renaming of a folder of links in the copy."""
        source, target = self.original_of(old), self.original_of(new)
        if not source or not target or not os.path.isdir(source):
            return
        files = [f"{at}/{name}" for at, _, names in os.walk(self.root + target) for name in names]
        if all(map(os.path.islink, files)):  # Otherwise some files would not be moved.
            with suppress(OSError):
                self._replace(source, target)
                for file in files:
                    self._link(file.removeprefix(self.root))

    def forget(self, path: str) -> None:
        """Removes the dangling link that is left when the model removes or renames a file."""
        if self.original_of(path):
            with suppress(OSError):
                self._unlink(path)

    def path_to_import(self, path: str) -> str:
        """A module that is not in the snapshot is copied as it is first imported."""
        absolute = os.path.abspath(path)
        original = absolute.removeprefix(self.root)
        if original in self._originals or is_within(absolute, self.imports_root):
            return self.path_to_read(path, lag_ns=0)
        copy = self.imports_root + original
        # One that is newer than the snapshot may be code that the model generates.
        if not os.path.exists(copy) and 0 < _changed_at_ns(path) <= self._taken_ns:
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            with self._open(f"{self.root}/.imported", "ab") as manifest:
                manifest.write(os.fsencode(f"{original}\0{original}\0{_stamp(original)}\0"))
            temporary = self._temporary_name()
            with self._open(path, "rb") as source, self._open(temporary, "wb") as target:
                target.write(source.read())
            self._replace(temporary, copy)
        return copy if os.path.exists(copy) else path

    def path_to_library(self, path: str) -> str:
        known = self._find(path) or self._find(os.path.realpath(path))
        if known is None or not self._has_changed(known):
            return path
        self._link_the_rest()  # For the libraries that it finds through $ORIGIN.
        return self.root + known

    def _differs(self, path: str) -> bool:
        with suppress(OSError), self._open(path, "rb") as now:
            if now.peek().startswith(SQLITE_HEADER):
                self._release(path)  # A database is written through its own library.
                return False
            with self._open(self.root + path, "rb") as then:
                while (chunk := now.read(CHUNK)) == then.read(CHUNK):
                    if not chunk:
                        return False
        return True

    def first_change(self) -> str | None:
        """A kept file whose original has other contents now, or has gone."""
        changed = (path for path in self._originals if self._has_changed(path))
        return next((path for path in changed if self._is_kept(path) and self._differs(path)), None)

    def _missing(self, folder: str) -> Iterator[str]:
        """What lies beside a kept file, or beside a folder that leads to one, and has no copy."""
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(folder or "/")
        for path in (f"{folder}/{name}" for name in names):
            if not os.path.lexists(self.root + path):
                yield path
            elif stat.S_ISDIR(os.lstat(self.root + path).st_mode):
                yield from self._missing(path)

    def _link_the_rest(self, hidden: Container[str] = ()) -> None:
        for path in self._missing(""):
            if path not in hidden:
                with suppress(FileExistsError):
                    os.symlink(path, self.root + path)

    def _additions(self) -> list[str]:
        return [
            path
            for path in self._missing(self._folder)
            if not NOT_AN_ADDITION.search(path) and _changed_at_ns(path) > self._taken_ns
        ]

    def prepare_later_start(self, model_writes: bool) -> None:
        """Switches a later worker to the copy if files have changed. New files are hidden from it,
        unless the model writes files, in which case they may be its own."""
        added = self._additions()
        hidden = [] if model_writes else added
        changed = self.first_change() or next(iter(hidden), None)
        if changed:
            self._link_the_rest(hidden)
            self.runs_from_copy = True
            self._warn(
                f"'{changed}' has changed since the model was loaded, so this worker runs from the "
                f"copy in '{self.locate(self._folder)}'. Load the model again to use the new files"
            )

    def warn_of_additions(self) -> None:
        added = self._additions()
        if added and not self.runs_from_copy:
            self._warn(
                f"'{added[0]}' was not there when the model was loaded, and its restarted worker "
                f"sees it. Put an update in a new version's folder; or if the model wrote it, "
                f"{OWN_FILES}"
            )

    def locate(self, path: str) -> str:
        """The path to give the model."""
        return self.root + path if self.runs_from_copy and is_within(path, self._folder) else path

    def begin_first_load(self) -> None:
        """As its version loads, a model may fetch or build its files by any means."""
        started_ns = time.monotonic_ns()
        self.entered_ns = lambda: started_ns
        self._is_starting = True

    def end_first_load(self) -> None:
        for path in self._originals.keys() - self._read:
            if self._has_changed(path) and self._is_kept(path) and self._differs(path):
                self._release_unasked(path)
        self._is_starting = False

    def move_mappings(self) -> None:
        for mapping in linux.mappings_of(self._aliases):
            path = self._aliases[mapping.path][0]
            if mapping.writes_file:
                self._release(path)
            elif self._is_kept(path) and not (self._has_changed(path) and self._differs(path)):
                try:
                    linux.move(mapping, self.root + path)
                except OSError as error:
                    self._warn(
                        f"cannot map the copy of '{path}' ({error.strerror}), so overwriting the "
                        "file would harm the running model; set THALASSA_SNAPSHOT_DIRECTORY to a "
                        "folder that is not mounted noexec"
                    )
