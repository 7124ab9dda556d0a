"""Applies the version's snapshot at each step of a worker's start. snapshot.py explains why."""

from __future__ import annotations

import os
from collections.abc import Callable

from . import protocol, redirect
from .link import Link
from .loading import ModelError, snapshot_roots
from .snapshot import Snapshot


class ModelFiles:
    def __init__(
        self, link: Link, root: str, folder: str, is_first: bool, is_restart: bool
    ) -> None:
        """`root` is the snapshot's, or "" if the server keeps none."""
        self._is_first, self._is_restart = is_first, is_restart
        self._model_writes = False
        self._snapshot = None
        if root:
            self._snapshot = Snapshot(
                root, folder, lambda text: link.log(protocol.LOG_WARNING, text)
            )
            snapshot_roots[:] = self._snapshot.imports_root, root
            redirect.install_files(self._snapshot)
        redirect.install_imports(folder, self._snapshot)

    def before_reading(self, model_writes: bool) -> None:
        """Decides what `locate` gives. A hosted framework writes no files; other code may."""
        self._model_writes = model_writes
        snapshot = self._snapshot
        if snapshot is None:
            return
        if not self._is_first:
            snapshot.prepare_later_start(model_writes)
        if self._is_restart:
            snapshot.warn_of_additions()
        elif model_writes:
            snapshot.begin_first_load()

    def locate(self, path: str | bytes) -> str:
        """The path to give the model."""
        return self._snapshot.locate(os.fsdecode(path)) if self._snapshot else os.fsdecode(path)

    def after_initialize(self, entered_ns: Callable[[], int]) -> None:
        """`entered_ns` tells when `execute` was last called."""
        snapshot = self._snapshot
        if snapshot is None or snapshot.runs_from_copy:
            return
        if self._model_writes and not self._is_restart:
            snapshot.end_first_load()
        elif changed := snapshot.first_change():
            raise ModelError(
                f"'{changed}' changed while it was being read; load the model once it is written"
            )
        if self._model_writes:
            snapshot.entered_ns = entered_ns
        snapshot.move_mappings()

    def before_batch(self) -> None:
        if self._snapshot and self._model_writes:
            self._snapshot.stamp_before_batch()

    def after_first_batch(self) -> None:
        """Moves mappings again, since some models load their weights in their first batch."""
        if self._snapshot:
            self._snapshot.move_mappings()
