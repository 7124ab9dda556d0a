"""Sends a model's imports, and the files that it opens through Python, by way of its snapshot."""

from __future__ import annotations

import builtins
import ctypes
import functools
import io
import os
import sys
import tokenize
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from . import linux
from .snapshot import Snapshot

# The standard library, Thalassa and installed packages are the interpreter's, not the model's.
INSTALLED = (os.path.dirname(os.__file__) + "/", __file__.rsplit("/", 3)[0] + "/thalassa/")
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def _patch(owner: Any, name: str, replacement: Any) -> None:
    """Type checkers refuse a plain assignment."""
    setattr(owner, name, replacement)


def install_imports(folder: str, snapshot: Snapshot | None) -> None:
    get_data, path_stats = SourceFileLoader.get_data, SourceFileLoader.path_stats

    def is_the_models(path: str) -> bool:
        is_installed = path.startswith(INSTALLED) or "-packages/" in path
        return not is_installed or folder in path

    def read(loader: SourceFileLoader, path: str) -> bytes:
        path = os.fspath(path)
        if snapshot and is_the_models(path) and not path.endswith(".pyc"):
            path = snapshot.path_to_import(path)
        return get_data(loader, path)

    def describe(loader: SourceFileLoader, path: str) -> Any:
        """Cached bytecode is used if the source's time and size are as they were, which an edit
        can keep. So report a checksum in place of the time."""
        if not is_the_models(os.fspath(path)):
            return path_stats(loader, path)
        source = read(loader, path)
        return {"mtime": zlib.crc32(source), "size": len(source)}

    _patch(SourceFileLoader, "get_data", read)
    _patch(SourceFileLoader, "path_stats", describe)
    if snapshot is None:
        return
    create_module, init_library = ExtensionFileLoader.create_module, ctypes.CDLL.__init__

    def open_library(loader: ExtensionFileLoader, spec: ModuleSpec) -> Any:
        spec.origin = spec.origin and snapshot.path_to_library(spec.origin)
        return create_module(loader, spec)

    def open_with_ctypes(library: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
        if name and "/" in os.fsdecode(name):
            name = snapshot.path_to_library(os.fsdecode(name))
        init_library(library, name, *arguments, **options)

    _patch(ctypes.CDLL, "__init__", open_with_ctypes)
    _patch(ExtensionFileLoader, "create_module", open_library)
    sys.meta_path.append(_RemovedModuleFinder(snapshot))


class _RemovedModuleFinder:
    """Comes last, and finds the copies of modules that have been removed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._roots = snapshot.root, snapshot.imports_root

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        folders = [each for each in (sys.path if path is None else path) if isinstance(each, str)]
        originals = [os.path.abspath(each).removeprefix(self._roots[0]) for each in folders]
        copies = [root + each for each in originals for root in self._roots]
        return PathFinder.find_spec(name, list(filter(os.path.isdir, copies)))


class _Wrapper:
    """Replaces a built-in function. Like one, it does not become a method when put in a class."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._call = call
        self._name = original.__name__
        self.__module__ = "io" if original is open else "os"  # Where pickle will find it.
        if original in os.supports_dir_fd:
            os.supports_dir_fd.add(self)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._call(*arguments, **options)

    def __reduce__(self) -> str:
        return self._name


def _whole_path(path: Any, dir_fd: int | None) -> str:
    folder = "" if dir_fd is None else linux.path_of(dir_fd)
    return os.path.join(folder, os.fsdecode(path))


def install_files(snapshot: Snapshot) -> None:
    open_file, open_descriptor, remove_folder = open, os.open, os.rmdir

    def route(file: Any, writes: bool, folder_fd: int | None = None) -> Any:
        """Returns `file` itself unless another is to be used."""
        if folder_fd is not None or not isinstance(file, (str, bytes, os.PathLike)):
            return file
        path = os.fsdecode(file)
        routed = snapshot.path_to_write(path) if writes else snapshot.path_to_read(path)
        return file if routed == path else routed

    def routed_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> int:
        routed = route(path, bool(flags & WRITING), dir_fd)
        return open_descriptor(routed, flags, mode, dir_fd=dir_fd)

    def routed_file(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if not options.get("opener") and len(arguments) < 6:  # An opener goes through os.open.
            routed = route(file, any(letter in mode for letter in "wax+"))
            if routed is not file:  # This way the file's `name` is the one that the model gave.
                options["opener"] = lambda _, flags: open_descriptor(routed, flags, 0o666)
        return open_file(file, mode, *arguments, **options)

    def routed_rmdir(path: Any, *, dir_fd: int | None = None) -> None:
        remove_folder(path, dir_fd=dir_fd)
        with suppress(OSError):
            if original := snapshot.original_of(_whole_path(path, dir_fd)):
                remove_folder(original)

    def removal(remove: Callable[..., None]) -> _Wrapper:
        def call(path: Any, *, dir_fd: int | None = None) -> None:
            if dir_fd is not None:  # As shutil.rmtree does it.
                with suppress(OSError):
                    whole = _whole_path(path, dir_fd)
                    if route(whole, True) is not whole:
                        path, dir_fd = whole, None
            routed = route(path, True, dir_fd)
            try:
                remove(routed, dir_fd=dir_fd)
            finally:
                if routed is not path:
                    snapshot.forget(os.fsdecode(path))

        return _Wrapper(remove, call)

    def renaming(rename: Callable[..., None]) -> _Wrapper:
        def call(src: Any, dst: Any, **options: Any) -> None:
            if any(options.values()):
                return rename(src, dst, **options)
            if snapshot.is_only_in_copy(os.fsdecode(src)):
                rename(src, dst, **options)
                return snapshot.rename_original_folder(os.fsdecode(src), os.fsdecode(dst))
            routed = route(src, True)
            rename(routed, route(dst, True))
            if os.path.isdir(dst):
                for folder in src, dst:
                    snapshot.release_folder(os.fsdecode(folder))
            if routed is not src:
                snapshot.forget(os.fsdecode(src))

        return _Wrapper(rename, call)

    wrapped_open = _Wrapper(open_file, routed_file)
    for owner, name in (builtins, "open"), (io, "open"), (tokenize, "_builtin_open"):
        _patch(owner, name, wrapped_open)
    _patch(os, "open", _Wrapper(open_descriptor, routed_descriptor))
    _patch(os, "rmdir", _Wrapper(remove_folder, routed_rmdir))
    for name in "remove", "unlink":
        _patch(os, name, removal(getattr(os, name)))
    for name in "rename", "replace":
        _patch(os, name, renaming(getattr(os, name)))
